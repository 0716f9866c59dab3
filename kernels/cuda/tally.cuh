// The summary of bfloat16 logits in one pass. A weight depends only on the value, and there are few
// values, so a count of each gives the total, top-k and top-p exactly, with one weight per value.
//
// Scaling by 2⁻¹⁰³ leaves a logit within ±255 with 12 bits and a sign, which number its bin. Lower
// logits share the bin of -255, and those within ±2⁻²³ may be rounded. A row for which either
// matters is left to the general passes.
#pragma once

#include "sweep.cuh"

constexpr float TallyLimit = 255, TallyGrain = 0x1p-23f;

// Untallied is the best of a row that is left to the general passes.
constexpr u64 Untallied = 0;

// After the bins come the row's largest value, as the high half of a rank, and whether any value was rounded.
constexpr u32 PeakWord = MaxBins, RoundedWord = MaxBins + 1;

INLINE bool can_tally(const Law& law) {
  return law.type == BFloat16 && law.kind == Logits && (!law.extras || law.extras->seen_count + law.extras->own_count == 0);
}

// bins_of takes a pair that is scaled, and moves each sign down to just above the other 12 bits.
INLINE u32 bins_of(u32 scaled) { return __viaddmin_u16x2(scaled, 0x90009000, scaled) & 0x1fff1fff; }

struct Counter {
  u32 top = absent_word(BFloat16), rounded = 0;

  INLINE void add(u32 pair) {
    constexpr u32 Lowest = 0xc37fc37f, Down = 0x0c000c00, MinusUp = 0xf300f300;  // -255, 2⁻¹⁰³, -2¹⁰³
    top = max_bfloat_pair(top, pair);
    const u32 clamped = max_bfloat_pair(pair, Lowest);
    const u32 scaled = fma_bfloat_pair(clamped, Down, 0);  // Adding 0 turns -0 into 0.
    rounded |= fma_bfloat_pair(scaled, MinusUp, clamped);
    const u32 bins = bins_of(scaled), base = shared_address(shared.counts);
    increment(__dp2a_lo(bins, 4u, base));
    increment(__dp2a_lo(bins, 4u << 8, base));
  }

  INLINE void finish() const {
    const float peak = nan_to_infinity(widen(BFloat16, max_bfloat_pair(top, top << 16 | top >> 16)));
    const u32 key = __reduce_max_sync(AllLanes, u32(rank_of(peak, 0) >> 32));
    if (lane() == 0) atomicMax(&shared.counts[PeakWord], key);
    if (rounded & 0x7fff7fff) atomicMax(&shared.counts[RoundedWord], 1);
  }
};

// count_slice adds this block's share of the row to its own bins.
INLINE void count_slice(Team team) {
  const Law& law = shared.job.p;
  const Slice slice = slice_of(law, team);
  Counter c;
  sweep_pairs<DeepStream>(slice, {}, BFloat16, [&](uint4 pairs, u32) { c.add(pairs.x), c.add(pairs.y), c.add(pairs.z), c.add(pairs.w); });
  if (const u32 i = threadIdx.x, token = i < 8 ? i : slice.tail + i - 8; team.rank() == 0 && token < (i < 8 ? slice.head : law.width)) {
    c.add(__float_as_uint(unedited_value(law, token)) >> 16 | 0xff800000);
  }
  c.finish();
}

// A binade is the bins of one sign and exponent. A warp reads one at a time, and most are empty.
constexpr u32 BinadeBins = 128, Binades = MaxBins / BinadeBins;

// hand_in adds this block's counts to its leader's.
INLINE void hand_in(Team team) {
  u32* merged = peer(shared.counts, team.leader);
  if (threadIdx.x < 2) atomicMax(merged + PeakWord + threadIdx.x, shared.counts[PeakWord + threadIdx.x]);
#pragma unroll 1
  for (u32 first = warp() * 32 + lane(); first < MaxBins; first += 8 * blockDim.x) {
    u32 counts[8];
#pragma unroll
    for (u32 j = 0; j < 8; j++) counts[j] = shared.counts[first + j * blockDim.x];
#pragma unroll
    for (u32 j = 0; j < 8; j++) {
      if (counts[j]) atomicAdd(merged + first + j * blockDim.x, counts[j]);
    }
  }
}

// Places number the bins by falling value.
INLINE float value_in_place(u32 place) {
  const u32 bits = place < MaxBins / 2 ? MaxBins / 2 - 1 - place : 0x8000 + place - MaxBins / 2;
  return times_subnormal(widen(BFloat16, bits), 0x1p103f);
}

// Run is a warp's view of 32 · N numbers in a row, of which each lane holds N.
template <u32 N>
struct Run {
  u64 own[N];

  INLINE u64 sum_before(u32 end = 32 * N) const {
    u64 sum = 0;
#pragma unroll
    for (u32 i = 0; i < N; i++) sum += lane() * N + i < end ? own[i] : 0;
    return warp_sum(sum);
  }

