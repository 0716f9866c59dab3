// Arithmetic on the scalar unit. Nothing promises how that rounds floats, so what must be exact here uses integers.
#pragma once
#include "records.h"

namespace draftgate {

constexpr float kInfinity = __builtin_huge_valf();
constexpr float kMaxFloat = 0x1.fffffep127f;
constexpr float kLeastNormal = 0x1p-126f;
constexpr uint32_t kExponentBit = 23;

template <typename T>
DEVICE T Lesser(T a, T b) {
    return a < b ? a : b;
}

template <typename T>
DEVICE T Greater(T a, T b) {
    return a > b ? a : b;
}

DEVICE uint32_t RoundUp(uint32_t count, uint32_t unit) { return (count + unit - 1) / unit * unit; }

DEVICE uint32_t TilesOf(uint32_t width) { return (width + kTileTokens - 1) / kTileTokens; }

DEVICE uint32_t SizeOf(uint32_t type) {
    if (type == kFloat16 || type == kBFloat16) {
        return 2;
    }
    return type == kInt64 ? 8 : 4;
}

union FloatBits {
    float number;
    uint32_t bits;
};

DEVICE uint32_t BitsOf(float number) {
    FloatBits both;
    both.number = number;
    return both.bits;
}

DEVICE float FloatOf(uint32_t bits) {
    FloatBits both;
    both.bits = bits;
    return both.number;
}

DEVICE bool IsFinite(float x) { return x > -kInfinity && x < kInfinity; }

// Flushed turns subnormals and -0 into +0.
DEVICE float Flushed(float x) { return (BitsOf(x) & (0xffu << kExponentBit)) == 0 ? 0.0f : x; }

// NextUp returns the least flushed number above a flushed one.
DEVICE float NextUp(float x) {
    if (x == 0.0f) {
        return kLeastNormal;
    }
    return Flushed(FloatOf(x > 0.0f ? BitsOf(x) + 1 : BitsOf(x) - 1));
}

DEVICE float NextDown(float x) { return Flushed(-NextUp(Flushed(-x))); }

// Between returns a flushed number about this fraction of the way from low to high. It only steers searches.
DEVICE float Between(float low, float high, float fraction) { return Flushed(low * (1.0f - fraction) + high * fraction); }

// HighProduct returns the top 64 bits of a * b.
DEVICE uint64_t HighProduct(uint64_t a, uint64_t b) {
    constexpr uint64_t kLowHalf = 0xffffffff;
    uint64_t low = (a & kLowHalf) * (b & kLowHalf);
    uint64_t firstCross = (a >> 32) * (b & kLowHalf) + (low >> 32);
    uint64_t secondCross = (a & kLowHalf) * (b >> 32) + (firstCross & kLowHalf);
    return (a >> 32) * (b >> 32) + (firstCross >> 32) + (secondCross >> 32);
}
}  // namespace draftgate
