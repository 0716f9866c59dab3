// CUDA C++ for g++: the keywords, vector types and intrinsics that the kernels use. A kernel runs with the
// processor's flush-to-zero mode on, which stands for nvcc's -ftz=true, but flushes doubles as well.
#pragma once

#include <type_traits>
#include <utility>

#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time, and shared.ld gathers all such variables into one range.
#define __shared__ static

// The emulator sets these at each switch of thread, so for any one thread they are constants.
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) int2 { int x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) ulonglong2 { unsigned long long x, y; };

// UNCHECKED marks the emulator's own work, whose accesses are not the kernel's.
#define UNCHECKED __attribute__((no_sanitize("thread", "undefined"), noinline))

namespace {

inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
template <class T> T __ldg(const T* at) { return *at; }
template <class T> T __ldcg(const T* at) { return *at; }
template <class T> T __ldcs(const T* at) { return *at; }
template <class T> void __stcg(T* at, T x) { *at = x; }
inline size_t __cvta_generic_to_shared(const void* at) { return static_cast<const char*>(at) - emulator::shared_base(); }
inline void __trap() { emulator::fault("the kernel trapped"); }

// Integers.

template <class A, class B, class T = std::common_type_t<A, B>, class = std::enable_if_t<std::is_integral_v<T>>>
constexpr T min(A a, B b) { return T(a) < T(b) ? a : b; }
template <class A, class B, class T = std::common_type_t<A, B>, class = std::enable_if_t<std::is_integral_v<T>>>
constexpr T max(A a, B b) { return T(a) > T(b) ? a : b; }
inline int abs(int x) { return x < 0 ? -x : x; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(uint64_t a, uint64_t b) { return __uint128_t(a) * b >> 64; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return (uint64_t(high) << 32 | low) >> (by & 31); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) << (by & 31) >> 32;
}
inline unsigned __dp2a_lo(unsigned a, unsigned b, unsigned c) {
  return c + (a & 0xffff) * (b & 0xff) + (a >> 16) * (b >> 8 & 0xff);
}

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned picks) {
  const uint64_t bytes = uint64_t(y) << 32 | x;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline unsigned __vmaxu2(unsigned a, unsigned b) { return max(a >> 16, b >> 16) << 16 | max(a & 0xffff, b & 0xffff); }
inline unsigned __vminu2(unsigned a, unsigned b) { return min(a >> 16, b >> 16) << 16 | min(a & 0xffff, b & 0xffff); }

inline unsigned __viaddmin_u16x2(unsigned a, unsigned b, unsigned c) {
  const unsigned low = min((a + b) & 0xffff, c & 0xffff);
  const unsigned high = min(((a >> 16) + (b >> 16)) & 0xffff, c >> 16);
  return high << 16 | low;
}

// Floats.

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline float rintf(float x) { return __builtin_rintf(x); }
inline float floorf(float x) { return __builtin_floorf(x); }
inline float ceilf(float x) { return __builtin_ceilf(x); }
inline float exp2f(float x) { return __builtin_exp2f(x); }
inline float __log2f(float x) { return __builtin_log2f(x); }
inline bool isnan(double x) { return x != x; }
inline double fabs(double x) { return __builtin_fabs(x); }
inline double fmin(double a, double b) { return __builtin_fmin(a, b); }
inline double fmax(double a, double b) { return __builtin_fmax(a, b); }
inline float __uint2float_rn(unsigned x) { return float(x); }
inline float __int2float_rn(int x) { return float(x); }
inline float __ull2float_rn(unsigned long long x) { return float(x); }
inline double __ull2double_rn(unsigned long long x) { return double(x); }
inline float __double2float_rn(double x) { return float(x); }

// without_subnormal keeps the sign, as the .ftz instructions do.
inline float without_subnormal(float x) {
  const unsigned bits = __float_as_uint(x);
  return __uint_as_float(bits & 0x7f800000 ? bits : bits & 0x80000000);
}

inline float fabsf(float x) { return __builtin_fabsf(without_subnormal(x)); }

// The maximum and minimum pass over a NaN, and put -0 below +0.
inline float fmaxf(float a, float b) {
  if (a == b) return without_subnormal(__uint_as_float(__float_as_uint(a) & __float_as_uint(b)));
  return without_subnormal(a > b || b != b ? a : b);
}

inline float fminf(float a, float b) { return -fmaxf(-a, -b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline float min(float a, float b) { return fminf(a, b); }

// Conversions to integers saturate, and take a NaN to 0.
inline unsigned __float2uint_rz(float x) { return x >= 0x1p32f ? ~0u : x > 0 ? unsigned(x) : 0; }
inline unsigned __float2uint_rn(float x) { return __float2uint_rz(rintf(x)); }
inline int __float2int_rz(float x) { return x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : x == x ? int(x) : 0; }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }

// exact_value returns the number that a float with so many bits of exponent and fraction stands for, even a subnormal.
inline double exact_value(unsigned bits, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = bits >> fraction_bits & (2 * bias + 1);
  const unsigned fraction = bits & ((1u << fraction_bits) - 1);
  const double unit = __longlong_as_double((long long)(max(exponent, 1) - bias - fraction_bits + 1023) << 52);
  double size = (exponent == 0 ? fraction : fraction + (1u << fraction_bits)) * unit;
  if (exponent == 2 * bias + 1) size = fraction == 0 ? __builtin_inf() : __builtin_nan("");
  return bits >> (exponent_bits + fraction_bits) & 1 ? -size : size;
}

// nearest_bits is the inverse of exact_value. It rounds ties to even.
inline unsigned nearest_bits(double x, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const uint64_t infinity = uint64_t(2 * bias + 1) << fraction_bits;
  if (x != x) return (1u << (exponent_bits + fraction_bits)) - 1;
  const unsigned sign = unsigned(__double_as_longlong(x) < 0) << (exponent_bits + fraction_bits);
  const int exponent = max(int(__double_as_longlong(fabs(x)) >> 52) - 1023, 1 - bias);
  if (exponent > bias) return sign | infinity;
  const double units = __builtin_rint(fabs(x) * __longlong_as_double((long long)(fraction_bits - exponent + 1023) << 52));
  return sign | ((uint64_t(exponent + bias - 1) << fraction_bits) + uint64_t(units));
}

// Barriers and fences. One thread runs at a time, so a fence has nothing to do.

inline void __syncthreads(int line = __builtin_LINE()) { emulator::block_barrier(false, line); }
inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) { return emulator::block_barrier(predicate, line).held; }
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) { return __syncthreads_count(predicate, line) != 0; }
inline int __syncthreads_and(int predicate, int line = __builtin_LINE()) { return __syncthreads_count(!predicate, line) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulator::warp_barrier(mask); }
inline void __nanosleep(unsigned) { emulator::pause(); }
inline void __threadfence_block() {}
inline void __threadfence() {}
inline void __threadfence_system() {}

