// The instructions that only the step needs, each with its twin for the emulator.
#pragma once

#include "../common/instructions.cuh"

// A lone round runs most of its code once, so it pays for every byte that it fetches. OUTLINE keeps one copy of a
// function, and ROLLED one copy of a loop's body.
#define OUTLINE __device__ __noinline__
#define ROLLED _Pragma("unroll 1")

#ifdef __CUDACC__

// add_releasing returns what the word held. Whoever acquires the sum sees the block's earlier writes.
INLINE u32 add_releasing(u32* word, u32 amount) {
  asm volatile("atom.release.gpu.global.add.u32 %0, [%1], %0;" : "+r"(amount) : "l"(word) : "memory");
  return amount;
}

// poll reads a word that another block will change, and acquires what that block released.
INLINE u32 poll(const u32* word) {
  u32 value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

// load_now is __ldg, except that the compiler does not move it down to where the vector is used.
INLINE uint4 load_now(const uint4* at) {
  uint4 v;
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(at));
  return v;
}

// load_published does the same for __ldcg.
INLINE u64 load_published(const u64* at) {
  u64 word;
  asm volatile("ld.global.cg.u64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
  return word;
}

INLINE float max_keeping_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

#else

INLINE u32 add_releasing(u32* word, u32 amount) { return atomicAdd(word, amount); }

INLINE u32 poll(const u32* word) {
  __nanosleep(0);
  return atomicAdd(const_cast<u32*>(word), 0);
}

INLINE uint4 load_now(const uint4* at) { return *at; }
INLINE u64 load_published(const u64* at) { return *at; }
INLINE float max_keeping_nan(float a, float b) { return a != a || a > b ? a : b; }

#endif
