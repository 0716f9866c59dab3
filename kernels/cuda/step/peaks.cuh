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

// A thread loads the peaks of eight chunks at once.
constexpr u32 VectorPeaks = 8;

INLINE uint4 peaks_from(const u16* peaks, u32 chunk, u32 end) {
  return chunk < end ? __ldcg(reinterpret_cast<const uint4*>(peaks + chunk)) : uint4{0, 0, 0, 0};
}

// The queue, in the work area, lists the chunks that a pass must read, so that all its threads have equal shares.
// An entry is a chunk's offset from the first that could be listed, and then the bit of a special chunk.
constexpr u32 QueueRoom = WorkBytes / sizeof(u16);
__shared__ u32 queue_length;

// A block looks at the peaks of this many chunks at once. That is more than the queue holds, but few are listed as a rule.
constexpr u32 PeakVectors = 5;
constexpr u32 PeakBatch = PeakVectors * Threads * VectorPeaks;

OUTLINE void enqueue(uint4 vector, u32 least_peak, u32 offset) {
  const u32 pairs[] = {vector.x, vector.y, vector.z, vector.w};
  auto peak = [&](u32 i) { return i % 2 ? pairs[i / 2] >> 16 : pairs[i / 2] & 0xffff; };
  u32 count = 0;
#pragma unroll
  for (u32 i = 0; i < VectorPeaks; i++) count += peak(i) >= least_peak;
  const u32 place = atomicAdd(&queue_length, count);
  if (place + count > QueueRoom) return;
  u16* entry = work_area<u16>() + place;
#pragma unroll
  for (u32 i = 0; i < VectorPeaks; i++) {
    if (peak(i) >= least_peak) *entry++ = 2 * (offset + i) + (peak(i) & SpecialPeak);
  }
}

// fill_queue lists those of up to PeakBatch chunks that may hold a value of at least least, and returns their number.
OUTLINE u32 fill_queue(float least, const u16* peaks, Span chunks) {
  const u32 least_peak = peak_of(flush(least));
  auto offset = [](u32 i) { return (i * Threads + threadIdx.x) * VectorPeaks; };
  __syncthreads();
  if (threadIdx.x == 0) queue_length = 0;
  uint4 vectors[PeakVectors];
#pragma unroll
  for (u32 i = 0; i < PeakVectors; i++) vectors[i] = peaks_from(peaks, chunks.begin + offset(i), chunks.end);
  __syncthreads();
#pragma unroll
  for (u32 i = 0; i < PeakVectors; i++) {
    const uint4 v = vectors[i];
    const u32 highest = __vmaxu2(__vmaxu2(v.x, v.y), __vmaxu2(v.z, v.w));
    if (max(highest >> 16, highest & 0xffff) >= least_peak) enqueue(v, least_peak, offset(i));
  }
  __syncthreads();
  return queue_length;
}

// for_each_chunk_from is for a whole block. It visits the chunks that may hold a value of at least least, and says which
// are special.
template <class Visit>
INLINE void for_each_chunk_from(float least, const u16* peaks, Span chunks, Visit visit) {
  for (u32 first = chunks.begin, batch = PeakBatch; first < chunks.end;) {
    const u16* queue = work_area<u16>();
    const u32 length = fill_queue(least, peaks, {first, min(first + batch, chunks.end)});
    if (length > QueueRoom) {
      batch = QueueRoom;
      continue;
    }
    ROLLED for (u32 i = threadIdx.x; i < length; i += Threads) visit(first + queue[i] / 2, queue[i] & SpecialPeak);
    first += batch;
  }
}

// for_each_value_from visits the main law's flushed values of at least a finite least, each with its token.
template <class Visit>
INLINE void for_each_value_from(float least, const u16* peaks, Span chunks, Visit visit) {
  const Reader reader(main_law);
  for_each_chunk_from(least, peaks, chunks, [&](u32 chunk, bool special) {
    const Values values = values_of(main_law, reader, chunk, special);
    u32 places = 0;
#pragma unroll
    for (u32 i = 0; i < ChunkTokens; i++) places |= u32(values.of[i] >= least) << i;
    ROLLED for (; places != 0; places &= places - 1) {
      visit(flush(values.at(places & -places)), chunk * ChunkTokens + __ffs(places) - 1);
    }
  });
}

// highest_own_peak is for a whole block. It deals the main law's chunks to the warps like cards, and those of a warp to
// its lanes, so that each gets its part of the low ids, where a real vocabulary has its likely tokens.
OUTLINE u32 highest_own_peak(const u16* peaks) {
  const u32 chunks = chunks_in(main_law.width);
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

// bound_of_best takes each thread's highest peak. It returns a value that at least count tokens reach, and as a rule
// not many more, or else the floor: if count threads each have a chunk that reaches a value, so do count tokens.
OUTLINE float bound_of_best(u32 count, u32 own_peak, float floor) {
  // Each warp finds its share of those threads, by striking out its best in turn.
  u32 own = own_peak * 32 + lane();
  u32 last = 0;
  ROLLED for (u32 found = 0; found < count; found += Threads / 32) {
    last = __reduce_max_sync(AllLanes, own);
    if (own == last) own = 0;
  }
  const u32 lowest = ~u32(__reduce_max_sync(AllLanes, u32(warp_results(~last))));
  return least_with_peak(lowest / 32, floor);
}
