// A crew's job: it summarises the main law, and publishes what it finds in a RowScratch.
#pragma once

#include "draw.cuh"
#include "filter.cuh"
#include "scan.cuh"

// Aim is what a summary is for, beyond the law's cut-off and total.
enum class Aim : u32 {
  // No pass will follow.
  Total,
  // A pass may follow, so the peaks are kept.
  Peaks,
  // A token is sure to be taken, so the tiles are weighed too.
  Tiles,
  // The crew runs the race as well.
  Winner,
};

// Findings are the crew's about the main law. Each of its blocks has them.
struct Findings {
  RowScratch* scratch;
  Aim aim;
  float top, cutoff;
  // total is 0 if the tiles hold the weights.
  u64 total;
};

__shared__ Findings findings;

// weighs_anyway reports whether the tiles are wanted even if the total is known without them. A large crew
// weighs them in less time than the meeting takes that a later draw from this row would need for it.
INLINE bool weighs_anyway() {
  return findings.aim >= Aim::Tiles || (findings.aim == Aim::Peaks && !current.reads_q && crew.size > grid.counting_blocks);
}

// publish_best_token is all that a greedy law needs.
OUTLINE void publish_best_token() {
  u64 rank = scan(nullptr, false);
  if (warp() != 0) return;
  const float top = ranked_value(rank);
  if (has_mass(top, false)) {
    const u32 first_token = ranked_token(rank) * ChunkTokens;
    const u32 places = __ballot_sync(AllLanes, value_of_token(main_law, first_token + lane() % ChunkTokens) == top);
    // A row that no longer holds the value is invalid.
    rank = places == 0 ? rank_of(Infinity, 0) : rank_of(top, first_token + __ffs(places) - 1);
  }
  if (lane() != 0) return;
  findings.scratch->bests[crew.rank] = rank;
  if (crew.rank == 0) findings.scratch->published.tile_count = 0;
}

// find_top is a scan and a meeting.
OUTLINE float find_top(bool keeps_peaks, bool counts) {
  const u64 own_best = scan(keeps_peaks ? findings.scratch->peaks() : nullptr, counts);
  u64* bests = findings.scratch->bests;
  if (threadIdx.x == 0) bests[crew.rank] = own_best;
  if (counts) {
    pool_counts();
  } else {
    meet(crew);
  }
  return ranked_value(crew.size == 1 ? own_best : warp_max(lane() < crew.size ? __ldcg(bests + lane()) : 0));
}

INLINE void note_findings(float top, float cutoff, u64 total) {
  if (threadIdx.x == 0) {
    findings.top = top;
    findings.cutoff = cutoff;
    findings.total = total;
  }
  __syncthreads();
}

// filter_by_counts reports false if the counts cannot tell.
OUTLINE bool filter_by_counts(float top) {
  const Sampling& sampling = main_law.sampling;
  if (!Counts::weigh_alike(top, least_scale(sampling))) return false;
  Counts counts;
  const float cutoff = cutoff_of(sampling, top, counts);
  const u64 total = counts.total(top, cutoff, sampling);
  note_findings(top, cutoff, weighs_anyway() ? 0 : total);
  return !counts.doubtful;
}

OUTLINE void filter_by_passes(float top) {
  Passes passes(findings.scratch, top);
  const float cutoff = cutoff_of(main_law.sampling, top, passes);
  const bool knows_total = !weighs_anyway() && passes.lists_all_from(cutoff);
  note_findings(top, cutoff, knows_total ? Passes::listed_weight(scales_of(main_law, top, cutoff)) : 0);
}

