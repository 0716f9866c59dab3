// The instructions of thread block clusters. In the emulator, each cluster is one block.
#pragma once

#include "jobs.cuh"

#ifdef __CUDACC__

INLINE u32 cluster_rank() { return __clusterRelativeBlockRank(); }
INLINE u32 cluster_blocks() { return __clusterSizeInBlocks(); }
INLINE u32 cluster_index() { return __clusterIdx().x; }

INLINE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
}

// These two form a barrier that orders no memory, which makes it much cheaper.
INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// peer returns the same shared variable in another block of the cluster.
template <class T>
INLINE T* peer(T* own, u32 rank) {
  return static_cast<T*>(__cluster_map_shared_rank(own, rank));
}

#else

INLINE u32 cluster_rank() { return 0; }
INLINE u32 cluster_blocks() { return 1; }
INLINE u32 cluster_index() { return blockIdx.x; }
INLINE void cluster_barrier() { __syncthreads(); }
INLINE void cluster_arrive() {}
INLINE void cluster_wait() {}

template <class T>
INLINE T* peer(T* own, u32) {
  return own;
}

#endif
