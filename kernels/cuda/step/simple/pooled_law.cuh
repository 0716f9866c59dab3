// How a crew summarises a law of a pooled round. Each block counts the values of its share, and the last to add its
// counts to the crew's finds the cut-off and the total.
#pragma once

#include "../findings.cuh"
#include "../streamed/counted.cuh"
#include "counted_row.cuh"

INLINE SimpleRow row_of(Job job) { return job.task == Task::Q ? SimpleRow::of_q(job.row) : SimpleRow::of(job.row); }

// open_pooled_law is for a whole block. Any block of a crew may come to weigh the law's drafts, so each reads their values.
INLINE void open_pooled_law(Job job) {
  if (is_own_draft_of(job.row)) node_at(own_draft()).value = row_of(job).value_of(node_at(own_draft()).token);
  if (threadIdx.x == Threads - 1) main_law().sampling = job.task == Task::Q ? slot().draft : slot().target;
  __syncwarp();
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

INLINE Summary& summary_of(Job job) { return job.task == Task::Q ? node_at(job.row).q : node_at(job.row).p; }

// A summary takes two notes: the total, and then the top with the cut-off.
INLINE Note* summary_notes(Job job) { return board().summaries[job.row][job.task == Task::Q]; }

// summarize_law is for a whole block, after count_row. A law that the counts cannot settle is posted as an invalid one.
INLINE void summarize_law(Job job, CountedRow counted) {
  const bool pools = foreseen_crew().size > 1;
  if (pools && !pool_row(counted)) return;
  if (threadIdx.x == 0) counting().rounded = counted.has_rounded;
  __syncthreads();
  const Filtered filtered = filter_by_counts(counted.top);
  const float top = filtered.total != 0 ? counted.top : Infinity;
  const bool is_q = job.task == Task::Q;
  if (threadIdx.x < 2) {
    const u64 word = threadIdx.x == 0 ? filtered.total : range_word(top, filtered.cutoff);
    if (team_size() > 1) simple_exchange().post(summary_notes(job) + threadIdx.x, word);
    if ((team_size() == 1) & (threadIdx.x == 0)) summary_of(job) = {top, filtered.cutoff, filtered.total};
    if (pools) (threadIdx.x == 0 ? own_pool().top_key : own_pool().rounded) = 0;
  } else if (is_own_draft_of(job.row)) {
    const Scales scales = {top, main_law().sampling.scale, filtered.cutoff, false};
    share_own_weight(is_q, scales.weight(node_at(own_draft()).value));
  }
  __syncwarp();
}

// fetch_summaries is for a warp. It records those of the window in the nodes.
INLINE void fetch_summaries() {
  const bool has_law = lane() < crew().count;
  const Job job = window().jobs[has_law ? lane() : 0];
  const Note* notes = summary_notes(job);
  const WordPair words = simple_exchange().fetch_pair({has_law, notes}, {has_law, notes + 1});
  const Summary summary = {__uint_as_float(words.second >> 32), __uint_as_float(u32(words.second)), words.first};
  if (has_law) summary_of(job) = summary;
}
