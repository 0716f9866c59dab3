// The summary of bfloat16 logits from one pass. A weight depends only on the value, and there are few values. So a
// count of each gives the total, top-k and top-p exactly, with one weight for each value instead of each token.
//
// Scaling by 2⁻¹⁰³ leaves a logit within ±255 with 12 bits and a sign, which number its bin. Lower logits share the
// bin of -255, and those within ±2⁻²³ may be rounded. A row for which either matters is left to the other passes.
#pragma once

#include "../exchange.cuh"
#include "../pairs.cuh"
#include "../weights.cuh"

constexpr u32 CountBins = 8192;
constexpr float CountLimit = 255;
constexpr float CountGrain = 0x1p-23f;
static_assert(CountBins * sizeof(u32) == WorkBytes, "the bins fill the work area");

// A binade is the bins of one sign and exponent. A warp reads one at a time, and most are empty.
constexpr u32 BinadeBins = 128;
constexpr u32 Binades = CountBins / BinadeBins;
constexpr u32 BinadesPerWarp = Binades / (Threads / 32);

struct Counting {
  // rounded is not 0 if any value was.
  u32 rounded;
  // top_key is that of the largest value that the block has met so far.
  int top_key;
};

SHARED(counting, Counting)

// is_within_limit reports whether every value that has weight lies within ±255.
INLINE bool is_within_limit(float top, float scale) { return top <= CountLimit && (-CountLimit - top) * scale < LeastExponent; }

INLINE bool can_count(const Law& law) {
  return (law.type == BFloat16) & !law.probs & !law.lenient & !is_edited(law) & (law.columns == nullptr);
}

INLINE float value_in_bin(u32 bin) {
  return times_subnormal(widen(BFloat16, bin < CountBins / 2 ? bin : 0x8000 + bin - CountBins / 2), 0x1p103f);
}

// bins_weigh_alike reports whether all the values that were counted in each bin have the same weight.
INLINE bool bins_weigh_alike(float top, float least_scale, bool has_rounded) {
  return is_within_limit(top, least_scale) && (!has_rounded || CountGrain - top == -CountGrain - top);
}

// Counter adds one thread's values to the bins in the work area. None may be above the limit, or a NaN.
struct Counter {
  u32 first_bin = shared_address(work_area<u32>());
  u32 rounding = 0;

  INLINE void add_pair(u32 pair) {
    const u32 clamped = max_bfloat_pair(pair, pair_of(-CountLimit));
    const u32 scaled = fma_bfloat_pair(clamped, pair_of(0x1p-103f), 0);  // Adding 0 turns -0 into 0.
    rounding |= fma_bfloat_pair(scaled, pair_of(-0x1p103f), clamped);
    // Each sign moves down to just above the other 12 bits.
    const u32 two_bins = __viaddmin_u16x2(scaled, 0x90009000, scaled);
    increment(__dp2a_lo(two_bins, 4u, first_bin));
    increment(__dp2a_lo(two_bins, 4u << 8, first_bin));
  }

  INLINE void add(uint4 pairs) {
    add_pair(pairs.x);
    add_pair(pairs.y);
    add_pair(pairs.z);
    add_pair(pairs.w);
  }

  INLINE void add(const Values& values) {
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i += 2) {
      add_pair(__byte_perm(__float_as_uint(values.of[i]), __float_as_uint(values.of[i + 1]), 0x7632));
    }
  }

  INLINE bool has_rounded() const { return (rounding & 0x7fff7fff) != 0; }

  INLINE void finish() const {
    if (has_rounded()) atomicOr(&counting().rounded, 1u);
  }
};

// Binades are numbered by falling value, and so are the places in each. own_vector returns the index of this lane's four.
INLINE u32 own_vector(u32 binade) {
  const u32 index = binade * 32 + lane();
  return binade < Binades / 2 ? CountBins / 8 - 1 - index : index;
}

INLINE u32 own_binade(u32 turn) { return turn * (Threads / 32) + warp(); }

INLINE float value_in_place(u32 place) { return value_in_bin(place < CountBins / 2 ? CountBins / 2 - 1 - place : place); }

// pool_counts is an exchange that gives each block of the crew the counts of all. Only binades in use are read.
// It also does what pool_bests does.
OUTLINE u64 pool_counts(u64 best) {
  const Exchange exchange = open_crew_exchange();
  Mail& own_mail = mail_of(exchange, crew().rank);
  uint4* vectors = work_area<uint4>();
  u32 flags = counting().rounded << BinadesPerWarp;
#pragma unroll
  for (u32 turn = 0; turn < BinadesPerWarp; turn++) {
    const u32 index = own_vector(own_binade(turn));
    const uint4 four = vectors[index];
    if (!__any_sync(AllLanes, four.x | four.y | four.z | four.w)) continue;
    own_mail.vectors[index] = four;
    flags |= 1 << turn;
  }
  if (lane() == 0) own_mail.warp_words[warp()] = flags;
  best = warp_max(meet_crew(exchange, best));

  flags = lane() < crew().size ? __ldcg(&mail_of(exchange, lane()).warp_words[warp()]) : 0;
  const bool rounded = __any_sync(AllLanes, flags >> BinadesPerWarp);
  if (threadIdx.x == 0) counting().rounded = rounded;
  ROLLED for (u32 turn = 0; turn < BinadesPerWarp; turn++) {
    const u32 senders = __ballot_sync(AllLanes, flags >> turn & 1);
    if (senders == 0) continue;
    const u32 index = own_vector(own_binade(turn));
    uint4 sum = {0, 0, 0, 0};
    constexpr u32 AtOnce = 4;
    ROLLED for (u32 first = 0; first < crew().size; first += AtOnce) {
#pragma unroll
      for (u32 rank = first; rank < first + AtOnce; rank++) {
        const uint4 four = senders >> rank & 1 ? __ldcg(&mail_of(exchange, rank).vectors[index]) : uint4{0, 0, 0, 0};
        sum = {sum.x + four.x, sum.y + four.y, sum.z + four.z, sum.w + four.w};
      }
    }
    vectors[index] = sum;
  }
  __syncthreads();
  return best;
}
