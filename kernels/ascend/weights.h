// Weights and their sums, to the bit of kernels/rowop/arithmetic.go. Every product and sum is an instruction of its
// own, so none is fused. These functions take at most a group at a time, and leave the last quarter of scratch alone.
#pragma once
#include "core.h"

namespace draftgate {

constexpr float kTopWeight = 0x1p30f;

// A candidate is a token that may have weight. LeastCandidate returns the value from which a law's tokens are.
DEVICE float LeastCandidate(const Sampling &sampling, float best, float cutoff) {
    if (sampling.kind == kProbs) {
        return kLeastNormal;
    }
    // However this difference is rounded, no float lies between it and the exact one.
    float weightless = Greater(Flushed(best - sampling.span), -kMaxFloat);
    return Greater(weightless, cutoff);
}

// ScaleOf returns a law's scale, which for probabilities is rowop.ProbScale.
DEVICE float ScaleOf(const Sampling &sampling, float best) {
    if (sampling.kind != kProbs) {
        return sampling.scale;
    }
    return FloatOf(Lesser(254u, 283 - (BitsOf(best) >> kExponentBit)) << kExponentBit);
}

// A Weigher has what it takes to weigh a law's values.
struct Weigher {
    uint32_t kind;
    float best;
    float scale;
};

DEVICE void MultiplyThenAdd(const Floats &x, const Floats &factor, float term, uint32_t count) {
    Mul(x, x, factor, count);
    Adds(x, x, term, count);
}

// WeighLogits is rowop.LogitWeight before its last rounding.
DEVICE void WeighLogits(Core &core, const Floats &to, const Floats &values, const Weigher &weigher, uint32_t size) {
    Floats fraction = Quarter(core.scratch, 1);
    Floats whole = Quarter(core.scratch, 2);
    Adds(fraction, values, -weigher.best, size);
    // At a smaller scale a subnormal difference has the top weight, whether it is flushed or not.
    if (weigher.scale > 0x1p64f) {
        core.Flush(fraction, size);
    }
    Muls(fraction, fraction, weigher.scale, size);
    Maxs(fraction, fraction, -32.0f, size);
    // Only a row that was rewritten since its survey has a value above its best.
    Mins(fraction, fraction, 0.0f, size);

    // Near 2^23 floats are whole numbers, so adding and taking away such a number rounds.
    Adds(whole, fraction, 0x1.8p23f, size);
    Adds(whole, whole, -0x1.8p23f, size);
    Sub(fraction, fraction, whole, size);

    Muls(to, fraction, 0x1.5bba14p20f, size);
    Adds(to, to, 0x1.3cea88p23f, size);
    MultiplyThenAdd(to, fraction, 0x1.c6b752p25f, size);
    MultiplyThenAdd(to, fraction, 0x1.ebf9bcp27f, size);
    MultiplyThenAdd(to, fraction, 0x1.62e42ap29f, size);
    MultiplyThenAdd(to, fraction, kTopWeight, size);

    // Multiplying by 2^whole adds whole to the exponent's bits.
    Cast(AsIntegers(whole), whole, RoundMode::CAST_RINT, size);
    ShiftLeft(AsUnsigned(whole), AsUnsigned(whole), kExponentBit, size);
    Add(AsIntegers(to), AsIntegers(to), AsIntegers(whole), size);
}

// Weigh sets the weights of values, not yet rounded to whole numbers. It knows no cut-off.
DEVICE void Weigh(Core &core, const Floats &to, const Floats &values, const Weigher &weigher, uint32_t size) {
    if (weigher.kind != kProbs) {
        WeighLogits(core, to, values, weigher, size);
        return;
    }
    Muls(to, values, weigher.scale, size);
    // The bounds matter only for padding, and for a row that was rewritten since its survey.
    Maxs(to, to, 0.0f, size);
    Mins(to, to, kTopWeight, size);
}

// RoundWeights rounds to whole numbers, ties to even. They are still exact as floats.
DEVICE void RoundWeights(const Floats &weights, uint32_t count) {
    Cast(AsIntegers(weights), weights, RoundMode::CAST_RINT, count);
    Cast(weights, AsIntegers(weights), RoundMode::CAST_RINT, count);
}

// SumWeights returns the exact sum of weights, each rounded to a whole number. There is no wide integer sum. So each
// weight is cut into three limbs of 11 bits, and a group's limbs add up exactly in float32, in any order.
DEVICE uint64_t SumWeights(Core &core, const Floats &weights, uint32_t count) {
    constexpr uint32_t kLimbBits = 11;
    Floats whole = Quarter(core.scratch, 0);
    Floats limb = Quarter(core.scratch, 1);
    Cast(AsIntegers(whole), weights, RoundMode::CAST_RINT, count);
    uint64_t sum = 0;
    for (uint32_t lowestBit = 0; lowestBit < 32; lowestBit += kLimbBits) {
        if (lowestBit + kLimbBits < 32) {
            ShiftLeft(AsUnsigned(limb), AsUnsigned(whole), 32 - kLimbBits - lowestBit, count);
            ShiftRight(AsUnsigned(limb), AsUnsigned(limb), 32 - kLimbBits, count);
        } else {
            ShiftRight(AsUnsigned(limb), AsUnsigned(whole), lowestBit, count);
        }
        Cast(limb, AsIntegers(limb), RoundMode::CAST_RINT, count);
        int32_t limbSum = static_cast<int32_t>(core.Sum(limb, count));
        sum += static_cast<uint64_t>(limbSum) << lowestBit;
    }
    return sum;
}

// WeightOfList returns the total weight of up to a tile of values, which it pads. It overwrites all of scratch.
DEVICE uint64_t WeightOfList(Core &core, const Floats &list, uint32_t count, const Weigher &weigher) {
    Floats weights = Quarter(core.scratch, 3);
    uint32_t padded = Pad(list, count, kVectorFloats);
    uint64_t total = 0;
    for (uint32_t first = 0; first < padded; first += kGroupTokens) {
        uint32_t size = Lesser(kGroupTokens, padded - first);
        Weigh(core, weights, list[first], weigher, size);
        total += SumWeights(core, weights, size);
    }
    return total;
}
}  // namespace draftgate
