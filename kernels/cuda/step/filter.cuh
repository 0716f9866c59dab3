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

// Range is the keys from low to high, both included.
struct Range {
  int low, high;
};

// sum_bins is a pass of the crew that gives each thread the mass of 2^shift keys, from the top of the range down.
OUTLINE u64 sum_bins(Measure measure, Range range, u32 shift, const u16* peaks) {
  clear_bins();
  for_each_value_from(value_of(range.low), peaks, own_chunks, [&](float value, u32) {
    const int key = key_of(value);
    if (key >= range.low && key <= range.high) add_to(bins + ((u32(range.high) - u32(key)) >> shift), measure.of(value));
  });
  __syncthreads();
  if (crew.size == 1) return bins[threadIdx.x];
  own_mail().words()[threadIdx.x] = bins[threadIdx.x];
  meet(crew);
  u64 sum = 0;
#pragma unroll 8
  for (u32 rank = 0; rank < crew.size; rank++) sum += __ldcg(mail_of(rank).words() + threadIdx.x);
  return sum;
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
    const RunningSum sums = block_running_sum(sum_bins(measure, range, shift, peaks));
    if (sums.total <= point) {
      if (range.low == lowest) return Absent;
      point -= sums.total;
      range = {lowest, range.low - 1};
      continue;
    }
    const Crossing bin = crossing(sums, point);
    point = bin.rest;
    range.high = u32(range.high) - (bin.thread << shift);
    if (shift == 0) return value_of(range.high);
    range.low = u32(range.high) - min(u32(range.high) - u32(range.low), (1u << shift) - 1);
  }
}

// A shortlist takes two or three times the tokens asked for. For top-p alone, it asks for more than most nuclei hold.
constexpr u32 MaxListedTopK = Threads / 4;
constexpr u32 ListedNucleus = 64;

// Passes finds the filters' cut-offs in any row: in a shortlist if that reaches far enough, or else by narrowing.
struct Passes {
  RowScratch* scratch;
  float top;
  // No value below least has weight. The shortlist has all those from bound up, if it has room.
  float least, bound;
  // early_total is top-p's, if that does not wait for top-k. Else it is 0.
  u64 early_total;
  Above above;

  INLINE Passes(RowScratch* scratch, float top) : scratch(scratch), top(top) {
    const Sampling& sampling = main_law.sampling;
    const u32 wanted = sampling.top_k == 0 ? ListedNucleus : min(sampling.top_k, MaxListedTopK);
    least = weightless_below(top, least_scale(sampling));
    bound = bound_of_best(wanted, highest_own_peak(scratch->peaks()), least);
    list_tokens_from(least_rank_of(bound), scratch->peaks(), own_chunks);
    const float min_p = sampling.order == TopPLast ? min_p_cutoff(top, sampling.floor) : Absent;
    const bool totals = sampling.top_k == 0 && bound > fmaxf(min_p, least);
    early_total = pool_shortlists(totals ? own_total({top, sampling.filter_scale, min_p, false}) : 0);
    above = has_room() ? listed_above({top, sampling.filter_scale, Absent, false}) : Above{};
  }

  static INLINE bool has_room() { return shortlist.count <= Threads; }
  INLINE bool lists_all_from(float value) const { return has_room() && bound <= fmaxf(value, least); }
  INLINE u64 own_total(Scales scales) const { return block_sum(weigh_tiles(scales, scratch->peaks(), scratch->tiles)); }

  INLINE float narrow(Measure measure, u64 point) const {
    const float guess = bound_of_best(Threads, highest_own_peak(scratch->peaks()), least);
    return narrow_to_point(measure, point, least, guess, top, scratch->peaks());
  }

  // listed_weight is the weight of all the tokens from the scales' cut-off up, if the list has them all.
  static INLINE u64 listed_weight(Scales scales) {
    return block_sum(has_room() && is_listed() ? Measure{scales, true}.of(listed_value()) : 0);
  }

  INLINE float top_k_cutoff(u32 k) const {
    if (has_room() && shortlist.count >= k) return lowest_listed(above.count < k);
    return lists_all_from(least) ? Absent : narrow({}, k - 1);
  }

  INLINE float top_p_cutoff(Scales scales, u64 fraction) const {
    const Measure measure = {scales, true};
    const u64 listed = listed_weight(scales);
    u64 total = lists_all_from(scales.cutoff) ? listed : early_total;
    if (total == 0) total = crew_sum(own_total(scales));
    const u64 point = top_p_point(total, fraction);
    return listed > point ? lowest_listed(above.weight <= point) : narrow(measure, point);
  }
};
