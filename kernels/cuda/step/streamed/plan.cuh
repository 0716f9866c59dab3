// What a block's scan is to do. One thread works that out, so that the others only read the answer.
#pragma once

#include "counts.cuh"
#include "estimate.cuh"
#include "peaks.cuh"

// A warp reads a batch of up to so many strips at once. They lie together, so that one address serves them all.
constexpr u32 MaxDepth = 5;

// Shape is what a scan has to deal with. The code for a bare row, which is aligned and has no mask, has the least.
enum class Shape : u32 { Bare, Aligned, Any };

// Tally is what a scan does about the law's total.
enum class Tally : u32 { Nothing, Counts, Estimate };

// Scanning is the plan of a block's scan.
struct alignas(16) Scanning {
  // plain is the chunks that the loop takes. The block's others are its edges.
  Span plain;
  Shape shape;
  Tally tally;
  // No value that lies so far below the top has weight.
  float weightless;
  u32 edges;
  bool keeps_peaks, may_settle_plain;
};

SHARED(scanning, Scanning)

// A large crew reads the counts of many blocks, and its passes are short. So it tallies only to search.
INLINE Tally tally_for(Aim aim) {
  const Law& law = main_law();
  const bool is_small_crew = crew().size <= grid().counting_blocks;
  const bool searches = has_search(law.sampling);
  if (law.sampling.greedy) return Tally::Nothing;
  if (is_small_crew & can_estimate(law) & (searches ? !can_count(law) : aim == Aim::Estimate)) return Tally::Estimate;
  return can_count(law) & (searches | (is_small_crew & (aim != Aim::Tiles))) ? Tally::Counts : Tally::Nothing;
}

// A draw from a law whose total was estimated reads the whole row again, if a table can weigh it. That costs less than
// writing the peaks of all the rows that may be drawn from.
INLINE bool draws_without_peaks(const Law& law) { return (law.type == BFloat16) & !has_search(law.sampling); }

INLINE bool needs_peaks(Aim aim, Tally tally) {
  if (main_law().sampling.greedy) return is_edited(main_law());
  return tally == Tally::Estimate ? !draws_without_peaks(main_law()) : (tally != Tally::Counts) | (aim != Aim::Total);
}

// plan_scan is for the thread that described the main law.
INLINE void plan_scan(Span chunks, Tally tally, bool keeps_peaks) {
  const Law& law = main_law();
  const Reader reader(law);
  // A row that is shorter than a batch has only edges.
  const Span plain = within(chunks, law.plain.size() >= 32 * MaxDepth ? law.plain : Span{0, 0});
  const Shape shape = !reader.aligned ? Shape::Any : reader.masked | is_edited(law) ? Shape::Aligned : Shape::Bare;
  const float weightless = weightless_below(0, least_scale(law.sampling));
  const bool may_settle_plain = is_edited(law) | law.lenient | law.probs;
  scanning() = {plain, shape, tally, weightless, chunks.size() - plain.size(), keeps_peaks, may_settle_plain};
}

INLINE u16* kept_peaks() { return scanning().keeps_peaks ? main_peaks() : nullptr; }
