// The reductions of common/reduce.cuh, with the memory that they need.
#pragma once

#include "../common/reduce.cuh"

INLINE u64* warp_result_room() {
  __shared__ u64 results[MaxThreads / 32];
  return results;
}
