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

// draft_chunk returns the values in q of the eight tokens from this one on, or zeros if there is no q.
INLINE Chunk draft_chunk(const Law& q, u32 token) {
  if (q.width == 0) return {};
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
    load_chunk(e, at, q.type, true);
  } else if (q.type == Float32) {
    auto word = [&](u32 i) { return __ldg(reinterpret_cast<const u32*>(at) + i); };
    e = {{word(0), word(1), word(2), word(3)}, {word(4), word(5), word(6), word(7)}};
  } else {
    auto half = [&](u32 i) { return u32(__ldg(reinterpret_cast<const u16*>(at) + i)); };
    e.low = {half(0) | half(1) << 16, half(2) | half(3) << 16, half(4) | half(5) << 16, half(6) | half(7) << 16};
  }
  return decode(e, q.type, q.lenient && q.kind == Probs, q.lenient);
}

// weigh_chunk returns the weight of eight tokens, given their values in p and in q.
INLINE u64 weigh_chunk(const Chunk& c, Chunk taken) {
  const Draw& job = shared.job;
  const Scales p = {job.p.max, job.p.scale, job.p.cutoff, false}, q = scales_of(job.q, job.q.max, job.q.cutoff);
  if (job.q.width != 0 && q.probs) {
    EACH_OF_CHUNK(i) taken.x[i] = q.prob(taken.x[i]);
  } else if (job.q.width != 0) {
    EACH_OF_CHUNK(i) taken.x[i] = q.logit(taken.x[i]);
  }
  u64 own = 0;
  EACH_OF_CHUNK(i) own += residual_weight(p.logit(c.x[i]), taken.x[i], job.beta);
  return own;
}

INLINE float least_with_weight(const Law& law) { return fmaxf(law.cutoff, weightless_below(law.max, law.scale)); }

// Each of the weigh functions adds some tokens to the sums of their tiles, and returns this thread's share.
__device__ __noinline__ u64 weigh_all_chunks() {
  const Draw& job = shared.job;
  const Tiles tiles = tiles_of(slice_of(job.p));
  const float least = least_with_weight(job.p);
  u64 total = 0;
  sweep_chunks(tiles.slice, fixed_list(), least, [&](const Chunk& c, u32 token) {
    const u64 own = c.peak() >= least ? weigh_chunk(c, draft_chunk(job.q, token)) : 0;
    if (const u64 sum = warp_sum(own); lane() == 0 && sum != 0) add_to(&shared.sums[tiles.of(token)], sum);
    total += own;
  });
  return total;
}

// Survivors lists the chunks in which a filter has left a token, each as its bits over its first token. It follows the sums.
struct Survivors {
  u32 *entries, room;
};

INLINE u32 sums_bytes(const Tiles& tiles) { return (tiles.count() + 1) / 2 * 16; }

INLINE Survivors survivors_of(const Tiles& tiles) {
  const u32 taken = sums_bytes(tiles) / 4;
  return {shared.counts + taken, min(u32(sizeof shared.counts / 4) - taken, (tiles.slice.end - tiles.slice.begin) / 4)};
}

// list_survivors reports whether there was room for them all.
INLINE bool list_survivors(const Tiles& tiles) {
  const Survivors list = survivors_of(tiles);
  const Type type = shared.job.p.type;
  const float least = least_with_weight(shared.job.p);
  stream<DeepStream>(tiles.slice, fixed_list(), BFloat16, [&](const Elements& e, u32 bits, u32 token) {
    if (peak_of_pairs(e.low, type) < least || bits == 0) return;  // Few come further, so the mask can wait.
    if (const u32 i = atomicAdd(&shared.survivors, 1); i < list.room) list.entries[i] = bits << 24 | token;
  });
  __syncthreads();
  return shared.survivors <= list.room;
}

INLINE u64 weigh_survivors(const Tiles& tiles) {
  const Draw& job = shared.job;
  u64 total = 0;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < shared.survivors; i += blockDim.x) {
    const u32 entry = survivors_of(tiles).entries[i], token = entry & 0xffffff;
    const uint4 pairs = load_vector(job.p.values + token * 2);
    const Chunk taken = draft_chunk(job.q, token);
    const u64 own = weigh_chunk(decode({keep_pairs(pairs, entry >> 24, absent_word(job.p.type))}, job.p.type, false, false), taken);
    if (own != 0) add_to(&shared.sums[tiles.of(token)], own), total += own;
  }
  return total;
}

