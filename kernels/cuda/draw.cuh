// A draw from (p − beta · q)₊. One pass totals the weights of each tile; the block that holds the
// drawn point then reads one tile again.
#pragma once

#include "summary.cuh"

// Tiles cut a block's slice into runs of tokens. The first also holds the row's head. A block has sums for
// all its tiles, and then for the tokens of one: at most 2¹² and the head, in a slice of 2²⁴.
constexpr u32 MaxTiles = MaxBins / 2 + 1;

struct Tiles {
  Slice slice;
  u32 shift;

  INLINE u32 base() const { return slice.token(slice.begin); }
  INLINE u32 of(u32 token) const { return (max(token, base()) - base()) >> shift; }
  INLINE u32 count() const { return of(slice.to) + 1; }
  INLINE u32 start(u32 tile) const { return tile == 0 ? slice.from : min(slice.to, base() + (tile << shift)); }
};

INLINE Tiles tiles_of(const Slice& slice) {
  Tiles tiles = {slice, 8};
  while (tiles.count() > MaxTiles) tiles.shift++;
  return tiles;
}

INLINE FixedList fixed_list() {
  const Draw& job = shared.job;
  return {job.fixed ? job.fixed : job.few_fixed, job.fixed_count};
}

// residual_at returns the weight of a token that is not fixed, given its value in p.
__device__ __noinline__ u32 residual_at(float x, u32 token) {
  const Draw& job = shared.job;
  const Scales p = scales_of(job.p, job.p.max, job.p.cutoff), q = scales_of(job.q, job.q.max, job.q.cutoff);
  if (job.q.width == 0 || x == Absent) return p.weight(x);
  const float y = value_at(job.q, token);
  return residual_weight(p.logit(x), q.probs ? q.prob(y) : q.logit(y), job.beta);
}

// draft_chunk returns the values in q of the eight tokens from this one on.
INLINE Chunk draft_chunk(const Law& q, u32 token) {
  const u8* at = q.values + (token << element_shift(q.type));
  if (q.mask_words != AnyWords || q.extras || token + 8 > q.width) {
    Chunk c = {};
#pragma unroll 1
    for (u32 i = 0; i < 8; i++) {
      const float y = value_at(q, token + i);
      EACH_OF_CHUNK(j) c.x[j] = j < 7 ? c.x[j + 1] : y;  // Shifting keeps the chunk in registers.
    }
    return c;
  }
  Elements e = {};
  if ((u64(at) & 15) == 0) {
    e = load_chunk(at, q.type, true);
  } else if (q.type == Float32) {
    auto word = [&](u32 i) { return __ldg(reinterpret_cast<const u32*>(at) + i); };
    e = {{word(0), word(1), word(2), word(3)}, {word(4), word(5), word(6), word(7)}};
  } else {
    auto half = [&](u32 i) { return u32(__ldg(reinterpret_cast<const u16*>(at) + i)); };
    e.low = {half(0) | half(1) << 16, half(2) | half(3) << 16, half(4) | half(5) << 16, half(6) | half(7) << 16};
  }
  return decode(e, q.type, q.lenient && q.kind == Probs, q.lenient);
}

// weigh_chunk adds a warp's 256 tokens to their tile, and returns this thread's share.
INLINE u64 weigh_chunk(const Chunk& c, u32 token, u32 tile, float least) {
  const Draw& job = shared.job;
  const Scales p = {job.p.max, job.p.scale, job.p.cutoff, false}, q = scales_of(job.q, job.q.max, job.q.cutoff);
  Chunk taken = {};
  if (job.q.width != 0 && c.peak() >= least) {
    taken = draft_chunk(job.q, token);
    if (q.probs) {
      EACH_OF_CHUNK(i) taken.x[i] = q.prob(taken.x[i]);
    } else {
      EACH_OF_CHUNK(i) taken.x[i] = q.logit(taken.x[i]);
    }
  }
  u64 own = 0;
  EACH_OF_CHUNK(i) own += residual_weight(p.logit(c.x[i]), taken.x[i], job.beta);
  if (const u64 sum = warp_sum(own); lane() == 0 && sum != 0) add_to(&shared.sums[tile], sum);
  return own;
}

