// One tile of a row in the unified buffer: its values, and their weights to the bit of kernels/rowop/arithmetic.go.
// Every product and sum is an instruction of its own, so none is fused.
#pragma once
#include "item.h"

namespace draftgate {

constexpr uint32_t kLimbs = 3;

class Tile {
public:
    // A tile of so many tokens takes 41 bytes of the buffer for each, and 32 more.
    __aicore__ inline Tile(TPipe &pipe, uint32_t capacity) {
        pipe.InitBuffer(elements_, 2, 4 * capacity);
        pipe.InitBuffer(masks_, 2, capacity / 8);
        pipe.InitBuffer(results, 1, 4 * capacity);
        pipe.InitBuffer(floats_, 7 * 4 * capacity);
        pipe.InitBuffer(tests_, capacity / 8);
        pipe.InitBuffer(reduced_, 32);
        LocalTensor<float> all = floats_.Get<float>();
        values = all;
        weights = all[capacity];
        spare = all[2 * capacity];
        work_ = all[3 * capacity];
        for (uint32_t i = 0; i < kLimbs; i++) {
            limbs[i] = all[(4 + i) * capacity];
        }
        test = tests_.Get<uint8_t>();
    }

    // Size sets how many tokens the steps below work on. Comparisons need whole vectors.
    __aicore__ inline void Size(uint32_t tokens) { size = (tokens + kUnitTokens - 1) / kUnitTokens * kUnitTokens; }

    // Load fills values: flushed, masked and edited, with +inf for one that is invalid.
    __aicore__ inline void Load(const Record &law) {
        uint32_t count = law.Word(kCount), kind = law.Word(kKind);
        Duplicate(values, kind == kProbs ? 0.0f : -kInfinity, size);
        if (count == 0) {
            return;
        }
        Widen(law.Address(kValues), law.Word(kType), count);
        CompareScalar(test, values, kMaxFloat, CMPMODE::LE, size);
        Keep(values, test, values, kind == kLenientLogits ? -kInfinity : kInfinity, size);
        Flush(values);
        if (kind == kProbs) {
            KeepFrom(values, 0.0f, values, kInfinity);
        }
        Mask(law.Address(kMask), count);
        Mask(law.Address(kAllowed), count);
        Patch(values, law.Address(kPatches), law.Word(kPatchCount), law.Word(kFirst));
    }

    // Patch writes a list of (token, number) over a tile. The host has worked the numbers out.
    __aicore__ inline void Patch(const LocalTensor<float> &to, uint64_t list, uint32_t count, uint32_t first) {
        for (uint32_t i = 0; i < count; i++) {
            Record patch(At(list), 2 * i);
            to.SetValue(patch.Word(0) - first, patch.Number(1));
        }
    }

    // Weigh sets to the weights of values, not yet rounded to integers.
    __aicore__ inline void Weigh(const LocalTensor<float> &to, const Record &law) {
        if (law.Word(kKind) == kProbs) {
            Muls(to, values, law.Number(kScale), size);
            return;
        }
        LocalTensor<float> fraction = limbs[0], whole = limbs[1];
        Adds(fraction, values, -law.Number(kTop), size);
        Flush(fraction);
        Muls(fraction, fraction, law.Number(kScale), size);
        Maxs(fraction, fraction, -32.0f, size);
        RoundTo(whole, fraction, 0x1.8p23f);
        Sub(fraction, fraction, whole, size);
        Muls(to, fraction, 0x1.5bba14p20f, size);
        Adds(to, to, 0x1.3cea88p23f, size);
        MultiplyThenAdd(to, fraction, 0x1.c6b752p25f);
        MultiplyThenAdd(to, fraction, 0x1.ebf9bcp27f);
        MultiplyThenAdd(to, fraction, 0x1.62e42ap29f);
        MultiplyThenAdd(to, fraction, 0x1p30f);
        // The bits of 2^n are the integer (n + 127) * 2^23.
        Adds(whole, whole, 127.0f, size);
        Muls(whole, whole, 0x1p23f, size);
        Cast(fraction.ReinterpretCast<int32_t>(), whole, RoundMode::CAST_RINT, size);
        Mul(to, to, fraction, size);
        KeepFrom(to, law.Number(kCutoff), to, 0.0f);
    }

