// The scan is the one pass that reads all of a row, so it runs at the speed of memory. It finds the best value, writes
// each chunk's peak, and may count the values. Special chunks are kept out of its loop, and settled afterwards.
#pragma once

#include "counts.cuh"
#include "peaks.cuh"

// The marks, in the work area, have a bit for each plain chunk that has an edit.
INLINE bool is_marked(u32 chunk) { return work_area<u32>()[chunk / 32] >> chunk % 32 & 1; }

// largest_in takes an aligned chunk. It returns a flushed value, which is +∞ for a NaN.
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
  return flush(nan_to_infinity(largest));
}

INLINE u32 all_bits(uint4 v) { return v.x | v.y | v.z | v.w; }

// mask_batch aligns and masks a thread's batch of chunks. A chunk that has an edit is left out whole.
template <u32 Depth>
INLINE void mask_batch(const Reader& reader, const u32 (&chunks)[Depth], Vectors (&batch)[Depth]) {
  u32 allowed[Depth];
#pragma unroll
  for (u32& bits : allowed) bits = 0xff;
  auto apply = [&](const u8* mask) {
#pragma unroll
    for (u32 i = 0; i < Depth; i++) allowed[i] &= __ldg(mask + chunks[i]);
  };
  if (main_law.mask != nullptr) apply(main_law.mask);
  if (main_law.second_mask != nullptr) apply(main_law.second_mask);
  if (is_edited(main_law)) {
#pragma unroll
    for (u32 i = 0; i < Depth; i++) allowed[i] = is_marked(chunks[i]) ? 0 : allowed[i];
  }
#pragma unroll
  for (u32 i = 0; i < Depth; i++) {
    reader.align(batch[i]);
    reader.keep(batch[i], allowed[i]);
  }
}

// read_batch reads every Threads-th chunk. In place of those past the last it reads the last, which spares a branch.
template <u32 Depth>
INLINE void read_batch(const Reader& reader, u32 first, u32 last, u32 (&chunks)[Depth], Vectors (&batch)[Depth]) {
#pragma unroll
  for (u32 i = 0; i < Depth; i++) {
    chunks[i] = min(first + i * Threads, last);
    batch[i] = reader.fetch(chunks[i], reader.type != Float32 && reader.aligned);
  }
  if (reader.masked) {
    mask_batch(reader, chunks, batch);
  } else {
#pragma unroll
    for (Vectors& v : batch) reader.align(v);
  }
}

// top_so_far is for a whole warp. It returns a value that the row is known to reach.
INLINE float top_so_far(float own_best) {
  const int key = __reduce_max_sync(AllLanes, key_of(own_best));
  const int before = lane() == 0 ? atomicMax(&counting.top_key, key) : 0;
  return value_of(max(key, __shfl_sync(AllLanes, before, 0)));
}

// scan_plain returns the rank of this thread's best chunk, or if it counts, just of its value. That value
// is +∞ if a chunk needs a second look. The peaks are null if no later pass will want them.
template <Type type, bool aligned, bool counts>
OUTLINE u64 scan_plain(Span span, u16* peaks) {
  // A thread has as many chunks on their way at once as its registers hold.
  constexpr u32 Depth = type != Float32 && aligned ? 5 : type != Float32 || aligned ? 3 : 2;
  Reader reader(main_law);
  reader.type = type;
  reader.aligned = aligned;
  reader.masked |= !counts && is_edited(main_law);
  const bool probs = !counts && main_law.probs;
  const float weightless = counts ? weightless_below(0, least_scale(main_law.sampling)) : 0;
  Counter counter;
  float best = Absent;
  u32 best_chunk = 0;
  u32 signs = 0;
  // A warp goes on as long as any of its threads has a chunk.
  ROLLED for (u32 first = span.begin + threadIdx.x; first - lane() < span.end; first += Depth * Threads) {
    u32 chunks[Depth];
    Vectors batch[Depth];
    float largest[Depth];
    read_batch(reader, first, span.end - 1, chunks, batch);
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      largest[i] = largest_in(batch[i], type);
      if (!counts && largest[i] > best) best_chunk = chunks[i];
      best = fmaxf(best, largest[i]);
    }
    if (peaks != nullptr) {
#pragma unroll
      for (u32 i = 0; i < Depth; i++) __stcg(peaks + chunks[i], u16(peak_of(largest[i])));
    }
    if (probs) {
#pragma unroll
      for (const Vectors& v : batch) signs |= all_bits(v.first) | (type == Float32 ? all_bits(v.second) : 0);
    }
    if (!counts) continue;
    // Counting is bound by the bins' atomics, and chunks that are sure to have no weight need none.
    const float least = fmaxf(top_so_far(best) + weightless, -MaxFloat);
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      if (largest[i] >= least && first + i * Threads < span.end) counter.add(batch[i].first);
    }
  }
  if (counts) counter.finish();
  const bool may_be_negative = (signs & (type == Float32 ? 0x80000000 : 0x80008000)) != 0;
  return rank_of(may_be_negative ? Infinity : best, best_chunk);
}

