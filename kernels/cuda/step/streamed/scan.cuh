// The scan is the one pass that reads all of a row, so it runs at the speed of memory. It finds the best value, writes
// each chunk's peak, and may count the values or estimate their total. Special chunks are kept out of its loop, and
// settled afterwards.
#pragma once

#include "counts.cuh"
#include "estimate.cuh"
#include "peaks.cuh"

// A warp reads a batch of up to so many strips at once. They lie together, so that one address serves them all.
constexpr u32 MaxDepth = 5;

// own_plain_chunks are those that the scan's loop takes. A row that is shorter than a batch has none.
INLINE Span own_plain_chunks() {
  const Span plain = main_law().plain;
  return within(own_chunks(), plain.size() >= 32 * MaxDepth ? plain : Span{0, 0});
}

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
INLINE void mask_batch(const Reader& reader, u32 first, Vectors (&batch)[Depth]) {
  u32 allowed[Depth];
#pragma unroll
  for (u32& bits : allowed) bits = 0xff;
  auto apply = [&](const u8* mask) {
#pragma unroll
    for (u32 i = 0; i < Depth; i++) allowed[i] &= __ldg(mask + first + 32 * i);
  };
  if (main_law().mask != nullptr) apply(main_law().mask);
  if (main_law().second_mask != nullptr) apply(main_law().second_mask);
  if (is_edited(main_law())) {
#pragma unroll
    for (u32 i = 0; i < Depth; i++) allowed[i] = is_marked(first + 32 * i) ? 0 : allowed[i];
  }
#pragma unroll
  for (u32 i = 0; i < Depth; i++) {
    reader.align(batch[i]);
    reader.keep(batch[i], allowed[i]);
  }
}

// read_batch reads every 32nd chunk.
template <u32 Depth>
INLINE void read_batch(const Reader& reader, u32 first, Vectors (&batch)[Depth]) {
  const Reader from_first = reader.from(first);
#pragma unroll
  for (u32 i = 0; i < Depth; i++) batch[i] = from_first.fetch(32 * i, reader.type != Float32 && reader.aligned);
  if (reader.masked) {
    mask_batch(reader, first, batch);
  } else {
#pragma unroll
    for (Vectors& v : batch) reader.align(v);
  }
}

// top_so_far is for a whole warp. It returns a value that the row is known to reach.
INLINE float top_so_far(float own_best) {
  const int key = __reduce_max_sync(AllLanes, key_of(own_best));
  const int before = lane() == 0 ? atomicMax(&counting().top_key, key) : 0;
  return value_of(max(key, __shfl_sync(AllLanes, before, 0)));
}

// Shape is what a scan has to deal with. The code for a bare row, which is aligned and has no mask, has the least.
enum class Shape { Bare, Aligned, Any };

// Tally is what a scan does about the law's total.
enum class Tally : u32 { Nothing, Counts, Estimate };

struct Scanned {
  // best is the rank of the best chunk, or if the scan tallies, just of its value. That is +∞ if a chunk needs a second look.
  u64 best;
  Estimate estimate;
};

// scan_plain returns what this thread has found. The peaks are null if no later pass will want them.
template <Type type, Shape shape, Tally tally>
OUTLINE Scanned scan_plain(Span span, u16* peaks) {
  constexpr bool tallies = tally != Tally::Nothing;
  constexpr bool counts = tally == Tally::Counts;
  constexpr bool aligned = shape != Shape::Any;
  // A thread has as many chunks on their way at once as its registers hold.
  constexpr u32 Depth = type != Float32 && aligned ? MaxDepth : type != Float32 || aligned ? 3 : 2;
  Reader reader(main_law());
  reader.type = type;
  reader.aligned = aligned;
  reader.masked = shape != Shape::Bare && (reader.masked || (!tallies && is_edited(main_law())));
  const bool probs = !tallies && main_law().probs;
  const float scale = main_law().sampling.scale;
  const float weightless = tallies ? weightless_below(0, least_scale(main_law().sampling)) : 0;
  Estimate estimate;
  Counter counter;
  float best = Absent;
  u32 best_chunk = 0;
  u32 signs = 0;
  const u32 last_start = main_law().plain.end - 32 * Depth;
  ROLLED for (u32 start = span.begin + warp() * 32 * Depth; start < span.end; start += Depth * Threads) {
    // A batch that would pass the row's end is moved back. Of what it reads, a warp takes only its own.
    const u32 first = min(start, last_start) + lane();
    const Span own = {start, span.end};
    Vectors batch[Depth];
    float largest[Depth];
    read_batch(reader, first, batch);
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      largest[i] = own.holds(first + 32 * i) ? largest_in(batch[i], type) : Absent;
      if (!tallies && largest[i] > best) best_chunk = first + 32 * i;
      best = fmaxf(best, largest[i]);
    }
    if (peaks != nullptr) {
#pragma unroll
      for (u32 i = 0; i < Depth; i++) {
        if (own.holds(first + 32 * i)) __stcg(peaks + first + 32 * i, u16(peak_of(largest[i])));
      }
    }
    if (probs) {
#pragma unroll
      for (const Vectors& v : batch) signs |= all_bits(v.first) | (type == Float32 ? all_bits(v.second) : 0);
    }
    if (!tallies) continue;
    // Chunks that are sure to have no weight are passed over.
    const float top = top_so_far(best);
    const float least = fmaxf(top + weightless, -MaxFloat);
    if (!counts) estimate.raise(top, scale);
#pragma unroll
    for (u32 i = 0; i < Depth; i++) {
      if (largest[i] < least) continue;
      if (counts) {
        counter.add(batch[i].first);
      } else {
        estimate.add(reader.widened(batch[i]), scale);
      }
    }
  }
  if (counts) counter.finish();
  const bool may_be_negative = (signs & (type == Float32 ? 0x80000000 : 0x80008000)) != 0;
  return {rank_of(may_be_negative ? Infinity : best, best_chunk), estimate};
}

