// How a round tells its caller that it has ended. A host that polls gets one word, which is quicker than results that need a fence.
#pragma once

#include "team.cuh"

// write_code is the last thing that a round writes for its caller. A whole block calls it, and its first thread has the answer.
INLINE void write_code(const Grid& given, const Array& errors, Answer answer, bool follows_reports) {
  if (given.host_polls) __syncthreads();
  if (threadIdx.x != 0) return;
  if (!given.host_polls) {
    errors.cell<u32>(own_round()) = answer.code;
    return;
  }
  if (follows_reports) __threadfence_system();
  report(&errors.cell<u64>(own_round()), u64(answer.token) << 32 | u32(answer.row) << 16 | answer.code);
}
