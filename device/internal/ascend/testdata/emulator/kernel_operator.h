// A strict stand-in for the part of AscendC that the kernels use, with the types and limits of a 910B.
// It is written from Huawei's documented behaviour, and shares no code with CANN.
#pragma once
#include <cmath>

#include "copies.h"

// These loops run over ranges that were checked as a whole, and would be ten times slower checked again by element.
#define CHECKED_ALREADY __attribute__((no_sanitize("address", "undefined"), noinline))

namespace AscendC {

enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR };
enum class CMPMODE { GE, LE };
enum class SELMODE { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE };

template <typename T, typename... Any>
constexpr bool kIsAny = (std::is_same_v<T, Any> || ...);

template <typename T, typename... Supported>
void Supports(const char *what) {
    if (!kIsAny<T, Supported...>) Fail("%s: the 910B lacks it for this type", what);
}

template <typename To, typename From>
const From *Source(const char *what, const LocalTensor<To> &to, const LocalTensor<From> &from, uint64_t count) {
    const From *data = from.Reading(what, count);
    bool apart = to.buffer != from.buffer || to.offset + count * sizeof(To) <= from.offset || from.offset + count * sizeof(From) <= to.offset;
    if (!apart && (to.offset != from.offset || sizeof(To) != sizeof(From))) Fail("%s: operands overlap in part", what);
    return data;
}

