// The check of each access that a kernel makes. Kernels are compiled with g++'s thread sanitizer and some of its
// undefined-behaviour checks, but are linked to the functions here in place of the sanitizers' libraries.
#pragma once

#include <dlfcn.h>

#include <map>

#include "threads.h"

extern "C" char __ehdr_start[], _end[];

namespace emulator {

enum class Origin { Device, Imported, HostAllocated, HostRegistered };

// Region is memory that kernels may use.
struct Region {
  char* start;
  size_t bytes;
  Origin origin;
  // card is the only one that reaches the region, or -1 if they all do.
  int card;

  bool holds(const void* at, size_t size) const {
    const size_t offset = static_cast<const char*>(at) - start;
    return offset < bytes && size <= bytes - offset;
  }
  bool on_host() const { return origin == Origin::HostAllocated || origin == Origin::HostRegistered; }
};

std::map<const void*, Region> regions;
// recent spares most accesses the search. Each launch empties it.
Region recent[4];

inline Region* region_of(const void* at, size_t bytes = 1) {
  auto after = regions.upper_bound(at);
  if (after == regions.begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return region.holds(at, bytes) ? &region : nullptr;
}

// source_of names the lines of a kernel's source that hold an instruction, innermost first.
inline std::string source_of(const void* instruction) {
  Dl_info library;
  dladdr(instruction, &library);
  char text[4200];
  // The address is the one that a call returns to, so the call itself lies just before it.
  const ptrdiff_t offset = static_cast<const char*>(instruction) - __ehdr_start - 1;
  snprintf(text, sizeof text, "addr2line -i -s -e '%s' %#tx", library.dli_fname, offset);
  std::string lines;
  if (FILE* output = popen(text, "r")) {
    while (fgets(text, sizeof text, output)) lines += " " + std::string(text, strcspn(text, " \n"));
    pclose(output);
  }
  return lines;
}

enum Access { Read, Write, Atomic };
constexpr const char* AccessNames[] = {"a read", "a write", "an atomic"};

// Touch records who has made one kind of access to a byte of shared memory, and when.
struct Touch {
  uint32_t epoch;
  uint16_t warp_barriers;
  uint8_t warp, lane;
};

constexpr uint8_t SeveralLanes = 32;

// The touches of each byte of shared memory, by kind. The first bytes of the words lie together, as they are used most.
const size_t shared_words = (static_shared_end - dynamic_shared_begin) / 4;
Touch (*const touches)[3] = static_cast<Touch (*)[3]>(calloc(4 * shared_words, sizeof *touches));

[[noreturn]] __attribute__((noinline)) void report_race(Access access, Access earlier, int warp, const void* instruction) {
  fault("a race in shared memory: %s follows %s by another thread, of warp %d, with no barrier between them, at%s",
        AccessNames[access], AccessNames[earlier], warp, source_of(instruction).c_str());
}

// check_race faults if another thread has touched the same bytes since the last barrier, unless both only read or both
// were atomic. Of a wide access it follows every fourth byte, so it misses a race with part of a word only.
__attribute__((always_inline)) inline void check_race(size_t offset, size_t bytes, Access access, const void* instruction) {
  const Thread& thread = *running.thread;
  const Touch now = {running.block->epoch, running.block->warps[thread.warp].barriers, thread.warp, thread.lane};
  auto unordered = [&](const Touch& t) {
    return t.epoch == now.epoch && (t.warp != now.warp || t.warp_barriers == now.warp_barriers);
  };
  auto foreign = [&](const Touch& t) { return t.warp != now.warp || t.lane != now.lane; };
  for (size_t at = offset; at < offset + bytes; at += 4) {
    Touch(&earlier)[3] = touches[at % 4 * shared_words + at / 4];
#pragma GCC unroll 3
    for (int other = Read; other <= Atomic; other++) {
      const bool conflicts = other != access || access == Write;
      if (conflicts && unordered(earlier[other]) && foreign(earlier[other])) {
        report_race(access, Access(other), earlier[other].warp, instruction);
      }
    }
    // Another warp's record is kept, since that warp has run to the barrier and this one has more to do.
    Touch& own = earlier[access];
    if (!unordered(own)) {
      own = now;
    } else if (foreign(own)) {
      own.lane = SeveralLanes;
    }
  }
}

__attribute__((noinline)) void check_slowly(const char* at, size_t bytes, Access access, const void* instruction) {
  const Region* region = region_of(at, bytes);
  if (!region || (region->card >= 0 && region->card != running.launch->card)) {
    fault("%s of %zu bytes at %p is outside the card's memory, at%s", AccessNames[access], bytes, at,
          source_of(instruction).c_str());
  }
  static unsigned turn;
  recent[turn++ % std::size(recent)] = *region;
}

__attribute__((always_inline)) inline void check(const void* address, size_t bytes, Access access, const void* instruction) {
  const char* at = static_cast<const char*>(address);
  if (!running.thread || size_t(at - running.thread->stack) < StackBytes) return;
  if (at >= __ehdr_start && at < _end) {
    const size_t offset = at - dynamic_shared_begin;
    if (at >= dynamic_shared_begin && at < static_shared_end) {
      if (at < static_shared_begin && offset + bytes > running.launch->shared_bytes) {
        fault("%s is outside the %zu bytes of dynamic shared memory, at%s", AccessNames[access], running.launch->shared_bytes,
              source_of(instruction).c_str());
      }
      return check_race(offset, bytes, access, instruction);
    }
    if (access == Read) return;  // a constant or a parameter
  }
  for (const Region& region : recent) {
    if (region.holds(at, bytes)) return;
  }
  check_slowly(at, bytes, access, instruction);
}

void check_atomic(const volatile void* at, size_t bytes) {
  check(const_cast<const void*>(at), bytes, Atomic, __builtin_return_address(0));
}

struct SourceLocation {
  const char* file;
  uint32_t line;
};

}  // namespace emulator

#define CHECK(name, bytes, access) \
  extern "C" void __tsan_##name(void* at) { emulator::check(at, bytes, emulator::access, __builtin_return_address(0)); }
#define CHECKS_OF_SIZE(bytes)                                                                \
  CHECK(read##bytes, bytes, Read) CHECK(write##bytes, bytes, Write)                          \
  CHECK(volatile_read##bytes, bytes, Atomic) CHECK(volatile_write##bytes, bytes, Atomic)

CHECKS_OF_SIZE(1) CHECKS_OF_SIZE(2) CHECKS_OF_SIZE(4) CHECKS_OF_SIZE(8) CHECKS_OF_SIZE(16)

#define UNDEFINED(name, what) \
  extern "C" void __ubsan_handle_##name(const emulator::SourceLocation* at) { \
    emulator::fault(what ", at %s:%u", at->file, at->line); \
  }

UNDEFINED(type_mismatch_v1, "an access is misaligned")
UNDEFINED(out_of_bounds, "an index is outside its array")
UNDEFINED(shift_out_of_bounds, "a shift is as wide as its operand, or negative")
UNDEFINED(divrem_overflow, "an integer is divided by zero")

extern "C" {
void __tsan_init() {}
void __tsan_read_range(void* at, size_t bytes) { emulator::check(at, bytes, emulator::Read, __builtin_return_address(0)); }
void __tsan_write_range(void* at, size_t bytes) { emulator::check(at, bytes, emulator::Write, __builtin_return_address(0)); }
}
