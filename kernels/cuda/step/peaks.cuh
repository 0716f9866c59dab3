// A chunk's peak is its largest value, cut to 15 bits that rise with it, and a last bit that marks a special chunk.
// The scan writes them. Most tokens weigh nothing or lie far below a cut-off, and peaks let later passes skip those.
#pragma once

#include "chunk.cuh"

constexpr u32 SpecialPeak = 1;

// peak_of takes a flushed value. Flipping the sign, and the other bits of a negative value, makes the bits rise with it.
INLINE u32 peak_of(float value) {
  const int bits = __float_as_int(value);
  return (bits ^ (bits >> 31 | 0x80000000u)) >> 16 & ~SpecialPeak;
}

// least_with_peak returns the lowest value that has a peak, but no less than a finite floor.
INLINE float least_with_peak(u32 peak, float floor) {
  if (peak <= peak_of(flush(floor))) return floor;
  return __uint_as_float(peak << 16 ^ (peak & 0x8000 ? 0x80000000 : 0xffffffff));
}

// PeakBatch is how many peaks a thread loads before it looks at the first.
constexpr u32 PeakBatch = 16;

// for_each_chunk_from visits the chunks that may hold a value of at least least, and says which are special.
//
// A thread first notes which of its next 64 chunks those are, and then goes through them alone. So a warp takes as
// many turns as its busiest thread has chunks, and not one for each chunk that any of its threads has.
template <class Visit>
INLINE void for_each_chunk_from(float least, const u16* peaks, Span chunks, Visit visit) {
  const u32 least_peak = peak_of(flush(least));
  for (u32 first = chunks.begin + threadIdx.x; first < chunks.end; first += 64 * Threads) {
    u64 wanted = 0;
    u64 special = 0;
    ROLLED for (u32 batch = 0; batch < 64 && first + batch * Threads < chunks.end; batch += PeakBatch) {
      u32 bits = 0;
#pragma unroll
      for (u32 i = 0; i < PeakBatch; i++) {
        const u32 chunk = first + (batch + i) * Threads;
        const u32 peak = chunk < chunks.end ? __ldcg(peaks + chunk) : 0;  // No value has the peak 0.
        bits |= u32(peak >= least_peak) << i | (peak & SpecialPeak) << (PeakBatch + i);
      }
      wanted |= u64(bits & 0xffff) << batch;
      special |= u64(bits >> PeakBatch) << batch;
    }
    ROLLED for (; wanted != 0; wanted &= wanted - 1) {
      const u32 i = __ffsll(wanted) - 1;
      visit(first + i * Threads, special >> i & 1);
    }
  }
}

// for_each_value_from visits the main law's flushed values of at least a finite least, each with its token.
template <class Visit>
INLINE void for_each_value_from(float least, const u16* peaks, Span chunks, Visit visit) {
  const Reader reader(main_law);
  for_each_chunk_from(least, peaks, chunks, [&](u32 chunk, bool special) {
    const Values values = reader.read(main_law, chunk, special);
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) {
      if (values.of[i] >= least) visit(flush(values.of[i]), chunk * ChunkTokens + i);
    }
  });
}

// highest_own_peak returns the highest peak among every Threads-th chunk of the main law.
OUTLINE u32 highest_own_peak(const u16* peaks) {
  const u32 chunks = chunks_in(main_law.width);
  u32 highest = 0;
  ROLLED for (u32 first = threadIdx.x; first < chunks; first += PeakBatch * Threads) {
#pragma unroll
    for (u32 i = 0; i < PeakBatch; i++) {
      const u32 chunk = first + i * Threads;
      highest = max(highest, chunk < chunks ? u32(__ldcg(peaks + chunk)) : 0);
    }
  }
  return highest;
}

// bound_of_best takes each thread's highest peak. It returns a value that at least count tokens reach, and as a rule
// not many more, or else the floor: if count threads each have a chunk that reaches a value, so do count tokens.
OUTLINE float bound_of_best(u32 count, u32 own_peak, float floor) {
  u32 peak = 0;
  ROLLED for (u32 bit = 1 << 15; bit > SpecialPeak; bit /= 2) {
    if (u32(__syncthreads_count(own_peak >= (peak | bit))) >= count) peak |= bit;
  }
  return least_with_peak(peak, floor);
}
