// The step's variables in shared memory.
//
// From Hopper on, the address of a __shared__ variable depends on the block's place in a cluster, and the compiler
// reads that from a slow register before nearly every use. The step has no clusters, and its short serial stretches
// spent a quarter of their time on those reads. So it has no such variable. It lays out the launch's dynamic shared
// memory itself, and each address is a constant.
#pragma once

#include "instructions.cuh"

// FixedSharedBytes holds the variables. The nodes and the stage follow them.
constexpr u32 FixedSharedBytes = 49040;

// shared_end<i> is where the i-th variable ends.
template <int index>
constexpr u32 shared_end = 0;

// SHARED(name, Type) defines name(), which returns the block's variable.
#define SHARED(name, ...) SHARED_AT(__COUNTER__, name, __VA_ARGS__)

#define SHARED_AT(index, name, ...)                                                                          \
  using name##_type = __VA_ARGS__;                                                                           \
  constexpr u32 name##_offset = (shared_end<index - 1> + alignof(name##_type) - 1) & -alignof(name##_type); \
  template <>                                                                                                \
  constexpr u32 shared_end<index> = name##_offset + sizeof(name##_type);                                     \
  static_assert(shared_end<index> <= FixedSharedBytes, "FixedSharedBytes is too small");                     \
  INLINE name##_type& name() { return *reinterpret_cast<name##_type*>(own_shared() + name##_offset); }
