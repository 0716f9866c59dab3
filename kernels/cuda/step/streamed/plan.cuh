// What a block's scan is to do. Two threads work that out, so that the others only read the answer.
#pragma once

#include "counts.cuh"
#include "estimate.cuh"
#include "peaks.cuh"

// A warp reads a batch of up to so many strips at once. They lie together, so that one address serves them all.
constexpr u32 MaxDepth = 5;

// Shape is what a scan has to deal with. The code for a bare row, which is aligned and has no mask, has the least.
enum class Shape : u8 { Bare, Aligned, Any };

// Tally is what a scan does about the law's total.
enum class Tally : u8 { Nothing, Counts, Estimate };

// Course is the way that a block's scan takes through its share.
struct alignas(16) Course {
  // plain is the chunks that the loop takes. The block's others are its edges.
  Span plain;
  u32 edges;
  Shape shape;
  bool may_settle_plain;
};

SHARED(course, Course)

INLINE Course course_for(const Law& law, Span chunks) {
  const Reader reader(law);
  // A row that is shorter than a batch has only edges.
  const Span plain = within(chunks, law.plain.size() >= 32 * MaxDepth ? law.plain : Span{0, 0});
  const Shape shape = !reader.aligned ? Shape::Any : reader.masked | is_edited(law) ? Shape::Aligned : Shape::Bare;
  return {plain, chunks.size() - plain.size(), shape, bool(is_edited(law) | law.lenient | law.probs)};
}

// Scanning is what the scan does on its way.
struct alignas(8) Scanning {
  Tally tally;
  bool keeps_peaks;
  // No value that lies so far below the top has weight. Only a tally needs that.
  float weightless;
};

SHARED(scanning, Scanning)

// A large crew reads the counts of many blocks, and its passes are short. So it tallies only to search.
INLINE Tally tally_for(const Law& law, Aim aim) {
  const bool is_small_crew = crew().size <= grid().counting_blocks;
  const bool searches = has_search(law.sampling);
  const bool estimates = is_small_crew & can_estimate(law) & (searches ? !can_count(law) : aim == Aim::Estimate);
  const bool counts = can_count(law) & (searches | (is_small_crew & (aim != Aim::Tiles)));
  return law.sampling.greedy ? Tally::Nothing : estimates ? Tally::Estimate : counts ? Tally::Counts : Tally::Nothing;
}

// A draw from a law whose total was estimated reads the whole row again, if a table can weigh it. That costs less than
// writing the peaks of all the rows that may be drawn from.
INLINE bool draws_without_peaks(const Law& law) { return (law.type == BFloat16) & !has_search(law.sampling); }

INLINE bool needs_peaks(const Law& law, Aim aim, Tally tally) {
  const bool if_sampled = tally == Tally::Estimate ? !draws_without_peaks(law) : (tally != Tally::Counts) | (aim != Aim::Total);
  return law.sampling.greedy ? is_edited(law) : if_sampled;
}

INLINE Scanning scanning_for(const Law& law, Aim aim) {
  const Tally tally = tally_for(law, aim);
  return {tally, needs_peaks(law, aim, tally), weightless_below(0, least_scale(law.sampling))};
}

INLINE u16* kept_peaks() { return scanning().keeps_peaks ? main_peaks() : nullptr; }
