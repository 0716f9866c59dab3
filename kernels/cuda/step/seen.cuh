// The slot's list of seen tokens is long, and each step of a search in it waits for memory. So each round makes an index
// that cuts the vocabulary into ranges, and says where each range begins in the list.
#pragma once

#include "block.cuh"
#include "round.cuh"

constexpr u32 SeenRangeBits = 8;

struct SeenIndex {
  // A token's range is its id shifted by this. No range splits a chunk.
  u32 shift;
  u32 firsts[(1 << SeenRangeBits) + 1];
};

SHARED(seen_index, SeenIndex)

// Indexers are the last threads of a block. The others are busy while a round is being opened.
constexpr u32 Indexers = Threads - 128;

// index_seen is for them. The index is there after the next barrier.
OUTLINE void index_seen() {
  constexpr u32 AtOnce = 3;
  const u32 shift = max(32 - __clz(slot().vocab) - int(SeenRangeBits), 3);
  if (thread_from_last() == 0) seen_index().shift = shift;
  // Each entry begins the ranges after that of the entry before it, up to its own. The list's end begins the rest.
  const List<TokenCount> seen = slot().seen;
  const u32 last_range = (slot().vocab >> shift) + 1;
  ROLLED for (u32 first = thread_from_last(); first <= seen.count; first += AtOnce * Indexers) {
    int earlier[AtOnce];
    int own[AtOnce];
#pragma unroll
    for (u32 k = 0; k < AtOnce; k++) {
      const u32 i = first + k * Indexers;
      earlier[k] = i - 1 < seen.count ? seen.at[i - 1].token : NoToken;
      own[k] = i < seen.count ? seen.at[i].token : last_range << shift;
    }
#pragma unroll
    for (u32 k = 0; k < AtOnce; k++) {
      const u32 i = first + k * Indexers;
      if (i > seen.count) break;
      ROLLED for (int range = (earlier[k] >> shift) + 1; range <= own[k] >> shift; range++) seen_index().firsts[range] = i;
    }
  }
}

// seen_near returns the part of the list that has the range of a token of the vocabulary.
INLINE List<TokenCount> seen_near(u32 token) {
  const u32* firsts = seen_index().firsts + (token >> seen_index().shift);
  return {slot().seen.at + firsts[0], firsts[1] - firsts[0]};
}

// seen_from returns the part of seen_near that begins with a token, or where it would be.
INLINE List<TokenCount> seen_from(u32 token) {
  const List<TokenCount> near = seen_near(token);
  const u32 first = first_from(near, token);
  return {near.at + first, near.count - first};
}

// seen_between returns a part of the list that has all its tokens from one up to another. It may have others too.
INLINE List<TokenCount> seen_between(u32 first_token, u32 end_token) {
  if (!slot().penalizes) return {};
  const u32 first = seen_index().firsts[min(first_token, slot().vocab) >> seen_index().shift];
  return {slot().seen.at + first, seen_index().firsts[(min(end_token, slot().vocab) >> seen_index().shift) + 1] - first};
}
