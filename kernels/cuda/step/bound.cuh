// A peak is the largest of some values, cut to 15 bits that rise with it. Its last bit is clear.
// Peaks give a bound that a row's best tokens reach, and few others.
#pragma once

#include "block.cuh"

// peak_of takes a flushed value. Flipping the sign, and the other bits of a negative value, makes the bits rise with it.
INLINE u32 peak_of(float value) {
  const int bits = __float_as_int(value);
  return (bits ^ (bits >> 31 | 0x80000000u)) >> 16 & ~1u;
}

// least_with_peak returns the lowest value that has a peak, but no less than a finite floor.
INLINE float least_with_peak(u32 peak, float floor) {
  if (peak <= peak_of(flush(floor))) return floor;
  return __uint_as_float(peak << 16 ^ (peak & 0x8000 ? 0x80000000 : 0xffffffff));
}

// places_in_pairs moves the bits 0 and 16 of four words to one for each of a vector's eight peaks.
INLINE u32 places_in_pairs(uint4 pairs) {
  constexpr u32 Ones = 0x10001;
  const u32 places = (pairs.x & Ones) + 4 * (pairs.y & Ones) + 16 * (pairs.z & Ones) + 64 * (pairs.w & Ones);
  return (places | places >> 15) & 0xff;
}

// peaks_reaching returns a bit for each peak that is at least the one given, which is above 0.
INLINE u32 peaks_reaching(uint4 v, u32 least_peak) {
  const u32 below = (least_peak - 1) * 0x10001;
  auto reaches = [&](u32 pair) { return __vminu2(__vmaxu2(pair, below) - below, 0x10001); };
  return places_in_pairs({reaches(v.x), reaches(v.y), reaches(v.z), reaches(v.w)});
}

// count_reaching_peak counts those peaks. Half of a peak has no top bit, so a sum can carry into that.
INLINE u32 count_reaching_peak(uint4 v, u32 least_peak) {
  const u32 raise = (0x8000 - (least_peak + 1) / 2) * 0x10001;
  auto carry = [&](u32 pair) { return ((pair >> 1) + raise) & 0x80008000; };
  return __popc(carry(v.x) | carry(v.y) >> 1 | carry(v.z) >> 2 | carry(v.w) >> 3);
}

// MaxListedTopK leaves a shortlist room for more tokens than were asked for.
constexpr u32 MaxListedTopK = Threads / 4;

// contenders has each warp's highest peaks, the first of all warps before the second.
SHARED(contenders, uint4[(MaxListedTopK + Threads / 32) / 8])
SHARED(bounding_peak, u32)

// bound_of_best takes from each thread the peak of tokens that are its alone. It returns a value that at least count
// tokens reach, and as a rule few more, or else the floor: if count threads each reach a value, so do count tokens.
INLINE float bound_of_best(u32 count, u32 own_peak, float floor) {
  constexpr u32 Warps = Threads / 32;
  u16* peaks = reinterpret_cast<u16*>(contenders());
  // Each warp finds its share of those threads and one more, by striking out its best in turn.
  u32 own = own_peak * 32 + lane();
  u32 found = 0;
  ROLLED for (; found < count + Warps; found += Warps) {
    const u32 best = __reduce_max_sync(AllLanes, own);
    if (own == best) own = 0;
    if (lane() == 0) peaks[found + warp()] = best / 32;
  }
  if (threadIdx.x == 0) bounding_peak() = 0;
  __syncthreads();
  // Some threads count the contenders that reach one of them.
  const u32 part_bits = found <= Threads / 8 ? 3 : 1;
  const u32 parts = 1 << part_bits;
  if (32 * warp() >> part_bits < found) {
    const u32 peak = peaks[threadIdx.x >> part_bits];
    u32 reaching = 0;
    ROLLED for (u32 i = threadIdx.x & (parts - 1); i < found / 8; i += parts) {
      reaching += count_reaching_peak(contenders()[i], max(peak, 1u));
    }
    const u32 bounding = __reduce_max_sync(AllLanes, sum_of_parts(reaching, parts) >= count ? peak : 0);
    if (lane() == 0) atomicMax(&bounding_peak(), bounding);
  }
  __syncthreads();
  return least_with_peak(bounding_peak(), floor);
}
