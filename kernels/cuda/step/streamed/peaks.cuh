// The scan may write the peak of each chunk, with a last bit that marks a special chunk. Most tokens weigh nothing
// or lie far below a cut-off, and peaks let later passes skip those.
#pragma once

#include "../shortlist.cuh"

constexpr u32 SpecialPeak = 1;

// main_peaks are those of the main law, in the card's memory, if it has any.
SHARED(main_peaks, u16*)
SHARED(has_peaks, bool)

// A team's jobs take its rows of peaks in turn, as a ring. Each block has one more, for log-probabilities.
constexpr u32 RingRowsPerBlock = 4;
constexpr u32 PeakRowsPerBlock = RingRowsPerBlock + 1;

INLINE u32 ring_rows() { return RingRowsPerBlock * team_size(); }

INLINE u16* peak_row(u32 index) {
  return reinterpret_cast<u16*>(grid().peaks + u64(team().first_number * PeakRowsPerBlock + index) * grid().peak_row_bytes);
}

// A thread loads the peaks of eight chunks at once.
constexpr u32 VectorPeaks = 8;

INLINE uint4 peaks_from(const u16* peaks, u32 chunk, u32 end) {
  return chunk < end ? __ldcg(reinterpret_cast<const uint4*>(peaks + chunk)) : uint4{0, 0, 0, 0};
}

// A block looks at the peaks of this many chunks at once.
constexpr u32 PeakVectors = 5;
constexpr u32 PeakBatch = PeakVectors * Threads * VectorPeaks;

// highest_own_peak is for a whole block. It deals the main law's chunks to the warps like cards, and those of a warp to
// its lanes, so that each gets its part of the low ids, where a real vocabulary has its likely tokens.
OUTLINE u32 highest_own_peak() {
  const u16* peaks = main_peaks();
  const u32 chunks = chunks_in(main_law().width);
  uint4 highest = {0, 0, 0, 0};
  ROLLED for (u32 first = threadIdx.x * VectorPeaks; first < chunks; first += PeakBatch) {
#pragma unroll
    for (u32 i = 0; i < PeakVectors; i++) {
      const uint4 v = peaks_from(peaks, first + i * Threads * VectorPeaks, chunks);
      highest = {__vmaxu2(highest.x, v.x), __vmaxu2(highest.y, v.y), __vmaxu2(highest.z, v.z), __vmaxu2(highest.w, v.w)};
    }
  }
  __syncthreads();
  work_area<uint4>()[threadIdx.x] = highest;
  __syncthreads();
  u32 own = 0;
#pragma unroll
  for (u32 i = 0; i < VectorPeaks; i++) own = max(own, u32(work_area<u16>()[i * Threads + lane() * (Threads / 32) + warp()]));
  return own & ~SpecialPeak;
}
