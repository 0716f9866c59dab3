// Instructions that make each element of their result from the same element of their operands.
#pragma once
#include <algorithm>

#include "instruction.h"

namespace AscendC {

enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR };

// ELEMENTWISE defines an instruction by an expression in a, b and the scalar s, and by the types that it takes.
// Inlining across the boundary of a sanitizer is refused, so each loop must spell its expression out.
#define ELEMENTWISE(name, expression, ...)                                                                               \
    template <typename T>                                                                                                \
    CHECKED_ALREADY void name##Loop(T *to, const T *first, const T *second, T s, int32_t count) {                        \
        if constexpr (kIsAny<T, __VA_ARGS__>) {                                                                          \
            for (int32_t i = 0; i < count; i++) {                                                                        \
                [[maybe_unused]] T a = first[i];                                                                         \
                [[maybe_unused]] T b = second[i];                                                                        \
                to[i] = static_cast<T>(expression);                                                                      \
            }                                                                                                            \
        }                                                                                                                \
    }                                                                                                                    \
    template <typename T>                                                                                                \
    void name##Checked(const LocalTensor<T> &to, const LocalTensor<T> &a, const LocalTensor<T> &b, T s, int32_t count) { \
        Supports<T, __VA_ARGS__>(#name);                                                                                 \
        Issue(count * sizeof(T));                                                                                        \
        const T *first = Source(#name, to, a, count);                                                                    \
        const T *second = &a == &b ? first : Source(#name, to, b, count);                                                \
        name##Loop(to.Writing(#name, count), first, second, s, count);                                                   \
    }
#define UNARY(name, ...)                                                          \
    ELEMENTWISE(name, __VA_ARGS__)                                                \
    template <typename T>                                                         \
    void name(const LocalTensor<T> &to, const LocalTensor<T> &a, int32_t count) { \
        name##Checked(to, a, a, T{}, count);                                      \
    }
#define WITH_SCALAR(name, ...)                                                                \
    ELEMENTWISE(name, __VA_ARGS__)                                                            \
    template <typename T>                                                                     \
    void name(const LocalTensor<T> &to, const LocalTensor<T> &a, const T &s, int32_t count) { \
        name##Checked(to, a, a, s, count);                                                    \
    }
#define BINARY(name, ...)                                                                                  \
    ELEMENTWISE(name, __VA_ARGS__)                                                                         \
    template <typename T>                                                                                  \
    void name(const LocalTensor<T> &to, const LocalTensor<T> &a, const LocalTensor<T> &b, int32_t count) { \
        name##Checked(to, a, b, T{}, count);                                                               \
    }

// Sums of integers wrap round on the chip, which C++ promises only of unsigned ones.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint32_t, T>;

UNARY(Abs, __builtin_fabsf(a), half, float)
UNARY(Not, ~a, int16_t, uint16_t)
WITH_SCALAR(Adds, Wrapping<T>(a) + Wrapping<T>(s), half, float, int16_t, int32_t)
WITH_SCALAR(Muls, (a * s), half, float)
WITH_SCALAR(Maxs, a < s ? s : a, half, float, int16_t, int32_t)
WITH_SCALAR(Mins, a > s ? s : a, half, float, int16_t, int32_t)
WITH_SCALAR(ShiftLeft, a << s, uint16_t, uint32_t)
WITH_SCALAR(ShiftRight, a >> s, uint16_t, uint32_t)
BINARY(Add, Wrapping<T>(a) + Wrapping<T>(b), half, float, int16_t, int32_t)
BINARY(Sub, Wrapping<T>(a) - Wrapping<T>(b), half, float, int16_t, int32_t)
BINARY(Mul, (a * b), half, float)
BINARY(And, (a & b), int16_t, uint16_t)
BINARY(Or, (a | b), int16_t, uint16_t)

template <typename T>
CHECKED_ALREADY void Fill(T *to, T value, int32_t count) {
    for (int32_t i = 0; i < count; i++) to[i] = value;
}

template <typename T>
void Duplicate(const LocalTensor<T> &to, const T &value, int32_t count) {
    if (sizeof(T) != 2 && sizeof(T) != 4) Fail("Duplicate: the 910B lacks it for this type");
    Issue(count * sizeof(T));
    Fill(to.Writing("Duplicate", count), value, count);
}

// Convert reports whether every value fits its new type.
template <typename To, typename From>
CHECKED_ALREADY bool Convert(To *to, const From *from, int32_t count) {
    bool fits = true;
    for (int32_t i = 0; i < count; i++) {
        if constexpr (kIsAny<From, bfloat16_t> && kIsAny<To, float>) {
            uint32_t bits = uint32_t{from[i].bits} << 16;
            __builtin_memcpy(&to[i], &bits, 4);
        } else if constexpr (kIsAny<From, half, int32_t> && kIsAny<To, float>) {
            to[i] = static_cast<float>(from[i]);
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
    bool toInteger = (kIsAny<From, float> && kIsAny<To, int32_t>) || (kIsAny<From, half> && kIsAny<To, int16_t>);
    bool fromInteger = kIsAny<From, int32_t> && kIsAny<To, float>;
    bool known = widens ? mode == RoundMode::CAST_NONE : (toInteger || fromInteger) && mode == RoundMode::CAST_RINT;
    if (!known) Fail("Cast: the 910B lacks this pair of types or this round mode, or it is not emulated");
    Issue(count * std::max(sizeof(To), sizeof(From)));
    const From *data = Source("Cast", to, from, count);
    if (!Convert(to.Writing("Cast", count), data, count)) Fail("Cast: a NaN, or a value beyond the integer type");
}
}  // namespace AscendC
