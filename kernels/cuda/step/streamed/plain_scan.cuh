// The scan's loop, which takes the plain chunks at the speed of memory. It has a copy for each type, shape and tally.
#pragma once

#include "plan.cuh"

// The marks, in the work area, have a bit for each plain chunk that has an edit.
INLINE bool is_marked(u32 chunk) { return work_area<u32>()[chunk / 32] >> chunk % 32 & 1; }

// largest_in takes an aligned chunk. It returns a flushed value, or a NaN if the chunk has one.
INLINE float largest_in(const Vectors& v, Type type) {
  float largest;
  if (type == Float32) {
    const u32 others[] = {v.first.y, v.first.z, v.first.w, v.second.x, v.second.y, v.second.z, v.second.w};
    largest = __uint_as_float(v.first.x);
#pragma unroll
    for (const u32 bits : others) largest = max_keeping_nan(largest, __uint_as_float(bits));
  } else {
    auto larger = [&](u32 a, u32 b) { return type == Float16 ? max_half_pair(a, b) : max_bfloat_pair(a, b); };
    const u32 pair = larger(larger(v.first.x, v.first.y), larger(v.first.z, v.first.w));
    largest = widen(type, larger(pair, pair >> 16 | pair << 16));
  }
  return flush(largest);
}

// store_peaks_with_care is for a batch that has marks, or that is not all this warp's own. It leaves as largest only
// the values of plain chunks of its own.
template <u32 Depth>
INLINE void store_peaks_with_care(u16* peaks, Span own, bool has_marks, u32 first, float (&largest)[Depth]) {
#pragma unroll
  for (u32 i = 0; i < Depth; i++) {
    const u32 chunk = first + 32 * i;
    const bool is_special = has_marks && is_marked(chunk);
    // Even a penalty that lowers all other values turns the negative float nearest to 0 into 0.
    const u32 peak = is_special ? peak_of(nan_to_infinity(largest[i] + LeastNormal)) | SpecialPeak : peak_of(largest[i]);
    if (own.holds(chunk) && peaks != nullptr) __stcg(peaks + chunk, u16(peak));
    largest[i] = own.holds(chunk) && !is_special ? largest[i] : Absent;
  }
}

// top_so_far is for a whole warp. It returns a value that the row is known to reach.
INLINE float top_so_far(float own_best) {
  const int key = __reduce_max_sync(AllLanes, key_of(own_best));
  const int before = lane() == 0 ? atomicMax(&counting().top_key, key) : 0;
  return value_of(max(key, __shfl_sync(AllLanes, before, 0)));
}

struct Scanned {
  // best is the rank of the best chunk, or if the scan tallies, just of its value. That is +∞ if a chunk needs a second look.
  u64 best;
  Estimate estimate;
};

// scan_plain returns what this thread has found. It begins with a barrier, which shows the compiler that the
// lanes of each warp run together, and so saves a tenth of the loop's instructions.
template <Type type, Shape shape, Tally tally>
OUTLINE Scanned scan_plain() {
  constexpr bool tallies = tally != Tally::Nothing;
  constexpr bool counts = tally == Tally::Counts;
  constexpr bool aligned = shape != Shape::Any;
  // A thread has as many chunks on their way at once as its registers hold.
  constexpr u32 Depth = type != Float32 && aligned ? MaxDepth : type != Float32 || aligned ? 3 : 2;
  constexpr u32 BatchChunks = 32 * Depth;
  __syncthreads();
  const Span span = course().plain;
  u16* peaks = kept_peaks();
  Reader reader(main_law());
  reader.type = type;
  reader.aligned = aligned;
  const u8* mask = shape != Shape::Bare ? main_law().mask : nullptr;
  const u8* second_mask = main_law().second_mask;
  const bool has_marks = shape != Shape::Bare && !tallies && is_edited(main_law());
  const bool probs = !tallies && main_law().probs;
  const bool streams = type != BFloat16 || tallies || !scanning().is_cached;
  const float scale = main_law().sampling.scale;
  const float weightless = scanning().weightless;
  Estimate estimate;
  Counter counter;
  float best = Absent;
  u32 best_chunk = 0;
  u32 signs = 0;
  const u32 last_start = main_law().plain.end - BatchChunks;
  ROLLED for (u32 start = span.begin + uniform_warp() * BatchChunks; start < span.end; start += Depth * Threads) {
    // A batch that would pass the row's end is moved back. Of what it reads, a warp takes only its own.
    const u32 first = min(start, last_start) + lane();
    Vectors batch[Depth];
    read_batch(reader, mask, second_mask, first, streams, batch);
    float largest[Depth];
#pragma unroll
    for (u32 i = 0; i < Depth; i++) largest[i] = largest_in(batch[i], type);
    if (has_marks || start + BatchChunks > span.end) {
      store_peaks_with_care(peaks, {start, span.end}, has_marks, first, largest);
    } else if (peaks != nullptr) {
#pragma unroll
      for (u32 i = 0; i < Depth; i++) __stcg(peaks + first + 32 * i, u16(peak_of(largest[i])));
    }
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      if (!tallies && largest[i] > best) best_chunk = first + 32 * i;
      best = max_keeping_nan(best, largest[i]);
    }
    if (probs) {
#pragma unroll
      for (const Vectors& v : batch) signs |= all_bits(v.first) | (type == Float32 ? all_bits(v.second) : 0);
    }
    if (!tallies) continue;
    // Chunks that are sure to have no weight are passed over.
    const float top = top_so_far(nan_to_infinity(best));
    const float least = fmaxf(top + weightless, -MaxFloat);
    if (!counts) estimate.raise(top, scale);
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      if (counts) {
        if (largest[i] >= least && largest[i] <= CountLimit) counter.add(batch[i].first);
      } else if (largest[i] >= least) {
        estimate.add(reader.widened(batch[i]), scale);
      }
    }
  }
  if (counts) counter.finish();
  const bool may_be_negative = (signs & (type == Float32 ? 0x80000000 : 0x80008000)) != 0;
  return {rank_of(may_be_negative ? Infinity : nan_to_infinity(best), best_chunk), estimate};
}

template <Shape shape, Tally tally>
INLINE Scanned scan_plain_of_type() {
  if (main_law().type == BFloat16) return scan_plain<BFloat16, shape, tally>();
  if (main_law().type == Float16) return scan_plain<Float16, shape, tally>();
  return scan_plain<Float32, shape, tally>();
}

template <Shape shape>
INLINE Scanned scan_plain_with_tally() {
  if (scanning().tally == Tally::Counts) return scan_plain<BFloat16, shape, Tally::Counts>();
  if (scanning().tally == Tally::Estimate) return scan_plain_of_type<shape, Tally::Estimate>();
  return scan_plain_of_type<shape, Tally::Nothing>();
}

INLINE Scanned scan_plain_of_shape() {
  if (course().shape == Shape::Bare) return scan_plain_with_tally<Shape::Bare>();
  if (course().shape == Shape::Aligned) return scan_plain_with_tally<Shape::Aligned>();
  return scan_plain_with_tally<Shape::Any>();
}
