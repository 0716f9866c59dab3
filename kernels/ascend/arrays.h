// The caller's arrays, as internal/step describes them. The host has checked their types and shapes, but has seen none
// of their elements.
#pragma once
#include "global.h"

namespace draftgate {

struct Array {
    uint64_t address;
    int64_t rows;
    int64_t width;
    // stride is in elements.
    int64_t stride;
    // type is 0 for an array that was not given.
    uint32_t type;
};

DEVICE bool IsGiven(const Array &array) { return array.type != 0; }

DEVICE uint64_t RowAt(const Array &array, int64_t row) { return array.address + row * array.stride * SizeOf(array.type); }

// Holds reports whether an array has so many rows from the first on.
DEVICE bool Holds(const Array &array, int64_t first, int64_t count) {
    return count == 0 || (first >= 0 && first + count <= array.rows);
}

// ReadInteger makes one that needs more than 32 bits the nearest that does not, which no slot, token or row can be.
DEVICE int32_t ReadInteger(const Array &array, int64_t row, int64_t column = 0) {
    if (array.type == kInt32) {
        return ReadNumber<int32_t>(RowAt(array, row), column);
    }
    constexpr int64_t kMost = 0x7fffffff;
    return static_cast<int32_t>(Greater(-kMost, Lesser(ReadNumber<int64_t>(RowAt(array, row), column), kMost)));
}

// IsSet reads a vector of flags, which are all set if it was not given.
DEVICE bool IsSet(const Array &flags, int64_t row) { return !IsGiven(flags) || ReadInteger(flags, row) != 0; }

// ListedBefore reports whether an earlier entry of a vector is the same as this one.
DEVICE bool ListedBefore(const Array &vector, int64_t entry) {
    int32_t number = ReadInteger(vector, entry);
    for (int64_t earlier = 0; earlier < entry; earlier++) {
        if (ReadInteger(vector, earlier) == number) {
            return true;
        }
    }
    return false;
}

// WriteRow writes a whole row, if the array was given: so many integers, and then -1, or -inf in an array of floats.
DEVICE void WriteRow(OutQueue &queue, const Array &array, int64_t row, const int32_t *integers, uint32_t count) {
    constexpr int64_t kElementsAtOnce = 512;
    int32_t padding = array.type == kFloat32 ? static_cast<int32_t>(BitsOf(-kInfinity)) : -1;
    uint32_t elementWords = SizeOf(array.type) / sizeof(int32_t);
    for (int64_t first = 0; first < array.width; first += kElementsAtOnce) {
        uint32_t elements = static_cast<uint32_t>(Lesser(kElementsAtOnce, array.width - first));
        LocalTensor<int32_t> words = queue.AllocTensor<int32_t>();
        Duplicate(words, padding, elements * elementWords);
        for (uint32_t i = 0; i < elements && first + i < count; i++) {
            int32_t integer = integers[first + i];
            words.SetValue(i * elementWords, integer);
            if (array.type == kInt64 && integer >= 0) {
                words.SetValue(i * elementWords + 1, 0);
            }
        }
        Store(queue, words, RowAt(array, row) + first * SizeOf(array.type), elements * elementWords);
    }
}

DEVICE void WriteInteger(OutQueue &queue, const Array &vector, int64_t row, int32_t integer) {
    WriteRow(queue, vector, row, &integer, 1);
}
}  // namespace draftgate
