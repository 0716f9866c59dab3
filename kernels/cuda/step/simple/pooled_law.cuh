// How a crew summarises a law of a pooled round. Each block counts the values of its share, and the last to add its
// counts to the crew's finds the cut-off and the total.
#pragma once

#include "../streamed/counted.cuh"
#include "counted_row.cuh"

// The laws of a chain are each row's p, and then its q if the round has draft rows.
struct ChainLaw {
  u32 row;
  bool is_q;

  static INLINE u32 count() { return ((placed().rows - 1) << placed().has_draft_rows) + 1; }
  static INLINE ChainLaw of(u32 index) { return {index >> placed().has_draft_rows, (index & placed().has_draft_rows) != 0}; }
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

INLINE Pool& own_pool() { return team().first[team_rank() - foreseen_crew().rank].pool; }

// pool_row is for a whole block, after count_row. In the crew's last block it reports true, and the work area and
// counted are then of the whole row.
INLINE bool pool_row(CountedRow& counted) {
  Pool& pool = own_pool();
  const u32 last_block = foreseen_crew().size - 1;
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
  if (!__syncthreads_or(threadIdx.x == 0 && count_in(&pool.blocks, last_block) == last_block)) return false;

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

// A summary takes two notes. The first has the total. The second has the cut-off, and then the draft's value and the top
// as a pair. A law that the counts cannot settle is posted as an invalid one.
INLINE u64 range_word(float top, Filtered filtered) {
  const float posted_top = filtered.total != 0 ? top : Infinity;
  return u64(pair_of(outcome().draft_value, posted_top)) << 32 | __float_as_uint(filtered.cutoff);
}

// summarize_law is for a whole block, after count_row.
INLINE void summarize_law(u32 index, CountedRow counted) {
  const bool pools = foreseen_crew().size > 1;
  if (pools && !pool_row(counted)) return;
  if (threadIdx.x == 0) counting().rounded = counted.has_rounded;
  __syncthreads();
  const Filtered filtered = filter_by_counts(counted.top);
  if (threadIdx.x >= 2) return;
  const u64 word = threadIdx.x == 0 ? filtered.total : range_word(counted.top, filtered);
  simple_exchange().post(board().summaries[index] + threadIdx.x, word);
  if (pools) (threadIdx.x == 0 ? own_pool().top_key : own_pool().rounded) = 0;
}

// fetch_summaries is for a warp, and up to 32 laws. It records them in the nodes.
INLINE void fetch_summaries(Span laws) {
  const bool has_law = lane() < laws.size();
  const u32 index = has_law ? laws.begin + lane() : 0;
  const ChainLaw law = ChainLaw::of(index);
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
