// As a rule the scan writes the peak of each chunk, with a last bit that marks a special chunk. Most tokens weigh nothing
// or lie far below a cut-off, and peaks let later passes skip those.
#pragma once

#include "../shortlist.cuh"

constexpr u32 SpecialPeak = 1;

// own_chunks is this block's share of the main law, and main_peaks are that law's peaks, in the card's memory.
SHARED(own_chunks, Span)
SHARED(main_peaks, u16*)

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

// The queue, in the work area, lists the chunks that a pass must read, so that all its threads have equal shares.
// An entry is a chunk's offset from the first that could be listed, and then the bit of a special chunk.
constexpr u32 QueueRoom = WorkBytes / sizeof(u16);
SHARED(queue_length, u32)

// A block looks at the peaks of this many chunks at once. That is more than the queue holds, but few are listed as a rule.
constexpr u32 PeakVectors = 5;
constexpr u32 PeakBatch = PeakVectors * Threads * VectorPeaks;

// Dense stands for the length of a queue that would have most of the chunks.
constexpr u32 Dense = ~0u;

// fill_queue lists those of up to PeakBatch chunks that may hold a value of at least least, and returns their number.
// If it may give up, it does so when a sample of the first chunks says that the queue would be Dense.
OUTLINE u32 fill_queue(float least, Span chunks, bool may_give_up) {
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

// for_each_queued_chunk is for a whole block. It visits those of its chunks that may hold a value of at least least, and
// says which are special. If it subtracts, the visits read the subtracted law too. If it may give up and does, it has
// visited none, and reports false.
template <class Visit>
INLINE bool for_each_queued_chunk(float least, bool subtracts, bool may_give_up, Visit visit) {
  const Span chunks = own_chunks();
  for (u32 first = chunks.begin, batch = PeakBatch; first < chunks.end;) {
    const u16* queue = work_area<u16>();
    const u32 length = fill_queue(least, {first, min(first + batch, chunks.end)}, may_give_up);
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
