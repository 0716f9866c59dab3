// The in-place bitmask. Each block takes one tile of one row, in aligned vectors of 16 bytes.
#pragma once

#include "values.cuh"

constexpr u32 VectorsPerThread = 4;

// masked_row returns the launch's i-th row, or null pointers for an index that is to be skipped.
INLINE MaskedRow masked_row(const Bitmask& launch, u32 i) {
  if (!launch.first.logits) return launch.listed ? launch.listed[i] : launch.few[i];
  u64 index = i;
  if (launch.indices) {
    const u8* at = launch.indices + i * launch.index_pitch;
    // A negative index becomes a huge one.
    index = launch.wide_indices ? *reinterpret_cast<const long long*>(at) : *reinterpret_cast<const int*>(at);
    if (index >= launch.index_limit) return {};
  }
  const u8* mask = reinterpret_cast<const u8*>(launch.first.mask) + index * launch.mask_pitch;
  return {launch.first.logits + index * launch.logits_pitch, reinterpret_cast<const u32*>(mask)};
}

INLINE void mask_element(const Bitmask& launch, const MaskedRow& row, u32 token) {
  const bool allowed = mask_word(row.mask, launch.mask_words, token / 32) >> token % 32 & 1;
  if (allowed) return;
  if (launch.type == Float32) {
    reinterpret_cast<u32*>(row.logits)[token] = absent_word(Float32);
  } else {
    reinterpret_cast<u16*>(row.logits)[token] = absent_word(launch.type);
  }
}

// doubled repeats each of four bits, since a float32 fills two of a vector's eight 16-bit places.
INLINE u32 doubled(u32 bits) { return (bits & 1) * 3 + (bits & 2) * 6 + (bits & 4) * 12 + (bits & 8) * 24; }

// mask_tile leaves a vector alone if all its tokens are allowed, and reads it only if some are.
// It works in three loops, so that the loads of each are all under way before the next needs one.
INLINE void mask_tile(const Bitmask& launch, const MaskedRow& row, u32 tile) {
  const u32 shift = element_shift(launch.type);
  const u32 vector_tokens = 16 >> shift;
  const u32 all_allowed = (1 << vector_tokens) - 1;
  // The tokens before head, and those from tail on, lie in no whole aligned vector.
  const u32 head = min(launch.width, u32(-u64(row.logits) % 16) >> shift);
  const u32 vector_count = (launch.width - head) >> (4 - shift);
  const u32 tail = head + vector_count * vector_tokens;
  uint4* vectors = reinterpret_cast<uint4*>(row.logits + (head << shift));
  const u32 first_vector = tile * VectorsPerThread * blockDim.x + threadIdx.x;

  // A vector's bits may straddle two words of the mask.
  u32 low_words[VectorsPerThread], high_words[VectorsPerThread];
#pragma unroll
  for (u32 i = 0; i < VectorsPerThread; i++) {
    const u32 token = head + (first_vector + i * blockDim.x) * vector_tokens;
    const u32 word = token / 32;
    const bool straddles = token % 32 + vector_tokens > 32;
    low_words[i] = word < launch.mask_words ? __ldg(row.mask + word) : 0;
    high_words[i] = straddles && word + 1 < launch.mask_words ? __ldg(row.mask + word + 1) : 0;
  }
  u32 bits[VectorsPerThread];
  uint4 kept[VectorsPerThread] = {};
#pragma unroll
  for (u32 i = 0; i < VectorsPerThread; i++) {
    const u32 vector = first_vector + i * blockDim.x;
    const u32 token = head + vector * vector_tokens;
    bits[i] = vector < vector_count ? __funnelshift_r(low_words[i], high_words[i], token) & all_allowed : all_allowed;
    if (bits[i] != 0 && bits[i] != all_allowed) kept[i] = vectors[vector];
  }
#pragma unroll
  for (u32 i = 0; i < VectorsPerThread; i++) {
    const u32 vector = first_vector + i * blockDim.x;
    const u32 places = launch.type == Float32 ? doubled(bits[i]) : bits[i];
    if (bits[i] != all_allowed) vectors[vector] = keep_pairs(kept[i], places, absent_word(launch.type));
  }

  if (tile != 0) return;
  if (threadIdx.x < head) mask_element(launch, row, threadIdx.x);
  if (tail + threadIdx.x < launch.width) mask_element(launch, row, tail + threadIdx.x);
}

// report_when_all_done tells the host some microseconds sooner than the driver would.
INLINE void report_when_all_done(const Bitmask& launch) {
  __syncthreads();
  if (threadIdx.x != 0) return;
  const u32 last = gridDim.x - 1;
  if (count_in(launch.arrivals, last) != last) return;
  // The count has acquired the other blocks' writes, and the fence puts them all before the flag.
  __threadfence_system();
  report(launch.done, 0);
}
