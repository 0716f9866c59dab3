// What a launch does for a host that waits for it: it fetches its own inputs, and answers each round in one word.
// That is quicker than a copy before the launch, and than results that need a fence.
#pragma once

#include "exchange.cuh"

// takes_parcel is for a whole block, and reports true in one block of the launch. Where blocks need not start together, that is
// the first to come.
INLINE bool takes_parcel(const Parcel& parcel) {
  if (team_size() > 1) return (own_round() == 0) & (team_rank() == 0);
  u64* taken = reinterpret_cast<u64*>(parcel.to + 1);
  return __syncthreads_or(threadIdx.x == 0 && atomicExch(taken, parcel.number) != parcel.number);
}

// fetch_parcel is for every block, before it reads any array.
OUTLINE void fetch_parcel(Parcel parcel) {
  const Exchange arrival = {reinterpret_cast<Note*>(parcel.to), parcel.number};
  if (takes_parcel(parcel)) {
    constexpr u32 AtOnce = 8;
    ROLLED for (u32 first = parcel.begin + threadIdx.x; first < parcel.end; first += AtOnce * Threads) {
      uint4 vectors[AtOnce];
#pragma unroll
      for (u32 i = 0; i < AtOnce; i++) {
        if (first + i * Threads < parcel.end) vectors[i] = __ldcg(parcel.from + first + i * Threads);
      }
#pragma unroll
      for (u32 i = 0; i < AtOnce; i++) {
        if (first + i * Threads < parcel.end) __stcg(parcel.to + first + i * Threads, vectors[i]);
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      release_writes();
      arrival.post(arrival.notes, 0);
    }
  } else if (warp() == 0) {
    arrival.fetch({true, arrival.notes}, true);
  }
  __syncthreads();
}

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
