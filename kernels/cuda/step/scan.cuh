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
  for (u32 i = 0; i < Depth; i++) allowed[i] = mask_bits(main_law.mask, chunks[i]);
  if (main_law.second_mask != nullptr) {
#pragma unroll
    for (u32 i = 0; i < Depth; i++) allowed[i] &= __ldg(main_law.second_mask + chunks[i]);
  }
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

// scan_plain returns the rank of this thread's best chunk. Its value is +∞ if a chunk needs a second look.
// The peaks are null if no later pass will want them.
template <Type type, bool aligned, bool counts>
OUTLINE u64 scan_plain(Span span, u16* peaks) {
  // A thread has as many chunks on their way at once as its registers hold.
  constexpr u32 Depth = type != Float32 && aligned ? 5 : type != Float32 || aligned ? 3 : 2;
  Reader reader(main_law);
  reader.type = type;
  reader.aligned = aligned;
  Counter counter;
  float best = Absent;
  u32 best_chunk = 0;
  u32 signs = 0;
  ROLLED for (u32 first = span.begin + threadIdx.x; first < span.end; first += Depth * Threads) {
    // A batch that passes the end loads its first chunk again, which spares the loads a branch.
    u32 chunks[Depth];
    Vectors batch[Depth];
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      chunks[i] = first + i * Threads < span.end ? first + i * Threads : first;
      batch[i] = reader.fetch(chunks[i]);
    }
    if (reader.masked || is_edited(main_law)) {
      mask_batch(reader, chunks, batch);
    } else {
#pragma unroll
      for (Vectors& v : batch) reader.align(v);
    }
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      const u32 chunk = first + i * Threads;
      if (chunk >= span.end) break;
      const float largest = largest_in(batch[i], type);
      if (largest > best) {
        best = largest;
        best_chunk = chunk;
      }
      if (counts || peaks != nullptr) __stcg(peaks + chunk, u16(peak_of(largest)));
      if (counts) counter.add(batch[i].first);
      if (!counts) signs |= all_bits(batch[i].first) | (type == Float32 ? all_bits(batch[i].second) : 0);
    }
  }
  if (counts) counter.finish();
  const bool may_be_negative = main_law.probs && (signs & (type == Float32 ? 0x80000000 : 0x80008000)) != 0;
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

// scan_own_chunks scans this block's share of the main law, and returns the rank of its best chunk.
INLINE u64 scan_own_chunks(u16* peaks, bool counts) {
  const Law& law = main_law;
  const Span chunks = own_chunks(crew, law.width);
  const u32 plain_begin = min(max(chunks.begin, law.plain.begin), chunks.end);
  const Span plain = {plain_begin, max(plain_begin, min(chunks.end, law.plain.end))};
  if (is_edited(law)) mark_edited_chunks(plain);
  if (counts) clear_work_area(CountBytes);
  const bool aligned = Reader(law).aligned;
  u64 best = aligned ? scan_plain_of_type<true>(plain, peaks, counts) : scan_plain_of_type<false>(plain, peaks, counts);

  // In other laws, what needs a second look is simply invalid.
  if ((law.lenient || law.probs) && ranked_value(best) == Infinity) {
    best = rank_of(Absent, 0);
    ROLLED for (u32 chunk = plain.begin + threadIdx.x; chunk < plain.end; chunk += Threads) best = max(best, settle(chunk, peaks, false));
  }
  const u32 plain_count = plain.end - plain.begin;
  ROLLED for (u32 i = chunks.begin + threadIdx.x; i + plain_count < chunks.end; i += Threads) {
    best = max(best, settle(i < plain.begin ? i : i + plain_count, peaks, counts));
  }
  if (is_edited(law)) {
    __syncthreads();  // These peaks replace those that other threads wrote.
    for_each_edited_token(law, [&](u32 token) {
      if (plain.holds(token / ChunkTokens)) best = max(best, settle(token / ChunkTokens, peaks, false));
    });
  }
  return block_max(best);
}