template <bool aligned>
INLINE u64 scan_plain_of_type(Span span, u16* peaks, bool counts) {
  if (counts) return scan_plain<BFloat16, aligned, true>(span, peaks);
  if (main_law.type == BFloat16) return scan_plain<BFloat16, aligned, false>(span, peaks);
  if (main_law.type == Float16) return scan_plain<Float16, aligned, false>(span, peaks);
  return scan_plain<Float32, aligned, false>(span, peaks);
}

// settle scans one special chunk, and returns its rank.
OUTLINE u64 settle(u32 chunk, u16* peaks, bool counts) {
  const Values values = special_values(main_law, chunk);
  float largest = Absent;
#pragma unroll
  for (const float value : values.of) largest = fmaxf(largest, value);
  largest = flush(largest);
  if (peaks != nullptr) peaks[chunk] = peak_of(largest) | SpecialPeak;
  if (counts) {
    Counter counter;
    counter.add(values);
    counter.finish();
  }
  return rank_of(largest, chunk);
}

OUTLINE void mark_edited_chunks(Span chunks) {
  u32* marks = work_area<u32>();
  clear_work_area(chunks.end / 8 + 1);
  for_each_edited_token(main_law, [&](u32 token) {
    const u32 chunk = token / ChunkTokens;
    if (chunks.holds(chunk)) atomicOr(marks + chunk / 32, 1u << chunk % 32);
  });
  __syncthreads();
}

// settle_all takes the rank of the best plain chunk of this thread, and settles the block's special chunks.
OUTLINE u64 settle_all(u64 best, u16* peaks, bool counts) {
  const Span plain = within(own_chunks, main_law.plain);
  // In other laws, what needs a second look is simply invalid.
  if ((main_law.lenient || main_law.probs) && __syncthreads_or(ranked_value(best) == Infinity)) {
    best = rank_of(Absent, 0);
    ROLLED for (u32 chunk = plain.begin + threadIdx.x; chunk < plain.end; chunk += Threads) {
      best = max(best, settle(chunk, peaks, false));
    }
  }
  for_each_outside(plain, own_chunks, [&](u32 chunk) { best = max(best, settle(chunk, peaks, counts)); });
  if (!is_edited(main_law)) return best;
  __syncthreads();  // These peaks replace those that other threads wrote.
  for_each_edited_token(main_law, [&](u32 token) {
    if (plain.holds(token / ChunkTokens)) best = max(best, settle(token / ChunkTokens, peaks, false));
  });
  return best;
}

// scan scans this block's share of the main law, and returns the rank of its best chunk. To count, it follows start_counting.
INLINE u64 scan(u16* peaks, bool counts) {
  const Span plain = within(own_chunks, main_law.plain);
  if (is_edited(main_law)) mark_edited_chunks(plain);
  // The last vector of peaks is filled up with 0, which no value has.
  const u32 spare = own_chunks.end + threadIdx.x;
  if (peaks != nullptr && threadIdx.x < -own_chunks.end % VectorPeaks) peaks[spare] = 0;
  const bool aligned = Reader(main_law).aligned;
  const u64 best = aligned ? scan_plain_of_type<true>(plain, peaks, counts) : scan_plain_of_type<false>(plain, peaks, counts);
  const bool is_all_plain = plain.end - plain.begin == own_chunks.end - own_chunks.begin && !is_edited(main_law);
  return block_max(is_all_plain && !main_law.lenient && !main_law.probs ? best : settle_all(best, peaks, counts));
}
