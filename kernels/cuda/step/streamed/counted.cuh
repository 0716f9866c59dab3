// The total and the cut-off of a law whose values have been counted.
#pragma once

#include "../filter.cuh"
#include "counts.cuh"

// Masses is a warp's view of 32 · N masses in a row, of which each lane holds N.
template <u32 N>
struct Masses {
  u64 own[N];

  INLINE u64 own_sum() const {
    u64 sum = 0;
#pragma unroll
    for (const u64 mass : own) sum += mass;
    return sum;
  }

  // Passed is the masses before the one at which the running sum exceeds a point, and their sum without and with that one.
  struct Passed {
    u32 count;
    u64 before, through;
  };

  INLINE Passed pass(u64 point) const {
    u64 running = running_sum(own_sum()) - own_sum();
    u32 count = 0;
    u64 before = 0;
    u64 through = 0;
#pragma unroll
    for (const u64 mass : own) {
      if (running <= point) {
        before = running;
        through = running + mass;
      }
      running += mass;
      count += running <= point;
    }
    count = __reduce_add_sync(AllLanes, count);
    return {count, __shfl_sync(AllLanes, before, count / N), __shfl_sync(AllLanes, through, count / N)};
  }
};

INLINE Masses<4> masses_in(u32 binade, Measure measure) {
  const uint4 v = work_area<uint4>()[own_vector(binade)];
  Masses<4> masses = binade < Binades / 2 ? Masses<4>{v.w, v.z, v.y, v.x} : Masses<4>{v.x, v.y, v.z, v.w};
  if (!measure.by_weight) return masses;
#pragma unroll
  for (u32 i = 0; i < 4; i++) {
    const float value = value_in_place(binade * BinadeBins + lane() * 4 + i);
    masses.own[i] = u64(u32(masses.own[i])) * measure.of(value);
  }
  return masses;
}

// The first bins have the weight of each binade, and the next its count.
INLINE u64* binade_masses(bool by_weight) { return bins() + (by_weight ? 0 : Binades); }

// sum_binades fills binade_masses, and returns the total weight.
OUTLINE u64 sum_binades(Scales scales) {
  __syncthreads();
  ROLLED for (u32 turn = 0; turn < BinadesPerWarp; turn++) {
    const u32 binade = own_binade(turn);
    const uint4 four = work_area<uint4>()[own_vector(binade)];
    const u32 count = __reduce_add_sync(AllLanes, four.x + four.y + four.z + four.w);
    const u64 weight = count != 0 ? warp_sum(masses_in(binade, {scales, true}).own_sum()) : 0;
    if (lane() < 2) binade_masses(lane() == 0)[binade] = lane() == 0 ? weight : count;
  }
  __syncthreads();
  return warp_sum(bins()[lane()] + bins()[32 + lane()]);
}

// Cut is the value at which the running mass exceeds a point, and the mass from that value up. The value is Absent if
// the mass never does.
struct Cut {
  float value;
  u64 mass;
};

// cut_at is for a warp, after sum_binades.
INLINE Cut cut_at(Measure measure, u64 point) {
  const u64* masses = binade_masses(measure.by_weight);
  const auto binades = Masses<2>{masses[2 * lane()], masses[2 * lane() + 1]}.pass(point);
  if (binades.count == Binades) return {Absent, 0};
  const auto places = masses_in(binades.count, measure).pass(point - binades.before);
  return {value_in_place(binades.count * BinadeBins + places.count), binades.before + places.through};
}

// weight_from is for a warp, after sum_binades with the same scales but no cut-off.
OUTLINE u64 weight_from(Scales scales) {
  // The binades whose last value reaches the cut-off count whole, and the next in part.
  auto is_whole = [&](u32 binade) { return value_in_place((binade + 1) * BinadeBins - 1) >= scales.cutoff; };
  const u32 whole = __reduce_add_sync(AllLanes, u32(is_whole(lane())) + is_whole(32 + lane()));
  const u64 of_whole = (lane() < whole ? bins()[lane()] : 0) + (32 + lane() < whole ? bins()[32 + lane()] : 0);
  return warp_sum(of_whole + (whole < Binades ? masses_in(whole, {scales, true}).own_sum() : 0));
}

// Counts is a search of cutoff_of. It is for a warp, after sum_binades under the filters' scale.
struct Counts {
  u64 uncut_weight;
  // doubtful is set once a cut-off has fallen among values that may have been rounded.
  bool doubtful = false;
  // nucleus has no mass until top-p has been found.
  Cut nucleus = {};

  INLINE float noted(float cutoff) {
    doubtful |= counting().rounded != 0 && fabsf(cutoff) <= CountGrain;
    return cutoff;
  }

  INLINE float top_k_cutoff(u32 k) { return noted(cut_at({}, k - 1).value); }

  INLINE float top_p_cutoff(Scales scales, u64 fraction) {
    const u64 total = noted(scales.cutoff) == Absent ? uncut_weight : weight_from(scales);
    nucleus = cut_at({{scales.top, scales.scale, Absent, false}, true}, top_p_point(total, fraction));
    return noted(nucleus.value);
  }

  INLINE u64 total(Scales scales) {
    const bool is_nucleus = noted(scales.cutoff) == nucleus.value && nucleus.mass != 0;
    return is_nucleus ? nucleus.mass : weight_from(scales);
  }
};

// Filtered is a law's cut-off, and its total if that is known without weighing its tiles. Else the total is 0.
struct Filtered {
  float cutoff;
  u64 total;
};

SHARED(searched_counts, Filtered)

// search_counts follows sum_binades under the filters' scale. One warp searches, which leaves the multiprocessor to its
// other block.
OUTLINE Filtered search_counts(float top, u64 uncut_weight) {
  const Sampling& sampling = main_law().sampling;
  __syncthreads();
  if (uniform_warp() == 0) {
    Counts counts = {uncut_weight};
    const float cutoff = cutoff_of(sampling, top, counts);
    const u64 total = counts.total({top, sampling.filter_scale, cutoff, false});
    if (lane() == 0) searched_counts() = {cutoff, counts.doubtful ? 0 : total};
  }
  __syncthreads();
  const Filtered filtered = searched_counts();
  if (filtered.total == 0 || sampling.scale == sampling.filter_scale) return filtered;
  return {filtered.cutoff, sum_binades({top, sampling.scale, filtered.cutoff, false})};
}

// filter_by_counts gives the total 0 if the counts cannot tell.
INLINE Filtered filter_by_counts(float top) {
  const Sampling& sampling = main_law().sampling;
  if (!bins_weigh_alike(top, least_scale(sampling), counting().rounded != 0)) return {};
  const u64 uncut_weight = sum_binades({top, sampling.filter_scale, Absent, false});
  return has_filter(sampling) ? search_counts(top, uncut_weight) : Filtered{Absent, uncut_weight};
}
