// What a block's scan is to do. A few threads work that out, so that the others only read the answer.
#pragma once

#include "counts.cuh"
#include "course.cuh"
#include "estimate.cuh"
#include "peaks.cuh"

// Tally is what a scan does about the law's total.
enum class Tally : u8 { Nothing, Counts, Estimate };

// Scanning is what the scan does on its way.
struct alignas(8) Scanning {
  Tally tally;
  // is_cached is set if the share is about to be read again, so the multiprocessor's cache should keep it.
  bool is_cached;
  // weighs_tiles is set if the block's job is to weigh its tiles, even if it can find the total without that.
  bool weighs_tiles;
  // No value that lies so far below the top has weight. Only a tally needs that.
  float weightless;
};

SHARED(scanning, Scanning)

INLINE bool are_shares_short() { return crew().tiles_each <= grid().short_tiles; }

// An ordinary law has aligned bfloat16 logits and no edits. Only such a law can do without peaks.
INLINE bool is_ordinary(const Law& law) { return can_count(law) & Reader(law).aligned; }

// A short share is weighed straight from the cache, unless a pass will look for its few best tokens. A block that has a
// whole row does as well with an estimate.
INLINE bool is_weighed_at_once(const Law& law, Aim aim) {
  const bool seeks_best = law.sampling.greedy | has_filter(law.sampling) | (slot().alternatives > 0);
  return is_ordinary(law) & !seeks_best & ((aim != Aim::Estimate) | (crew().size > 1));
}

// Blocks that have short shares pool a shortlist for top-k sooner than they would their counts.
INLINE bool is_listed_at_once(const Law& law) { return (crew().size > 1) & (law.sampling.top_k - 1 < MaxListedTopK); }

// A large crew reads the counts of many blocks, and its passes are short. So it tallies only to search.
INLINE Tally tally_for(const Law& law, Aim aim) {
  const bool is_small_crew = crew().size <= grid().counting_blocks;
  const bool searches = has_search(law.sampling);
  const bool estimates = is_small_crew & can_estimate(law) & (searches ? !can_count(law) : aim == Aim::Estimate);
  const bool counts = can_count(law) & (searches | (is_small_crew & (aim != Aim::Tiles)));
  return law.sampling.greedy ? Tally::Nothing : estimates ? Tally::Estimate : counts ? Tally::Counts : Tally::Nothing;
}

// Few of the rows whose totals are estimated are drawn from. Reading those again costs less than writing the peaks of all.
INLINE bool needs_peaks(const Law& law, Aim aim, Tally tally) {
  const bool may_suffice = (tally == Tally::Estimate) | ((tally == Tally::Counts) & (aim == Aim::Total));
  return law.sampling.greedy ? is_edited(law) : !is_ordinary(law) | !may_suffice;
}

// A later draw from this row would need a window of its own. That takes longer than weighing the tiles now, if the
// crew is large, or if a filter leaves few chunks and the team's other crews are doing the same.
INLINE bool should_weigh_tiles(const Law& law, Aim aim) {
  const bool is_quick = (crew().size > grid().counting_blocks) | ((crew().count > 1) & has_search(law.sampling));
  return (aim == Aim::Tiles) | ((aim != Aim::Total) & !current().reads_q & is_quick);
}

// These two are for a thread each.

INLINE void plan_scan(const Law& law, Aim aim) {
  const Tally tally = tally_for(law, aim);
  scanning().tally = tally;
  scanning().is_cached = false;
  has_peaks() = needs_peaks(law, aim, tally);
  if (!are_shares_short()) return;
  const bool is_weighed = is_weighed_at_once(law, aim);
  if (is_weighed | is_listed_at_once(law)) {
    scanning().tally = Tally::Nothing;
    scanning().is_cached = is_weighed;
    has_peaks() = !is_weighed;
  }
}

INLINE void plan_weighing(const Law& law, Aim aim) {
  scanning().weighs_tiles = should_weigh_tiles(law, aim);
  scanning().weightless = weightless_below(0, least_scale(law.sampling));
}

INLINE u16* kept_peaks() { return has_peaks() ? main_peaks() : nullptr; }
