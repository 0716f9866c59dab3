// Biases, bans and penalties. No edited row is written down: a chunk's edits are looked up whenever it is read.
#pragma once

#include "law.cuh"

// Values are those of a chunk's tokens.
struct Values {
  float of[ChunkTokens];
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

// open_law makes a row the main law. With a q to subtract, it opens that too.
INLINE void open_law(u32 row, Role role, bool subtracts_q = false) {
  __syncthreads();
  if (threadIdx.x == 0) describe(main_law, row, role);
  if (threadIdx.x == 32 && subtracts_q) describe(subtracted_law, row, Role::Draft);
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

// for_each_in_chunk visits the entries of a sorted list that fall in a chunk, each with its place there.
template <class Entry, class Visit>
INLINE void for_each_in_chunk(const Entry* entries, u32 count, u32 chunk, Visit visit) {
  const u32 first_token = chunk * ChunkTokens;
  ROLLED for (u32 i = first_from(entries, count, first_token); i < count; i++) {
    const Entry entry = entries[i];
    const u32 place = entry.token - first_token;
    if (place >= ChunkTokens) return;
    visit(entry, place);
  }
}

// ChunkEdits has a rowop.Edit for each token of a chunk. One that is unseen and has no bias changes nothing.
struct ChunkEdits {
  int counts[ChunkTokens];
  float biases[ChunkTokens];

  INLINE void add_history(u32 row, u32 chunk) {
    for_each_in_chunk(slot.seen.at, slot.seen.count, chunk, [&](TokenCount seen, u32 place) { counts[place] = seen.count; });
    for (; row != 0; row = node_at(row).parent) {
      const u32 place = node_at(row).token - chunk * ChunkTokens;
      if (place < ChunkTokens) counts[place] = max(counts[place], 0) + 1;
    }
  }

  INLINE void ban_words(u32 chunk) {
    ROLLED for (const Span words : word_bans.of_length) {
      if (words.begin >= words.end) continue;
      for_each_in_chunk(slot.words.at + words.begin, words.end - words.begin, chunk, [&](Word, u32 place) { biases[place] = Absent; });
    }
  }

  INLINE void ban_children(u32 row, u32 chunk) {
    for (u32 child = node_at(row).first_child; child != 0; child = node_at(child).sibling) {
      const u32 place = node_at(child).token - chunk * ChunkTokens;
      if (place < ChunkTokens) biases[place] = Absent;
    }
  }
};

INLINE void apply_edits(const Law& law, u32 chunk, Values& values) {
  ChunkEdits edits;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) {
    edits.counts[i] = Unseen;
    edits.biases[i] = 0;
  }
  if (law.has_edits) {
    if (slot.penalizes) edits.add_history(law.row, chunk);
    for_each_in_chunk(law.bias.at, law.bias.count, chunk, [&](TokenBias entry, u32 place) { edits.biases[place] = entry.bias; });
    if (slot.words.count > 0) edits.ban_words(chunk);
  }
  if (law.bans_children) edits.ban_children(law.row, chunk);
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) values.of[i] = edited(slot.penalties, values.of[i], edits.counts[i], edits.biases[i]);
}
