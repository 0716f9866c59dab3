// The in-place token bitmask.
#pragma once
#include "arrays.h"

namespace draftgate {

// A span starts on a multiple of this, which keeps its mask bits on 32 bytes.
constexpr uint32_t kUnitTokens = 256;

// MaskCall is step.Bitmask, with the way that its rows are cut.
struct MaskCall {
    Array logits;
    Array mask;
    Array rows;
    // addresses, if given, has the address of each row's logits and of its mask, for rows that lie apart.
    uint64_t addresses;
    // There are count rows or entries, each cut into so many spans of at most a tile.
    uint32_t count;
    uint32_t spans;
};

class Masker {
public:
    DEVICE Masker(TPipe &pipe, const MaskCall &call) : call_(call) {
        uint32_t bytes = kTileTokens * SizeOf(call.logits.type);
        pipe.InitBuffer(in_, 2, bytes);
        pipe.InitBuffer(out_, 2, bytes);
        pipe.InitBuffer(masks_, 2, kTileTokens / 8);
        if (call.logits.type != kFloat32) {
            pipe.InitBuffer(spare_, 2 * bytes);
        }
    }

    // MaskShare masks this core's share of all the spans. Those lie together, so that it looks each row up only once.
    DEVICE void MaskShare() {
        uint64_t spans = uint64_t{call_.count} * call_.spans;
        uint64_t first = spans * GetBlockIdx() / GetBlockNum();
        uint64_t end = spans * (GetBlockIdx() + 1) / GetBlockNum();
        bool found = false;
        for (uint64_t i = first; i < end; i++) {
            uint32_t span = static_cast<uint32_t>(i % call_.spans);
            if (i == first || span == 0) {
                found = FindRow(i / call_.spans);
            }
            if (found) {
                MaskSpan(StartOf(span), StartOf(span + 1));
            }
        }
    }

private:
    // FindRow reports false for an entry that is no row, or that repeats one: two cores would write it at once.
    DEVICE bool FindRow(int64_t entry) {
        if (call_.addresses != 0) {
            logits_ = ReadNumber<uint64_t>(call_.addresses, 2 * entry);
            mask_ = ReadNumber<uint64_t>(call_.addresses, 2 * entry + 1);
            return true;
        }
        bool listed = IsGiven(call_.rows);
        int64_t row = listed ? ReadInteger(call_.rows, entry) : entry;
        if (!Holds(call_.logits, row, 1) || !Holds(call_.mask, row, 1) || (listed && ListedBefore(call_.rows, entry))) {
            return false;
        }
        logits_ = RowAt(call_.logits, row);
        mask_ = RowAt(call_.mask, row);
        return true;
    }

    // StartOf cuts a row into spans whose lengths differ by at most a unit. With spans of one length, a lone row would
    // leave cores idle, or give some a second span.
    DEVICE uint32_t StartOf(uint32_t span) const {
        int64_t units = (call_.logits.width + kUnitTokens - 1) / kUnitTokens;
        return static_cast<uint32_t>(Lesser(call_.logits.width, span * units / call_.spans * kUnitTokens));
    }

    // MaskSpan forbids the tokens that lie past the end of the mask.
    DEVICE void MaskSpan(uint32_t first, uint32_t end) {
        uint32_t count = end - first;
        int64_t bitsLeft = Greater<int64_t>(32 * call_.mask.width - first, 0);
        uint32_t covered = static_cast<uint32_t>(Lesser<int64_t>(bitsLeft, count));
        uint64_t logits = logits_ + uint64_t{first} * SizeOf(call_.logits.type);
        if (call_.logits.type == kFloat32) {
            MaskFloats(logits, mask_ + first / 8, count, covered);
        } else {
            MaskHalves(logits, mask_ + first / 8, count, covered);
        }
    }

    DEVICE void MaskFloats(uint64_t logits, uint64_t mask, uint32_t count, uint32_t covered) {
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
        Store(out_, masked, logits, count);
    }

    // The 910B selects no bfloat16, and a bfloat16 read as a half may be a NaN, whose bits nothing promises to keep.
    // So Select only spreads each bit over 16, and the logits pass through integer logic alone.
    DEVICE void MaskHalves(uint64_t logits, uint64_t mask, uint32_t count, uint32_t covered) {
        uint16_t minusInfinity = call_.logits.type == kFloat16 ? 0xfc00 : 0xff80;
        LocalTensor<int16_t> masked = out_.AllocTensor<int16_t>();
        Duplicate(masked, static_cast<int16_t>(minusInfinity), count);
        if (covered > 0) {
            LocalTensor<int16_t> given = Fetch<int16_t>(in_, logits, covered);
            LocalTensor<uint8_t> bits = FetchBits(masks_, mask, covered);
            LocalTensor<half> signs = spare_.Get<half>();
            LocalTensor<int16_t> allowed = spare_.Get<int16_t>()[kTileTokens];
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
        Store(out_, masked, logits, count);
    }

    const MaskCall &call_;
    // The addresses of the current row.
    uint64_t logits_ = 0;
    uint64_t mask_ = 0;
    InQueue in_;
    InQueue masks_;
    OutQueue out_;
    TBuf<TPosition::VECCALC> spare_;
};
}  // namespace draftgate
