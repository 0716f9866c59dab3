// How a plain chunk is read: a vector load and the masks give its values.
#pragma once

#include "edits.cuh"

INLINE u32 mask_bits(const u8* mask, u32 chunk) { return mask == nullptr ? 0xff : __ldg(mask + chunk); }
INLINE u32 allowed_bits(const Law& law, u32 chunk) { return mask_bits(law.mask, chunk) & mask_bits(law.second_mask, chunk); }

// Vectors is a plain chunk as it lies in memory: one vector, or two of float32, and one more if the row is not aligned.
struct Vectors {
  uint4 first, second, third;
};

// bytes_from returns the 16 bytes that start an even offset into two vectors.
INLINE uint4 bytes_from(uint4 low, uint4 high, u32 offset) {
  u32 words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (u32 i = 0; i < 6; i++) words[i] = offset & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (u32 i = 0; i < 5; i++) words[i] = offset & 4 ? words[i + 1] : words[i];
  const u32 picks = offset & 2 ? 0x5432 : 0x3210;
  return {__byte_perm(words[0], words[1], picks), __byte_perm(words[1], words[2], picks),
          __byte_perm(words[2], words[3], picks), __byte_perm(words[3], words[4], picks)};
}

INLINE uint4 keep_floats(uint4 v, u32 bits) {
  const u32 absent = absent_word(Float32);
  return {bits & 1 ? v.x : absent, bits & 2 ? v.y : absent, bits & 4 ? v.z : absent, bits & 8 ? v.w : absent};
}

// Reader reads a law's plain chunks. It lives in registers, where a constant type or alignment leaves no trace.
struct Reader {
  const uint4* vectors;
  u32 offset;
  Type type;
  bool aligned, masked;

  INLINE explicit Reader(const Law& law) : type(law.type), masked(law.mask != nullptr) {
    offset = u64(law.values) % 16;
    vectors = reinterpret_cast<const uint4*>(law.values - offset);
    aligned = offset == 0;
  }

  // from returns a reader whose chunks are numbered from one of this reader's.
  INLINE Reader from(u32 chunk) const {
    Reader moved = *this;
    moved.vectors += type == Float32 ? 2 * chunk : chunk;
    return moved;
  }

  // fetch only loads, so several chunks can be on their way before the first is used. Streaming suits a chunk
  // that is one whole vector, and is not about to be read again.
  INLINE Vectors fetch(u32 chunk, bool streams = false) const {
    const bool wide = type == Float32;
    const uint4* at = vectors + (wide ? 2 * chunk : chunk);
    Vectors fetched = {load_from_row(at, streams), {}, {}};
    if (wide || !aligned) fetched.second = load_from_row(at + 1);
    if (wide && !aligned) fetched.third = load_from_row(at + 2);
    return fetched;
  }

  // align leaves the chunk's elements in first and, for float32, in second.
  INLINE void align(Vectors& v) const {
    if (!aligned) v.first = bytes_from(v.first, v.second, offset);
    if (!aligned && type == Float32) v.second = bytes_from(v.second, v.third, offset);
  }

  // keep makes the elements whose bit is clear absent.
  INLINE void keep(Vectors& v, u32 allowed) const {
    if (type == Float32) {
      v.first = keep_floats(v.first, allowed);
      v.second = keep_floats(v.second, allowed >> 4);
    } else {
      v.first = keep_pairs(v.first, allowed, absent_word(type));
    }
  }

  // Loaded is a chunk that is on its way, with the bits of its masks.
  struct Loaded {
    Vectors vectors;
    u32 allowed, also_allowed;
  };

  INLINE Loaded load(const Law& law, u32 chunk) const {
    return {fetch(chunk), masked ? __ldg(law.mask + chunk) : 0xffu, masked ? mask_bits(law.second_mask, chunk) : 0xff};
  }

  INLINE Values plain_values(const Law& law, u32 chunk) const { return unpack(load(law, chunk)); }

  INLINE Values unpack(const Loaded& loaded) const { return widened(unpacked(loaded)); }

  INLINE Vectors unpacked(const Loaded& loaded) const {
    Vectors v = loaded.vectors;
    align(v);
    if (masked) keep(v, loaded.allowed & loaded.also_allowed);
    return v;
  }

  // widened takes an aligned chunk.
  INLINE Values widened(const Vectors& v) const { return widened(v, type); }

  static INLINE Values widened(const Vectors& v, Type type) {
    const u32 words[] = {v.first.x, v.first.y, v.first.z, v.first.w, v.second.x, v.second.y, v.second.z, v.second.w};
    Values values;
    if (type == BFloat16) {
#pragma unroll
      for (u32 i = 0; i < ChunkTokens; i++) {
        const u32 pair = words[i / 2];
        values.of[i] = __uint_as_float(i % 2 ? pair & 0xffff0000 : pair << 16);
      }
    } else if (type == Float16) {
#pragma unroll
      for (u32 i = 0; i < ChunkTokens; i++) values.of[i] = widen_half(words[i / 2] >> i % 2 * 16);
    } else {
#pragma unroll
      for (u32 i = 0; i < ChunkTokens; i++) values.of[i] = __uint_as_float(words[i]);
    }
    return values;
  }
};
