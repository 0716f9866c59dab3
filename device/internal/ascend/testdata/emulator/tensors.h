// Tensors, buffers and queues, which know the state of every byte.
#pragma once
#include <cstring>
#include <deque>
#include <memory>
#include <type_traits>
#include <vector>

#include "emulator.h"

#define __global__
#define __aicore__
#define __vector__
#define __gm__
#define GM_ADDR uint8_t *

using half = _Float16;
struct bfloat16_t {
    uint16_t bits;
};

namespace AscendC {
using emulator::Fail;

inline int64_t GetBlockIdx() { return emulator::CurrentCore().block; }
inline int64_t GetBlockNum() { return emulator::CurrentCore().blocks; }

enum class TPosition { VECIN, VECOUT, VECCALC };

// A Buffer is a part of the unified buffer. Every use of one is checked against its ends.
struct Buffer {
    enum State { Free, Allocated, Queued, Dequeued };
    Buffer(TPosition at, uint32_t size, uint8_t *start, uint8_t *marks)
        : position(at), bytes(size), data(start), written(marks) {
        memset(written, 0, bytes);
    }

    // Only the unit that holds a queue's buffer may touch it.
    bool HeldByCompute() const {
        if (position == TPosition::VECCALC) return true;
        return state == (position == TPosition::VECIN ? Dequeued : Allocated);
    }

    void FinishCopies() {
        for (auto &copy : copies) copy();
        copies.clear();
    }

    TPosition position;
    State state = Free;
    uint32_t bytes;
    uint8_t *data;
    // written is 1 for each byte that holds something.
    uint8_t *written;
    // copies run only at the hand-off that orders them on the chip.
    std::vector<std::function<void()>> copies;
};

template <typename T>
class LocalTensor {
public:
    LocalTensor() = default;
    LocalTensor(Buffer *in, uint64_t at) : buffer(in), offset(at) {}
    LocalTensor operator[](uint32_t index) const { return {buffer, offset + uint64_t{index} * sizeof(T)}; }
    template <typename U>
    LocalTensor<U> ReinterpretCast() const {
        return {buffer, offset};
    }

    T GetValue(uint32_t index) const {
        emulator::CurrentCore().counters->scalarAccesses++;
        LocalTensor element = (*this)[index];
        return *element.Reading("GetValue", 1, false);
    }
    void SetValue(uint32_t index, T value) const {
        emulator::CurrentCore().counters->scalarAccesses++;
        LocalTensor element = (*this)[index];
        *element.Writing("SetValue", 1, false) = value;
    }

    // The rest is the emulator's own.
    T *Span(const char *what, uint64_t count, bool aligned) const {
        if (buffer == nullptr) Fail("%s: a tensor has no buffer", what);
        if (count == 0) Fail("%s: a count of 0 is no guaranteed no-op", what);
        if (aligned && offset % 32 != 0) Fail("%s: an operand is not aligned to 32 bytes", what);
        if (offset + count * sizeof(T) > buffer->bytes) Fail("%s: an operand overruns its buffer", what);
        return reinterpret_cast<T *>(buffer->data + offset);
    }
    void CheckWritten(const char *what, uint64_t count) const {
        if (memchr(&buffer->written[offset], 0, count * sizeof(T)))
            Fail("%s: reads unified buffer that nothing wrote", what);
    }
    const T *Reading(const char *what, uint64_t count, bool aligned = true) const {
        T *span = Computing(what, count, aligned);
        CheckWritten(what, count);
        return span;
    }
    T *Writing(const char *what, uint64_t count, bool aligned = true) const {
        T *span = Computing(what, count, aligned);
        memset(&buffer->written[offset], 1, count * sizeof(T));
        return span;
    }

