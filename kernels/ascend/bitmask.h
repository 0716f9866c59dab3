// The in-place token bitmask.
#pragma once
#include "item.h"

namespace draftgate {

class Bitmask {
public:
    // A tile takes 16.25 bytes of the buffer for each token of float32, and 12.25 for one of 16 bits.
    __aicore__ inline Bitmask(TPipe &pipe, uint32_t type, uint32_t capacity) : type_(type), capacity_(capacity) {
        uint32_t bytes = (type == kFloat32 ? 4 : 2) * capacity;
        pipe.InitBuffer(in_, 2, bytes);
        pipe.InitBuffer(out_, 2, bytes);
        pipe.InitBuffer(masks_, 2, capacity / 8);
        if (type != kFloat32) {
            pipe.InitBuffer(spare_, 2 * bytes);
        }
    }

    // Apply masks count tokens from first on. Those past the mask's covered tokens are forbidden.
    __aicore__ inline void Apply(uint64_t logits, uint64_t mask, uint32_t first, uint32_t count, uint32_t covered) {
        covered = covered > first ? Least(covered - first, count) : 0;
        mask += first / 8;
        if (type_ == kFloat32) {
            ApplyToFloats(logits + 4ull * first, mask, count, covered);
        } else {
            ApplyToHalves(logits + 2ull * first, mask, count, covered);
        }
    }

private:
    __aicore__ inline void ApplyToFloats(uint64_t logits, uint64_t mask, uint32_t count, uint32_t covered) {
        LocalTensor<float> masked = out_.AllocTensor<float>();
        if (covered < count) {
            Duplicate(masked, -kInfinity, count);
        }
        if (covered > 0) {
            LocalTensor<float> given = Fetch<float>(in_, logits, covered);
            LocalTensor<uint8_t> bits = FetchBits(masks_, mask, covered);
            Keep(masked, bits, given, -kInfinity, covered);
            masks_.FreeTensor(bits);
            in_.FreeTensor(given);
        }
        Store(out_, masked, At(logits), count);
    }

    // The 910B selects no bfloat16, and a bfloat16 read as a half may be a NaN, whose bits nothing promises to keep.
    // So Select only spreads each bit over 16, and the logits pass through integer logic alone.
    __aicore__ inline void ApplyToHalves(uint64_t logits, uint64_t mask, uint32_t count, uint32_t covered) {
        LocalTensor<int16_t> masked = out_.AllocTensor<int16_t>();
        Duplicate(masked, static_cast<int16_t>(type_ == kFloat16 ? -0x400 : -0x80), count);  // The bits of -inf.
        if (covered > 0) {
            LocalTensor<int16_t> given = Fetch<int16_t>(in_, logits, covered);
            LocalTensor<uint8_t> bits = FetchBits(masks_, mask, covered);
            LocalTensor<half> signs = spare_.Get<half>();
            LocalTensor<int16_t> allowed = spare_.Get<int16_t>()[capacity_];
            Duplicate(signs, static_cast<half>(-1.0f), covered);
            Select(signs, bits, signs, static_cast<half>(0.0f), SELMODE::VSEL_TENSOR_SCALAR_MODE, covered);
            Cast(allowed, signs, RoundMode::CAST_RINT, covered);
            And(given, given, allowed, covered);
            Not(allowed, allowed, covered);
            And(masked, masked, allowed, covered);
            Or(masked, masked, given, covered);
            masks_.FreeTensor(bits);
            in_.FreeTensor(given);
        }
        Store(out_, masked, At(logits), count);
    }

    uint32_t type_, capacity_;
    TQue<TPosition::VECIN, 1> in_, masks_;
    TQue<TPosition::VECOUT, 1> out_;
    TBuf<TPosition::VECCALC> spare_;
};
}  // namespace draftgate
