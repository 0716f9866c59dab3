// The stage is a few tiles of a law in shared memory, as float32 values with their masks and edits applied, and then as
// weights. What reads the stage need not know how the row was stored.
#pragma once

#include "weights.cuh"

constexpr u32 MaxStagedChunks = MaxStagedTiles * TileChunks;
static_assert(MaxStagedChunks == 2 * Threads, "a thread stages two chunks, and each strip has a lane");

// own_peaks has each thread's peak, of a set of tokens that no other thread's shares. It follows the nodes.
INLINE u16* own_peaks() { return reinterpret_cast<u16*>(&node_at(grid().max_drafts + 1)); }

INLINE Values* staged_values() { return reinterpret_cast<Values*>(own_peaks() + Threads); }
INLINE Weights* staged_weights() { return work_area<Weights>(); }

// edit_stage changes the tokens that have edits, one by one. It begins and ends with a barrier.
OUTLINE void edit_stage(const Law& law, Span chunks, float* values) {
  const Span tokens = {chunks.begin * ChunkTokens, chunks.end * ChunkTokens};
  // A token is changed once, by the thread that claims it. The list of seen tokens goes first, as it has their counts.
  u32* claims = reinterpret_cast<u32*>(bins());
  auto change = [&](int token, int count) {
    if (!tokens.holds(token)) return;
    const u32 place = token - tokens.begin;
    if (atomicOr(claims + place / 32, 1u << place % 32) >> place % 32 & 1) return;
    values[place] = changed(law, token, values[place], count);
  };
  clear_bins();
  __syncthreads();
  if (law.has_edits) {
    const List<TokenCount> seen = seen_between(tokens.begin, tokens.end);
    ROLLED for (u32 i = threadIdx.x; i < seen.count; i += Threads) change(seen.at[i].token, seen.at[i].count);
    __syncthreads();
    for_each_penalized_draft(law, [&](int token) { change(token, Unseen); });
    const List<const TokenBias> bias = bias_of(law);
    ROLLED for (u32 i = threadIdx.x; i < bias.count; i += Threads) change(bias.at[i].token, Unseen);
    __syncthreads();
  }
  for_each_banned_token(law, [&](int token) {
    if (tokens.holds(token)) atomicExch(values + (token - tokens.begin), Absent);
  });
  __syncthreads();
}

// stage_values takes whole tiles. Until the next barrier, a thread may read only its own chunks: every Threads-th.
// The values may be -0 or subnormal, and an invalid one is +∞.
INLINE void stage_values(const Law& law, Span chunks) {
  const Reader reader(law);
  const Validity validity = Validity::of(law);
  const Span plain = within(chunks, law.plain);
  const u32 row_chunks = chunks_in(law.width);
  const u32 first = chunks.begin + threadIdx.x;
  Values* staged = staged_values();
  // In place of a chunk that is not plain, a thread loads one that is.
  if (plain.size() > 0) {
    Reader::Loaded next = reader.load(law, min(max(first, plain.begin), plain.end - 1));
    const Reader::Loaded after_next = reader.load(law, min(first + Threads, plain.end - 1));
    ROLLED for (u32 chunk = first; chunk < plain.end; chunk += Threads) {
      staged[chunk - chunks.begin] = validity.checked(reader.unpack(next));
      next = after_next;
    }
  }
  if (plain.size() < chunks.size()) {
    ROLLED for (u32 chunk = first; chunk < chunks.end; chunk += Threads) {
      if (plain.holds(chunk)) continue;
      staged[chunk - chunks.begin] = chunk < row_chunks ? elementwise_values(law, chunk) : absent_values();
    }
  }
  if (is_edited(law)) edit_stage(law, chunks, staged_values()->of);
}

// weigh_stage weighs the staged values, and returns their total. With a beta above 0, it takes that multiple of their
// weights away from the weights that are there. It begins with a barrier, and has one after its last write.
OUTLINE u64 weigh_stage(u32 chunks, Scales scales, float beta) {
  __syncthreads();
  ROLLED for (u32 chunk = threadIdx.x; chunk < chunks; chunk += Threads) {
    const Values values = staged_values()[chunk];
    // A filter or a low temperature leaves most strips empty.
    const float largest = largest_of(values);
    const bool may_weigh = scales.probs || (largest >= scales.cutoff && (largest - scales.top) * scales.scale > LeastExponent);
    if (beta == 0 && !__any_sync(AllLanes, may_weigh)) {
      staged_weights()[chunk] = {};
      if (lane() == 0) strip_weights()[chunk / 32] = 0;
      continue;
    }
    const Values unrounded = unrounded_weights(values, scales);
    Weights weights;
    if (beta == 0) {
      weights = rounded(unrounded);
    } else {
      weights = staged_weights()[chunk];
#pragma unroll
      for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = residual_weight(float(weights.of[i]), unrounded.of[i], beta);
    }
    staged_weights()[chunk] = weights;
    const u64 strip = warp_sum(weights.sum());
    if (lane() == 0) strip_weights()[chunk / 32] = strip;
  }
  __syncthreads();
  return warp_sum(lane() < chunks / 32 ? strip_weights()[lane()] : 0);
}

// stage_draw stages the draw's weights in some tiles, and returns their total. It begins with a barrier.
// The weights of p may be on the stage already, if something is to be taken from them.
OUTLINE u64 stage_draw(Span tiles, bool has_p) {
  const Span chunks = chunks_of(tiles);
  const u32 laws = draw().beta == 0 ? 1 : 2;
  u64 total = 0;
  __syncthreads();
  ROLLED for (u32 i = has_p; i < laws; i++) {
    stage_values(i == 0 ? main_law() : subtracted_law(), chunks);
    total = weigh_stage(chunks.size(), i == 0 ? draw().p : draw().q, i == 0 ? 0 : draw().beta);
  }
  return total;
}
