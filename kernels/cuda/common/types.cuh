// The names that every kernel uses.
#pragma once

#define INLINE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// Type has the numbers of kernels.DType.
enum Type : u8 { Float32 = 1, Float16, BFloat16 };

// element_shift is log₂ of an element's size in bytes.
INLINE u32 element_shift(Type type) { return type == Float32 ? 2 : 1; }

#define Infinity __uint_as_float(0x7f800000u)
// Absent is the value of a token that a mask, a ban or the row itself leaves out.
#define Absent __uint_as_float(0xff800000u)

// absent_word is 32 bits of a row whose elements are all Absent.
INLINE u32 absent_word(Type type) { return type == Float32 ? 0xff800000 : type == Float16 ? 0xfc00fc00 : 0xff80ff80; }

constexpr u32 AllLanes = ~0u;
constexpr u32 MaxThreads = 1024;