template <Shape shape, Tally tally>
INLINE Scanned scan_plain_of_type(Span span, u16* peaks) {
  if (main_law().type == BFloat16) return scan_plain<BFloat16, shape, tally>(span, peaks);
  if (main_law().type == Float16) return scan_plain<Float16, shape, tally>(span, peaks);
  return scan_plain<Float32, shape, tally>(span, peaks);
}

template <Shape shape>
INLINE Scanned scan_plain_with_tally(Span span, u16* peaks, Tally tally) {
  if (tally == Tally::Counts) return scan_plain<BFloat16, shape, Tally::Counts>(span, peaks);
  if (tally == Tally::Estimate) return scan_plain_of_type<shape, Tally::Estimate>(span, peaks);
  return scan_plain_of_type<shape, Tally::Nothing>(span, peaks);
}

OUTLINE Scanned scan_plain_of_shape(Span span, u16* peaks, Tally tally) {
  if (Reader(main_law()).aligned) return scan_plain_with_tally<Shape::Aligned>(span, peaks, tally);
  return scan_plain_with_tally<Shape::Any>(span, peaks, tally);
}

// settle scans one special chunk, and returns its rank.
OUTLINE u64 settle(u32 chunk, u16* peaks, bool counts) {
  const Values values = special_values(main_law(), chunk);
  const float largest = flush(largest_of(values));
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
  // A batch may reach past the chunks.
  clear_work_area(chunks.end / 8 + 4 * MaxDepth + 1);
  for_each_edited_token(main_law(), [&](u32 token) {
    const u32 chunk = token / ChunkTokens;
    if (chunks.holds(chunk)) atomicOr(marks + chunk / 32, 1u << chunk % 32);
  });
  __syncthreads();
}

// settle_edges settles the block's chunks that are not plain, and returns the rank of this thread's best.
OUTLINE u64 settle_edges(u16* peaks, bool counts) {
  u64 best = 0;
  for_each_outside(own_plain_chunks(), own_chunks(), [&](u32 chunk) { best = max(best, settle(chunk, peaks, counts)); });
  return best;
}

// settle_plain takes the rank of this thread's best plain chunk, and settles those that turned out to be special.
OUTLINE u64 settle_plain(u64 best, u16* peaks) {
  const Span plain = own_plain_chunks();
  // In other laws, what needs a second look is simply invalid.
  if ((main_law().lenient || main_law().probs) && __syncthreads_or(ranked_value(best) == Infinity)) {
    best = rank_of(Absent, 0);
    ROLLED for (u32 chunk = plain.begin + threadIdx.x; chunk < plain.end; chunk += Threads) {
      best = max(best, settle(chunk, peaks, false));
    }
  }
  if (!is_edited(main_law())) return best;
  __syncthreads();  // These peaks replace those that other threads wrote.
  for_each_edited_token(main_law(), [&](u32 token) {
    if (plain.holds(token / ChunkTokens)) best = max(best, settle(token / ChunkTokens, peaks, false));
  });
  return best;
}

// weigh_edges returns this thread's part of the weight of the block's chunks that are not plain.
OUTLINE u64 weigh_edges(Scales scales) {
  u64 weight = 0;
  for_each_outside(own_plain_chunks(), own_chunks(), [&](u32 chunk) {
    weight += weights_of(special_values(main_law(), chunk), scales).sum();
  });
  return weight;
}

INLINE bool has_edge() { return thread_from_last() < own_chunks().size() - own_plain_chunks().size(); }

// scan scans this block's share of the main law. It returns the block's best, and this thread's estimate of plain chunks.
INLINE Scanned scan(u16* peaks, Tally tally) {
  const Span plain = own_plain_chunks();
  if (tally == Tally::Counts) clear_work_area(WorkBytes);
  if (is_edited(main_law())) mark_edited_chunks(plain);
  // The last vector of peaks is filled up with 0, which no value has.
  const u32 spare = own_chunks().end + threadIdx.x;
  if (peaks != nullptr && threadIdx.x < -own_chunks().end % VectorPeaks) peaks[spare] = 0;
  // The edges go first, while the other warps are busy.
  const u64 best_edge = has_edge() ? settle_edges(peaks, tally == Tally::Counts) : 0;
  __syncwarp();
  const Reader reader(main_law());
  const bool is_bare = reader.aligned & !reader.masked & !is_edited(main_law());
  Scanned scanned = is_bare ? scan_plain_with_tally<Shape::Bare>(plain, peaks, tally) : scan_plain_of_shape(plain, peaks, tally);
  if (is_edited(main_law()) | main_law().lenient | main_law().probs) scanned.best = settle_plain(scanned.best, peaks);
  scanned.best = block_max(max(scanned.best, best_edge));
  return scanned;
}
