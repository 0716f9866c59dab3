// The draw of a simple round. The blocks that weigh a row post the weight of each strip, and the one strip that holds
// the point is then weighed again.
#pragma once

#include "outcome.cuh"

// A thread fetches the weights of two strips.
constexpr u32 TwoStripTokens = 2 * StripTokens;

// strips_in is the exchange whose notes are the weights of strips. They are in the scratch of one block of the team.
INLINE Exchange strips_in(u32 block) { return {team().first[block].strips, team().tag}; }

// post_strip is for a warp.
INLINE void post_strip(const Exchange& strips, u32 strip, u64 of_chunk) {
  const u64 weight = warp_sum(of_chunk);
  if (lane() == 0) strips.post(strips.notes + strip, weight);
}

// A stretch is the strips that one warp fetches. The last warps take the first, as they have the least to weigh.
constexpr u32 StretchTokens = 32 * TwoStripTokens;
static_assert(MaxSimpleVocab == Threads / 32 * StretchTokens);

INLINE u32 own_stretch() { return LastWarp - warp(); }
INLINE bool has_stretch(const SimpleRow& read) { return own_stretch() * StretchTokens < read.width; }

SHARED(stretch_weights, u64[Threads / 32])

// fetch_strips is for a warp that has a stretch. The weights leave out those of some siblings, and so does the stretch's.
// of_first is the first sibling's weight.
INLINE WordPair fetch_strips(const Exchange& strips, const SimpleRow& read, u32 without, u64 of_first) {
  const u32 first = 2 * (32 * own_stretch() + lane());
  const Note* notes = strips.notes + first;
  u32 draft_strip = u32(node_at(without).token) / StripTokens;
  u32 sibling = node_at(without).sibling;
  WordPair weights = strips.fetch_pair({first < read.strips(), notes}, {first + 1 < read.strips(), notes + 1});
  ROLLED for (u64 of_draft = of_first;; sibling = node_at(sibling).sibling) {
    weights.first -= draft_strip == first ? min(of_draft, weights.first) : 0;
    weights.second -= draft_strip == first + 1 ? min(of_draft, weights.second) : 0;
    if (sibling == 0) break;
    draft_strip = u32(node_at(sibling).token) / StripTokens;
    of_draft = node_at(sibling).target_weight;
  }
  const u64 sum = warp_sum(weights.first + weights.second);
  if (lane() == 0) stretch_weights()[own_stretch()] = sum;
  return weights;
}

// own_stretch_weight gives each lane that of a stretch, after the barrier that follows fetch_strips.
INLINE u64 own_stretch_weight(const SimpleRow& read) { return lane() * StretchTokens < read.width ? stretch_weights()[lane()] : 0; }

// descend_to_strip is for the warps that have fetched them. In the one whose stretch holds the point, it goes on with
// the descent, which has come to a strip.
template <class GoOn>
INLINE void descend_to_strip(const Node& node, u32 without, const SimpleRow& read, WordPair strips, GoOn go_on) {
  const u64 of_stretch = own_stretch_weight(read);
  const u64 point = draw_point(warp_sum(of_stretch), node.token_bits) - warp_sum(lane() < own_stretch() ? of_stretch : 0);
  // The point has wrapped round in the later stretches.
  if (point >= stretch_weights()[own_stretch()]) return;

  const Span stretch = {own_stretch() * StretchTokens, (own_stretch() + 1) * StretchTokens};
  Descent descent = descend({point, without, stretch}, strips.first + strips.second, TwoStripTokens);
  const u64 of_first = __shfl_sync(AllLanes, strips.first, descent.tokens.begin / TwoStripTokens);
  if (descent.point >= of_first) {
    descent.point -= of_first;
    descent.tokens.begin += StripTokens;
  }
  go_on(descent);
}

// draw_from_strips is for the same warps, and a law without a filter. One of them sets the outcome's token.
INLINE void draw_from_strips(u32 row, const SimpleRow& read, float top, WordPair strips) {
  descend_to_strip(node_at(row), node_at(row).first_child, read, strips, [&](Descent descent) {
    const uint4 chunk = own_chunk_of(read, descent.tokens.begin / StripTokens);
    const u32 token = descend_chunks(descent, weights_in(chunk, top));
    const float value = flush(values_in(chunk).at(1 << token % ChunkTokens));
    if (lane() == token / ChunkTokens % 32) outcome().drawn = {int(token), value};
  });
}