  // crossing returns where the running sum first exceeds a point.
  INLINE u32 crossing(u64 point) const {
    u64 sum = 0;
#pragma unroll
    for (u32 i = 0; i < N; i++) sum += own[i];
    u64 running = running_sum(sum) - sum;
    u32 within = 0;
#pragma unroll
    for (u32 i = 0; i < N; i++) within += (running += own[i]) <= point;
    return __reduce_add_sync(AllLanes, within);
  }
};

// counts_in takes a binade's number by falling value, and returns its counts in that order.
INLINE Run<4> counts_in(u32 binade) {
  const uint4* fours = reinterpret_cast<const uint4*>(shared.counts);
  const u32 index = binade * 32 + lane();
  const bool positive = binade < Binades / 2;
  const uint4 v = fours[positive ? MaxBins / 8 - 1 - index : index];
  return positive ? Run<4>{v.w, v.z, v.y, v.x} : Run<4>{v.x, v.y, v.z, v.w};
}

INLINE Run<4> weights_of(Run<4> counts, u32 binade, const Scales& scales) {
#pragma unroll
  for (u32 i = 0; i < 4; i++) {
    counts.own[i] = u64(u32(counts.own[i])) * __float2uint_rn(scales.logit(value_in_place(binade * BinadeBins + lane() * 4 + i)));
  }
  return counts;
}

// sum_binades leaves each binade's count in shared.partial, and then each one's weight.
INLINE void sum_binades(const Scales& scales) {
#pragma unroll 1
  for (u32 binade = warp(); binade < Binades; binade += warps()) {
    const Run<4> counts = counts_in(binade);
    const u32 count = __reduce_add_sync(AllLanes, u32(counts.own[0] + counts.own[1] + counts.own[2] + counts.own[3]));
    const u64 weight = count ? weights_of(counts, binade, scales).sum_before() : 0;
    if (lane() == 0) shared.partial[binade] = count, shared.partial[Binades + binade] = weight;
  }
}

// filter_binades applies top-k and then top-p. One warp runs it. No cut-off may lie within ±doubt, unless that is negative.
INLINE Summary filter_binades(const Scales& scales, float doubt) {
  const Law& law = shared.job.p;
  auto sums = [](bool weights) { return Run<2>{shared.partial[weights * Binades + 2 * lane()], shared.partial[weights * Binades + 2 * lane() + 1]}; };
  Summary s = {rank_of(scales.top, 0), scales.cutoff, sums(true).sum_before()};
  bool doubtful = fabsf(s.cutoff) <= doubt;
#pragma unroll 1
  for (int by_weight = law.top_k == 0; by_weight <= (law.top_p != 0); by_weight++) {
    const Run<2> coarse = sums(by_weight);
    const u64 point = by_weight ? top_p_point(s.total, law.top_p) : law.top_k - 1;
    const u32 binade = coarse.crossing(point);
    if (binade == Binades) continue;
    const Run<4> counts = counts_in(binade), weights = weights_of(counts, binade, scales);
    const u32 bin = (by_weight ? weights : counts).crossing(point - coarse.sum_before(binade));
    s.cutoff = fmaxf(s.cutoff, value_in_place(binade * BinadeBins + bin));
    s.total = sums(true).sum_before(binade) + weights.sum_before(bin + 1);
    doubtful |= fabsf(s.cutoff) <= doubt;
  }
  return doubtful ? Summary{Untallied} : s;
}

// read_counts returns the summary in the first warp.
INLINE Summary read_counts() {
  const Law& law = shared.job.p;
  const float top = ranked_value(u64(shared.counts[PeakWord]) << 32);
  const bool rounded = shared.counts[RoundedWord];
  if (top == Absent) return {rank_of(Absent, 0), Absent};
  if (!(top <= TallyLimit && (-TallyLimit - top) * law.scale < LeastExponent)) return {Untallied};
  if (rounded && TallyGrain - top != -TallyGrain - top) return {Untallied};
  const Scales scales = {top, law.scale, min_p_cutoff(top, law.floor), false};
  sum_binades(scales);
  __syncthreads();
  return warp() == 0 ? filter_binades(scales, rounded ? TallyGrain : -1) : Summary{};
}

// tally leaves the summary of a team's shared.job.p in shared.tallied, of every block. All the cluster's teams call it.
__device__ __noinline__ void tally(Team team) {
  clear_bins(sizeof shared.counts);
  __syncthreads();
  if (team.blocks > 1) cluster_arrive();
  count_slice(team);
  __syncthreads();
  if (team.blocks > 1) cluster_wait();  // The leader's bins have been cleared.
  if (team.rank() != 0) hand_in(team);
  cluster_sync();
  if (team.rank() == 0) {
    const Summary summary = read_counts();
    if (threadIdx.x < cluster_blocks()) *peer(&shared.tallied[team.leader != 0], threadIdx.x) = summary;
  }
  cluster_sync();
}
