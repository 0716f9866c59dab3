// What compiled kernels call in the emulator.
#pragma once

#include <cstddef>
#include <cstdint>

struct uint3 {
  unsigned x, y, z;
};

namespace emulator {

// Kernel is an entry point, and the size of each of its parameters.
struct Kernel {
  const char* name;
  void (*call)(void** parameters);
  const size_t* parameter_bytes;
  size_t parameters;
};

bool add_kernel(Kernel kernel);

// Exchange holds what each lane of a warp has brought to a collective operation, such as a shuffle, and takes from it.
struct Exchange {
  uint64_t value[32], result[32];
  uint32_t operand[32];
};

// A Combine sets the results of the lanes that take part.
using Combine = void (*)(Exchange& exchange, uint32_t lanes);

// collective waits for the lanes in the mask, and returns this lane's result.
uint64_t collective(uint32_t mask, uint64_t value, uint32_t operand, Combine combine);
void warp_barrier(uint32_t mask);

// Votes counts the threads that came to a barrier, and those of them whose predicate held.
struct Votes {
  uint32_t threads, held;
};

Votes block_barrier(bool predicate, int line);

// pause lets other threads run, and other blocks too.
void pause();

void check_atomic(const volatile void* at, size_t bytes);
char* dynamic_shared();
// shared_base is the origin of the 32-bit addresses of shared memory.
char* shared_base();

// fault ends the running kernel, and leaves its card with an error.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char* format, ...);

// Memory that nothing has written holds this, which is a NaN in each float type and a huge number as an integer.
constexpr uint32_t Poison = 0x7fb57fb5;

}  // namespace emulator
