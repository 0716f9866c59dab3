// Copies between global memory and the unified buffer.
#pragma once
#include "tensors.h"

namespace AscendC {

struct DataCopyExtParams {
    uint16_t blockCount;
    uint32_t blockLen;
    uint32_t srcStride;
    uint32_t dstStride;
    uint32_t rsv;
};

template <typename T>
struct DataCopyPadExtParams {
    bool isPad;
    uint8_t leftPadding;
    uint8_t rightPadding;
    T paddingValue;
};

// CopiedElements checks a copy against the buffer's side of it, and returns its length.
template <typename T>
uint64_t CopiedElements(const LocalTensor<T> &local, const DataCopyExtParams &extent, TPosition position,
                        Buffer::State state) {
    if (extent.blockCount != 1) Fail("DataCopyPad: only one block is emulated");
    if (extent.blockLen % sizeof(T) != 0 || extent.blockLen > 2097151)
        Fail("DataCopyPad: the length is too great, or no whole number of elements");
    local.Span("DataCopyPad", extent.blockLen / sizeof(T), true);
    if (local.buffer->position != position || local.buffer->state != state)
        Fail("DataCopyPad: no queue's hand-off orders this copy");
    emulator::CurrentCore().counters->coreBytes += extent.blockLen;
    return extent.blockLen / sizeof(T);
}

// The chip fills the rest of the last 32 bytes with the first element. Here that rest counts as unwritten.
template <typename T>
void DataCopyPad(const LocalTensor<T> &to, const GlobalTensor<T> &from, const DataCopyExtParams &extent,
                 const DataCopyPadExtParams<T> &padding) {
    if (padding.isPad || padding.leftPadding != 0 || padding.rightPadding != 0) Fail("DataCopyPad: padding is not emulated");
    uint64_t bytes = CopiedElements(to, extent, TPosition::VECIN, Buffer::Allocated) * sizeof(T);
    if (!to.buffer->copies.empty()) Fail("DataCopyPad: two copies into one buffer need a barrier");
    to.buffer->copies.push_back([=] {
        memcpy(to.buffer->data + to.offset, emulator::Global(from.address, bytes, false), bytes);
        memset(&to.buffer->written[to.offset], 1, bytes);
    });
}

template <typename T>
void DataCopyPad(const GlobalTensor<T> &to, const LocalTensor<T> &from, const DataCopyExtParams &extent) {
    uint64_t count = CopiedElements(from, extent, TPosition::VECOUT, Buffer::Dequeued);
    uint64_t bytes = count * sizeof(T);
    from.CheckWritten("DataCopyPad", count);
    from.buffer->copies.push_back(
        [=] { memcpy(emulator::Global(to.address, bytes, true), from.buffer->data + from.offset, bytes); });
}

template <typename T>
DataCopyExtParams WholeBlocks(uint32_t count) {
    if (count * sizeof(T) % 32 != 0) Fail("DataCopy: the chip would drop the remainder of 32 bytes");
    return {1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
}

template <typename T>
void DataCopy(const LocalTensor<T> &to, const GlobalTensor<T> &from, uint32_t count) {
    DataCopyPad(to, from, WholeBlocks<T>(count), {});
}

template <typename T>
void DataCopy(const GlobalTensor<T> &to, const LocalTensor<T> &from, uint32_t count) {
    DataCopyPad(to, from, WholeBlocks<T>(count));
}
}  // namespace AscendC