// Atomics.

template <class T> UNCHECKED T load_atomically(const T* at) {
  emulator::check_atomic(at, sizeof(T));
  return *at;
}

template <class T> UNCHECKED void store_unchecked(T* at, T x) { *at = x; }

#define ATOMIC(name, updated)                                      \
  template <class T> T name(T* at, std::common_type_t<T> x) {      \
    const T old = load_atomically(at);                             \
    store_unchecked(at, T(updated));                               \
    return old;                                                    \
  }

ATOMIC(atomicAdd, old + x)
ATOMIC(atomicSub, old - x)
ATOMIC(atomicExch, x)
ATOMIC(atomicMin, min(old, x))
ATOMIC(atomicMax, max(old, x))
ATOMIC(atomicAnd, old & x)
ATOMIC(atomicOr, old | x)
ATOMIC(atomicXor, old ^ x)
ATOMIC(atomicInc, old >= x ? 0 : old + 1)

template <class T> T atomicCAS(T* at, std::common_type_t<T> expected, std::common_type_t<T> x) {
  const T old = load_atomically(at);
  if (old == expected) store_unchecked(at, x);
  return old;
}

// The collective operations of a warp.

#define EACH_LANE(lane, lanes) for (unsigned lane = 0; lane < 32; lane++) if ((lanes) >> lane & 1)

