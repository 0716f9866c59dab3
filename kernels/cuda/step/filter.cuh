// Min-p, top-k and top-p, which come down to one cut-off.
#pragma once

#include "pooling.cuh"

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
template <class Rows>
INLINE u64 sum_bins(Measure measure, Range range, u32 shift) {
  clear_bins();
  __syncthreads();
  const float least = value_of(range.low);
  Rows::for_each_chunk_from(least, [&](const Values& values, u32) {
    ROLLED for (u32 places = places_from(values, least); places != 0; places &= places - 1) {
      const float value = flush(values.at(places & -places));
      const int key = key_of(value);
      if (key >= range.low && key <= range.high) add_to(bins() + ((u32(range.high) - u32(key)) >> shift), measure.of(value));
    }
  });
  __syncthreads();
  if (crew().size == 1) return bins()[threadIdx.x];
  const Exchange exchange = open_crew_exchange();
  mail_of(exchange, crew().rank).words()[threadIdx.x] = bins()[threadIdx.x];
  meet_crew(exchange, 0);
  u64 sum = 0;
#pragma unroll 8
  for (u32 rank = 0; rank < crew().size; rank++) sum += __ldcg(mail_of(exchange, rank).words() + threadIdx.x);
  return sum;
}

// grain_of returns how many low bits are 0 in the key of every value of a law.
INLINE u32 grain_of(const Law& law) { return law.has_edits || law.type == Float32 ? 0 : law.type == BFloat16 ? 16 : 13; }

// narrow_to_point returns the value at which the running mass exceeds a point, or Absent if those from least up weigh
// no more. Each pass leaves 1/Threads of the keys. The values from guess up are tried first, as they are few.
template <class Rows>
OUTLINE float narrow_to_point(Measure measure, u64 point, float least, float guess, float top) {
  const u32 grain = grain_of(main_law());
  const int step = 1 << grain;
  const int lowest = key_of(flush(least));
  Range range = {max(lowest, key_of(flush(fminf(guess, top))) & -step), key_of(top)};
  for (;;) {
    const u32 width_bits = 32 - __clz(u32(range.high) - u32(range.low));
    const u32 shift = max(width_bits, grain + 9) - 9;
    static_assert(Threads == 1 << 9, "each thread has a bin");
    const RunningSum sums = block_running_sum(sum_bins<Rows>(measure, range, shift));
    if (sums.total <= point) {
      if (range.low - step < lowest) return Absent;
      point -= sums.total;
      range = {lowest, range.low - step};
      continue;
    }
    const Crossing bin = crossing(sums, point);
    point = bin.rest;
    range.high = u32(range.high) - (bin.thread << shift);
    if (shift == grain) return value_of(range.high);
    range.low = u32(range.high) - min(u32(range.high) - u32(range.low), (1u << shift) - step);
  }
}

// narrow_to_count returns the k-th largest value. Each thread has a token that reaches the least of their peaks.
template <class Rows>
OUTLINE float narrow_to_count(u32 k, float least, float top) {
  return narrow_to_point<Rows>({}, k - 1, least, least_with_peak(block_min(Rows::own_peak()), least), top);
}

// nucleus_bound returns the value that weighs so many halvings less than the best token times the share that top-p cuts off.
INLINE float nucleus_bound(const Sampling& sampling, float top, float halvings) {
  const float cut_share = float(~u32(sampling.top_p >> 32) | 1) * 0x1p-32f;
  return top + __fdividef(__log2f(cut_share) - halvings, sampling.filter_scale);
}

// The nucleus of a language model's row seldom reaches below the first of these bounds unless it is too large to list,
// and hardly ever below the second.
constexpr float ListedHalvings = 7;
constexpr float GuessedHalvings = 13;

// find_nucleus returns top-p's cut-off, if the shortlist as it stands cannot. It takes the total if that is known, or 0.
template <class Rows>
OUTLINE float find_nucleus(Scales scales, u64 fraction, u64 total, float least) {
  __syncthreads();
  if (total == 0) total = crew_sum(Rows::own_total(scales));
  const u64 point = top_p_point(total, fraction);
  if (has_room() && listed_weight(scales) > point) {
    sort_shortlist(scales);
    return listed_at(point);
  }
  const float guess = nucleus_bound(main_law().sampling, scales.top, GuessedHalvings);
  return narrow_to_point<Rows>({scales, true}, point, least, guess, scales.top);
}

