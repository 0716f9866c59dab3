// A job belongs to one cluster of blocks. This file holds a block's shared memory, and the ways in
// which threads combine their results. Blocks only ever write to each other's memory, and before a
// barrier, so each may exit once it is past its last one.
#pragma once

#include "common/reduce.cuh"
#include "instructions.cuh"

constexpr u32 MaxClusterBlocks = 16;
constexpr u32 MaxBins = 8192, WindowWords = 2560;

// Crossing says where a running sum of bins first exceeds a point, if the total does.
struct Crossing {
  u64 total, before, own;
  u32 bin;
};

struct Summary {
  u64 best;  // a rank
  float cutoff;
  u64 total;
};

// Walk is a chain on its way through its rule.
struct Walk {
  Chain chain;
  Step steps[MaxSteps];
  Ledger found;
  float drafted[2][MaxSteps];  // each draft's value in its target row, and in its draft row
  double weights[MaxSteps], uniforms[MaxSteps];
  u64 randoms[MaxSteps];  // for the token, should it be drawn at that step
  u32 reached;
};

struct Shared {
  union alignas(16) {
    u32 counts[MaxBins + 4];
    u64 sums[MaxBins / 2 + 8];
  };
  u32 window[WindowWords];  // a bit for each token that the current sweep visits
  u64 partial[MaxBins / 32];
  u64 exchanged[2][MaxClusterBlocks];
  u32 turn;  // of the two above
  u32 survivors;
  Crossing crossing;
  Summary tallied[2];
  Draw job;  // Other jobs use only job.p.
  Extras extras[2];
  Walk walk;
};

__shared__ Shared shared;

INLINE void cluster_sync() {
  if (cluster_blocks() == 1) {
    __syncthreads();
  } else {
    cluster_barrier();
  }
}

// A team is the run of blocks that shares a row: the whole cluster, or half of it. Its first block leads.
struct Team {
  u32 leader, blocks;

  INLINE u32 rank() const { return cluster_rank() - leader; }
};

INLINE Team whole_cluster() { return {0, cluster_blocks()}; }

// begin_job copies the words of a record that pick(i) names into shared memory. It also waits for the cluster's other
// blocks to have started. Reads over the bus are slow, so one block makes them for all.
template <class Pick>
INLINE void begin_job(const Records& records, void* to, u32 words, Pick pick) {
  u64* word = static_cast<u64*>(to) + threadIdx.x;
  const bool alone = cluster_blocks() == 1, relayed = records.mapped && !alone;
  if (!alone) cluster_arrive();
  if (threadIdx.x == 0) shared.turn = 0;
  const bool reads = threadIdx.x < words && (!relayed || cluster_rank() == 0);
  if (reads) *word = pick(threadIdx.x);
  if (!alone) cluster_wait();
  if (!relayed) return __syncthreads();
#pragma unroll 1
  for (u32 rank = 1; reads && rank < cluster_blocks(); rank++) *peer(word, rank) = *word;
  cluster_barrier();
}

INLINE void clear_bins(u32 bytes) {
#pragma unroll 1
  for (u32 i = threadIdx.x; i < bytes / 16; i += blockDim.x) reinterpret_cast<uint4*>(shared.counts)[i] = {};
}

// gather combines one number from each thread, and returns in lane i the combination over block i, or 0 if there is
// no such block. It alternates between two buffers, as a fast block may begin the next exchange early.
template <class Combine>
INLINE u64 gather(u64 x, Combine combine) {
  const u32 turn = shared.turn;
  u64* slots = shared.exchanged[turn];
  x = combine(x);
  if (lane() == 0) shared.partial[warp()] = x;
  __syncthreads();
  if (warp() == 0) {
    x = combine(lane() < warps() ? shared.partial[lane()] : 0);
    if (lane() < cluster_blocks()) *peer(&slots[cluster_rank()], lane()) = x;
    if (lane() == 0) shared.turn = turn ^ 1;
  }
  cluster_sync();
  return lane() < cluster_blocks() ? slots[lane()] : 0;
}

INLINE u64 block_sums(u64 x) {
  return gather(x, [](u64 y) { return warp_sum(y); });
}

INLINE u64 cluster_sum(u64 x) { return warp_sum(block_sums(x)); }

INLINE u64 cluster_max(u64 x) {
  return warp_max(gather(x, [](u64 y) { return warp_max(y); }));
}

// warp_crossing treats each lane as a bin. Only the total is set if no running sum exceeds the point.
__device__ __noinline__ Crossing warp_crossing(u64 own, u64 point) {
  const u64 running = running_sum(own);
  u32 bin = min(31, __popc(__ballot_sync(AllLanes, running <= point)));
  return {__shfl_sync(AllLanes, running, 31), __shfl_sync(AllLanes, running - own, bin), __shfl_sync(AllLanes, own, bin), bin};
}

// block_crossing finds, among up to MaxBins bins, where the running sum of measure(bin) first
// exceeds point_of(total). The whole block calls it, after a barrier.
template <class Measure, class Point>
INLINE Crossing block_crossing(u32 bins, Measure measure, Point point_of) {
  u32 groups = (bins + 31) / 32;
  auto in_group = [&](u32 group) { return group * 32 + lane() < bins ? measure(group * 32 + lane()) : u64(0); };
#pragma unroll 1
  for (u32 group = warp(); group < groups; group += warps()) {
    u64 own = in_group(group);
    if (__any_sync(AllLanes, own != 0)) own = warp_sum(own);
    if (lane() == 0) shared.partial[group] = own;
  }
  __syncthreads();
  if (warp() == 0) {
    constexpr u32 Run = MaxBins / 32 / 32;
    auto group_sum = [&](u32 group) { return group < groups ? shared.partial[group] : 0; };
    u64 own = 0;
#pragma unroll
    for (u32 i = 0; i < Run; i++) own += group_sum(lane() * Run + i);
    Crossing found = {warp_sum(own)};
    if (u64 point = point_of(found.total); point < found.total) {
      Crossing run = warp_crossing(own, point);
      Crossing group = warp_crossing(lane() < Run ? group_sum(run.bin * Run + lane()) : 0, point - run.before);
      u32 index = run.bin * Run + group.bin;
      Crossing bin = warp_crossing(in_group(index), point - run.before - group.before);
      found = {found.total, run.before + group.before + bin.before, bin.own, index * 32 + bin.bin};
    }
    if (lane() == 0) shared.crossing = found;
  }
  __syncthreads();
  return shared.crossing;
}
