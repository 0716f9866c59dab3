// Instructions that CUDA C++ has no plain spelling for. A "pair" is two 16-bit floats in one word.
#pragma once

#include "jobs.cuh"

#define INLINE __device__ __forceinline__

INLINE u32 cluster_rank() { return __clusterRelativeBlockRank(); }
INLINE u32 cluster_blocks() { return __clusterSizeInBlocks(); }
INLINE u32 cluster_index() { return __clusterIdx().x; }

INLINE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
}

// These two form a barrier that orders no memory, which makes it much cheaper.
INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// A kernel that is launched to overlap the one before may start once that one allows it, and then waits for its end.
INLINE void allow_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
INLINE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// peer returns the same shared variable in another block of the cluster.
template <class T>
INLINE T* peer(T* own, u32 rank) {
  return static_cast<T*>(__cluster_map_shared_rank(own, rank));
}

INLINE u32 shared_address(const void* own) { return u32(__cvta_generic_to_shared(own)); }

INLINE void increment(u32 address) { asm volatile("red.shared.add.u32 [%0], 1;" ::"r"(address) : "memory"); }

// load_vector reads 16 aligned bytes that this block will not soon read again.
INLINE uint4 load_vector(const u8* at) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(at));
  return v;
}

INLINE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// report writes a word that the host is polling.
INLINE void report(u64* at, u64 word) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(at), "l"(word) : "memory");
}

// count_in returns a counter and steps it, from last back to 0, once the whole card can see the block's writes.
INLINE u32 count_in(u32* counter, u32 last) {
  asm volatile("atom.release.gpu.global.inc.u32 %0, [%1], %0;" : "+r"(last) : "l"(counter) : "memory");
  return last;
}

// sign_bytes gives each byte of the result the sign of the byte of x that a nibble of picks names.
INLINE u32 sign_bytes(u32 x, u32 picks) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(x) : "r"(picks | 0x8888));
  return x;
}

// nan_to_infinity also flushes subnormals.
INLINE float nan_to_infinity(float x) {
  asm("min.ftz.f32 %0, %0, 0f7F800000;" : "+f"(x));
  return x;
}

INLINE float widen_half(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// times_subnormal multiplies without flushing.
INLINE float times_subnormal(float x, float y) {
  asm("mul.rn.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

// The two maxima of pairs keep a NaN.
INLINE u32 max_half_pair(u32 a, u32 b) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

INLINE u32 max_bfloat_pair(u32 a, u32 b) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// fma_bfloat_pair keeps subnormals. It only ever scales by powers of two, and computes no weight.
INLINE u32 fma_bfloat_pair(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
