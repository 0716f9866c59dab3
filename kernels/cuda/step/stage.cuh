// The stage is a few tiles of a law in shared memory, as float32 values with their masks and edits applied, and then as
// weights. What reads the stage need not know how the row was stored.
#pragma once

#include "weights.cuh"

constexpr u32 MaxStagedChunks = MaxStagedTiles * TileChunks;
static_assert(MaxStagedChunks == 2 * Threads, "a thread stages two chunks, and each strip has a lane");

// own_peaks has each thread's peak, of a set of tokens that no other thread's shares. It follows the nodes.
INLINE u16* own_peaks() { return reinterpret_cast<u16*>(&node_at(grid().max_drafts + 1)); }

INLINE Span staged_chunks() { return chunks_of(crew().tiles); }
INLINE Values* staged_values() { return reinterpret_cast<Values*>(own_peaks() + Threads); }

// These two take a token of the block's share.
INLINE u32 staged_place(int token) { return token - crew().tiles.begin * TileTokens; }
INLINE float staged_value(int token) { return reinterpret_cast<float*>(staged_values())[staged_place(token)]; }

// edit_stage changes the tokens that have edits, one by one. It begins and ends with a barrier.
OUTLINE void edit_stage() {
  const Law& law = main_law();
  const Span chunks = staged_chunks();
  float* values = staged_values()->of;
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

// stage_plain stages some plain chunks. In place of one that is not among them, a thread loads one that is.
// The usual law has aligned bfloat16 logits, and is not lenient.
template <bool is_usual>
INLINE void stage_plain(Span plain) {
  const Law& law = main_law();
  const u32 first = staged_chunks().begin + threadIdx.x;
  Values* staged = staged_values() + threadIdx.x;
  Reader reader(law);
  if (is_usual) {
    reader.type = BFloat16;
    reader.aligned = true;
  }
  const Validity validity = Validity::of(law);
  Reader::Loaded next = reader.load(law, max(first, plain.begin));
  const Reader::Loaded after_next = reader.load(law, min(first + Threads, plain.end - 1));
  ROLLED for (u32 chunk = first; chunk < plain.end; chunk += Threads) {
    const Values values = reader.unpack(next);
    if (chunk >= plain.begin) staged[chunk - first] = is_usual ? checked_logits(values) : validity.checked(values);
    next = after_next;
  }
}

// stage_edges stages the chunks that are not plain. The last threads take them, as they have the fewest plain ones.
// It ends with a barrier.
INLINE void stage_edges(Span plain) {
  const Span chunks = staged_chunks();
  const u32 row_chunks = chunks_in(main_law().width);
  for_each_outside(plain, chunks, [&](u32 chunk) {
    staged_values()[chunk - chunks.begin] = chunk < row_chunks ? elementwise_values(main_law(), chunk) : absent_values();
  });
  __syncthreads();
}

// stage_values stages the main law. Until the next barrier, a thread may read only its own chunks: every Threads-th.
// The values may be -0 or subnormal, and an invalid one is +∞.
INLINE void stage_values() {
  const Law& law = main_law();
  const Span chunks = staged_chunks();
  const Span plain = within(chunks, law.plain);
  const bool is_usual = (law.type == BFloat16) & Reader(law).aligned & !law.probs & !law.lenient;
  if (max(chunks.begin + threadIdx.x, plain.begin) < plain.end) {
    if (is_usual) {
      stage_plain<true>(plain);
    } else {
      stage_plain<false>(plain);
    }
  }
  if (plain.size() < chunks.size()) stage_edges(plain);
  if (is_edited(law)) edit_stage();
}

// add_up_strips ends a pass that has changed the staged weights, and returns their total.
INLINE u64 add_up_strips() {
  __syncthreads();
  return warp_sum(own_strip_weight(staged_chunks().size() * ChunkTokens));
}

// weigh_stage weighs the staged values, and returns their total. The work area must be free.
INLINE u64 weigh_stage(Scales scales) {
  ROLLED for (u32 i = threadIdx.x; i < staged_chunks().size(); i += Threads) {
    const Values values = staged_values()[i];
    // A filter or a low temperature leaves most strips empty.
    const float largest = largest_of(values);
    const bool may_weigh = scales.probs || (largest >= scales.cutoff && (largest - scales.top) * scales.scale > LeastExponent);
    stage_weights(i, __any_sync(AllLanes, may_weigh) ? weights_of(values, scales) : Weights{});
  }
  return add_up_strips();
}

// total_of_stage is the total of weigh_stage, for logits. It leaves no weights, and takes sparse ones one by one.
INLINE u64 total_of_stage(Scales scales) {
  const float least = fmaxf(scales.cutoff, weightless_below(scales.top, scales.scale));
  u64 total = 0;
  ROLLED for (u32 i = threadIdx.x; i < staged_chunks().size(); i += Threads) {
    const Values values = staged_values()[i];
    u32 places = places_from(values, least);
    if (__any_sync(AllLanes, __popc(places) > 2)) {
      total += weights_of(values, scales).sum();
      continue;
    }
    ROLLED for (; places != 0; places &= places - 1) total += Measure{scales, true}.of(staged_values()[i].of[__ffs(places) - 1]);
  }
  return block_sum(total);
}

// subtract_from_stage turns the staged weights of p into those of the draw, and returns their total.
// It reads q only where p has weight.
OUTLINE u64 subtract_from_stage() {
  const Law& q = subtracted_law();
  const Reader reader(q);
  const Span chunks = staged_chunks();
  if (threadIdx.x + Threads < chunks.size()) prefetch_chunk(q, chunks.begin + threadIdx.x + Threads);
  ROLLED for (u32 i = threadIdx.x; i < chunks.size(); i += Threads) {
    if (strip_weights()[i / 32] == 0) continue;
    const u32 chunk = chunks.begin + i;
    Weights weights = staged_weights()[i];
    if (weights.sum() != 0) {
      const Values q_values = values_of(q, reader, chunk, is_edited(q) | !q.plain.holds(chunk));
      const Values q_weights = unrounded_weights(q_values, Scales(draw().q));
#pragma unroll
      for (u32 k = 0; k < ChunkTokens; k++) weights.of[k] = residual_weight(float(weights.of[k]), q_weights.of[k], draw().beta);
    }
    __syncwarp();
    stage_weights(i, weights);
  }
  return add_up_strips();
}

// stage_draw stages the draw's weights afresh, and returns their total.
OUTLINE u64 stage_draw() {
  stage_values();
  __syncthreads();
  const u64 total = weigh_stage(draw().p);
  __syncthreads();
  return draw().beta == 0 ? total : subtract_from_stage();
}
