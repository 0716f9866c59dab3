// The value of each token in a law. Throughout, a token that is left out has the value -∞ and an invalid one +∞,
// so the search for a row's best token also finds its first invalid one.
#pragma once

#include "block.cuh"
#include "jobs.cuh"

// job is the block's own.
__shared__ Job job;

// Few tokens are in any of a job's lists. The bit of each one that is, modulo the size of this table, is set here,
// and that spares the others a search.
constexpr u32 ListedWords = 4096;
__shared__ u32 listed_bits[ListedWords];

INLINE bool may_be_listed(u32 token) { return listed_bits[token / 32 % ListedWords] >> token % 32 & 1; }

template <class Entry>
INLINE void mark_listed(const Entry* list, u32 count) {
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
    const u32 token = list[i].token;
    atomicOr(&listed_bits[token / 32 % ListedWords], 1u << token % 32);
  }
}

// load_job reads the job over the bus once, for the whole block.
INLINE void load_job(const Job* posted) {
  const u64* from = reinterpret_cast<const u64*>(posted);
  u64* to = reinterpret_cast<u64*>(&job);
  for (u32 i = threadIdx.x; i < sizeof(Job) / 8; i += blockDim.x) to[i] = from[i];
  __syncthreads();

  const u32 words = min(ListedWords, (job.p.width + 31) / 32);
  for (u32 i = threadIdx.x; i < words; i += blockDim.x) listed_bits[i] = 0;
  __syncthreads();
  mark_listed(job.p.seen, job.p.seen_count);
  mark_listed(job.p.own, job.p.own_count);
  mark_listed(job.q.seen, job.q.seen_count);
  mark_listed(job.q.own, job.q.own_count);
  mark_listed(job.fixed, job.fixed_count);
  __syncthreads();
}

// find returns a token's entry in a list, or null.
template <class Entry>
INLINE const Entry* find(const Entry* list, u32 count, u32 token) {
  u32 begin = 0;
  u32 end = count;
  while (begin < end) {
    const u32 middle = (begin + end) / 2;
    const u32 there = list[middle].token;
    if (there == token) return list + middle;
    if (there < token) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return nullptr;
}

// mask_word is 0 past the end of a mask.
INLINE u32 mask_word(const u32* mask, u32 words, u32 index) {
  if (words == AnyWords) return ~0u;
  return index < words ? __ldg(mask + index) : 0;
}

INLINE float element_at(const Law& law, u32 token) {
  if (law.type == Float32) return __ldg(reinterpret_cast<const float*>(law.values) + token);
  return widen(law.type, __ldg(reinterpret_cast<const u16*>(law.values) + token));
}

// unedited_value applies the masks, and marks an invalid element.
INLINE float unedited_value(const Law& law, u32 token) {
  if (token >= law.width) return Absent;
  const u32 word = mask_word(law.mask, law.mask_words, token / 32) & mask_word(law.allowed, law.allowed_words, token / 32);
  float x = flush(nan_to_infinity(element_at(law, token)));
  if (law.kind == Probs && x < 0) x = Infinity;
  if (law.lenient && x == Infinity) x = Absent;
  return word >> token % 32 & 1 ? x : Absent;
}

// with_edits applies the token's bias, ban and penalties to its unedited value.
INLINE float with_edits(const Law& law, u32 token, float x) {
  if (x == Absent || !may_be_listed(token)) return x;
  const Edit* own = find(law.own, law.own_count, token);
  if (own) return edited(law.penalties, x, own->count, own->bias);
  const TokenCount* seen = find(law.seen, law.seen_count, token);
  return seen ? edited(law.penalties, x, seen->count, 0) : x;
}

// value_at is Law.ValueAt.
INLINE float value_at(const Law& law, u32 token) { return with_edits(law, token, unedited_value(law, token)); }

// for_each_value calls visit(value, token) once for each token, and for some past the end, which are absent.
// The lanes of a warp call it together.
template <class Visit>
INLINE void for_each_value(const Law& law, Visit visit) {
  // A thread starts this many loads before it waits for the first.
  constexpr u32 InFlight = 4;
  for (u32 start = 0; start < law.width; start += InFlight * blockDim.x) {
    float unedited[InFlight];
#pragma unroll
    for (u32 i = 0; i < InFlight; i++) unedited[i] = unedited_value(law, start + i * blockDim.x + threadIdx.x);
#pragma unroll
    for (u32 i = 0; i < InFlight; i++) {
      const u32 token = start + i * blockDim.x + threadIdx.x;
      visit(with_edits(law, token, unedited[i]), token);
    }
  }
}

// scales_of takes a law whose max and cutoff are known.
INLINE Scales scales_of(const Law& law) {
  const bool probs = law.kind == Probs;
  return {law.max, probs ? prob_scale(law.max) : law.scale, law.cutoff, probs};
}
