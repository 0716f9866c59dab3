// Weights and their sums, to the bit of kernels/rowop/arithmetic.go. Every product and sum is an instruction of its
// own, so none is fused.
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

// Weigh sets the weights of up to a group of values, not yet rounded to whole numbers. It knows no cut-off.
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

// ToIntegers rounds weights in place, ties to even.
DEVICE Integers ToIntegers(const Floats &weights, uint32_t count) {
    Cast(AsIntegers(weights), weights, RoundMode::CAST_RINT, count);
    return AsIntegers(weights);
}

// RoundWeights leaves them as floats, which is exact: each was rounded from one.
DEVICE void RoundWeights(const Floats &weights, uint32_t count) {
    Cast(weights, ToIntegers(weights, count), RoundMode::CAST_RINT, count);
}

// Parts cuts a list into up to a tile's worth of parts, each of at most a group. Each starts on a vector.
struct Parts {
    DEVICE void Add(uint32_t size) {
        starts[count + 1] = starts[count] + size;
        count++;
    }

    DEVICE uint32_t Size() const { return starts[count]; }

    uint32_t count = 0;
    uint32_t starts[kTileGroups + 1] = {};
};

// Sums has one for each part.
struct Sums {
    uint64_t of[kTileGroups];
};

// SumParts returns the exact sums of whole weights. There is no wide integer sum. So each weight is cut into three
// limbs of 11 bits, and a group's limbs add up exactly in float32, in any order. It overwrites all of scratch.
DEVICE Sums SumParts(Core &core, const Integers &weights, const Parts &parts) {
    constexpr uint32_t kLimbBits = 11;
    Sums sums = {};
    Floats limb = core.scratch;
    LocalTensor<uint32_t> bits = weights.ReinterpretCast<uint32_t>();
    for (uint32_t lowestBit = 0; lowestBit < 32 && parts.Size() > 0; lowestBit += kLimbBits) {
        if (lowestBit + kLimbBits < 32) {
            ShiftLeft(AsUnsigned(limb), bits, 32 - kLimbBits - lowestBit, parts.Size());
            ShiftRight(AsUnsigned(limb), AsUnsigned(limb), 32 - kLimbBits, parts.Size());
        } else {
            ShiftRight(AsUnsigned(limb), bits, lowestBit, parts.Size());
        }
        Cast(limb, AsIntegers(limb), RoundMode::CAST_RINT, parts.Size());
        for (uint32_t part = 0; part < parts.count; part++) {
            uint32_t size = parts.starts[part + 1] - parts.starts[part];
            int32_t limbSum = size > 0 ? static_cast<int32_t>(core.Sum(limb[parts.starts[part]], size)) : 0;
            sums.of[part] += static_cast<uint64_t>(limbSum) << lowestBit;
        }
    }
    return sums;
}

// SumWeights is SumParts for one part.
DEVICE uint64_t SumWeights(Core &core, const Integers &weights, uint32_t size) {
    Parts one;
    one.Add(size);
    return SumParts(core, weights, one).of[0];
}

// WeighParts returns what each part of a list of values weighs. It leaves the weights in to, which may be the list.
DEVICE Sums WeighParts(Core &core, const Floats &to, const Floats &list, const Parts &parts, const Weigher &weigher) {
    for (uint32_t first = 0; first < parts.Size(); first += kGroupTokens) {
        uint32_t size = Lesser(kGroupTokens, parts.Size() - first);
        Weigh(core, to[first], list[first], weigher, size);
        ToIntegers(to[first], size);
    }
    return SumParts(core, AsIntegers(to), parts);
}

// WeightOfList returns the total weight of up to a tile of values, which it pads. It overwrites work.
DEVICE uint64_t WeightOfList(Core &core, const Floats &work, const Floats &list, uint32_t count, const Weigher &weigher) {
    uint32_t padded = Pad(list, count, kVectorFloats);
    Parts parts;
    while (parts.Size() < padded) {
        parts.Add(Lesser(kGroupTokens, padded - parts.Size()));
    }
    Sums sums = WeighParts(core, work, list, parts, weigher);
    uint64_t total = 0;
    for (uint32_t part = 0; part < parts.count; part++) {
        total += sums.of[part];
    }
    return total;
}
}  // namespace draftgate
