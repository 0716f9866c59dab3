// Instructions that CUDA C++ has no plain spelling for. The first half of this file is for nvcc. The second says the
// same in plain C++, for the emulator in internal/cudatest. A "pair" is two 16-bit floats in one word.
#pragma once

#include "types.cuh"

#ifdef __CUDACC__

// dynamic_shared returns the shared memory whose size the launch gave. It is aligned to 16 bytes.
INLINE u8* dynamic_shared() {
  extern __shared__ __align__(16) u8 dynamic_shared_bytes[];
  return dynamic_shared_bytes;
}

// increment adds 1 to the word at a shared_address.
INLINE void increment(u32 address) { asm volatile("red.shared.add.u32 [%0], 1;" ::"r"(address) : "memory"); }

// report writes a word that the host is polling. It orders no other write.
INLINE void report(u64* at, u64 word) { asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(at), "l"(word) : "memory"); }

// count_in returns a counter and steps it, from last back to 0. It releases the block's writes to whoever counts in
// later, and acquires those of the blocks that counted in before.
INLINE u32 count_in(u32* counter, u32 last) {
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %0;" : "+r"(last) : "l"(counter) : "memory");
  return last;
}

// sign_bytes fills each byte of the result with the sign of the byte of x that a nibble of picks names.
INLINE u32 sign_bytes(u32 x, u32 picks) {
  asm("prmt.b32 %0, %0, 0, %1;" : "+r"(x) : "r"(picks | 0x8888));
  return x;
}

// nan_to_infinity also flushes subnormals.
INLINE float nan_to_infinity(float x) {
  asm("min.ftz.f32 %0, %0, 0f7F800000;" : "+f"(x));
  return x;
}

INLINE float widen_half(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// times_subnormal multiplies without flushing.
INLINE float times_subnormal(float x, float y) {
  asm("mul.rn.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

// The two maxima of pairs keep a NaN.
INLINE u32 max_half_pair(u32 a, u32 b) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

INLINE u32 max_bfloat_pair(u32 a, u32 b) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// min_bfloat_sizes compares values without their signs. Its own signs mean nothing.
INLINE u32 min_bfloat_sizes(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 860
  asm("min.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#else
  asm("min.bf16x2 %0, %1, %2;" : "=r"(a) : "r"(a & 0x7fff7fff), "r"(b & 0x7fff7fff));
#endif
  return a;
}

// fma_bfloat_pair keeps subnormals. It only ever scales by powers of two or compares, and computes no weight.
INLINE u32 fma_bfloat_pair(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

#else

INLINE u8* dynamic_shared() { return reinterpret_cast<u8*>(emulator::dynamic_shared()); }
INLINE void increment(u32 address) { atomicAdd(reinterpret_cast<u32*>(emulator::shared_base() + address), 1); }
INLINE void report(u64* at, u64 word) { *at = word; }
INLINE u32 count_in(u32* counter, u32 last) { return atomicInc(counter, last); }

INLINE u32 sign_bytes(u32 x, u32 picks) { return (__byte_perm(x, 0, picks) >> 7 & 0x01010101) * 0xff; }
INLINE float nan_to_infinity(float x) { return x == x ? without_subnormal(x) : Infinity; }
INLINE float widen_half(u16 bits) { return float(exact_value(bits, 5, 10)); }

INLINE float times_subnormal(float x, float y) {
  return __uint_as_float(nearest_bits(exact_value(__float_as_uint(x), 8, 23) * exact_value(__float_as_uint(y), 8, 23), 8, 23));
}

// max_of_halves compares the bits of two floats as integers, after flipping them so that they rise with the value.
INLINE u32 max_of_halves(u16 a, u16 b, u16 infinity) {
  if ((a & 0x7fff) > infinity || (b & 0x7fff) > infinity) return 0x7fff;
  auto rising = [](u16 x) { return x ^ (x & 0x8000 ? 0xffff : 0x8000); };
  return rising(a) > rising(b) ? a : b;
}

INLINE u32 max_half_pair(u32 a, u32 b) { return max_of_halves(a >> 16, b >> 16, 0x7c00) << 16 | max_of_halves(a, b, 0x7c00); }
INLINE u32 max_bfloat_pair(u32 a, u32 b) { return max_of_halves(a >> 16, b >> 16, 0x7f80) << 16 | max_of_halves(a, b, 0x7f80); }

INLINE u32 min_bfloat_sizes(u32 a, u32 b) { return min(a & 0x7fff0000, b & 0x7fff0000) | min(a & 0x7fff, b & 0x7fff); }

INLINE u32 fma_bfloat_pair(u32 a, u32 b, u32 c) {
  auto exact = [](u16 bits) { return exact_value(bits, 8, 7); };
  auto fused = [&](u16 x, u16 y, u16 z) { return nearest_bits(exact(x) * exact(y) + exact(z), 8, 7); };
  return fused(a >> 16, b >> 16, c >> 16) << 16 | fused(a, b, c);
}

#endif

// shared_address is the 32-bit form of a pointer into shared memory.
INLINE u32 shared_address(const void* own) { return u32(__cvta_generic_to_shared(own)); }

// widen takes an element of one of the 16-bit types.
INLINE float widen(Type type, u32 bits) { return type == Float16 ? widen_half(bits) : __uint_as_float(bits << 16); }

// keep_pairs replaces each of a vector's eight 16-bit elements whose bit is clear with that of filler.
INLINE uint4 keep_pairs(uint4 v, u32 bits, u32 filler) {
  // Each product moves four of the eight bits to the signs of its four bytes, last first.
  const u32 low = bits * 0x80402010;
  const u32 high = bits * 0x08040201;
  auto blend = [&](u32 pair, u32 keep) { return (pair & keep) | (filler & ~keep); };
  return {blend(v.x, sign_bytes(low, 0x2233)), blend(v.y, sign_bytes(low, 0x0011)),
          blend(v.z, sign_bytes(high, 0x2233)), blend(v.w, sign_bytes(high, 0x0011))};
}