// Each operand names the lane to read. A lane that takes no part has no value to give.
UNCHECKED inline void combine_shuffle(emulator::Exchange& e, uint32_t lanes) {
  EACH_LANE(lane, lanes) e.result[lane] = lanes >> e.operand[lane] & 1 ? e.value[e.operand[lane]] : emulator::Poison * 0x100000001;
}

UNCHECKED inline void combine_ballot(emulator::Exchange& e, uint32_t lanes) {
  uint32_t held = 0;
  EACH_LANE(lane, lanes) held |= uint32_t(e.value[lane]) << lane;
  EACH_LANE(lane, lanes) e.result[lane] = held;
}

UNCHECKED inline void combine_match(emulator::Exchange& e, uint32_t lanes) {
  EACH_LANE(lane, lanes) {
    e.result[lane] = 0;
    EACH_LANE(other, lanes) e.result[lane] |= uint32_t(e.value[other] == e.value[lane]) << other;
  }
}

template <class T> T shuffle(unsigned mask, T x, unsigned source) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  return __builtin_bit_cast(T, Bits(emulator::collective(mask, __builtin_bit_cast(Bits, x), source, combine_shuffle)));
}

inline unsigned own_lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

// The unary plus widens a small integer, as CUDA's overloads do.
template <class T> auto __shfl_sync(unsigned mask, T x, int source, int width = 32) {
  return shuffle(mask, +x, (own_lane() & -width) + (source & (width - 1)));
}

template <class T> auto __shfl_up_sync(unsigned mask, T x, unsigned by, int width = 32) {
  return shuffle(mask, +x, own_lane() % width >= by ? own_lane() - by : own_lane());
}

template <class T> auto __shfl_down_sync(unsigned mask, T x, unsigned by, int width = 32) {
  return shuffle(mask, +x, own_lane() % width + by < unsigned(width) ? own_lane() + by : own_lane());
}

template <class T> auto __shfl_xor_sync(unsigned mask, T x, int flip) { return shuffle(mask, +x, (own_lane() ^ flip) % 32); }

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator::collective(mask, predicate != 0, 0, combine_ballot);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
inline unsigned __match_any_sync(unsigned mask, uint64_t x) { return emulator::collective(mask, x, 0, combine_match); }

#define REDUCTION(name, combined)                                                           \
  template <class T> UNCHECKED void combine_##name(emulator::Exchange& e, uint32_t lanes) { \
    T a = e.value[__builtin_ctz(lanes)];                                                    \
    EACH_LANE(lane, lanes & (lanes - 1)) {                                                  \
      const T b = e.value[lane];                                                            \
      a = combined;                                                                         \
    }                                                                                       \
    EACH_LANE(lane, lanes) e.result[lane] = a;                                              \
  }                                                                                         \
  inline unsigned __reduce_##name##_sync(unsigned mask, unsigned x) {                       \
    return emulator::collective(mask, x, 0, combine_##name<unsigned>);                      \
  }                                                                                         \
  inline int __reduce_##name##_sync(unsigned mask, int x) {                                 \
    return emulator::collective(mask, x, 0, combine_##name<int>);                           \
  }

REDUCTION(add, unsigned(a) + unsigned(b))
REDUCTION(min, a < b ? a : b)
REDUCTION(max, a > b ? a : b)
REDUCTION(and, a & b)
REDUCTION(or, a | b)

// Entry points. The build ends each module with a KERNEL line for each of its kernels.

template <auto kernel, class... Parameter, size_t... index>
void call_with(void (*)(Parameter...), void** parameters, std::index_sequence<index...>) {
  kernel(*static_cast<Parameter*>(parameters[index])...);
}

template <auto kernel, class... Parameter>
bool add_kernel(const char* name, void (*)(Parameter...)) {
  static constexpr size_t bytes[] = {sizeof(Parameter)..., 0};
  auto call = [](void** parameters) { call_with<kernel>(kernel, parameters, std::index_sequence_for<Parameter...>()); };
  return emulator::add_kernel({name, call, bytes, sizeof...(Parameter)});
}

#define KERNEL(name) [[maybe_unused]] const bool added_##name = add_kernel<name>(#name, name);

}  // namespace