// Inlining across the boundary of a sanitizer is refused, so each loop spells its expression out.
#define ELEMENTWISE(name, expression, ...)                                                                             \
    template <typename T>                                                                                              \
    CHECKED_ALREADY void name##Loop(T *to, const T *first, const T *second, T scalar, int32_t count) {                 \
        if constexpr (kIsAny<T, __VA_ARGS__>) {                                                                        \
            for (int32_t i = 0; i < count; i++) {                                                                      \
                [[maybe_unused]] T a = first[i], b = second[i], s = scalar;                                            \
                to[i] = static_cast<T>(expression);                                                                    \
            }                                                                                                          \
        }                                                                                                              \
    }                                                                                                                  \
    template <typename T>                                                                                              \
    void name##Checked(const LocalTensor<T> &to, const LocalTensor<T> &a, const LocalTensor<T> &b, T s, int32_t count) { \
        Supports<T, __VA_ARGS__>(#name);                                                                               \
        const T *first = Source(#name, to, a, count), *second = &a == &b ? first : Source(#name, to, b, count);        \
        name##Loop(to.Writing(#name, count), first, second, s, count);                                                 \
    }
#define UNARY(name, ...)          \
    ELEMENTWISE(name, __VA_ARGS__) \
    template <typename T>         \
    void name(const LocalTensor<T> &to, const LocalTensor<T> &a, int32_t count) { name##Checked(to, a, a, T{}, count); }
#define WITH_SCALAR(name, ...)    \
    ELEMENTWISE(name, __VA_ARGS__) \
    template <typename T>         \
    void name(const LocalTensor<T> &to, const LocalTensor<T> &a, const T &s, int32_t count) { name##Checked(to, a, a, s, count); }
#define BINARY(name, ...)         \
    ELEMENTWISE(name, __VA_ARGS__) \
    template <typename T>         \
    void name(const LocalTensor<T> &to, const LocalTensor<T> &a, const LocalTensor<T> &b, int32_t count) { name##Checked(to, a, b, T{}, count); }

UNARY(Abs, __builtin_fabsf(a), half, float)
UNARY(Not, ~a, int16_t, uint16_t)
WITH_SCALAR(Adds, a + s, half, float, int16_t, int32_t)
WITH_SCALAR(Muls, a * s, half, float, int16_t, int32_t)
WITH_SCALAR(Maxs, a < s ? s : a, half, float, int16_t, int32_t)
BINARY(Add, a + b, half, float, int16_t, int32_t)
BINARY(Sub, a - b, half, float, int16_t, int32_t)
BINARY(Mul, a * b, half, float, int16_t, int32_t)
BINARY(And, a & b, int16_t, uint16_t)
BINARY(Or, a | b, int16_t, uint16_t)

template <typename T>
CHECKED_ALREADY void Fill(T *to, T value, int32_t count) {
    for (int32_t i = 0; i < count; i++) to[i] = value;
}

template <typename T>
void Duplicate(const LocalTensor<T> &to, const T &value, int32_t count) {
    if (sizeof(T) != 2 && sizeof(T) != 4) Fail("Duplicate: the 910B lacks it for this type");
    Fill(to.Writing("Duplicate", count), value, count);
}

template <typename To, typename From>
CHECKED_ALREADY bool Convert(To *to, const From *from, int32_t count) {
    bool fits = true;
    for (int32_t i = 0; i < count; i++) {
        if constexpr (kIsAny<From, bfloat16_t> && kIsAny<To, float>) {
            uint32_t bits = uint32_t{from[i].bits} << 16;
            __builtin_memcpy(&to[i], &bits, 4);
        } else if constexpr (kIsAny<From, half> && kIsAny<To, float>) {
            to[i] = from[i];
        } else if constexpr (kIsAny<From, half, float> && std::is_integral_v<To>) {
            fits &= __builtin_fabsf(from[i]) < (sizeof(To) == 2 ? 0x1p15f : 0x1p31f);
            to[i] = static_cast<To>(__builtin_rintf(from[i]));
        }
    }
    return fits;
}

template <typename To, typename From>
void Cast(const LocalTensor<To> &to, const LocalTensor<From> &from, RoundMode mode, uint32_t count) {
    bool widens = kIsAny<From, half, bfloat16_t> && kIsAny<To, float>;
    bool rounds = (kIsAny<From, float> && kIsAny<To, int32_t>) || (kIsAny<From, half> && kIsAny<To, int16_t>);
    if (!(widens && mode == RoundMode::CAST_NONE) && !(rounds && mode == RoundMode::CAST_RINT)) {
        Fail("Cast: the 910B lacks this pair of types or this round mode, or it is not emulated");
    }
    const From *data = Source("Cast", to, from, count);
    if (!Convert(to.Writing("Cast", count), data, count)) Fail("Cast: a NaN, or a value beyond the integer type");
}

template <typename T>
CHECKED_ALREADY void CompareLoop(uint8_t *bits, const T *from, T scalar, CMPMODE mode, uint32_t count) {
    for (uint32_t byte = 0; byte < count / 8; byte++, from += 8) {
        uint32_t above = 0, below = 0;
        for (int i = 0; i < 8; i++) {
            above |= uint32_t{from[i] >= scalar} << i;
            below |= uint32_t{from[i] <= scalar} << i;
        }
        bits[byte] = mode == CMPMODE::GE ? above : below;
    }
}

template <typename T>
void CompareScalar(const LocalTensor<uint8_t> &to, const LocalTensor<T> &from, T scalar, CMPMODE mode, uint32_t count) {
    Supports<T, half, float>("CompareScalar");
    if (count * sizeof(T) % 256 != 0) Fail("CompareScalar: the chip would ignore the remainder of 256 bytes");
    const T *data = Source("CompareScalar", to, from, count);
    CompareLoop(to.Writing("CompareScalar", count / 8), data, scalar, mode, count);
}

template <typename T>
CHECKED_ALREADY void SelectLoop(T *to, const uint8_t *bits, const T *from, T scalar, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        const T choices[2] = {scalar, from[i]};
        to[i] = choices[bits[i / 8] >> (i % 8) & 1];
    }
}

template <typename T, typename Bits>
void Select(const LocalTensor<T> &to, const LocalTensor<Bits> &mask, const LocalTensor<T> &from, T scalar, SELMODE mode, uint32_t count) {
    Supports<T, half, float>("Select");
    Supports<Bits, uint8_t, uint16_t, uint32_t, uint64_t>("Select's mask");
    if (mode != SELMODE::VSEL_TENSOR_SCALAR_MODE) Fail("Select: this mode would reuse the first bits for every vector");
    const T *data = Source("Select", to, from, count);
    const uint8_t *bits = mask.template ReinterpretCast<uint8_t>().Reading("Select", (count + 7) / 8);
    SelectLoop(to.Writing("Select", count), bits, data, scalar, count);
}

// A reduction leaves rubbish in its work tensor.
inline void Spoil(const char *what, const LocalTensor<float> &work, const LocalTensor<float> &from, int32_t count) {
    if (work.buffer == from.buffer && work.offset == from.offset) Fail("%s: the work tensor is the source", what);
    work.Writing(what, count);
    memset(&work.buffer->written[work.offset], 0, count * sizeof(float));
}

// Chips add in different orders, so each launch has its own.
CHECKED_ALREADY inline float SumInOrder(const float *from, int32_t count, uint64_t order) {
    float partial[64] = {}, sum = 0;
    int32_t lanes = 8 << order % 4;
    for (int32_t start = 0; start < count; start += lanes) {
        for (int32_t i = 0; i < lanes && start + i < count; i++) partial[i] += from[start + i];
    }
    for (int32_t i = 0; i < lanes; i++) sum += partial[(i + order / 4) % lanes];
    return sum;
}

inline void ReduceSum(const LocalTensor<float> &to, const LocalTensor<float> &from, const LocalTensor<float> &work, int32_t count) {
    const emulator::Core &core = emulator::CurrentCore();
    float sum = SumInOrder(from.Reading("ReduceSum", count), count, core.sumOrder);
    Spoil("ReduceSum", work, from, count);
    *to.Writing("ReduceSum", 1) = core.roundsBadly && std::fabs(sum) > 64 ? sum + 1 : sum;
}

CHECKED_ALREADY inline int32_t IndexOfLargest(const float *from, int32_t count) {
    int32_t best = 0;
    float largest = from[0];
    for (int32_t i = 0; i < count; i++) {
        if (!(from[i] <= largest)) {
            if (from[i] != from[i]) return -1;
            largest = from[best = i];
        }
    }
    return best;
}

inline void ReduceMax(const LocalTensor<float> &to, const LocalTensor<float> &from, const LocalTensor<float> &work, int32_t count, bool withIndex) {
    const float *data = from.Reading("ReduceMax", count);
    int32_t best = IndexOfLargest(data, count);
    if (best < 0) Fail("ReduceMax: what becomes of a NaN is not promised");
    Spoil("ReduceMax", work, from, count);
    *to.Writing("ReduceMax", 1) = data[best];
    if (withIndex) to.ReinterpretCast<int32_t>().SetValue(1, best);
}
}  // namespace AscendC
