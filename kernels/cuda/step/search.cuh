// Binary search in the sorted lists of a slot.
#pragma once

#include "instructions.cuh"
#include "launch.cuh"

INLINE int token_of(int token) { return token; }

template <class Entry>
INLINE int token_of(const Entry& entry) {
  return entry.token;
}

// first_from returns the index of the first entry whose token is not below the one given, in a list by rising token.
template <class Entry>
INLINE u32 first_from(const Entry* entries, u32 count, int token) {
  u32 low = 0;
  for (u32 high = count; low < high;) {
    const u32 middle = (low + high) / 2;
    if (token_of(entries[middle]) < token) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}
