// Biases, bans and penalties. No edited row is written to the card's memory.
#pragma once

#include "law.cuh"
#include "seen.cuh"

// Values are those of a chunk's tokens.
struct alignas(16) Values {
  float of[ChunkTokens];

  // Registers have no addresses, so a place that is known only at run time is given as a bit.
  INLINE float at(u32 place) const {
    float value = 0;
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) value = place >> i & 1 ? of[i] : value;
    return value;
  }

  INLINE void set(u32 places, float value) {
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) of[i] = places >> i & 1 ? value : of[i];
  }
};

INLINE Values absent_values() { return {Absent, Absent, Absent, Absent, Absent, Absent, Absent, Absent}; }

INLINE float largest_of(const Values& values) {
  const float* v = values.of;
  return fmaxf(fmaxf(fmaxf(v[0], v[1]), fmaxf(v[2], v[3])), fmaxf(fmaxf(v[4], v[5]), fmaxf(v[6], v[7])));
}

// places_from returns a bit for each value that is at least the one given.
INLINE u32 places_from(const Values& values, float least) {
  u32 places = 0;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) places |= u32(values.of[i] >= least) << i;
  return places;
}

INLINE u32 count_from(const Values& values, float least) {
  u32 count = 0;
#pragma unroll
  for (const float value : values.of) count += value >= least;
  return count;
}

// count_by_chunks returns how many of this thread's tokens of the main law reach a value.
template <class Rows>
INLINE u32 count_by_chunks(float least) {
  u32 count = 0;
  Rows::for_each_chunk_from(least, [&](const Values& values, u32) { count += count_from(values, least); });
  return count;
}

// WordBans are the bad words whose prefix ends the text before the open row. Words with equal prefixes lie together
// in the slot's list, by rising token, so those that match are one span for each length of prefix.
struct WordBans {
  // text is the output and the drafts that lead to the row, last token first.
  int text[MaxWordTokens];
  Span of_length[MaxWordTokens];
};

SHARED(word_bans, WordBans)

INLINE int token_before(u32 row, u32 back) {
  for (; row != 0; row = node_at(row).parent) {
    if (back == 0) return node_at(row).token;
    back--;
  }
  return slot().recent[back];
}

// find_word_bans ends with a barrier.
OUTLINE void find_word_bans(u32 row) {
  if (threadIdx.x < MaxWordTokens) {
    word_bans().text[threadIdx.x] = token_before(row, threadIdx.x);
    word_bans().of_length[threadIdx.x] = {~0u, 0};
  }
  __syncthreads();
  ROLLED for (u32 i = threadIdx.x; i < slot().words.count; i += Threads) {
    const Word word = slot().words.at[i];
    u32 matched = 0;
    while (matched < word.prefix_length && slot().prefixes[word.first + matched] == word_bans().text[matched]) matched++;
    if (matched < word.prefix_length) continue;
    atomicMin(&word_bans().of_length[matched].begin, i);
    atomicMax(&word_bans().of_length[matched].end, i + 1);
  }
  __syncthreads();
}

// open_edits is for a whole block, once the main law has been described.
INLINE void open_edits() {
  if (slot().words.count > 0) find_word_bans(main_law().row);
}

INLINE bool is_edited(const Law& law) { return law.has_edits | law.bans_children; }

// Each for_each function here shares some tokens among the block's threads. A token may come several times, or lie
// outside the row.

// for_each_penalized_draft visits the drafts that lead to the law's row.
template <class Visit>
INLINE void for_each_penalized_draft(const Law& law, Visit visit) {
  const u32 row = thread_from_last();
  if (!slot().penalizes || row == 0 || row >= current().node_count) return;
  if (node_at(row).parent != Dropped && descends_from(law.row, row)) visit(node_at(row).token);
}

template <class Visit>
INLINE void for_each_banned_token(const Law& law, Visit visit) {
  const u32 row = threadIdx.x + 1;
  if (law.bans_children && row < current().node_count && node_at(row).parent == law.row) visit(node_at(row).token);
  ROLLED for (u32 i = threadIdx.x; law.has_edits && i < slot().words.count; i += Threads) {
    const Word word = slot().words.at[i];
    const Span matches = word_bans().of_length[word.prefix_length];
    if (i >= matches.begin && i < matches.end) visit(word.token);
  }
}

// for_each_edited_token visits all the tokens that p or q may edit in the law's row.
template <class Visit>
INLINE void for_each_edited_token(const Law& law, Visit visit) {
  for_each_penalized_draft(law, visit);
  for_each_banned_token(law, visit);
  if (!law.has_edits) return;
  ROLLED for (u32 i = threadIdx.x; i < slot().seen.count; i += Threads) visit(slot().seen.at[i].token);
  const List<const TokenBias>& bias = is_early(node_at(law.row).depth) ? slot().early_bias : slot().bias;
  ROLLED for (u32 i = threadIdx.x; i < bias.count; i += Threads) visit(bias.at[i].token);
}

// places_in returns a bit for each token of a chunk that a sorted list holds.
template <class Entry>
INLINE u32 places_in(List<Entry> list, u32 chunk) {
  const u32 first_token = chunk * ChunkTokens;
  u32 places = 0;
  ROLLED for (u32 i = first_from(list, first_token); i < list.count; i++) {
    const u32 place = list.at[i].token - first_token;
    if (place >= ChunkTokens) break;
    places |= 1 << place;
  }
  return places;
}

// place_of returns the bit of a node's token in a chunk, or 0.
INLINE u32 place_of(const Node& node, u32 chunk) { return node.token / ChunkTokens == chunk ? 1 << node.token % ChunkTokens : 0; }

// banned_places returns a bit for each token of a chunk that a bad word bans, or that a sibling has taken.
OUTLINE u32 banned_places(const Law& law, u32 chunk) {
  u32 places = 0;
  ROLLED for (u32 length = 1; law.has_edits && slot().words.count > 0 && length < MaxWordTokens; length++) {
    const Span words = word_bans().of_length[length];
    if (words.begin >= words.end) continue;
    places |= places_in(List<const Word>{slot().words.at + words.begin, words.end - words.begin}, chunk);
  }
  for (u32 child = law.bans_children ? node_at(law.row).first_child : 0; child != 0; child = node_at(child).sibling) {
    places |= place_of(node_at(child), chunk);
  }
  return places;
}

// changed_places returns a bit for each token of a chunk that has a bias, or is a penalised draft.
INLINE u32 changed_places(const Law& law, u32 chunk) {
  u32 places = places_in(bias_of(law), chunk);
  for (u32 row = slot().penalizes ? law.row : 0; row != 0; row = node_at(row).parent) places |= place_of(node_at(row), chunk);
  return places;
}

// seen_count returns how often a token came before this round, or Unseen.
INLINE int seen_count(int token) {
  const TokenCount* seen = slot().penalizes ? find(seen_near(token), token) : nullptr;
  return seen == nullptr ? Unseen : seen->count;
}

// changed returns a value after its token's bias and penalties. It takes the token's seen_count.
INLINE float changed(const Law& law, int token, float value, int count) {
  const TokenBias* bias = find(bias_of(law), token);
  for (u32 row = slot().penalizes ? law.row : 0; row != 0; row = node_at(row).parent) {
    if (node_at(row).token == token) count = max(count, 0) + 1;
  }
  return edited(slot().penalties, value, count, bias == nullptr ? 0 : bias->bias);
}

INLINE u32 bans_in(const Law& law, u32 chunk) {
  return law.bans_children || (law.has_edits && slot().words.count > 0) ? banned_places(law, chunk) : 0;
}
