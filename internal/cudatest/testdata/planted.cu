// A kernel that reverses 64 words through shared memory, and can be asked to make one mistake on the way.

#include "../../../kernels/cuda/common/reduce.cuh"

// The order is that of plantedBugs in emulator_test.go.
enum Bug : u32 {
  NoBug, ReadPastTheEnd, WriteBeforeTheStart, Misaligned, NoBarrier, NoWarpBarrier, PlainAdd, DivergentBarrier, LaneMissing,
  PastSharedArray, PastDynamicShared, WideShift, DivisionByZero, EndlessWait, UnwrittenShared,
};

struct Reversal {
  u32* words;
  Bug bug;
};

extern "C" __global__ void reverse(const Reversal job) {
  __shared__ u32 held[64], count;
  const u32 i = threadIdx.x;
  const Bug bug = job.bug;
  u32 word = job.words[i + (bug == ReadPastTheEnd)];
  if (bug == Misaligned) word = reinterpret_cast<const uint4*>(job.words + 1)->x;
  if (bug == WideShift) word <<= i;
  if (bug == DivisionByZero) word /= i;
  if (bug != UnwrittenShared) held[i + (bug == PastSharedArray)] = word;
  dynamic_shared()[i + (bug == PastDynamicShared)] = 0;
  if (bug == NoWarpBarrier) job.words[i] = held[i ^ 1];
  if (bug == PlainAdd) count++;
  if (bug == LaneMissing && lane() != 0) word = __shfl_sync(AllLanes, word, 1);
  if (bug == DivergentBarrier && i < 32) __syncthreads();
  if (bug != NoBarrier) __syncthreads();
  while (bug == EndlessWait && atomicAdd(job.words, 0) == 0) __nanosleep(100);
  job.words[int(i) - (bug == WriteBeforeTheStart)] = held[63 - i];
}

// meet has every block wait for all the others, and then count the blocks before it.
extern "C" __global__ void meet(const Reversal job) {
  __shared__ u32 arrival;
  if (threadIdx.x == 0) {
    arrival = atomicAdd(job.words, 1);
    while (atomicAdd(job.words, 0) < gridDim.x) __nanosleep(100);
  }
  __syncthreads();
  if (threadIdx.x == 1) job.words[1 + blockIdx.x] = arrival;
}
