// A crew's job: it summarises the main law, and publishes what it finds in a RowScratch.
#pragma once

#include "draw.cuh"
#include "filter.cuh"
#include "scan.cuh"

// best_rank is for a whole warp, once the blocks that scanned the row have met.
INLINE u64 best_rank(const RowScratch* scratch, u32 blocks) { return warp_max(lane() < blocks ? __ldcg(&scratch->bests[lane()]) : 0); }

// rank_of_token turns the rank of a chunk into that of its first best token.
INLINE u64 rank_of_token(u64 chunk_rank) {
  const float top = ranked_value(chunk_rank);
  if (!has_mass(top, false)) return chunk_rank;
  const u32 chunk = ranked_token(chunk_rank);
  const Values values = lone_values(main_law, chunk);
  u64 rank = rank_of(Infinity, 0);  // A row that no longer holds the value is invalid.
#pragma unroll
  for (int i = ChunkTokens - 1; i >= 0; i--) {
    if (values.of[i] == top) rank = rank_of(top, chunk * ChunkTokens + i);
  }
  return rank;
}

// Filtered is a law's cut-off and total. A total of 0 is not known.
struct Filtered {
  float cutoff;
  u64 total;
};

OUTLINE Filtered filter_by_counts(float top) {
  const Sampling& sampling = main_law.sampling;
  Counts counts;
  if (!counts.weigh_alike(top, least_scale(sampling))) return {};
  const float cutoff = cutoff_of(sampling, top, counts);
  const u64 total = counts.total({top, sampling.scale, cutoff, false});
  return {cutoff, counts.doubtful ? 0 : total};
}

OUTLINE float filter_by_passes(RowScratch* scratch, float top) {
  Passes passes(scratch, top);
  return cutoff_of(main_law.sampling, top, passes);
}

// summarize ends without a meeting. If a token is sure to be taken from the row, it always weighs the tiles.
OUTLINE void summarize(RowScratch* scratch, bool takes_token, bool races) {
  const Law& law = main_law;
  const bool searches = law.sampling.top_k != 0 || law.sampling.top_p != 0;
  const bool counts = can_count(law) && crew.size <= grid.counting_blocks && (searches || !takes_token);
  const u64 own_best = scan_own_chunks(law.sampling.greedy ? nullptr : scratch->peaks(), counts);
  if (threadIdx.x == 0) scratch->bests[crew.rank] = law.sampling.greedy ? rank_of_token(own_best) : own_best;
  if (threadIdx.x == 0 && crew.rank == 0) {
    scratch->tile_count = law.sampling.greedy ? 0 : tiles_in(law.width);
    scratch->probs = law.probs;
  }
  if (law.sampling.greedy) return;

  if (counts) {
    add_up_in_crew(CountBytes / 8);
  } else {
    meet(crew);
  }
  const float top = ranked_value(crew.size == 1 ? own_best : best_rank(scratch, crew.size));
  if (!has_mass(top, law.probs)) return;

  Filtered filtered = counts ? filter_by_counts(top) : Filtered{};
  if (filtered.total == 0) filtered.cutoff = searches ? filter_by_passes(scratch, top) : min_p_cutoff(top, law.sampling.floor);
  const Draw draw = {{scales_of(law, top, filtered.cutoff)}, scratch->tiles, 0};
  if (filtered.total == 0 || takes_token) {
    filtered.total = 0;
    weigh_own_tiles(crew, draw.weighing, scratch->peaks(), scratch->tiles);
  }
  if (races) meet(crew);
  if (crew.rank != 0) return;
  const int winner = races ? race_token(draw) : NoToken;
  if (threadIdx.x != 0) return;
  scratch->scale = draw.weighing.p.scale;
  scratch->total = filtered.total;
  scratch->cutoff = filtered.cutoff;
  scratch->winner = winner;
}

// read_summary is for a whole warp, once the blocks that summarised the row have met. A law without mass has total 0.
OUTLINE Summary read_summary(const RowScratch* scratch, u32 blocks) {
  // No load depends on another, so they all wait together. Some turn out to be of no use.
  const u64 own_best = lane() < blocks ? __ldcg(&scratch->bests[lane()]) : 0;
  const u32 tile_count = __ldcg(&scratch->tile_count);
  Summary summary;
  summary.scales = {0, __ldcg(&scratch->scale), __ldcg(&scratch->cutoff), __ldcg(&scratch->probs) != 0};
  summary.total = __ldcg(&scratch->total);
  summary.winner = __ldcg(&scratch->winner);
  u64 own_tiles = 0;
  ROLLED for (u32 first = lane(); first < tiles_in(slot.vocab); first += 4 * 32) {
#pragma unroll
    for (u32 tile = first; tile < first + 4 * 32; tile += 32) {
      const u64 weight = __ldcg(&scratch->tiles[tile]);
      own_tiles += tile < tile_count ? weight : 0;
    }
  }

  const u64 best = warp_max(own_best);
  const float top = ranked_value(best);
  if (tile_count == 0 || !has_mass(top, summary.scales.probs)) return {{top}, 0, int(ranked_token(best)), false};
  summary.scales.top = top;
  summary.tiled = summary.total == 0;
  if (summary.tiled) summary.total = warp_sum(own_tiles);
  return summary;
}