    Buffer *buffer = nullptr;
    uint64_t offset = 0;

private:
    T *Computing(const char *what, uint64_t count, bool aligned) const {
        T *span = Span(what, count, aligned);
        if (!buffer->HeldByCompute()) Fail("%s: uses a queue's tensor on the wrong side of its hand-off", what);
        return span;
    }
};

template <typename T>
class GlobalTensor {
public:
    void SetGlobalBuffer(T *start) { address = reinterpret_cast<uint64_t>(start); }
    T GetValue(uint64_t index) const {
        if (address % sizeof(T) != 0) Fail("GlobalTensor::GetValue: the address is not aligned to its element");
        emulator::CurrentCore().counters->scalarAccesses++;
        T value;
        memcpy(&value, emulator::Global(address + index * sizeof(T), sizeof(T), false), sizeof(T));
        return value;
    }
    void SetValue(uint64_t, T) { Fail("GlobalTensor::SetValue writes back whole cache lines, over other cores' words"); }

    uint64_t address = 0;
};

template <TPosition position, int depth>
class TQue {
public:
    ~TQue() {
        for (auto &buffer : buffers) {
            if (buffer->state != Buffer::Free) Fail("a kernel ends without freeing a queue's tensor");
        }
    }
    template <typename T>
    LocalTensor<T> AllocTensor() {
        for (size_t tried = 0; tried < buffers.size(); tried++) {
            Buffer *buffer = buffers[next_].get();
            next_ = (next_ + 1) % buffers.size();
            if (buffer->state == Buffer::Free) {
                buffer->state = Buffer::Allocated;
                memset(buffer->written, 0, buffer->bytes);
                return {buffer, 0};
            }
        }
        Fail("AllocTensor: the queue has no free buffer");
    }
    template <typename T>
    void EnQue(const LocalTensor<T> &tensor) {
        if (Own(tensor)->state != Buffer::Allocated || queued_.size() == depth)
            Fail("EnQue: the tensor is not newly allocated, or the queue is full");
        tensor.buffer->state = Buffer::Queued;
        queued_.push_back(tensor.buffer);
    }
    template <typename T>
    LocalTensor<T> DeQue() {
        if (queued_.empty()) Fail("DeQue: the queue is empty");
        Buffer *buffer = queued_.front();
        queued_.pop_front();
        buffer->FinishCopies();
        buffer->state = Buffer::Dequeued;
        return {buffer, 0};
    }
    template <typename T>
    void FreeTensor(LocalTensor<T> &tensor) {
        if (Own(tensor)->state != Buffer::Dequeued) Fail("FreeTensor: the tensor has not been through its queue");
        tensor.buffer->FinishCopies();
        tensor.buffer->state = Buffer::Free;
    }

    std::vector<std::unique_ptr<Buffer>> buffers;

private:
    template <typename T>
    Buffer *Own(const LocalTensor<T> &tensor) const {
        for (auto &buffer : buffers) {
            if (buffer.get() == tensor.buffer && tensor.offset == 0) return tensor.buffer;
        }
        Fail("the tensor belongs to another queue");
    }

    std::deque<Buffer *> queued_;
    size_t next_ = 0;
};

template <TPosition position>
struct TBuf {
    template <typename T>
    LocalTensor<T> Get() {
        return {buffer.get(), 0};
    }
    std::unique_ptr<Buffer> buffer;
};

class TPipe {
public:
    template <TPosition position, int depth>
    void InitBuffer(TQue<position, depth> &queue, uint8_t count, uint32_t bytes) {
        for (uint8_t i = 0; i < count; i++) queue.buffers.push_back(Take(position, bytes));
    }
    template <TPosition position>
    void InitBuffer(TBuf<position> &holder, uint32_t bytes) {
        holder.buffer = Take(position, bytes);
    }

private:
    std::unique_ptr<Buffer> Take(TPosition position, uint32_t bytes) {
        bytes = (bytes + 31) / 32 * 32;
        used_ += bytes;
        count_++;
        // Select takes the top of the buffer for itself.
        uint32_t limit = emulator::CurrentCore().bufferBytes - 8192;
        if (used_ > limit) Fail("InitBuffer: more than %u KiB of unified buffer", limit >> 10);
        if (count_ > 64) Fail("InitBuffer: more than 64 buffers");
        // The cores of an NPU take turns, under its lock, so they can all use the same memory.
        uint8_t *start = emulator::CurrentCore().memory + (used_ - bytes);
        return std::make_unique<Buffer>(position, bytes, start, start + emulator::CurrentCore().bufferBytes);
    }

    uint64_t used_ = 0;
    uint64_t count_ = 0;
};
}  // namespace AscendC
