// How a crew summarises a law of a pooled round. Each block counts the values of its share, and the last to add its
// counts to the crew's finds the cut-off and the total.
#pragma once

#include "../streamed/counted.cuh"
#include "counted_row.cuh"

// The laws of a chain are each row's p, and then its q if the method reads that.
struct ChainLaw {
  u32 row;
  bool is_q;

  static INLINE ChainLaw of(u32 law, bool reads_q) { return {law >> reads_q, (law & reads_q) != 0}; }
  INLINE SimpleRow read() const { return is_q ? SimpleRow::of_q(row) : SimpleRow::of(row); }
  INLINE const Sampling& sampling() const { return is_q ? slot().draft : slot().target; }
};

// prepare_law is for a warp.
INLINE void prepare_law(ChainLaw law) {
  const float value = law.row + 1 < placed().rows ? law.read().value_of(node_at(law.row + 1).token) : Absent;
  if (lane() != 0) return;
  outcome().draft_value = value;
  main_law().sampling = law.sampling();
}

// pool_row is for a whole block, after count_row. In the crew's last block it reports true, and the work area and
// counted are then of the whole row.
INLINE bool pool_row(const Crew& own, CountedRow& counted) {
  Pool& pool = team().first[own.index * own.size].pool;
  uint4* counts = work_area<uint4>();
  if (threadIdx.x == 0) raise_in_memory(&pool.top_key, key_of(counted.top) + 0x80000000u);
  if ((threadIdx.x == 32) & counted.has_rounded) raise_in_memory(&pool.rounded, 1u);
#pragma unroll
  for (u32 first = 0; first < CountBins / 4; first += Threads) {
    // No count carries into its neighbour.
    const uint4 four = counts[first + threadIdx.x];
    u64* pairs = reinterpret_cast<u64*>(pool.counts + first + threadIdx.x);
    if ((four.x | four.y) != 0) add_in_memory(pairs, u64(four.y) << 32 | four.x);
    if ((four.z | four.w) != 0) add_in_memory(pairs + 1, u64(four.w) << 32 | four.z);
  }
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && count_in(&pool.blocks, own.size - 1) == own.size - 1)) return false;

  counted = {value_of(__ldcg(&pool.top_key) - 0x80000000u), __ldcg(&pool.rounded) != 0};
  uint4 vectors[CountBins / 4 / Threads];
#pragma unroll
  for (u32 i = 0; i < CountBins / 4 / Threads; i++) vectors[i] = __ldcg(pool.counts + i * Threads + threadIdx.x);
#pragma unroll
  for (u32 i = 0; i < CountBins / 4 / Threads; i++) {
    if (all_bits(vectors[i]) == 0) continue;
    counts[i * Threads + threadIdx.x] = vectors[i];
    pool.counts[i * Threads + threadIdx.x] = {0, 0, 0, 0};
  }
  return true;
}

// summarize_law is for a whole block, after count_row. A law that the counts cannot settle is posted as an invalid one.
INLINE void summarize_law(const Crew& own, u32 law, CountedRow counted) {
  if (own.size > 1 && !pool_row(own, counted)) return;
  if (threadIdx.x == 0) counting().rounded = counted.has_rounded;
  __syncthreads();
  const Filtered filtered = counted.top > Absent ? filter_by_counts(counted.top) : Filtered{0, 0};
  if (threadIdx.x >= 2) return;
  const u32 values = __byte_perm(__float_as_uint(outcome().draft_value), __float_as_uint(filtered.total != 0 ? counted.top : Infinity), 0x7632);
  const u64 word = threadIdx.x == 0 ? filtered.total : u64(values) << 32 | __float_as_uint(filtered.cutoff);
  simple_exchange().post(board().summaries[law] + threadIdx.x, word);
  if (own.size == 1) return;
  Pool& pool = team().first[own.index * own.size].pool;
  (threadIdx.x == 0 ? pool.top_key : pool.rounded) = 0;
}

// fetch_summaries is for a warp, and up to 32 laws. It records them in the nodes.
INLINE void fetch_summaries(Span laws, bool reads_q) {
  const bool has_law = lane() < laws.size();
  const u32 index = has_law ? laws.begin + lane() : 0;
  const ChainLaw law = ChainLaw::of(index, reads_q);
  Node& node = node_at(law.row);
  const u32 draft = node.first_child;
  const float scale = law.sampling().scale;
  const Note* notes = board().summaries[index];
  const WordPair words = simple_exchange().fetch_pair({has_law, notes}, {has_law, notes + 1});
  if (!has_law) return;
  const u32 values = words.second >> 32;
  const Summary summary = {__uint_as_float(values & 0xffff0000), __uint_as_float(u32(words.second)), words.first};
  (law.is_q ? node.q : node.p) = summary;
  (law.is_q ? node.q_job : node.p_job) = index + 1;
  if (draft == 0) return;
  const u32 weight = Scales{summary.top, scale, summary.cutoff, false}.weight(widen(BFloat16, values));
  (law.is_q ? node_at(draft).draft_weight : node_at(draft).target_weight) = weight;
}
