// The value of a single token. Throughout the kernels, a token that is left out has the value -∞ and
// an invalid one +∞, so the search for a row's best token also finds its first invalid one.
#pragma once

#include "instructions.cuh"

INLINE Scales scales_of(const Law& law, float top, float cutoff) {
  if (law.kind != Probs) return {top, law.scale, cutoff, false};
  return {top, prob_scale(top), cutoff, true};
}

INLINE u32 mask_word(const u32* mask, u32 words, u32 index) {
  if (words == AnyWords) return ~0u;
  return index < words ? __ldg(mask + index) : 0;
}

// screened applies what only Probs and lenient laws ask for.
INLINE float screened(float x, bool probs, bool lenient) {
  if (probs && x < 0) x = Infinity;
  return lenient && x == Infinity ? Absent : x;
}

// unedited_value applies the masks to a token within the row.
INLINE float unedited_value(const Law& law, u32 token) {
  u32 word = mask_word(law.mask, law.mask_words, token >> 5);
  if (law.extras) word &= mask_word(law.extras->allowed, law.extras->allowed_words, token >> 5);
  float x = law.type == Float32 ? __ldg(reinterpret_cast<const float*>(law.values) + token)
                                : widen(law.type, __ldg(reinterpret_cast<const u16*>(law.values) + token));
  return word >> (token & 31) & 1 ? screened(nan_to_infinity(x), law.kind == Probs, law.lenient) : Absent;
}

// find returns a token's entry in a list that rises by token, or null.
template <class Entry>
INLINE const Entry* find(const Entry* list, u32 count, u32 token) {
  while (count > 0) {
    const Entry* middle = list + count / 2;
    u32 there = middle->token;
    if (there == token) return middle;
    if (there < token) list = middle + 1, count--;
    count /= 2;
  }
  return nullptr;
}

// value_at is Law.ValueAt. A caller that holds the token's entry in the history saves the search for it.
__device__ __noinline__ float value_at(const Law& law, u32 token, const TokenCount* seen = nullptr) {
  if (token >= law.width) return Absent;
  float x = unedited_value(law, token);
  if (!law.extras) return x;
  const Extras& e = *law.extras;
  const Edit* own = find(e.own, e.own_count, token);
  if (!own && !seen) seen = find(e.seen, e.seen_count, token);
  if (!own && !seen) return x;
  return edited(e.penalties, x, own ? own->count : seen->count, own ? own->bias : 0.0f);
}
