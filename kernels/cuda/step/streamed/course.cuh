// The course of a block through its share of a row, which its warps read in batches.
#pragma once

#include "../chunk.cuh"

// own_chunks is this block's share of the main law.
SHARED(own_chunks, Span)

// A warp reads a batch of up to so many strips at once. They lie together, so that one address serves them all.
constexpr u32 MaxDepth = 5;

// Shape is what a scan has to deal with. The code for a bare row, which is aligned and has no mask, has the least.
enum class Shape : u8 { Bare, Aligned, Any };

// Course is the way that a block's scan takes through its share.
struct alignas(16) Course {
  // plain is the chunks that the loop takes. The block's others are its edges.
  Span plain;
  u32 edges;
  Shape shape;
  bool may_settle_plain;
};

SHARED(course, Course)

INLINE Course course_for(const Law& law, Span chunks) {
  const Reader reader(law);
  // A row that is shorter than a batch has only edges.
  const Span plain = within(chunks, law.plain.size() >= 32 * MaxDepth ? law.plain : Span{0, 0});
  const Shape shape = !reader.aligned ? Shape::Any : reader.masked | is_edited(law) ? Shape::Aligned : Shape::Bare;
  return {plain, chunks.size() - plain.size(), shape, bool(is_edited(law) | law.lenient | law.probs)};
}

// read_batch reads every 32nd chunk, and aligns and masks them. Either mask may be null. It streams as Reader::fetch does.
template <u32 Depth>
INLINE void read_batch(const Reader& reader, const u8* mask, const u8* second_mask, u32 first, bool streams,
                       Vectors (&batch)[Depth]) {
  const Reader from_first = reader.from(first);
#pragma unroll
  for (u32 i = 0; i < Depth; i++) batch[i] = from_first.fetch(32 * i, streams && reader.type != Float32 && reader.aligned);
  if (mask == nullptr) {
#pragma unroll
    for (Vectors& v : batch) reader.align(v);
    return;
  }
  u32 allowed[Depth];
#pragma unroll
  for (u32 i = 0; i < Depth; i++) allowed[i] = __ldg(mask + first + 32 * i);
  if (second_mask != nullptr) {
#pragma unroll
    for (u32 i = 0; i < Depth; i++) allowed[i] &= __ldg(second_mask + first + 32 * i);
  }
#pragma unroll
  for (u32 i = 0; i < Depth; i++) {
    reader.align(batch[i]);
    reader.keep(batch[i], allowed[i]);
  }
}