    // Split rounds weights to integers, as three limbs of 11 bits at most. There is no wide integer
    // sum, but up to 8,192 limbs add up exactly in float, and so in any order.
    __aicore__ inline void Split(const LocalTensor<float> &from) {
        RoundTo(limbs[0], from, 0x1.8p43f);
        Sub(limbs[2], from, limbs[0], size);
        RoundTo(limbs[1], limbs[2], 0x1.8p33f);
        Sub(limbs[2], limbs[2], limbs[1], size);
        RoundTo(limbs[2], limbs[2], 0x1.8p23f);
    }

    __aicore__ inline void Round(const LocalTensor<float> &to, const LocalTensor<float> &from) {
        Split(from);
        Add(to, limbs[0], limbs[1], size);
        Add(to, to, limbs[2], size);
    }

    // KeepFrom copies the elements whose token has at least this value, and leaves that comparison in test.
    __aicore__ inline void KeepFrom(const LocalTensor<float> &to, float least, const LocalTensor<float> &from, float otherwise) {
        CompareScalar(test, values, least, CMPMODE::GE, size);
        Keep(to, test, from, otherwise, size);
    }

    __aicore__ inline float Sum(const LocalTensor<float> &of) {
        LocalTensor<float> result = reduced_.Get<float>();
        ReduceSum(result, of, work_, static_cast<int32_t>(size));
        return result.GetValue(0);
    }

    // Largest also gives the lowest index that has the value. The 950's ReduceMax starts from the lowest finite number,
    // and so cannot tell that from -inf. A second reduction, over whether each value is finite, settles it.
    __aicore__ inline float Largest(const LocalTensor<float> &of, uint32_t &index) {
        float largest = Reduce(of, index);
        if (largest != -kMaxFloat) {
            return largest;
        }
        CompareScalar(test, of, -kMaxFloat, CMPMODE::GE, size);
        Duplicate(limbs[0], 1.0f, size);
        Keep(limbs[0], test, limbs[0], 0.0f, size);
        return Reduce(limbs[0], index) > 0.0f ? -kMaxFloat : -kInfinity;
    }

    __aicore__ inline float Reduce(const LocalTensor<float> &of, uint32_t &index) {
        LocalTensor<float> result = reduced_.Get<float>();
        ReduceMax(result, of, work_, static_cast<int32_t>(size), true);
        index = result.ReinterpretCast<uint32_t>().GetValue(1);
        return result.GetValue(0);
    }

    TQue<TPosition::VECOUT, 1> results;
    LocalTensor<float> values, weights, spare, limbs[kLimbs];
    LocalTensor<uint8_t> test;
    uint32_t size = 0;

private:
    __aicore__ inline void Widen(uint64_t address, uint32_t type, uint32_t count) {
        if (type == kFloat32) {
            LocalTensor<float> raw = Fetch<float>(elements_, address, count);
            Adds(values, raw, 0.0f, count);
            elements_.FreeTensor(raw);
            return;
        }
        LocalTensor<uint16_t> raw = Fetch<uint16_t>(elements_, address, count);
        if (type == kFloat16) {
            Cast(values, raw.ReinterpretCast<half>(), RoundMode::CAST_NONE, count);
        } else {
            Cast(values, raw.ReinterpretCast<bfloat16_t>(), RoundMode::CAST_NONE, count);
        }
        elements_.FreeTensor(raw);
    }

    __aicore__ inline void Mask(uint64_t address, uint32_t count) {
        if (address != 0) {
            LocalTensor<uint8_t> bits = FetchBits(masks_, address, count);
            Keep(values, bits, values, -kInfinity, count);
            masks_.FreeTensor(bits);
        }
    }

    // Flush makes subnormals and -0 into +0, whether or not the chip does so by itself.
    __aicore__ inline void Flush(const LocalTensor<float> &x) {
        Abs(work_, x, size);
        CompareScalar(test, work_, kLeastNormal, CMPMODE::GE, size);
        Keep(x, test, x, 0.0f, size);
    }

    // RoundTo rounds to the spacing of floats near shift, ties to even.
    __aicore__ inline void RoundTo(const LocalTensor<float> &to, const LocalTensor<float> &from, float shift) {
        Adds(to, from, shift, size);
        Adds(to, to, -shift, size);
    }

    __aicore__ inline void MultiplyThenAdd(const LocalTensor<float> &x, const LocalTensor<float> &factor, float term) {
        Mul(x, x, factor, size);
        Adds(x, x, term, size);
    }

    TQue<TPosition::VECIN, 1> elements_, masks_;
    TBuf<TPosition::VECCALC> floats_, tests_, reduced_;
    LocalTensor<float> work_;
};
}  // namespace draftgate
