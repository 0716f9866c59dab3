// One core's unified buffer, and the small steps on it that all the row kernels share.
#pragma once
#include "global.h"

namespace draftgate {

using Floats = LocalTensor<float>;
using Integers = LocalTensor<int32_t>;

// A vector holds so many floats, and a comparison works on whole vectors. An operand starts on a block.
constexpr uint32_t kVectorFloats = 64;
constexpr uint32_t kBlockFloats = 8;

// The sizes of the queues' buffers.
constexpr uint32_t kInBytes = 16384;
constexpr uint32_t kOutBytes = 4352;  // It holds the nodes of the largest round.

DEVICE Integers AsIntegers(const Floats &tensor) { return tensor.ReinterpretCast<int32_t>(); }

DEVICE LocalTensor<uint32_t> AsUnsigned(const Floats &tensor) { return tensor.ReinterpretCast<uint32_t>(); }

// The 910B has logic only for 16-bit integers.
template <typename T>
DEVICE LocalTensor<uint16_t> AsHalves(const LocalTensor<T> &tensor) {
    return tensor.template ReinterpretCast<uint16_t>();
}

// Quarter returns one of the four parts of a tile-sized tensor, each of which holds a group.
DEVICE Floats Quarter(const Floats &tile, uint32_t which) { return tile[which * kGroupTokens]; }

// Pad fills a list up with -inf to a multiple of the unit, which is a block or a vector. It returns the new length.
DEVICE uint32_t Pad(const Floats &list, uint32_t count, uint32_t unit) {
    uint32_t aligned = RoundUp(count, kBlockFloats);
    uint32_t padded = RoundUp(count, unit);
    for (uint32_t i = count; i < aligned; i++) {
        list.SetValue(i, -kInfinity);
    }
    if (aligned < padded) {
        Duplicate(list[aligned], -kInfinity, padded - aligned);
    }
    return padded;
}

// Core takes 174 KiB of the 184 that a 910B has to give. A size is a multiple of kVectorFloats, and a count is any number
// above 0.
class Core {
public:
    DEVICE explicit Core(TPipe &pipe) {
        pipe.InitBuffer(in, 2, kInBytes);
        pipe.InitBuffer(out, 2, kOutBytes);
        pipe.InitBuffer(tiles_, 4 * kTileTokens * sizeof(float));
        pipe.InitBuffer(masks_, 2 * kTileTokens / 8);
        pipe.InitBuffer(reductions_, (kBlockFloats + kReductionFloats) * sizeof(float));
        values = tiles_.Get<float>();
        other = values[kTileTokens];
        spare = values[2 * kTileTokens];
        scratch = values[3 * kTileTokens];
        bits = masks_.Get<uint8_t>();
        moreBits_ = bits[kTileTokens / 8];
        result_ = reductions_.Get<float>();
        reductionWork_ = result_[kBlockFloats];
    }

    // Test sets bits to a comparison of each element with a number.
    DEVICE void Test(const Floats &of, CMPMODE mode, float with, uint32_t size) {
        CompareScalar(bits, of, with, mode, size);
    }

    // Choose takes each element from one tensor where its bit is 1, and from the other where it is 0.
    DEVICE void Choose(const Floats &to, const Floats &ifSet, const Floats &ifClear, uint32_t size) {
        Select(to, bits, ifSet, ifClear, SELMODE::VSEL_TENSOR_TENSOR_MODE, size);
    }

    // Flush makes subnormals and -0 into +0, whether or not the chip does so by itself. It overwrites size of scratch.
    DEVICE void Flush(const Floats &x, uint32_t size) {
        Abs(scratch, x, size);
        Test(scratch, CMPMODE::GE, kLeastNormal, size);
        Keep(x, bits, x, 0.0f, size);
    }

    // Compact packs the elements whose bit is 1 into another tensor, in their order, and returns how many they are.
    DEVICE uint32_t Compact(const Floats &to, const Floats &from, uint32_t size) {
        uint64_t kept = 0;
        GatherMaskParams oneRepeat{1, 1, 8, 8};
        GatherMask(to, from, bits.ReinterpretCast<uint32_t>(), true, size, oneRepeat, kept);
        return static_cast<uint32_t>(kept);
    }

    // CompactRange packs the elements from low to high. A high of +inf saves a comparison.
    DEVICE uint32_t CompactRange(const Floats &to, const Floats &from, uint32_t size, float low, float high = kInfinity) {
        Test(from, CMPMODE::GE, low, size);
        if (high < kInfinity) {
            CompareScalar(moreBits_, from, high, CMPMODE::LE, size);
            And(AsHalves(bits), AsHalves(bits), AsHalves(moreBits_), size / 16);
        }
        return Compact(to, from, size);
    }

    DEVICE float Sum(const Floats &of, uint32_t count) {
        ReduceSum(result_, of, reductionWork_, static_cast<int32_t>(count));
        return result_.GetValue(0);
    }

    // LargestFinite returns the largest of elements that are all above -inf, with the lowest index that has it.
    DEVICE Best LargestFinite(const Floats &of, uint32_t count) {
        ReduceMax(result_, of, reductionWork_, static_cast<int32_t>(count), true);
        return Best{result_.GetValue(0), AsUnsigned(result_).GetValue(1)};
    }

    // Largest takes -inf too. The 950's ReduceMax starts from the lowest finite number, and so cannot tell that from
    // -inf. A second reduction, over whether each element is finite, settles it. It overwrites scratch.
    DEVICE Best Largest(const Floats &of, uint32_t size) {
        Best best = LargestFinite(of, size);
        if (best.value != -kMaxFloat) {
            return best;
        }
        Test(of, CMPMODE::GE, -kMaxFloat, size);
        Duplicate(scratch, 1.0f, size);
        Keep(scratch, bits, scratch, 0.0f, size);
        Best finite = LargestFinite(scratch, size);
        return Best{finite.value > 0.0f ? -kMaxFloat : -kInfinity, finite.token};
    }

    // Find returns the index of a number among integers below 2^24, or -1. It overwrites count of scratch.
    DEVICE int32_t Find(const Integers &among, uint32_t count, int32_t number) {
        Adds(AsIntegers(scratch), among, -number, count);
        Cast(scratch, AsIntegers(scratch), RoundMode::CAST_RINT, count);
        Abs(scratch, scratch, count);
        Muls(scratch, scratch, -1.0f, count);
        Best nearest = LargestFinite(scratch, count);
        return nearest.value == 0.0f ? static_cast<int32_t>(nearest.token) : -1;
    }

    // Plus returns the flushed a + b as the vector unit rounds it.
    DEVICE float Plus(float a, float b) {
        Duplicate(result_, a, 1);
        Adds(result_, result_, b, 1);
        return Flushed(result_.GetValue(0));
    }

    InQueue in;
    OutQueue out;
    // Each of these holds a tile of floats. A kernel decides what lies in the first three. Any function may overwrite
    // scratch and bits, unless it says how much.
    Floats values;
    Floats other;
    Floats spare;
    Floats scratch;
    LocalTensor<uint8_t> bits;

private:
    // A reduction keeps two words for each vector of its input, and a few for its later rounds.
    static constexpr uint32_t kReductionFloats = kTileTokens / 16 + kVectorFloats;

    TBuf<TPosition::VECCALC> tiles_;
    TBuf<TPosition::VECCALC> masks_;
    TBuf<TPosition::VECCALC> reductions_;
    LocalTensor<uint8_t> moreBits_;
    Floats result_;
    Floats reductionWork_;
};
}  // namespace draftgate
