// Streamed is how rows are read when a block's share is too large for the stage. A scan reads it all at the speed of
// memory, and later passes read again only the chunks that matter. Just the tile that a token is taken from is staged.
#pragma once

#include "../draw.cuh"
#include "../window.cuh"
#include "counted.cuh"
#include "ranking.cuh"
#include "scan.cuh"
#include "tiles.cuh"

// best_token returns the rank of the best token in the block's share, in the last warp.
OUTLINE u64 best_token() {
  const u64 rank = scan().best;
  const float top = ranked_value(rank);
  if (warp() != LastWarp || !has_mass(top, false)) return rank;
  const u32 first_token = ranked_token(rank) * ChunkTokens;
  const u32 places = __ballot_sync(AllLanes, value_of_token(first_token + lane() % ChunkTokens) == top);
  // A row that no longer holds the value is invalid.
  return places == 0 ? rank_of(Infinity, 0) : rank_of(top, first_token + __ffs(places) - 1);
}

// pool_bests is an exchange that returns the best of a rank from each block, and shows each block any peaks of the others.
OUTLINE u64 pool_bests(u64 best) {
  const Exchange exchange = open_crew_exchange();
  if (warp() == 0) gather_words(exchange, best, has_peaks());
  __syncthreads();
  return warp_max(crew_words()[lane()]);
}

// pool_top returns the law's top. The crew pools its counts too, if it has made any.
INLINE float pool_top(u64 own_best) {
  if (crew().size == 1) return ranked_value(own_best);
  return ranked_value(scanning().tally == Tally::Counts ? pool_counts(own_best) : pool_bests(own_best));
}

// open_summary is the job whose law is still open in this block, or 0.
SHARED(open_summary, u32)

INLINE u16* peaks_of_job(u32 job) { return peak_row(job - quotient(job, ring_rows()) * ring_rows()); }

// reopen_peaks is for one thread. It takes a row that was summarised in an earlier exchange, perhaps by other blocks.
INLINE void reopen_peaks(const Node& node) {
  main_peaks() = peaks_of_job(node.p_job);
  has_peaks() = node.has_peaks;
  if (node.has_peaks & (team_size() > 1)) acquire_writes();
}

// docs/gpu-step.md says what the functions of Staged and Streamed are for.
struct Streamed {
  static constexpr bool Streams = true;

  static INLINE void open_share(const Law& law) {
    const u32 chunks = chunks_in(law.width);
    const Span share = chunks_of(crew().tiles);
    const Span own = {min(share.begin, chunks), min(share.end, chunks)};
    own_chunks() = own;
    course() = course_for(law, own);
  }

  static INLINE void plan_summary(const Law& law, Aim aim) {
    if (threadIdx.x == 32 * LawOpeners) {
      plan_scan(law, aim);
    } else if (threadIdx.x == 32 * (LawOpeners + 1)) {
      plan_weighing(law, aim);
      counting() = {0, key_of(Absent)};
      clear_shortlist();
    }
  }

  static INLINE void open_job(const Node& node, Task task) {
    open_summary() = task == Task::P ? node.p_job : 0;
    if (task == Task::Residual) {
      reopen_peaks(node);
    } else {
      main_peaks() = peaks_of_job(job_number(node, task));
    }
  }

  static INLINE void open_report(const Node* summarized) {
    open_summary() = 0;
    if (summarized != nullptr) {
      reopen_peaks(*summarized);
    } else {
      main_peaks() = peak_row(ring_rows() + team_rank() - crew().rank);
    }
  }

  static INLINE bool can_weigh(const Node& node) { return !node.has_peaks | (window().next_job - node.p_job <= ring_rows()); }
  static INLINE bool can_report(const Node& node) { return can_weigh(node); }
  static INLINE bool holds(const Node& node) { return open_summary() == node.p_job; }

  // The crews of the last window stay to report their rows if it had them all, and their shares are short.
  static INLINE bool keeps_crews(u32 last_row) {
    const bool had_all = window().has(node_at(0).p_job) & window().has(node_at(last_row).p_job);
    return (team_size() == 1) | (had_all & are_shares_short());
  }

  static INLINE float value_at_hand(int) { return Infinity; }

  static INLINE u32 weight_of(const Node& child, const Findings& findings) {
    return scales_of(main_law(), findings.top, findings.cutoff).weight(child.value);
  }

