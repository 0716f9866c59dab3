// Weights of bfloat16 logits from a table. A row in which most tokens have weight has many more tokens than values,
// and a look-up takes a fifth of the instructions of the polynomial.
//
// The table has each value of a size from 2⁻⁸ up to 255. Its index is the sign, and the low 11 bits, which tell those
// 16 binades apart. Lower values weigh what -255 does, and a chunk that has one closer to 0 is weighed as usual.
#pragma once

#include "counts.cuh"
#include "tile_bins.cuh"

constexpr u32 TableEntries = 4096;
constexpr u32 LeastTableBits = 0x3b80;  // 2⁻⁸
static_assert(2 * TableEntries * sizeof(float) == WorkBytes, "the work area holds the tables of p and q");

INLINE bool fits_table(const Law& law, const Scales& scales) {
  return (law.type == BFloat16) & !law.probs & (law.columns == nullptr) & is_within_limit(scales.top, scales.scale);
}

// fill_table is for a whole block, between two barriers. The entries are whole numbers, as integers or as floats.
OUTLINE void fill_table(u32* table, Scales scales, bool as_floats) {
  static_assert(TableEntries == Threads * ChunkTokens, "each thread fills the entries of eight values of one binade");
  const u32 first = threadIdx.x * ChunkTokens;
  const u32 size = LeastTableBits + (first - LeastTableBits) % (TableEntries / 2);
  const u32 bits = first < TableEntries / 2 ? size : size | 0x8000;
  Values values;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) values.of[i] = widen(BFloat16, bits + i);
  // Most warps have only values that are too low to have weight, or too high to be in the row.
  const float ends[] = {values.of[0], values.of[ChunkTokens - 1]};
  const bool may_weigh = (fmaxf(ends[0], ends[1]) >= least_weighed(scales)) & (fminf(ends[0], ends[1]) <= scales.top);
  Weights entries = {};
  if (__any_sync(AllLanes, may_weigh)) {
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) {
      const float weight = scales.logit(fminf(values.of[i], scales.top));
      entries.of[i] = as_floats ? __float_as_uint(rintf(weight)) : __float2uint_rn(weight);
    }
  }
  reinterpret_cast<Weights*>(table)[threadIdx.x] = entries;
}

// look_up takes the pairs of a plain chunk. It reports false if the table lacks one of their values.
INLINE bool look_up(const u32* table, uint4 pairs, Weights& weights) {
  constexpr u32 Lowest = 0xc37fc37f;  // -255
  const u32 words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
  u32 all_in_table = 0x80008000;
#pragma unroll
  for (u32 i = 0; i < 4; i++) {
    const u32 pair = max_bfloat_pair(words[i], Lowest);
    // Subtracting borrows the sign's bit from a size that is too small.
    all_in_table &= (pair | 0x80008000) - LeastTableBits * 0x10001;
    const u32 indices = (pair & 0x07ff07ff) | (pair >> 4 & 0x08000800);
    const u8* bytes = reinterpret_cast<const u8*>(table);
    weights.of[2 * i] = *reinterpret_cast<const u32*>(bytes + __dp2a_lo(indices, 4u, 0u));
    weights.of[2 * i + 1] = *reinterpret_cast<const u32*>(bytes + __dp2a_lo(indices, 4u << 8, 0u));
  }
  return all_in_table == 0x80008000;
}

// A table pays for itself on so many chunks, if at least half of them have weight.
constexpr u32 LeastTableChunks = 2 * Threads;

INLINE bool may_use_table(const Scales& scales) {
  return (own_chunks().size() >= LeastTableChunks) & fits_table(main_law(), scales);
}

// add_chunk is the slow way, for the few chunks that a table cannot serve.
OUTLINE void add_chunk(u32 chunk) { TileBins().add(chunk, drawn_weights(chunk).sum()); }

// add_plain_from_tables adds the weights of some plain chunks. A warp takes a batch at a time, which lies in one tile.
template <bool subtracts, bool aligned>
OUTLINE void add_plain_from_tables(Span chunks) {
  constexpr u32 Depth = subtracts || !aligned ? 2 : 4;
  constexpr u32 BatchChunks = 32 * Depth;
  __syncthreads();
  if (chunks.size() == 0) return;
  Reader p_reader(main_law());
  Reader q_reader(subtracts ? subtracted_law() : main_law());
  p_reader.type = q_reader.type = BFloat16;
  p_reader.aligned = q_reader.aligned = aligned;
  const u32* p_table = work_area<u32>();
  const bool reads_peaks = is_edited(main_law()) || main_law().lenient;
  const float beta = subtracts ? draw().beta : 0;
  ROLLED for (u32 start = own_chunks().begin + uniform_warp() * BatchChunks; start < chunks.end; start += Depth * Threads) {
    Reader::Loaded p_loaded[Depth];
    Reader::Loaded q_loaded[Depth];
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      const u32 nearest = min(max(start + 32 * i + lane(), chunks.begin), chunks.end - 1);
      p_loaded[i] = p_reader.load(main_law(), nearest);
      if (subtracts) q_loaded[i] = q_reader.load(subtracted_law(), nearest);
    }
    u64 sum = 0;
    u32 left_out = 0;
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      const u32 chunk = start + 32 * i + lane();
      Weights weights;
      bool is_found = look_up(p_table, p_reader.unpacked(p_loaded[i]).first, weights);
      if (subtracts) {
        Weights q;
        is_found &= look_up(p_table + TableEntries, q_reader.unpacked(q_loaded[i]).first, q);
#pragma unroll
        for (u32 k = 0; k < ChunkTokens; k++) {
          weights.of[k] = __float2uint_rn(__uint_as_float(weights.of[k]) - beta * __uint_as_float(q.of[k]));
        }
      }
      if (reads_peaks && chunks.holds(chunk)) is_found &= (__ldcg(main_peaks() + chunk) & SpecialPeak) == 0;
      sum += is_found & chunks.holds(chunk) ? weights.sum() : 0;
      left_out |= u32(!is_found & chunks.holds(chunk)) << i;
    }
    sum = warp_sum(sum);
    if (lane() == 0) add_to(TileBins().first_of(start), sum);
    ROLLED for (; left_out != 0; left_out &= left_out - 1) add_chunk(start + 32 * (__ffs(left_out) - 1) + lane());
  }
}

// add_from_tables adds the weights of the draw. It takes all the chunks, and needs no queue.
template <bool subtracts>
OUTLINE void add_from_tables() {
  const Law& q = subtracts ? subtracted_law() : main_law();
  fill_table(work_area<u32>(), draw().p, subtracts);
  if (subtracts) fill_table(work_area<u32>() + TableEntries, draw().q, true);
  const Span plain = within(within(own_chunks(), main_law().plain), q.plain);
  if (Reader(main_law()).aligned && Reader(q).aligned) {
    add_plain_from_tables<subtracts, true>(plain);
  } else {
    add_plain_from_tables<subtracts, false>(plain);
  }
  for_each_outside(plain, own_chunks(), add_chunk);
}
