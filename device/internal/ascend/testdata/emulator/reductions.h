// Instructions that make one number of many.
#pragma once
#include <cfloat>

#include "instruction.h"

namespace AscendC {

// Reduced checks a reduction's operands, and leaves rubbish in its work tensor.
inline const float *Reduced(const char *what, const LocalTensor<float> &from, const LocalTensor<float> &work,
                            int32_t count) {
    // The first round keeps two words for each vector, and the later rounds far fewer. This bounds them all.
    int32_t workCount = count / 16 + 64;
    if (Overlap(work, workCount, from, count)) Fail("%s: the work tensor overlaps the source", what);
    Issue(count * sizeof(float));
    Spoil(what, work, workCount);
    return from.Reading(what, count);
}

// Chips add in different orders, so each launch has its own.
CHECKED_ALREADY inline float SumInOrder(const float *from, int32_t count, uint64_t order) {
    float partial[64] = {};
    int32_t width = 8 << (order % 4);
    for (int32_t start = 0; start < count; start += width) {
        int32_t length = count - start < width ? count - start : width;
        for (int32_t i = 0; i < length; i++) partial[i] += from[start + i];
    }
    float sum = 0;
    for (int32_t i = 0; i < width; i++) sum += partial[(i + order / 4) % width];
    return sum;
}

inline void ReduceSum(const LocalTensor<float> &to, const LocalTensor<float> &from, const LocalTensor<float> &work,
                      int32_t count) {
    const emulator::Core &core = emulator::CurrentCore();
    float sum = SumInOrder(Reduced("ReduceSum", from, work, count), count, core.sumOrder);
    if (core.roundsBadly && std::fabs(sum) > 64) sum += 1;
    *to.Writing("ReduceSum", 1) = sum;
}

struct Largest {
    float value;
    int32_t index;
};

// FindLargest gives the lowest index among equals, and an index of -1 if it meets a NaN.
CHECKED_ALREADY inline Largest FindLargest(const float *from, int32_t count, float start) {
    Largest best{start, 0};
    for (int32_t i = 0; i < count; i++) {
        if (from[i] <= best.value) continue;
        if (from[i] != from[i]) return {0, -1};
        best = {from[i], i};
    }
    return best;
}

// The 950 starts from the lowest finite number. Where nothing is above that, it gives that number and index 0.
inline void ReduceMax(const LocalTensor<float> &to, const LocalTensor<float> &from, const LocalTensor<float> &work,
                      int32_t count, bool withIndex) {
    float start = emulator::CurrentCore().is950 ? -FLT_MAX : -INFINITY;
    Largest best = FindLargest(Reduced("ReduceMax", from, work, count), count, start);
    if (best.index < 0) Fail("ReduceMax: what becomes of a NaN is not promised");
    float *result = to.Writing("ReduceMax", withIndex ? 2 : 1);
    result[0] = best.value;
    if (withIndex) memcpy(&result[1], &best.index, sizeof(best.index));
}
}  // namespace AscendC