  static INLINE Findings summarize() {
    if (main_law().sampling.greedy) return {0, 0, best_token()};
    const Scanned scanned = scan();
    const float top = pool_top(scanned.best);
    if (!has_mass(top, main_law().probs)) return {top};
    const float scale = main_law().sampling.scale;
    if (scanning().tally == Tally::Estimate && estimate_holds(top, scale)) {
      const u64 estimate = block_sum(scanned.estimate.weight(top, scale));
      if (has_search(main_law().sampling)) return summarize_by_passes(top, {0, 0}, crew_sum(estimate));
      return {top, Absent, 0, estimate, Totalled::Roughly};
    }
    const Filtered filtered = scanning().tally == Tally::Counts ? filter_by_counts(top) : Filtered{0, 0};
    if (filtered.total == 0 || scanning().weighs_tiles) return summarize_by_passes(top, filtered, 0);
    return whole_findings(top, filtered.cutoff, filtered.total, Totalled::AsAWhole);
  }

  // summarize_by_passes follows a scan whose tally, if any, was not enough.
  // The estimate is of the total before top-p, or 0.
  static OUTLINE Findings summarize_by_passes(float top, Filtered filtered, u64 estimate) {
    if (!has_peaks() & has_filter(main_law().sampling)) top = scan_for_peaks();
    if (!has_mass(top, main_law().probs)) return {top};
    if (filtered.total == 0 && has_search(main_law().sampling)) {
      const Searched searched = search_cutoff<Streamed>(top, estimate);
      if (searched.are_few()) return whole_findings(top, searched.cutoff, searched.total, Totalled::ByList);
      filtered = {searched.cutoff, searched.total};
    } else if (filtered.total == 0) {
      filtered.cutoff = min_p_cutoff(top, main_law().sampling.floor);
    }
    const bool is_enough = filtered.total != 0 && !scanning().weighs_tiles;
    if (is_enough) return whole_findings(top, filtered.cutoff, filtered.total, Totalled::AsAWhole);
    return {top, filtered.cutoff, 0, weigh_tiles(scales_of(main_law(), top, filtered.cutoff)), Totalled::ByTile};
  }

  // scan_for_peaks scans a row again, and returns its top.
  static OUTLINE float scan_for_peaks() {
    __syncthreads();
    if (threadIdx.x == 0) {
      scanning().tally = Tally::Nothing;
      has_peaks() = true;
    }
    __syncthreads();
    return pool_top(scan().best);
  }

  static INLINE u64 own_total(Scales scales) { return weigh_tiles(scales); }

  static INLINE u64 weigh_draw() { return draw().beta != 0 ? weigh_residual_tiles() : weigh_tiles(draw().p); }
  static INLINE bool has_left_peaks() { return has_peaks(); }
  static INLINE u64 tile_weight(u32 index) { return bins()[index]; }
  static INLINE u32 own_peak() { return highest_own_peak(); }

  static INLINE const Weights* stage_tile(u32 tile) {
    __syncthreads();
    if (threadIdx.x < TileChunks) stage_weights(threadIdx.x, drawn_weights(tile * TileChunks + threadIdx.x));
    __syncthreads();
    return staged_weights();
  }

  // A part is a run of tiles.
  static INLINE u32 part_tiles() { return (crew().tiles.size() + 31) / 32; }
  static INLINE u32 part_tokens() { return part_tiles() * TileTokens; }

  static INLINE u64 own_part_weight() {
    u64 weight = 0;
    ROLLED for (u32 i = 0; i < part_tiles(); i++) weight += tile_weight(lane() * part_tiles() + i);
    return weight;
  }

  static INLINE Descent descend_to_tile(Descent descent) {
    if (descent.tokens.size() <= TileTokens) return descent;
    const Span tile = part_of(descent.tokens, TileTokens, lane());
    const u64 weight = tile.size() > 0 ? tile_weight(tile.begin / TileTokens - crew().tiles.begin) : 0;
    return descend(descent, without_siblings(weight, descent.without, tile), TileTokens);
  }

  template <class Visit>
  static INLINE void for_each_chunk_from(float least, Visit visit) {
    const Reader reader(main_law());
    for_each_queued_chunk(least, false, false, [&](u32 chunk, bool special) {
      visit(values_of(main_law(), reader, chunk, special), chunk);
    });
  }

  static INLINE u32 own_count_from(float least) {
    if (!has_peaks()) return reread_count(least);
    return count_by_chunks<Streamed>(least);
  }
};
