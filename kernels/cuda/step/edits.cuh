// Biases, bans and penalties. No edited row is written down: a chunk's edits are looked up whenever it is read.
#pragma once

#include "law.cuh"
#include "seen.cuh"

// Values are those of a chunk's tokens.
struct Values {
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

// WordBans are the bad words whose prefix ends the text before the open row. Words with equal prefixes lie together
// in the slot's list, by rising token, so those that match are one span for each length of prefix.
struct WordBans {
  // text is the output and the drafts that lead to the row, last token first.
  int text[MaxWordTokens];
  Span of_length[MaxWordTokens];
};

__shared__ WordBans word_bans;

INLINE int token_before(u32 row, u32 back) {
  for (; row != 0; row = node_at(row).parent) {
    if (back == 0) return node_at(row).token;
    back--;
  }
  return slot.recent[back];
}

OUTLINE void find_word_bans(u32 row) {
  if (threadIdx.x < MaxWordTokens) {
    word_bans.text[threadIdx.x] = token_before(row, threadIdx.x);
    word_bans.of_length[threadIdx.x] = {~0u, 0};
  }
  __syncthreads();
  ROLLED for (u32 i = threadIdx.x; i < slot.words.count; i += Threads) {
    const Word word = slot.words.at[i];
    u32 matched = 0;
    while (matched < word.prefix_length && slot.prefixes[word.first + matched] == word_bans.text[matched]) matched++;
    if (matched < word.prefix_length) continue;
    atomicMin(&word_bans.of_length[matched].begin, i);
    atomicMax(&word_bans.of_length[matched].end, i + 1);
  }
}

// SpareThread is in a warp that describes no law.
constexpr u32 SpareThread = 64;

// describe is for one thread.
OUTLINE void describe(Law& law, u32 row, Role role) { law = law_of(row, role); }

// open_law makes a row the main law, which the blocks of a group will share. It may open the row's q too.
// One thread describes each law. Meanwhile, all run a function that sets up the caller's own shared state.
template <class Meanwhile>
INLINE void open_law(u32 row, Role role, const Group& group, bool subtracts_q, Meanwhile meanwhile) {
  __syncthreads();
  if (threadIdx.x == 0) {
    describe(main_law, row, role);
    own_chunks = share_of(group, main_law.width);
  }
  if (threadIdx.x == 32 && subtracts_q) describe(subtracted_law, row, Role::Draft);
  meanwhile();
  if (slot.words.count > 0) find_word_bans(row);
  __syncthreads();
}

INLINE bool is_edited(const Law& law) { return law.has_edits || law.bans_children; }

// for_each_edited_token shares among the block's threads all the tokens that p or q may edit in the law's row.
// A token may come several times, or lie outside the row.
template <class Visit>
INLINE void for_each_edited_token(const Law& law, Visit visit) {
  const Node& node = node_at(law.row);
  const u32 node_count = current.node_count;
  ROLLED for (u32 row = threadIdx.x + 1; row < node_count; row += Threads) {
    const bool is_banned = law.bans_children && node_at(row).parent == law.row;
    const bool is_on_path = slot.penalizes && node_at(row).parent != Dropped && descends_from(law.row, row);
    if (is_banned || is_on_path) visit(node_at(row).token);
  }
  if (!law.has_edits) return;
  ROLLED for (u32 i = threadIdx.x; i < slot.seen.count; i += Threads) visit(slot.seen.at[i].token);
  const List<const TokenBias>& bias = is_early(node.depth) ? slot.early_bias : slot.bias;
  ROLLED for (u32 i = threadIdx.x; i < bias.count; i += Threads) visit(bias.at[i].token);
  ROLLED for (u32 i = threadIdx.x; i < slot.words.count; i += Threads) {
    const Word word = slot.words.at[i];
    if (word_bans.of_length[word.prefix_length].holds(i)) visit(word.token);
  }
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
  ROLLED for (u32 length = 1; law.has_edits && slot.words.count > 0 && length < MaxWordTokens; length++) {
    const Span words = word_bans.of_length[length];
    if (words.begin >= words.end) continue;
    places |= places_in(List<const Word>{slot.words.at + words.begin, words.end - words.begin}, chunk);
  }
  for (u32 child = law.bans_children ? node_at(law.row).first_child : 0; child != 0; child = node_at(child).sibling) {
    places |= place_of(node_at(child), chunk);
  }
  return places;
}

// changed_places returns a bit for each token of a chunk that has a bias or a penalty.
INLINE u32 changed_places(const Law& law, u32 chunk) {
  u32 places = places_in(law.bias, chunk);
  if (!slot.penalizes) return places;
  for (u32 row = law.row; row != 0; row = node_at(row).parent) places |= place_of(node_at(row), chunk);
  return places | places_in(seen_near(chunk * ChunkTokens), chunk);
}

// changed returns a value after its token's bias and penalties.
INLINE float changed(const Law& law, int token, float value) {
  const TokenBias* bias = find(law.bias, token);
  int count = Unseen;
  if (slot.penalizes) {
    if (const TokenCount* seen = find(seen_near(token), token)) count = seen->count;
    for (u32 row = law.row; row != 0; row = node_at(row).parent) {
      if (node_at(row).token == token) count = max(count, 0) + 1;
    }
  }
  return edited(slot.penalties, value, count, bias == nullptr ? 0 : bias->bias);
}

INLINE u32 bans_in(const Law& law, u32 chunk) {
  return law.bans_children || (law.has_edits && slot.words.count > 0) ? banned_places(law, chunk) : 0;
}
