// How the row of a simple round is read. Its logits are aligned and of bfloat16, and a lane holds a chunk as four pairs.
#pragma once

#include "../pairs.cuh"
#include "../weights.cuh"

struct SimpleRow {
  const u8* values;
  const u8* mask;
  // Tokens from width on are absent.
  u32 width;

  static INLINE SimpleRow of(u32 row) {
    const Row logits = node_at(row).rows[Logits];
    const Row mask = node_at(row).rows[Masks];
    return {logits.at, mask.at, masked_width(min(logits.width, slot().vocab), mask.at, 4 * u64(mask.width))};
  }

  static INLINE SimpleRow of_q(u32 row) {
    const Row logits = node_at(row).rows[DraftRows];
    return {logits.at, nullptr, min(logits.width, slot().vocab)};
  }

  // share returns the part that lies in some tiles, as a row of its own.
  INLINE SimpleRow share(Span tiles) const {
    const u32 first = tiles.begin * TileTokens;
    const Span tokens = within({0, width}, {first, tiles.end * TileTokens});
    return {values + 2 * first, mask == nullptr ? nullptr : mask + first / 8, tokens.size()};
  }

  INLINE u32 strips() const { return (width + StripTokens - 1) / StripTokens; }

  INLINE float value_of(u32 token) const {
    if (token >= width) return Absent;
    const u32 element = element_at(values, BFloat16, token);
    return mask_bits(mask, token / ChunkTokens) >> token % ChunkTokens & 1 ? flush(widen(BFloat16, element)) : Absent;
  }

  // prefetch is for a warp.
  INLINE void prefetch(u32 most_bytes) const {
    if (width > 0) prefetch_bytes(values, min(2 * width, most_bytes));
  }
};

INLINE uint4 absent_chunk() {
  const u32 absent = absent_word(BFloat16);
  return {absent, absent, absent, absent};
}

// edge_chunk reads any chunk that has tokens of the row.
OUTLINE uint4 edge_chunk(SimpleRow row, u32 chunk) {
  const u32 count = min(row.width - chunk * ChunkTokens, ChunkTokens);
  u32 elements[ChunkTokens];
  load_elements<u16>(row.values, chunk, count, elements);
  const u32 kept = mask_bits(row.mask, chunk) & ((1 << count) - 1);
  auto pair = [&](u32 i) { return elements[2 * i] | elements[2 * i + 1] << 16; };
  return keep_pairs({pair(0), pair(1), pair(2), pair(3)}, kept, absent_word(BFloat16));
}

// read_whole_strips is read_strips for those that end within the row.
template <u32 Count>
INLINE void read_whole_strips(const SimpleRow& row, u32 first_strip, uint4 (&chunks)[Count]) {
  const u32 first = 32 * first_strip + lane();
  const uint4* vectors = reinterpret_cast<const uint4*>(row.values) + first;
#pragma unroll
  for (u32 i = 0; i < Count; i++) chunks[i] = load_from_row(vectors + 32 * i);
  if (row.mask == nullptr) return;
  u32 allowed[Count];
#pragma unroll
  for (u32 i = 0; i < Count; i++) allowed[i] = __ldg(row.mask + first + 32 * i);
#pragma unroll
  for (u32 i = 0; i < Count; i++) chunks[i] = keep_pairs(chunks[i], allowed[i], absent_word(BFloat16));
}

// read_strips reads this lane's chunks of some strips in a row.
template <u32 Count>
INLINE void read_strips(const SimpleRow& row, u32 first_strip, uint4 (&chunks)[Count]) {
  const u32 first = 32 * first_strip + lane();
  if (first + 32 * (Count - 1) < row.width / ChunkTokens) return read_whole_strips(row, first_strip, chunks);
#pragma unroll
  for (u32 i = 0; i < Count; i++) {
    chunks[i] = first + 32 * i < chunks_in(row.width) ? edge_chunk(row, first + 32 * i) : absent_chunk();
  }
}

// own_chunk_of returns this lane's chunk of a strip.
INLINE uint4 own_chunk_of(const SimpleRow& row, u32 strip) {
  uint4 chunks[1];
  read_strips(row, strip, chunks);
  return chunks[0];
}

// A warp reads a run of strips at once.
constexpr u32 RunStrips = 4;

using Run = uint4[RunStrips];

// for_each_own_run shares a row among a block's warps. It visits the first strip of each run, and this lane's chunks.
template <class Visit>
INLINE void for_each_own_run(const SimpleRow& read, Visit visit) {
  // An edge is slow to read, so the warp that has it takes no other run.
  const u32 whole_runs = read.width / (RunStrips * StripTokens);
  const u32 warps = read.width % (RunStrips * StripTokens) == 0 ? LastWarp + 1 : LastWarp;
  const bool has_edge = uniform_warp() == warps;
  ROLLED for (u32 run = has_edge ? whole_runs : uniform_warp(); run < whole_runs + has_edge; run += warps) {
    Run chunks;
    read_strips(read, run * RunStrips, chunks);
    visit(run * RunStrips, chunks);
  }
}

// top_of returns +∞ if a value is invalid.
template <u32 Count>
INLINE float top_of(const uint4 (&chunks)[Count]) {
  auto of_chunk = [](uint4 v) { return max_bfloat_pair(max_bfloat_pair(v.x, v.y), max_bfloat_pair(v.z, v.w)); };
  u32 pair = of_chunk(chunks[0]);
#pragma unroll
  for (u32 i = 1; i < Count; i++) pair = max_bfloat_pair(pair, of_chunk(chunks[i]));
  return nan_to_infinity(widen(BFloat16, max_bfloat_pair(pair, pair >> 16 | pair << 16)));
}

INLINE float top_of(uint4 chunk) {
  const uint4 chunks[] = {chunk};
  return top_of(chunks);
}

// count_reaching returns how many tokens reach a finite value of the row.
template <u32 Count>
INLINE u32 count_reaching(const uint4 (&chunks)[Count], float least) {
  PairRanker ranker(least);
#pragma unroll
  for (const uint4 chunk : chunks) ranker.add(chunk);
  return ranker.count();
}

INLINE Values values_in(uint4 chunk) { return Reader::widened({chunk, {}, {}}, BFloat16); }

INLINE u32 simple_weight(float value, float top) { return __float2uint_rn(unrounded_weight(value, top, slot().target.scale)); }

INLINE Weights weights_in(uint4 chunk, float top) {
  const Values values = values_in(chunk);
  Weights weights;
#pragma unroll
  for (u32 i = 0; i < ChunkTokens; i++) weights.of[i] = simple_weight(values.of[i], top);
  return weights;
}
