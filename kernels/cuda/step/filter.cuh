// Min-p, top-k and top-p, which come down to one cut-off.
#pragma once

#include "shortlist.cuh"
#include "tiles.cuh"

// cutoff_of is the cutoff of rowop.List. The search is Counts or Passes.
template <class Search>
INLINE float cutoff_of(const Sampling& sampling, float top, Search& search) {
  const float top_k = sampling.top_k == 0 ? Absent : search.top_k_cutoff(sampling.top_k);
  const float cutoff = fmaxf(min_p_cutoff(top, sampling.floor), top_k);
  if (sampling.top_p == 0) return cutoff;
  const float before_top_p = sampling.order == TopPLast ? cutoff : sampling.order == TopPAfterTopK ? top_k : Absent;
  return fmaxf(cutoff, search.top_p_cutoff({top, sampling.filter_scale, before_top_p, false}, sampling.top_p));
}

// least_scale is the one of a law's two scales under which more tokens have weight.
INLINE float least_scale(const Sampling& sampling) { return fminf(sampling.scale, sampling.filter_scale); }

// Range is the keys from low to high, both included.
struct Range {
  int low, high;
};

// sum_bins is a pass of the crew that gives each thread the mass of 2^shift keys, from the top of the range down.
OUTLINE u64 sum_bins(Measure measure, Range range, u32 shift, const u16* peaks) {
  u64* bins = work_area<u64>();
  clear_work_area(8 * Threads);
  for_each_value_from(value_of(range.low), peaks, own_chunks(crew, main_law.width), [&](float value, u32) {
    const int key = key_of(value);
    if (key >= range.low && key <= range.high) add_to(bins + ((u32(range.high) - u32(key)) >> shift), measure.of(value));
  });
  add_up_in_crew(Threads);
  return bins[threadIdx.x];
}

// narrow_to_point returns the value at which the running mass exceeds a point, or Absent if those from least up weigh
// no more. Each pass leaves 1/Threads of the keys. The values from guess up are tried first, as they take fewer reads.
OUTLINE float narrow_to_point(Measure measure, u64 point, float least, float guess, float top, const u16* peaks) {
  const int lowest = key_of(flush(least));
  Range range = {max(lowest, key_of(flush(guess))), key_of(top)};
  for (;;) {
    const u32 width_bits = 32 - __clz(u32(range.high) - u32(range.low));
    const u32 shift = width_bits > 9 ? width_bits - 9 : 0;
    static_assert(Threads == 1 << 9, "each thread has a bin");
    const RunningSum bins = block_running_sum(sum_bins(measure, range, shift, peaks));
    if (bins.total <= point) {
      if (range.low == lowest) return Absent;
      point -= bins.total;
      range = {lowest, range.low - 1};
      continue;
    }
    const Crossing bin = crossing(bins, point);
    point = bin.rest;
    range.high = u32(range.high) - (bin.thread << shift);
    if (shift == 0) return value_of(range.high);
    range.low = u32(range.high) - min(u32(range.high) - u32(range.low), (1u << shift) - 1);
  }
}

// A shortlist may take twice the tokens asked for. For top-p alone, it asks for more than most nuclei hold.
constexpr u32 MaxListedTopK = Threads / 2;
constexpr u32 ListedNucleus = 96;

// Passes finds the filters' cut-offs in any row: in a shortlist if that reaches far enough, or else by narrowing.
struct Passes {
  RowScratch* scratch;
  float top;
  // No value below least has weight. The shortlist has all those from bound up, if it has room.
  float least, bound;
  u32 own_peak;

  INLINE Passes(RowScratch* scratch, float top) : scratch(scratch), top(top) {
    const Sampling& sampling = main_law.sampling;
    const u32 wanted = sampling.top_k == 0 ? ListedNucleus : min(sampling.top_k, MaxListedTopK);
    least = weightless_below(top, least_scale(sampling));
    own_peak = highest_own_peak(scratch->peaks());
    bound = bound_of_best(wanted, own_peak, least);
    list_tokens_from(least_rank_of(bound), scratch->peaks(), own_chunks(crew, main_law.width));
    pool_shortlists();
  }

  INLINE bool lists_all_from(float value) const { return shortlist.count <= Threads && bound <= fmaxf(value, least); }

  INLINE float narrow(Measure measure, u64 point) const {
    return narrow_to_point(measure, point, least, bound_of_best(Threads, own_peak, least), top, scratch->peaks());
  }

  INLINE float top_k_cutoff(u32 k) const {
    if (shortlist.count <= Threads && shortlist.count >= k) return listed_at_point({}, k - 1);
    return lists_all_from(least) ? Absent : narrow({}, k - 1);
  }

  INLINE float top_p_cutoff(Scales scales, u64 fraction) const {
    const Measure measure = {scales, true};
    const u64 listed = block_sum(shortlist.count <= Threads && is_listed() ? measure.of(listed_value()) : 0);
    const u64 point = top_p_point(lists_all_from(scales.cutoff) ? listed : total(scales), fraction);
    return listed > point ? listed_at_point(measure, point) : narrow(measure, point);
  }

  INLINE u64 total(Scales scales) const {
    const u64 own = block_sum(weigh_own_tiles(crew, {scales}, scratch->peaks(), scratch->tiles));
    if (threadIdx.x == 0) work_area<u64>()[0] = own;
    add_up_in_crew(1);
    return work_area<u64>()[0];
  }
};
