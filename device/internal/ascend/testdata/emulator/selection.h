// Instructions that compare elements, choose between them or move them. A mask has element i in bit i % 8 of byte i / 8.
#pragma once
#include "instruction.h"

namespace AscendC {

enum class CMPMODE { LT, GT, EQ, LE, GE };
enum class SELMODE { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };

// Each test first fills a byte for each element, which the compiler can do with vectors, and then packs eight at a time.
template <CMPMODE mode, typename T>
CHECKED_ALREADY void CompareLoop(uint8_t *bits, const T *from, T scalar, uint32_t count) {
    for (uint32_t first = 0; first < count; first += 64) {
        uint8_t holds[64];
        for (uint32_t i = 0; i < 64; i++) {
            T x = from[first + i];
            if constexpr (mode == CMPMODE::LT) holds[i] = x < scalar;
            if constexpr (mode == CMPMODE::GT) holds[i] = x > scalar;
            if constexpr (mode == CMPMODE::EQ) holds[i] = x == scalar;
            if constexpr (mode == CMPMODE::LE) holds[i] = x <= scalar;
            if constexpr (mode == CMPMODE::GE) holds[i] = x >= scalar;
        }
        for (uint32_t byte = 0; byte < 8; byte++) {
            uint64_t eight;
            __builtin_memcpy(&eight, &holds[8 * byte], 8);
            bits[first / 8 + byte] = (eight * 0x0102040810204080) >> 56;
        }
    }
}

template <typename T>
void CompareScalar(const LocalTensor<uint8_t> &to, const LocalTensor<T> &from, T scalar, CMPMODE mode, uint32_t count) {
    bool equalIntegers = kIsAny<T, int32_t> && mode == CMPMODE::EQ;
    if (!equalIntegers) Supports<T, half, float>("CompareScalar");
    if (count * sizeof(T) % 256 != 0) Fail("CompareScalar: the chip would ignore the remainder of 256 bytes");
    if (Overlap(to, count / 8, from, count)) Fail("CompareScalar: operands overlap in part");
    Issue(count * sizeof(T));
    // The loops are in the order of CMPMODE.
    constexpr void (*loops[])(uint8_t *, const T *, T, uint32_t) = {CompareLoop<CMPMODE::LT, T>, CompareLoop<CMPMODE::GT, T>,
                                                                    CompareLoop<CMPMODE::EQ, T>, CompareLoop<CMPMODE::LE, T>,
                                                                    CompareLoop<CMPMODE::GE, T>};
    const T *data = from.Reading("CompareScalar", count);
    loops[static_cast<int>(mode)](to.Writing("CompareScalar", count / 8), data, scalar, count);
}

template <typename Bits>
const uint8_t *MaskBytes(const char *what, const LocalTensor<Bits> &mask, uint32_t count) {
    return mask.template ReinterpretCast<uint8_t>().Reading(what, (count + 7) / 8);
}

// SelectLoop takes from others, or the scalar if that is null. Most bytes of most masks are all 0 or all 1.
template <typename T>
CHECKED_ALREADY void SelectLoop(T *to, const uint8_t *bits, const T *from, const T *others, T scalar, uint32_t count) {
    const T scalars[8] = {scalar, scalar, scalar, scalar, scalar, scalar, scalar, scalar};
    for (uint32_t first = 0; first < count; first += 8) {
        uint32_t byte = bits[first / 8];
        const T *choices[2] = {others != nullptr ? others + first : scalars, from + first};
        if (first + 8 <= count && (byte == 0 || byte == 0xff)) {
            T eight[8];
            __builtin_memcpy(eight, choices[byte & 1], sizeof(eight));
            __builtin_memcpy(to + first, eight, sizeof(eight));
            continue;
        }
        for (uint32_t i = 0; i < 8 && first + i < count; i++) to[first + i] = choices[(byte >> i) & 1][i];
    }
}

template <typename T, typename Bits>
void CheckSelect(SELMODE mode, SELMODE expected, uint32_t count) {
    Supports<T, half, float>("Select");
    Supports<Bits, uint8_t, uint16_t, uint32_t, uint64_t>("Select's mask");
    if (mode == SELMODE::VSEL_CMPMASK_SPR) Fail("Select: this mode would reuse the first bits for every vector");
    if (mode != expected) Fail("Select: the mode does not fit the operands");
    Issue(count * sizeof(T));
}

template <typename T, typename Bits>
void Select(const LocalTensor<T> &to, const LocalTensor<Bits> &mask, const LocalTensor<T> &from, T scalar, SELMODE mode,
            uint32_t count) {
    CheckSelect<T, Bits>(mode, SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
    const T *data = Source("Select", to, from, count);
    const uint8_t *bits = MaskBytes("Select", mask, count);
    SelectLoop<T>(to.Writing("Select", count), bits, data, nullptr, scalar, count);
}

template <typename T, typename Bits>
void Select(const LocalTensor<T> &to, const LocalTensor<Bits> &mask, const LocalTensor<T> &from,
            const LocalTensor<T> &others, SELMODE mode, uint32_t count) {
    CheckSelect<T, Bits>(mode, SELMODE::VSEL_TENSOR_TENSOR_MODE, count);
    const T *first = Source("Select", to, from, count);
    const T *second = Source("Select", to, others, count);
    const uint8_t *bits = MaskBytes("Select", mask, count);
    SelectLoop(to.Writing("Select", count), bits, first, second, T{}, count);
}

struct GatherMaskParams {
    uint8_t src0BlockStride;
    uint16_t repeatTimes;
    uint16_t src0RepeatStride;
    uint8_t src1RepeatStride;
};

CHECKED_ALREADY inline uint64_t CountBits(const uint8_t *bits, uint32_t count) {
    uint64_t ones = 0;
    for (uint32_t byte = 0; byte < count / 8; byte++) ones += __builtin_popcount(bits[byte]);
    for (uint32_t i = count / 8 * 8; i < count; i++) ones += (bits[i / 8] >> (i % 8)) & 1;
    return ones;
}

template <typename T>
CHECKED_ALREADY void CompactLoop(T *to, const uint8_t *bits, const T *from, uint32_t count) {
    for (uint32_t first = 0; first < count; first += 8) {
        for (uint32_t left = bits[first / 8]; left != 0; left &= left - 1) {
            uint32_t index = first + __builtin_ctz(left);
            if (index < count) *to++ = from[index];
        }
    }
}

// GatherMask packs the elements whose bit is 1, and says how many they are. Only the form that all the chips share is
// emulated: counter mode, with one repeat over count elements that lie end to end. Nothing is promised of the rest
// of the destination's last 32 bytes, nor of a destination that overlaps the source.
template <typename T, typename Bits>
void GatherMask(const LocalTensor<T> &to, const LocalTensor<T> &from, const LocalTensor<Bits> &mask, bool counterMode,
                uint32_t count, const GatherMaskParams &params, uint64_t &kept) {
    Supports<T, float, int32_t, uint32_t>("GatherMask");
    Supports<Bits, uint32_t>("GatherMask's mask");
    if (!counterMode || params.repeatTimes != 1 || params.src0BlockStride != 1)
        Fail("GatherMask: only one dense repeat in counter mode is emulated");
    Issue(count * sizeof(T));
    const T *data = from.Reading("GatherMask", count);
    const uint8_t *bits = MaskBytes("GatherMask", mask, count);
    kept = CountBits(bits, count);
    uint64_t touched = std::max<uint64_t>(8, (kept + 7) / 8 * 8);
    if (Overlap(to, touched, from, count)) Fail("GatherMask: the destination overlaps the source");
    Spoil("GatherMask", to, touched);
    if (kept > 0) CompactLoop(to.Writing("GatherMask", kept), bits, data, count);
}

// Gather reads the element at each offset, which is in bytes.
template <typename T>
void Gather(const LocalTensor<T> &to, const LocalTensor<T> &from, const LocalTensor<uint32_t> &offsets, uint32_t base,
            uint32_t count) {
    Supports<T, half, bfloat16_t, int16_t, uint16_t, float, int32_t, uint32_t>("Gather");
    Issue(count * sizeof(T));
    from.Span("Gather", 1, true);
    const uint32_t *at = offsets.Reading("Gather", count);
    T *out = to.Writing("Gather", count);
    for (uint32_t i = 0; i < count; i++) {
        if (base % sizeof(T) != 0 || at[i] % sizeof(T) != 0) Fail("Gather: an offset is not aligned to its element");
        LocalTensor<T> element = from[(uint64_t{base} + at[i]) / sizeof(T)];
        if (Overlap(to, count, element, 1)) Fail("Gather: the destination overlaps the source");
        out[i] = *element.Reading("Gather", 1, false);
    }
}
}  // namespace AscendC
