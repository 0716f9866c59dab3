// What the stand-in ACL and the emulated kernels share. All of this folder is test code.
#pragma once
#include <cstdint>
#include <functional>

namespace emulator {

// Fail prints "emulator: " and the message, and ends the process.
[[noreturn]] void Fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Launch queues a kernel on a stream. When that is waited for, its blocks run in a shuffled order.
// Like the real launch it returns nothing: a refusal is left for aclrtGetLastError.
void Launch(void *stream, uint32_t blocks, std::function<void()> kernel);

// Counters say how much work an NPU has been given. They count events, and say nothing of time.
struct Counters {
    uint64_t launches;
    // waits counts the calls that block the host until the device has done something.
    uint64_t waits;
    // hostBytes crossed between host and device, and coreBytes between global memory and a core's buffer.
    uint64_t hostBytes;
    uint64_t coreBytes;
    // instructions counts calls of the vector unit, and vectors the pieces of 256 bytes that those work on.
    uint64_t instructions;
    uint64_t vectors;
    // scalarAccesses counts single elements that the scalar unit reads or writes, in either memory.
    uint64_t scalarAccesses;
};

// Core is the core that the calling thread stands for.
struct Core {
    int64_t block;
    int64_t blocks;
    uint32_t bufferBytes;
    // memory has the unified buffer, and then as many bytes for the emulator to mark which of those are written.
    uint8_t *memory;
    bool is950;
    // sumOrder differs from launch to launch.
    uint64_t sumOrder;
    bool roundsBadly;
    Counters *counters;
};
const Core &CurrentCore();

// Global returns the host memory behind device addresses, after checking the access.
uint8_t *Global(uint64_t address, uint64_t bytes, bool writing);

// The stand-in compiler turns kernel<<<blocks, 0, stream>>>(args) into Launcher(kernel, blocks, 0, stream)(args).
// The second argument is a count of bytes, so nullptr does not compile.
template <typename... Parameters>
auto Launcher(void (*kernel)(Parameters...), uint32_t blocks, uint32_t dynamicBufferBytes, void *stream) {
    if (dynamicBufferBytes != 0) Fail("a launch with a dynamic buffer is not emulated");
    return [=](Parameters... arguments) { Launch(stream, blocks, [=] { kernel(arguments...); }); };
}
}  // namespace emulator
