// The checks and counts that all vector instructions share.
#pragma once
#include <cmath>

#include "tensors.h"

// These loops run over ranges that were checked as a whole, and would be ten times slower checked again by element.
#define CHECKED_ALREADY __attribute__((no_sanitize("address", "undefined"), noinline, optimize("O3", "fp-contract=off")))

namespace AscendC {

template <typename T, typename... Any>
constexpr bool kIsAny = (std::is_same_v<T, Any> || ...);

template <typename T, typename... Supported>
void Supports(const char *what) {
    if (!kIsAny<T, Supported...>) Fail("%s: the 910B lacks it for this type", what);
}

// Issue counts one instruction whose widest operand has so many bytes.
inline void Issue(uint64_t bytes) {
    emulator::Counters &counters = *emulator::CurrentCore().counters;
    counters.instructions++;
    counters.vectors += (bytes + 255) / 256;
}

template <typename A, typename B>
bool Overlap(const LocalTensor<A> &a, uint64_t aCount, const LocalTensor<B> &b, uint64_t bCount) {
    return a.buffer == b.buffer && a.offset < b.offset + bCount * sizeof(B) && b.offset < a.offset + aCount * sizeof(A);
}

// Source checks an operand, which must be the destination itself or lie apart from it.
template <typename To, typename From>
const From *Source(const char *what, const LocalTensor<To> &to, const LocalTensor<From> &from, uint64_t count) {
    const From *data = from.Reading(what, count);
    bool inPlace = to.offset == from.offset && sizeof(To) == sizeof(From);
    if (Overlap(to, count, from, count) && !inPlace) Fail("%s: operands overlap in part", what);
    return data;
}

// Spoil marks elements as holding rubbish.
template <typename T>
void Spoil(const char *what, const LocalTensor<T> &tensor, uint64_t count) {
    tensor.Writing(what, count);
    memset(&tensor.buffer->written[tensor.offset], 0, count * sizeof(T));
}
}  // namespace AscendC
