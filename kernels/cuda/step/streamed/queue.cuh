// The queue, in the work area, lists the chunks that a pass must read, so that all its threads have equal shares.
#pragma once

#include "course.cuh"
#include "peaks.cuh"

// An entry is a chunk's offset from the first that could be listed, and then the bit of a special chunk.
constexpr u32 QueueRoom = WorkBytes / sizeof(u16);
SHARED(queue_length, u32)

// Dense stands for the length of a queue that would have most of the chunks.
constexpr u32 Dense = ~0u;

// queue_by_peaks lists those of up to PeakBatch chunks that may hold a value of at least least, and returns their number.
// That may be more than the queue holds, but few are listed as a rule.
// If it may give up, it does so when a sample of the first chunks says that the queue would be Dense.
OUTLINE u32 queue_by_peaks(float least, Span chunks, bool may_give_up) {
  const u16* peaks = main_peaks();
  const u32 least_peak = peak_of(flush(least));
  auto offset = [](u32 i) { return (i * Threads + threadIdx.x) * VectorPeaks; };
  __syncthreads();
  if (threadIdx.x == 0) queue_length() = 0;
  uint4 vectors[PeakVectors];
#pragma unroll
  for (u32 i = 0; i < PeakVectors; i++) vectors[i] = peaks_from(peaks, chunks.begin + offset(i), chunks.end);
  const u32 sampled = min(chunks.size() / VectorPeaks, Threads);
  const u32 listed = __syncthreads_count((vectors[0].x & 0xffff) >= least_peak);
  if (may_give_up && 2 * listed >= sampled) return Dense;
  u64 places = 0;
  u64 special = 0;
#pragma unroll
  for (u32 i = 0; i < PeakVectors; i++) {
    if (i * Threads * VectorPeaks >= chunks.size()) break;
    places |= u64(peaks_reaching(vectors[i], least_peak)) << i * VectorPeaks;
    special |= u64(places_in_pairs(vectors[i])) << i * VectorPeaks;
  }
  const u32 count = __popcll(places);
  const u32 through = running_sum(count);
  const u32 first = lane() == 31 ? atomicAdd(&queue_length(), through) : 0;
  const u32 end = __shfl_sync(AllLanes, first, 31) + through;
  u16* entry = work_area<u16>() + end - count;
  ROLLED for (; places != 0 && end <= QueueRoom; places &= places - 1) {
    const u32 place = __ffsll(places) - 1;
    *entry++ = 2 * (offset(place / VectorPeaks) + place % VectorPeaks) + (u32(special >> place) & SpecialPeak);
  }
  __syncthreads();
  return queue_length();
}

// queue_all does the same for a row that has no peaks, and so no edits. It lists every chunk.
OUTLINE u32 queue_all(Span chunks) {
  __syncthreads();
  ROLLED for (u32 i = threadIdx.x; i < min(chunks.size(), QueueRoom); i += Threads) {
    work_area<u16>()[i] = 2 * i + !main_law().plain.holds(chunks.begin + i);
  }
  __syncthreads();
  return chunks.size();
}

// for_each_queued_chunk is for a whole block. It visits those of its chunks that may hold a value of at least least, and
// says which are special. If it subtracts, the visits read the subtracted law too. If it may give up and does, it has
// visited none, and reports false.
template <class Visit>
INLINE bool for_each_queued_chunk(float least, bool subtracts, bool may_give_up, Visit visit) {
  if (may_give_up & !has_peaks()) return false;
  const Span chunks = own_chunks();
  for (u32 first = chunks.begin, batch = PeakBatch; first < chunks.end;) {
    const u16* queue = work_area<u16>();
    const Span part = {first, min(first + batch, chunks.end)};
    const u32 length = has_peaks() ? queue_by_peaks(least, part, may_give_up) : queue_all(part);
    if (length == Dense) return false;
    may_give_up = false;
    if (length > QueueRoom) {
      batch = QueueRoom;
      continue;
    }
    // A thread's chunks lie far apart, and this way they wait for memory together.
    ROLLED for (u32 i = threadIdx.x + (subtracts ? 0 : Threads); i < length; i += Threads) {
      prefetch_chunk(main_law(), first + queue[i] / 2);
      if (subtracts) prefetch_chunk(subtracted_law(), first + queue[i] / 2);
    }
    ROLLED for (u32 i = threadIdx.x; i < length; i += Threads) visit(first + queue[i] / 2, queue[i] & SpecialPeak);
    first += batch;
  }
  return true;
}
