// The instructions that only the step needs, each with its twin for the emulator.
#pragma once

#include "../common/instructions.cuh"

// A round runs most of its code once, so it waits for each piece to be fetched, and longest after a jump. What every
// round needs is therefore INLINE, and lies in one run. OUTLINE takes the rest out of its way, and ROLLED keeps one
// copy of a loop's body.
#define OUTLINE __device__ __noinline__
#define ROLLED _Pragma("unroll 1")

// Note is a word for other blocks, and the tag of the exchange that it belongs to. It is written and read whole.
struct alignas(16) Note {
  u64 word, tag;
};

#if __CUDA_ARCH__ >= 900

// own_shared is dynamic_shared in a kernel that has no __shared__ variable and no cluster. It follows the kilobyte that
// the card keeps for itself. join_team checks that.
INLINE u8* own_shared() { return static_cast<u8*>(__cvta_shared_to_generic(1024)); }

#else

INLINE u8* own_shared() { return dynamic_shared(); }

#endif

#ifdef __CUDACC__

INLINE void store_note(Note* at, Note note) {
  asm volatile("{ .reg .b128 note; mov.b128 note, {%1, %2}; st.relaxed.gpu.global.b128 [%0], note; }"
               :
               : "l"(at), "l"(note.word), "l"(note.tag)
               : "memory");
}

// If load_note acquires, the block sees what the note's block released before it.
INLINE Note load_note(const Note* at, bool acquires) {
  Note note;
  if (acquires) {
    asm volatile("{ .reg .b128 note; ld.acquire.gpu.global.b128 note, [%2]; mov.b128 {%0, %1}, note; }"
                 : "=l"(note.word), "=l"(note.tag)
                 : "l"(at)
                 : "memory");
  } else {
    asm volatile("{ .reg .b128 note; ld.relaxed.gpu.global.b128 note, [%2]; mov.b128 {%0, %1}, note; }"
                 : "=l"(note.word), "=l"(note.tag)
                 : "l"(at)
                 : "memory");
  }
  return note;
}

// release_writes covers the block's writes up to its last barrier. It takes as long as an exchange.
INLINE void release_writes() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// acquire_writes shows the block what others released before the notes that it has fetched.
INLINE void acquire_writes() { release_writes(); }

INLINE u32 or_acquiring(u32* word, u32 bits) {
  asm volatile("atom.acquire.gpu.global.or.b32 %0, [%1], %0;" : "+r"(bits) : "l"(word) : "memory");
  return bits;
}

// These two return nothing, so the thread does not wait for them.
INLINE void add_in_memory(u64* sum, u64 amount) {
  asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(sum), "l"(amount) : "memory");
}

INLINE void raise_in_memory(u32* word, u32 least) {
  asm volatile("red.relaxed.gpu.global.max.u32 [%0], %1;" ::"l"(word), "r"(least) : "memory");
}

// let_others_run is for a loop that waits for another block. On a card they run anyway.
INLINE void let_others_run() {}

// end_thread is for a thread that has nothing left to do but return. It saves the jumps back to the kernel's end.
INLINE void end_thread() { asm volatile("exit;"); }

// Rows pass through the card's cache under this policy. They then do not push out the kernel's own code, for which a
// round would otherwise wait behind the rows that it is loading.
INLINE u64 evicted_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// load_from_row is __ldg, except that the compiler does not move it down to where the vector is used. If it streams,
// the multiprocessor's own cache keeps nothing.
INLINE uint4 load_from_row(const uint4* at, bool streams = false) {
  uint4 v;
  if (streams) {
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(at), "l"(evicted_first()));
  } else {
    asm volatile("ld.global.nc.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(at), "l"(evicted_first()));
  }
  return v;
}

// prefetch starts to bring a byte's line into the card's cache.
INLINE void prefetch(const u8* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// prefetch_bytes is for a whole warp.
INLINE void prefetch_bytes(const u8* at, u32 bytes) {
  prefetch(at + threadIdx.x % 2 * (bytes - 1));
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32 != 0 || bytes < 32) return;
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;"
               :
               : "l"((u64(at) + 15) & ~15ull), "r"((bytes - 16) & ~15u), "l"(evicted_first()));
#else
  constexpr u32 LineBytes = 128;
  ROLLED for (u32 byte = threadIdx.x % 32 * LineBytes; byte < bytes; byte += 32 * LineBytes) prefetch(at + byte);
#endif
}

// rough_exp2 is within two units in the last place.
INLINE float rough_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float max_keeping_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

#else

INLINE void store_note(Note* at, Note note) { *at = note; }
INLINE Note load_note(const Note* at, bool) { return *at; }
INLINE void release_writes() {}
INLINE void acquire_writes() {}
INLINE u32 or_acquiring(u32* word, u32 bits) { return atomicOr(word, bits); }
INLINE void add_in_memory(u64* sum, u64 amount) { atomicAdd(sum, amount); }
INLINE void raise_in_memory(u32* word, u32 least) { atomicMax(word, least); }
INLINE void let_others_run() { __nanosleep(0); }
INLINE void end_thread() {}
INLINE uint4 load_from_row(const uint4* at, bool = false) { return *at; }
INLINE void prefetch(const u8* at) { static_cast<void>(*static_cast<const volatile u8*>(at)); }
INLINE void prefetch_bytes(const u8* at, u32 bytes) { prefetch(at + threadIdx.x % 2 * (bytes - 1)); }
INLINE float rough_exp2(float x) { return exp2f(x); }
INLINE float max_keeping_nan(float a, float b) { return a != a || a > b ? a : b; }

#endif