// Passes finds the filters' cut-offs in any row: in a shortlist if that reaches far enough, or else by narrowing.
template <class Rows>
struct Passes {
  float top;
  // No value below least has weight. The shortlist has all those from bound up, if it has room.
  float least, bound;
  // early_total is top-p's, if that does not wait for top-k. Else it is 0. It may be off by the slack.
  u64 early_total, slack;
  // is_sorted is set while the list has had room, and the bins have its weights under the scale of the filters.
  bool is_sorted;

  // The shortlist must be empty.
  INLINE Passes(float top, u64 estimate) : top(top) {
    const Sampling& sampling = main_law().sampling;
    least = weightless_below(top, least_scale(sampling));
    if (sampling.top_k == 0) {
      bound = fmaxf(nucleus_bound(sampling, top, ListedHalvings), least);
    } else {
      bound = bound_of_best(min(sampling.top_k, MaxListedTopK), Rows::own_peak(), least);
    }
    const u64 least_rank = least_rank_of(bound);
    Rows::for_each_chunk_from(bound, [&](const Values& values, u32 chunk) { list_tokens_from(least_rank, values, chunk); });
    const float min_p = sampling.order == TopPLast ? min_p_cutoff(top, sampling.floor) : Absent;
    const bool totals = sampling.top_k == 0 && bound > fmaxf(min_p, least) && estimate == 0;
    const Scales before_top_p = {top, sampling.filter_scale, min_p, false};
    early_total = estimate + pool_shortlists([&] { return totals ? Rows::own_total(before_top_p) : 0; });
    slack = estimate == 0 ? 0 : estimate_slack(estimate, slot().vocab);
    is_sorted = has_room();
    if (is_sorted) sort_shortlist({top, sampling.filter_scale, Absent, false});
  }

  INLINE bool lists_all_from(float value) const { return has_room() && bound <= fmaxf(value, least); }

  // weight_from returns that of the sorted tokens from a value up.
  static INLINE u64 weight_from(float value) {
    return sorted_weight(__syncthreads_count(is_listed() && listed_value() >= value));
  }

  INLINE float top_k_cutoff(u32 k) {
    if (has_room() && shortlist().count >= k) return listed_value(k - 1);
    if (lists_all_from(least)) return Absent;
    is_sorted = false;
    return narrow_to_count<Rows>(k, least, top);
  }

  INLINE float top_p_cutoff(Scales scales, u64 fraction) {
    const bool lists_all = lists_all_from(scales.cutoff);
    if (is_sorted && (lists_all || early_total != 0)) {
      const u64 listed = scales.cutoff == Absent ? sorted_weight(shortlist().count) : weight_from(scales.cutoff);
      const u64 point = top_p_point(lists_all ? listed : early_total + slack, fraction);
      if (listed > point) {
        const float cutoff = listed_at(point);
        if (lists_all || slack == 0 || cutoff == listed_at(top_p_point(early_total - slack, fraction))) return cutoff;
      }
    }
    is_sorted = false;
    return find_nucleus<Rows>(scales, fraction, slack == 0 ? early_total : 0, least);
  }
};

struct Searched {
  float cutoff;
  // is_listed is set if the shortlist has every token that is left with weight. If their total is known, it is not 0.
  bool is_listed;
  u64 total;

  // are_few reports whether one warp can take a token from the list, which saves weighing the tiles.
  INLINE bool are_few() const { return total != 0 && current().method == Method::TargetOnly && are_few_from(cutoff); }
};

// search_cutoff is for a crew, and for a main law that has mass and a search. It takes an estimate of the total before
// top-p, or 0.
template <class Rows>
INLINE Searched search_cutoff(float top, u64 estimate) {
  const Sampling& sampling = main_law().sampling;
  Passes<Rows> passes(top, estimate);
  const float cutoff = cutoff_of(sampling, top, passes);
  const bool is_listed = passes.lists_all_from(cutoff);
  const bool has_total = is_listed & passes.is_sorted & (sampling.scale == sampling.filter_scale);
  return {cutoff, is_listed, has_total ? passes.weight_from(cutoff) : 0};
}
