// Reading and writing global memory.
//
// The scalar unit reads through a cache, which is emptied between launches. It never writes: its cache would write
// whole lines back, over the words of other cores. Every result leaves through a queue instead.
#pragma once
#include "scalars.h"

namespace draftgate {

using InQueue = TQue<TPosition::VECIN, 1>;
using OutQueue = TQue<TPosition::VECOUT, 1>;

template <typename T>
DEVICE GlobalTensor<T> GlobalAt(uint64_t address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T *>(address));
    return tensor;
}

// ReadNumber returns an element of an array of numbers.
template <typename T>
DEVICE T ReadNumber(uint64_t array, uint64_t index = 0) {
    return GlobalAt<T>(array).GetValue(index);
}

// Words lets a record move eight bytes at a time.
template <typename Record>
union Words {
    static constexpr uint32_t kCount = sizeof(Record) / sizeof(uint64_t);
    static_assert(sizeof(Record) % sizeof(uint64_t) == 0, "a record is a whole number of words");
    Record record;
    uint64_t words[kCount];
};

// Read returns an element of an array of records.
template <typename Record>
DEVICE Record Read(uint64_t array, uint64_t index = 0) {
    Words<Record> both;
    GlobalTensor<uint64_t> source = GlobalAt<uint64_t>(array + index * sizeof(Record));
    for (uint32_t i = 0; i < Words<Record>::kCount; i++) {
        both.words[i] = source.GetValue(i);
    }
    return both.record;
}

// Fetch copies exactly count elements from any address, and returns them ready for the vector unit. The caller frees them.
template <typename T>
DEVICE LocalTensor<T> Fetch(InQueue &queue, uint64_t address, uint32_t count) {
    LocalTensor<T> local = queue.AllocTensor<T>();
    DataCopyExtParams extent{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
    DataCopyPadExtParams<T> padding{false, 0, 0, 0};
    DataCopyPad(local, GlobalAt<T>(address), extent, padding);
    queue.EnQue(local);
    return queue.DeQue<T>();
}

DEVICE LocalTensor<uint8_t> FetchBits(InQueue &queue, uint64_t address, uint32_t tokens) {
    return Fetch<uint8_t>(queue, address, (tokens + 7) / 8);
}

// Store copies exactly count elements out of a tensor that came from the queue, and gives that back.
template <typename T>
DEVICE void Store(OutQueue &queue, LocalTensor<T> local, uint64_t address, uint32_t count) {
    queue.EnQue(local);
    LocalTensor<T> ready = queue.DeQue<T>();
    DataCopyExtParams extent{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
    DataCopyPad(GlobalAt<T>(address), ready, extent);
    queue.FreeTensor(ready);
}

// Put sets an element of an array of records that is on its way out.
template <typename Record>
DEVICE void Put(const LocalTensor<uint32_t> &array, uint32_t index, const Record &record) {
    Words<Record> both;
    both.record = record;
    for (uint32_t i = 0; i < Words<Record>::kCount; i++) {
        uint32_t at = 2 * (index * Words<Record>::kCount + i);
        array.SetValue(at, static_cast<uint32_t>(both.words[i]));
        array.SetValue(at + 1, static_cast<uint32_t>(both.words[i] >> 32));
    }
}

// Write sets an element of an array of records.
template <typename Record>
DEVICE void Write(OutQueue &queue, uint64_t array, uint64_t index, const Record &record) {
    LocalTensor<uint32_t> local = queue.AllocTensor<uint32_t>();
    Put(local, 0, record);
    Store(queue, local, array + index * sizeof(Record), sizeof(Record) / sizeof(uint32_t));
}

DEVICE void WriteWord(OutQueue &queue, uint64_t address, uint32_t word) {
    LocalTensor<uint32_t> local = queue.AllocTensor<uint32_t>();
    local.SetValue(0, word);
    Store(queue, local, address, 1);
}

// Keep leaves the elements whose bit is 1, and sets the others to a value.
DEVICE void Keep(const LocalTensor<float> &to, const LocalTensor<uint8_t> &bits, const LocalTensor<float> &from,
                 float otherwise, uint32_t count) {
    Select(to, bits, from, otherwise, SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
}
}  // namespace draftgate
