// The pass that weighs all of a block's chunks with tables.
#pragma once

#include "table.cuh"

// A table pays for itself on so many tiles, if at least half of their chunks have weight.
constexpr u32 LeastTableTiles = 4;

// A last block that has fewer tiles goes the way of its crew, whose code is at hand.
INLINE bool may_use_table(const Scales& scales) {
  return (crew().tiles_each >= LeastTableTiles) & fits_table(main_law(), scales);
}

// add_chunk is the slow way, for the few chunks that a table cannot serve.
OUTLINE void add_chunk(u32 chunk) { TileBins().add(chunk, drawn_weights(chunk).sum()); }

// read_within is read_batch for one that may reach outside some plain chunks. The others are then absent.
template <Shape shape, u32 Depth>
INLINE void read_within(Span plain, const Law& law, u32 start, Vectors (&batch)[Depth]) {
  Reader reader(law);
  reader.type = BFloat16;
  reader.aligned = shape != Shape::Any;
  reader.masked &= shape != Shape::Bare;
  if ((start >= plain.begin) & (start + 32 * Depth <= plain.end)) {
    read_batch(reader, reader.masked ? law.mask : nullptr, law.second_mask, start + lane(), false, batch);
    return;
  }
#pragma unroll
  for (u32 i = 0; i < Depth; i++) {
    const u32 chunk = start + 32 * i + lane();
    batch[i] = reader.unpacked(reader.load(law, min(max(chunk, plain.begin), plain.end - 1)));
    reader.keep(batch[i], plain.holds(chunk) ? 0xff : 0);
  }
}

// add_plain_from_tables is for so many of the first warps. Each takes a batch at a time, which lies in one tile.
// It goes from the last batch to the first, since the cache has kept what the scan read last.
template <bool subtracts, Shape shape>
OUTLINE void add_plain_from_tables(Span plain, u32 warps) {
  constexpr u32 Depth = subtracts || shape == Shape::Any ? 2 : 4;
  constexpr u32 BatchChunks = 32 * Depth;
  __syncthreads();
  const u32 first = own_chunks().begin + uniform_warp() * BatchChunks;
  const bool has_batches = (plain.size() != 0) & (first < plain.end) & (uniform_warp() < warps);
  const TableFor<subtracts> p_table(work_area<u32>(), draw().p);
  const TableFor<subtracts> q_table(work_area<u32>() + p_table.Entries, draw().q);
  const bool reads_peaks = shape != Shape::Bare && (is_edited(main_law()) || main_law().lenient);
  const float beta = draw().beta;
  const TileBins tile_bins;
  const u32 turn_chunks = warps * BatchChunks;
  // The chunks that are left out wait, with a bit each, so that the lanes take theirs together.
  u32 left_out = 0;
  ROLLED for (u32 turn = has_batches ? quotient(plain.end - 1 - first, turn_chunks) + 1 : 0; turn-- > 0;) {
    const u32 start = first + turn * turn_chunks;
    Vectors p_batch[Depth];
    Vectors q_batch[Depth];
    read_within<shape>(plain, main_law(), start, p_batch);
    if (subtracts) read_within<shape>(plain, subtracted_law(), start, q_batch);
    u64 sum = 0;
    left_out <<= Depth;
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      const u32 chunk = start + 32 * i + lane();
      Weights weights;
      bool is_found = p_table.look_up(p_batch[i].first, weights);
      if (subtracts) {
        Weights q;
        is_found &= q_table.look_up(q_batch[i].first, q);
#pragma unroll
        for (u32 k = 0; k < ChunkTokens; k++) {
          weights.of[k] = __float2uint_rn(__uint_as_float(weights.of[k]) - beta * __uint_as_float(q.of[k]));
        }
      }
      if (reads_peaks && plain.holds(chunk)) is_found &= (__ldcg(main_peaks() + chunk) & SpecialPeak) == 0;
      sum += is_found ? weights.sum() : 0;
      left_out |= u32(!is_found) << i;
    }
    sum = warp_sum(sum);
    if (lane() == 0) add_to(tile_bins.first_of(start), sum);
    if (turn % (32 / Depth) != 0) continue;
    ROLLED for (; left_out != 0; left_out &= left_out - 1) {
      const u32 place = __ffs(left_out) - 1;
      add_chunk(start + place / Depth * turn_chunks + place % Depth * 32 + lane());
    }
  }
}

// add_from_tables adds the weights of the draw, and is given its scales of p. It takes all the chunks, and needs no queue.
template <bool subtracts>
OUTLINE void add_from_tables(Scales of_p) {
  using Tables = TableFor<subtracts>;
  const Law& p = main_law();
  const Law& q = subtracts ? subtracted_law() : p;
  Tables::fill(work_area<u32>(), of_p, subtracts);
  if (subtracts) Tables::fill(work_area<u32>() + Tables::Entries, draw().q, true);
  const Span plain = within(within(own_chunks(), p.plain), q.plain);
  // An edge takes as long as several batches, so its warp takes none.
  const u32 warps = plain.size() < own_chunks().size() ? LastWarp : LastWarp + 1;
  if (!Reader(p).aligned | !Reader(q).aligned) {
    add_plain_from_tables<subtracts, Shape::Any>(plain, warps);
  } else if (subtracts | (course().shape != Shape::Bare) | p.lenient) {
    add_plain_from_tables<subtracts, Shape::Aligned>(plain, warps);
  } else {
    add_plain_from_tables<false, Shape::Bare>(plain, warps);
  }
  for_each_outside(plain, own_chunks(), add_chunk);
}