__device__ __noinline__ u64 weigh_singles() {
  const Tiles tiles = tiles_of(slice_of(shared.job.p));
  const FixedList fixed = fixed_list();
  u64 total = 0;
  auto add = [&](u32 token, u32 weight) {
    if (weight != 0) add_to(&shared.sums[tiles.of(token)], weight), total += weight;
  };
  sweep_singles(tiles.slice, fixed, [&](float x, u32 token) { add(token, residual_at(x, token)); });
#pragma unroll 1
  for (u32 i = threadIdx.x; i < fixed.count; i += blockDim.x) {
    const TokenWeight entry = fixed.entries[i];
    if (u32(entry.token) >= tiles.slice.from && u32(entry.token) < tiles.slice.to) add(entry.token, entry.weight);
  }
  return total;
}

INLINE bool is_filtered(const Law& law) { return law.top_k != 0 || law.top_p != 0 || law.floor != Absent; }

// sums_crossing finds which of the sums holds a point, and what comes before it. One warp runs it, narrowing them 32-fold at a time.
__device__ __noinline__ Crossing sums_crossing(u32 count, u64 point) {
  Crossing found = {};
  while (count > 1) {
    const u32 each = (count + 31) / 32, end = min(count, (lane() + 1) * each);
    u64 own = 0;
#pragma unroll 4
    for (u32 i = lane() * each; i < end; i++) own += shared.sums[found.bin + i];
    const Crossing run = warp_crossing(own, point - found.before);
    const u32 skipped = min(run.bin * each, count - 1);  // The point is beyond them all only if the row was changed meanwhile.
    found.before += run.before, found.bin += skipped, count = min(each, count - skipped);
  }
  return found;
}

// weigh_draw returns, in lane i, the weight in block i of shared.job.
__device__ __noinline__ u64 weigh_draw() {
  const Draw& job = shared.job;
  const Tiles tiles = tiles_of(slice_of(job.p));
  // Without a filter, most of q will be needed.
  if (!is_filtered(job.p)) prefetch_slice(job.q, tiles.slice);
  clear_bins(sums_bytes(tiles));
  if (threadIdx.x == 0) shared.survivors = 0;
  __syncthreads();
  const bool has_singles = has_single_tokens(tiles.slice) || job.fixed_count != 0;
  const u64 own = has_pairs(job.p) && is_filtered(job.p) && list_survivors(tiles) ? weigh_survivors(tiles) : weigh_all_chunks();
  return block_sums(own + (has_singles ? weigh_singles() : 0));
}

constexpr u32 NoToken = ~0u;

// pick_token ends a draw whose total is above 0. The first warp of one block gets the token, and all others NoToken.
__device__ __noinline__ u32 pick_token(u64 block_sum, u64 total) {
  const Draw& job = shared.job;
  const Tiles tiles = tiles_of(slice_of(job.p));
  u64 point = __umul64hi(total, job.random);
  if (warp() == 0) {
    const Crossing block = warp_crossing(block_sum, point);
    Crossing tile = {0, 0, 0, NoToken};
    if (cluster_rank() == block.bin) tile = sums_crossing(tiles.count(), point - block.before);
    point -= block.before + tile.before;
    if (lane() == 0) shared.crossing.bin = tile.bin;
  }
  __syncthreads();
  const u32 tile = shared.crossing.bin;
  if (tile == NoToken) return NoToken;

  const u32 start = tiles.start(tile), tokens = tiles.start(tile + 1) - start;
  const FixedList fixed = fixed_list();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < tokens; i += blockDim.x) {
    const TokenWeight* entry = find(fixed.entries, fixed.count, start + i);
    shared.sums[i] = entry ? entry->weight : residual_at(value_at(job.p, start + i), start + i);
  }
  __syncthreads();
  return warp() == 0 ? start + sums_crossing(tokens, point).bin : NoToken;
}
