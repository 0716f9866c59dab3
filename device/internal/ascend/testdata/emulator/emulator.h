// What the stand-in ACL and the emulated kernels share. All of this folder is test code.
#pragma once
#include <cstdint>
#include <functional>

namespace emulator {

// Fail prints "emulator: " and the message, and ends the process.
[[noreturn]] void Fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Launch queues a kernel on a stream. When that is waited for, its blocks run in a shuffled order.
void Launch(void *stream, uint32_t blocks, std::function<void()> kernel);

struct Core {
    int64_t block, blocks;
    uint32_t bufferBytes;
    // sumOrder differs from launch to launch.
    uint64_t sumOrder;
    bool roundsBadly;
};
const Core &CurrentCore();

// Global returns the host memory behind device addresses, after checking the access.
uint8_t *Global(uint64_t address, uint64_t bytes, bool writing);

// The stand-in compiler turns kernel<<<blocks, nullptr, stream>>>(args) into Launcher(kernel, blocks, nullptr, stream)(args).
template <typename... Parameters>
auto Launcher(void (*kernel)(Parameters...), uint32_t blocks, std::nullptr_t, void *stream) {
    return [=](Parameters... arguments) { Launch(stream, blocks, [=] { kernel(arguments...); }); };
}
}  // namespace emulator
