// The in-place bitmask. Each block takes one tile of one row.
#pragma once

#include "sweep.cuh"

// Each thread masks this many vectors of 16 bytes.
constexpr u32 BitmaskVectors = 4;

INLINE MaskedRow masked_row(const Bitmask& job, u32 row) {
  if (!job.first.logits) return job.listed ? job.listed[row] : job.few[row];
  const u8* mask = reinterpret_cast<const u8*>(job.first.mask) + row * job.mask_pitch;
  return {job.first.logits + row * job.logits_pitch, reinterpret_cast<const u32*>(mask)};
}

// mask_edges masks the few elements before the first aligned vector and after the last.
INLINE void mask_edges(const Bitmask& job, const MaskedRow& row, u32 head, u32 tail) {
  const u32 i = threadIdx.x, token = i < 8 ? i : tail + i - 8;
  if (token >= (i < 8 ? head : job.width) || mask_word(row.mask, job.mask_words, token / 32) >> (token & 31) & 1) return;
  if (job.type == Float32) {
    reinterpret_cast<u32*>(row.logits)[token] = absent_word(Float32);
  } else {
    reinterpret_cast<u16*>(row.logits)[token] = absent_word(job.type);
  }
}

// mask_tile leaves a vector alone if all its tokens are allowed, and reads it only if some are.
INLINE void mask_tile(const Bitmask& job, u32 index, u32 tile) {
  const MaskedRow row = masked_row(job, index);
  const u32 shift = element_shift(job.type), per_vector = 16 >> shift, all = (1 << per_vector) - 1;
  const u32 head = min(job.width, u32(-u64(row.logits) & 15) >> shift), count = (job.width - head) >> (4 - shift);
  const u32 first = tile * BitmaskVectors * blockDim.x + threadIdx.x, absent = absent_word(job.type);
  uint4* vectors = reinterpret_cast<uint4*>(row.logits + (head << shift));

  u32 low[BitmaskVectors], high[BitmaskVectors], bits[BitmaskVectors];
  uint4 kept[BitmaskVectors] = {};
#pragma unroll
  for (u32 j = 0; j < BitmaskVectors; j++) {
    const u32 token = head + (first + j * blockDim.x) * per_vector, word = token / 32;
    low[j] = word < job.mask_words ? __ldg(row.mask + word) : 0;
    high[j] = (token & 31) + per_vector > 32 && word + 1 < job.mask_words ? __ldg(row.mask + word + 1) : 0;
  }
#pragma unroll
  for (u32 j = 0; j < BitmaskVectors; j++) {
    const u32 i = first + j * blockDim.x;
    bits[j] = i < count ? __funnelshift_r(low[j], high[j], head + i * per_vector) & all : all;
    if (bits[j] != 0 && bits[j] != all) kept[j] = vectors[i];
  }
#pragma unroll
  for (u32 j = 0; j < BitmaskVectors; j++) {
    const u32 b = bits[j], halves = job.type == Float32 ? (b & 1) * 3 + (b & 2) * 6 + (b & 4) * 12 + (b & 8) * 24 : b;
    if (b != all) vectors[first + j * blockDim.x] = keep_pairs(kept[j], halves, absent);
  }
  if (tile == 0 && threadIdx.x < EdgeSingles) mask_edges(job, row, head, head + count * per_vector);
}

// report_when_all_done tells the host some microseconds sooner than the driver would.
INLINE void report_when_all_done(const Bitmask& job) {
  __syncthreads();
  if (threadIdx.x != 0 || count_in(job.arrivals, gridDim.x - 1) != gridDim.x - 1) return;
  // The count has acquired the other blocks' writes, and the fence puts them all before the flag.
  __threadfence_system();
  report(job.done, 0);
}