__device__ __noinline__ u64 weigh_pairs(uint4 pairs, u32 token, u32 tile, float least) {
  return weigh_chunk(decode({pairs}, shared.job.p.type, false, false), token, tile, least);
}

INLINE bool is_filtered(const Law& law) { return law.top_k != 0 || law.top_p != 0 || law.floor != Absent; }

// weigh_tiles fills the block's sums, and returns this thread's share of them.
INLINE u64 weigh_tiles(const Tiles& tiles) {
  const Draw& job = shared.job;
  const FixedList fixed = fixed_list();
  const float least = fmaxf(job.p.cutoff, weightless_below(job.p.max, job.p.scale));
  u64 total = 0;
  auto add = [&](u32 token, u32 weight) {
    if (weight != 0) add_to(&shared.sums[tiles.of(token)], weight), total += weight;
  };

  if (const Type type = job.p.type; has_pairs(job.p) && is_filtered(job.p)) {
    sweep_pairs(tiles.slice, fixed, [&](uint4 v, u32 token) {
      if (__any_sync(AllLanes, peak_of_pairs(v, type) >= least)) total += weigh_pairs(v, token, tiles.of(token), least);
    });
  } else {
    sweep_chunks(tiles.slice, fixed, least, [&](const Chunk& c, u32 token) { total += weigh_chunk(c, token, tiles.of(token), least); });
  }
  sweep_singles(tiles.slice, fixed, [&](float x, u32 token) { add(token, residual_at(x, token)); });
#pragma unroll 1
  for (u32 i = threadIdx.x; i < fixed.count; i += blockDim.x) {
    const TokenWeight entry = fixed.entries[i];
    if (u32(entry.token) >= tiles.slice.from && u32(entry.token) < tiles.slice.to) add(entry.token, entry.weight);
  }
  return total;
}

__device__ __noinline__ Crossing sums_crossing(u32 count, u64 point) {
  return block_crossing(count, [](u32 i) { return shared.sums[i]; }, [&](u64) { return point; });
}

// weigh_draw returns, in lane i, the weight in block i of shared.job.
__device__ __noinline__ u64 weigh_draw() {
  const Draw& job = shared.job;
  const Tiles tiles = tiles_of(slice_of(job.p));
  // Without a filter, most of q will be needed.
  if (!is_filtered(job.p)) prefetch_slice(job.q, tiles.slice);
  clear_bins((tiles.count() + 1) / 2 * 16);
  __syncthreads();
  return block_sums(weigh_tiles(tiles));
}

constexpr u32 NoToken = ~0u;

// pick_token ends a draw whose total is above 0. One block gets the token, and the others NoToken.
__device__ __noinline__ u32 pick_token(u64 block_sum, u64 total) {
  const Draw& job = shared.job;
  u64 point = __umul64hi(total, job.random);
  const Crossing block = warp_crossing(block_sum, point);
  if (cluster_rank() != block.bin) return NoToken;

  point -= block.before;
  const Tiles tiles = tiles_of(slice_of(job.p));
  const Crossing tile = sums_crossing(tiles.count(), point);
  const u32 start = tiles.start(tile.bin), tokens = tiles.start(tile.bin + 1) - start;
  const FixedList fixed = fixed_list();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < tokens; i += blockDim.x) {
    const TokenWeight* entry = find(fixed.entries, fixed.count, start + i);
    shared.sums[i] = entry ? entry->weight : residual_at(value_at(job.p, start + i), start + i);
  }
  __syncthreads();
  return start + sums_crossing(tokens, point - tile.before).bin;
}
