// A work item is one tile of one row. The host writes these records: see device/internal/ascend/items.go.
#pragma once
#include "kernel_operator.h"

namespace draftgate {
using namespace AscendC;

constexpr float kInfinity = __builtin_huge_valf();
constexpr float kMaxFloat = 0x1.fffffep127f;
constexpr float kLeastNormal = 0x1p-126f;

// Tiles start on a multiple of this, which keeps their mask bits on 32 bytes.
constexpr uint32_t kUnitTokens = 256;

constexpr uint32_t kFloat32 = 1, kFloat16 = 2, kBFloat16 = 3;
constexpr uint32_t kLogits = 0, kLenientLogits = 1, kProbs = 2;

// The words of one law in an item. An address takes two, and points at the tile's first token.
constexpr uint32_t kValues = 0, kMask = 2, kAllowed = 4, kPatches = 6, kPatchCount = 8, kFirst = 9, kCount = 10,
                   kType = 11, kKind = 12, kTop = 13, kScale = 14, kCutoff = 15, kLawWords = 16;

// The words of an item, after its laws p and q.
constexpr uint32_t kFixed = 32, kFixedCount = 34, kBeta = 35, kRepeats = 36, kByWeight = 37, kHighest = 38,
                   kKeepWeights = 39, kPivots = 40, kItemWords = 48;

class Record {
public:
    __aicore__ inline Record(GM_ADDR base, uint64_t word) : start_(base + 4 * word) {}
    __aicore__ inline Record From(uint32_t word) const { return Record(start_, word); }
    __aicore__ inline uint32_t Word(uint32_t word) const { return Get<uint32_t>(word); }
    __aicore__ inline float Number(uint32_t word) const { return Get<float>(word); }
    __aicore__ inline uint64_t Address(uint32_t word) const { return Get<uint64_t>(word); }

    template <typename T>
    __aicore__ inline T Get(uint32_t word) const {
        GlobalTensor<T> field;
        field.SetGlobalBuffer(reinterpret_cast<__gm__ T *>(start_ + 4 * word));
        return field.GetValue(0);
    }

private:
    GM_ADDR start_;
};

__aicore__ inline GM_ADDR At(uint64_t address) { return reinterpret_cast<GM_ADDR>(address); }

__aicore__ inline uint32_t Least(uint32_t a, uint32_t b) { return a < b ? a : b; }

// Fetch copies exactly count elements from any address, and returns them ready for the vector unit.
template <typename T>
__aicore__ inline LocalTensor<T> Fetch(TQue<TPosition::VECIN, 1> &queue, uint64_t address, uint32_t count) {
    GlobalTensor<T> source;
    source.SetGlobalBuffer(reinterpret_cast<__gm__ T *>(At(address)));
    LocalTensor<T> local = queue.AllocTensor<T>();
    DataCopyExtParams extent{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
    DataCopyPadExtParams<T> padding{false, 0, 0, 0};
    DataCopyPad(local, source, extent, padding);
    queue.EnQue(local);
    return queue.DeQue<T>();
}

// Store copies exactly count elements out, and gives the buffer back.
template <typename T>
__aicore__ inline void Store(TQue<TPosition::VECOUT, 1> &queue, LocalTensor<T> local, GM_ADDR address, uint32_t count) {
    GlobalTensor<T> target;
    target.SetGlobalBuffer(reinterpret_cast<__gm__ T *>(address));
    queue.EnQue(local);
    LocalTensor<T> ready = queue.DeQue<T>();
    DataCopyExtParams extent{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
    DataCopyPad(target, ready, extent);
    queue.FreeTensor(ready);
}

__aicore__ inline LocalTensor<uint8_t> FetchBits(TQue<TPosition::VECIN, 1> &queue, uint64_t address, uint32_t tokens) {
    return Fetch<uint8_t>(queue, address, (tokens + 7) / 8);
}

// Keep leaves the elements whose bit is 1, and sets the others to a value.
__aicore__ inline void Keep(const LocalTensor<float> &to, const LocalTensor<uint8_t> &bits, const LocalTensor<float> &from,
                            float otherwise, uint32_t count) {
    Select(to, bits, from, otherwise, SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
}
}  // namespace draftgate