// find_cutoff fills in the findings. It reports false if the law has no mass.
INLINE bool find_cutoff() {
  const bool searches = has_search(main_law.sampling);
  const bool counts = can_count(main_law) && (searches || (crew.size <= grid.counting_blocks && findings.aim < Aim::Tiles));
  const bool keeps_peaks = !counts || findings.aim != Aim::Total;
  float top = find_top(keeps_peaks, counts);
  if (counts && has_mass(top, false)) {
    if (filter_by_counts(top)) return true;
    if (!keeps_peaks) {
      meet(crew);  // The others have read the bests.
      top = find_top(true, false);
    }
  }
  if (!has_mass(top, main_law.probs)) return false;
  if (searches) {
    filter_by_passes(top);
  } else {
    note_findings(top, min_p_cutoff(top, main_law.sampling.floor), 0);
  }
  return true;
}

OUTLINE void publish_winner() {
  RowScratch* scratch = findings.scratch;
  if (threadIdx.x == 0) draw = {scales_of(main_law, findings.top, findings.cutoff), {}, 0, 0, scratch->peaks(), scratch->tiles};
  meet(crew);
  if (crew.rank != 0) return;
  const int winner = race_token();
  if (threadIdx.x == 0) findings.scratch->published.winner = winner;
}

// summarize_sampled ends without a meeting.
OUTLINE void summarize_sampled() {
  const bool is_valid = find_cutoff();
  RowScratch* scratch = findings.scratch;
  if (crew.rank == 0 && threadIdx.x == 0) {
    const float scale = is_valid ? scales_of(main_law, findings.top, 0).scale : 0;
    scratch->published = {is_valid ? tiles_in(main_law.width) : 0, main_law.probs, scale, findings.cutoff, findings.total};
  }
  if (!is_valid || findings.total != 0) return;
  weigh_tiles(scales_of(main_law, findings.top, findings.cutoff), scratch->peaks(), scratch->tiles);
  if (findings.aim == Aim::Winner) publish_winner();
}

// open_job opens a law for the crew to summarise.
INLINE void open_job(u32 row, Role role, RowScratch* scratch, Aim aim) {
  open_law(row, role, crew, false, [&] {
    if (threadIdx.x == SpareThread) findings = {scratch, aim};
    // The other warps have nothing else to do, so this costs nothing if the values are not counted after all.
    start_counting();
  });
}

INLINE void summarize() {
  if (main_law.sampling.greedy) {
    publish_best_token();
  } else {
    summarize_sampled();
  }
}

// read_summary is for a whole warp, once the crew that summarised the row has met. A law without mass has total 0.
INLINE Summary read_summary(const RowScratch* scratch) {
  // No load depends on another, so they all wait together. Some turn out to be of no use.
  constexpr u32 TilesAtOnce = 4;
  const u64 own_best = load_published(&scratch->bests[lane() < crew.size ? lane() : 0]);
  constexpr u32 Words = sizeof(Published) / 8;
  u64 words[Words];
#pragma unroll
  for (u32 i = 0; i < Words; i++) words[i] = load_published(reinterpret_cast<const u64*>(&scratch->published) + i);
  u64 tiles[TilesAtOnce];
#pragma unroll
  for (u32 i = 0; i < TilesAtOnce; i++) tiles[i] = load_published(&scratch->tiles[32 * i + lane()]);

  Published law;
  __builtin_memcpy(&law, words, sizeof law);
  u64 own_sum = 0;
#pragma unroll
  for (u32 i = 0; i < TilesAtOnce; i++) own_sum += 32 * i + lane() < law.tile_count ? tiles[i] : 0;
  ROLLED for (u32 tile = 32 * TilesAtOnce + lane(); tile < law.tile_count; tile += 32) own_sum += __ldcg(&scratch->tiles[tile]);
  const u64 total = warp_sum(law.total == 0 ? own_sum : 0) + law.total;
  const u64 best = warp_max(own_best);
  const bool has_weights = law.tile_count != 0;
  const Scales scales = {ranked_value(best), law.scale, law.cutoff, law.probs != 0};
  return {scales, has_weights ? total : 0, has_weights ? int(law.winner) : int(ranked_token(best)), law.total == 0};
}
