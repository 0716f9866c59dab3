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

// fill_table is for a whole block, between two barriers. The entries are whole numbers.
OUTLINE void fill_table(float* table, Scales scales) {
#pragma unroll 4
  for (u32 index = threadIdx.x; index < TableEntries; index += Threads) {
    const u32 size = LeastTableBits + (index - LeastTableBits) % (TableEntries / 2);
    const float value = widen(BFloat16, index < TableEntries / 2 ? size : size | 0x8000);
    table[index] = rintf(scales.logit(fminf(value, scales.top)));
  }
}

// look_up takes the pairs of a plain chunk. It reports false if the table lacks one of their values.
INLINE bool look_up(const float* table, uint4 pairs, Values& weights) {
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
    weights.of[2 * i] = *reinterpret_cast<const float*>(bytes + __dp2a_lo(indices, 4u, 0u));
    weights.of[2 * i + 1] = *reinterpret_cast<const float*>(bytes + __dp2a_lo(indices, 4u << 8, 0u));
  }
  return all_in_table == 0x80008000;
}

// A table pays for itself on so many chunks, if at least half of them have weight.
constexpr u32 LeastTableChunks = 4 * Threads;

INLINE bool may_use_table(const Scales& scales) {
  return (own_chunks().size() >= LeastTableChunks) & fits_table(main_law(), scales);
}

// add_chunk is the slow way, for the few chunks that a table cannot serve.
OUTLINE void add_chunk(u32 chunk, Scales p, bool subtracts) {
  const Values values = special_values(main_law(), chunk);
  const Weights weights = subtracts ? residual_weights(values, special_values(subtracted_law(), chunk)) : weights_of(values, p);
  TileBins().add(chunk, weights.sum());
}

// TableRow reads a row of bfloat16 logits one chunk ahead of where its weights are looked up.
struct TableRow {
  const Law& law;
  Reader reader;
  Vectors next = {};
  u32 next_allowed = 0xff;

  INLINE explicit TableRow(const Law& law) : law(law), reader(law) { reader.type = BFloat16; }

  INLINE void fetch(u32 chunk) {
    next = reader.fetch(chunk);
    if (reader.masked) next_allowed = __ldg(law.mask + chunk);
  }

  INLINE uint4 take(u32 chunk) {
    reader.align(next);
    if (reader.masked) reader.keep(next, next_allowed & mask_bits(law.second_mask, chunk));
    return next.first;
  }
};

// add_plain_from_tables adds the weights of some plain chunks. It leaves out those that the tables cannot serve, and
// returns a bit for each of those, by the turn in which the thread came to it.
template <bool subtracts>
OUTLINE u64 add_plain_from_tables(Span chunks) {
  const u16* peaks = main_peaks();
  const float* p_table = work_area<float>();
  TableRow p_row(main_law());
  TableRow q_row(subtracts ? subtracted_law() : main_law());
  const bool reads_peaks = is_edited(main_law()) || main_law().lenient;
  const float beta = subtracts ? draw().beta : 0;
  const TileBins tile_bins;
  u64 left_out = 0;
  u64 turn_bit = 1;
  u32 chunk = chunks.begin + threadIdx.x;
  if (chunk >= chunks.end) return 0;
  p_row.fetch(chunk);
  if (subtracts) q_row.fetch(chunk);
  ROLLED for (; chunk < chunks.end; chunk += Threads, turn_bit *= 2) {
    const uint4 p_pairs = p_row.take(chunk);
    const uint4 q_pairs = subtracts ? q_row.take(chunk) : p_pairs;
    p_row.fetch(min(chunk + Threads, chunks.end - 1));
    if (subtracts) q_row.fetch(min(chunk + Threads, chunks.end - 1));
    Values p;
    Values q = {};
    bool is_found = look_up(p_table, p_pairs, p);
    if (subtracts) is_found &= look_up(p_table + TableEntries, q_pairs, q);
    if (reads_peaks) is_found &= (__ldcg(peaks + chunk) & SpecialPeak) == 0;
    Weights weights;
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = __float2uint_rn(subtracts ? p.of[i] - beta * q.of[i] : p.of[i]);
    tile_bins.add(chunk, is_found ? weights.sum() : 0);
    left_out |= is_found ? 0 : turn_bit;
  }
  return left_out;
}

// add_from_tables takes all the chunks, and needs no queue.
OUTLINE void add_from_tables(Scales p, bool subtracts) {
  fill_table(work_area<float>(), p);
  if (subtracts) fill_table(work_area<float>() + TableEntries, draw().q);
  __syncthreads();
  const Span plain = within(within(own_chunks(), main_law().plain), (subtracts ? subtracted_law() : main_law()).plain);
  constexpr u32 Turns = 64;
  ROLLED for (u32 first = plain.begin; first < plain.end; first += Turns * Threads) {
    const Span chunks = {first, min(first + Turns * Threads, plain.end)};
    u64 left_out = subtracts ? add_plain_from_tables<true>(chunks) : add_plain_from_tables<false>(chunks);
    ROLLED for (; left_out != 0; left_out &= left_out - 1) {
      const u32 turn = __ffsll(left_out) - 1;
      add_chunk(first + turn * Threads + threadIdx.x, p, subtracts);
    }
  }
  for_each_outside(plain, own_chunks(), [&](u32 chunk) { add_chunk(chunk, p, subtracts); });
}
