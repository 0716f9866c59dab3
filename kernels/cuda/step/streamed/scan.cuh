// The scan is the one pass that reads all of a row. It finds the best value, and may write each chunk's peak, count the
// values or estimate their total. Special chunks are kept out of its loop, and settled afterwards.
#pragma once

#include "plain_scan.cuh"

// settle reads one special chunk, and writes its peak.
INLINE Values settle(u32 chunk, u64& best) {
  const Values values = special_values(main_law(), chunk);
  const float largest = flush(largest_of(values));
  if (has_peaks()) main_peaks()[chunk] = peak_of(largest) | SpecialPeak;
  best = max(best, rank_of(largest, chunk));
  return values;
}

OUTLINE u64 best_after_settling(u32 chunk, u64 best) {
  settle(chunk, best);
  return best;
}

OUTLINE void mark_edited_chunks() {
  clear_work_area();
  __syncthreads();
  u32* marks = work_area<u32>();
  const Span chunks = course().plain;
  for_each_edited_token(main_law(), [&](u32 token) {
    const u32 chunk = token / ChunkTokens;
    if (chunks.holds(chunk)) atomicOr(marks + chunk / 32, 1u << chunk % 32);
  });
}

// settle_edges adds the block's chunks that are not plain to what this thread has found.
OUTLINE Scanned settle_edges(Scanned scanned) {
  for_each_outside(course().plain, own_chunks(), [&](u32 chunk) {
    const Values values = settle(chunk, scanned.best);
    if (scanning().tally == Tally::Counts && ranked_value(scanned.best) <= CountLimit) {
      Counter counter;
      counter.add(values);
      counter.finish();
    } else if (scanning().tally == Tally::Estimate) {
      scanned.estimate.raise(ranked_value(scanned.best), main_law().sampling.scale);
      scanned.estimate.add(values, main_law().sampling.scale);
    }
  });
  return scanned;
}

// settle_plain takes the rank of this thread's best plain chunk, and settles those that turned out to be special.
OUTLINE u64 settle_plain(u64 best) {
  const Span plain = course().plain;
  // In other laws, what needs a second look is simply invalid.
  if ((main_law().lenient || main_law().probs) && __syncthreads_or(ranked_value(best) == Infinity)) {
    best = rank_of(Absent, 0);
    ROLLED for (u32 chunk = plain.begin + threadIdx.x; chunk < plain.end; chunk += Threads) {
      best = best_after_settling(chunk, best);
    }
  }
  if (!is_edited(main_law())) return best;
  // Unless edits can raise values, the peak that the loop gave an edited chunk is no lower than the true one. That serves
  // every later pass, if those of the best tokens are true.
  const u32 wanted = max(max(min(main_law().sampling.top_k, MaxListedTopK), slot().alternatives), 1u);
  const float least = bound_of_best(wanted, peak_of(ranked_value(best)), -MaxFloat);
  const u32 least_peak = slot().edits_raise ? 0 : peak_of(least);
  for_each_edited_token(main_law(), [&](u32 token) {
    const u32 chunk = token / ChunkTokens;
    if (plain.holds(chunk) && __ldcg(main_peaks() + chunk) >= least_peak) best = best_after_settling(chunk, best);
  });
  return best;
}

// scan scans this block's share of the main law. It returns the block's best, and this thread's estimate.
// The last warps have the fewest batches, so the side jobs are theirs.
INLINE Scanned scan() {
  if (scanning().tally == Tally::Counts) clear_work_area();
  if (is_edited(main_law())) mark_edited_chunks();
  // The last vector of peaks is filled up with 0, which no value has.
  if (has_peaks() && threadIdx.x < -own_chunks().end % VectorPeaks) main_peaks()[own_chunks().end + threadIdx.x] = 0;
  Scanned scanned = scan_plain_of_shape();
  if (course().may_settle_plain) scanned.best = settle_plain(scanned.best);
  if (thread_from_last() < course().edges) scanned = settle_edges(scanned);
  if (weighs_own_draft()) node_at(own_draft()).value = value_of_token(node_at(own_draft()).token);
  scanned.best = block_max(scanned.best);
  return scanned;
}
