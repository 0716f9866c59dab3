// Binary search in the lists of a slot, which are by rising token.
#pragma once

#include "launch.cuh"
#include "shared.cuh"

INLINE int token_of(int token) { return token; }

template <class Entry>
INLINE int token_of(const Entry& entry) {
  return entry.token;
}

// first_from returns the index of the first entry whose token is not below the one given.
template <class Entry>
INLINE u32 first_from(List<Entry> list, int token) {
  u32 low = 0;
  for (u32 high = list.count; low < high;) {
    const u32 middle = (low + high) / 2;
    if (token_of(list.at[middle]) < token) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// find returns a token's entry, or null.
template <class Entry>
INLINE Entry* find(List<Entry> list, int token) {
  const u32 i = first_from(list, token);
  return i < list.count && token_of(list.at[i]) == token ? list.at + i : nullptr;
}
