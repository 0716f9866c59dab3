// A stand-in for libacl_rt.so, with two NPUs. npu.h lists the variables that set it.
#include <signal.h>
#include <sys/mman.h>

#include <cstdarg>
#include <cstdio>
#include <numeric>
#include <string>
#include <utility>

#include "accesses.h"
#include "npu.h"

using namespace emulator;

namespace {
constexpr int kHostToDevice = 1;
constexpr int kDeviceToHost = 2;

Npu npus[2];

// The context and the last error belong to a thread, as in ACL.
thread_local Npu *current;
thread_local int lastError;
thread_local std::string errorText;

thread_local Core core;
thread_local Accesses accesses;

int Error(int code, const char *text) {
    lastError = code;
    errorText = std::string("EE1001: ") + text + "\n    [stand-in]";
    return code;
}

template <typename Call>
int InContext(Call call) {
    if (current == nullptr) return Error(kNoContext, "this thread has no context");
    std::lock_guard<std::mutex> held(current->lock);
    return call(*current);
}

template <typename Call>
int OnStream(void *handle, Call call) {
    return InContext([&](Npu &npu) {
        auto found = npu.streams.find(handle);
        if (found == npu.streams.end()) return Error(kForeignStream, "the stream is another context's");
        return call(npu, *found->second);
    });
}

template <typename Call>
int OnEvent(void *handle, Call call) {
    return InContext([&](Npu &npu) {
        auto found = npu.events.find(handle);
        if (found == npu.events.end()) return Error(kBadArgument, "no such event");
        return call(npu, *found->second);
    });
}

bool IsCopy(size_t bytes, size_t room, int kind) {
    return bytes > 0 && bytes <= room && (kind == kHostToDevice || kind == kDeviceToHost);
}

void Copy(Npu &npu, void *to, const void *from, size_t bytes, int kind) {
    npu.counters.hostBytes += bytes;
    if (kind == kHostToDevice) {
        memcpy(npu.Behind(reinterpret_cast<uint64_t>(to), bytes), from, bytes);
        npu.received += bytes;
    } else {
        memcpy(to, npu.Behind(reinterpret_cast<uint64_t>(from), bytes), bytes);
    }
}

void RunBlocks(Npu &npu, uint32_t blocks, const std::function<void()> &kernel) {
    if (npu.Has(kCoreException)) return;
    npu.Scribble();
    std::vector<int64_t> order(blocks);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), npu.random);
    core.blocks = blocks;
    core.bufferBytes = BufferBytes();
    core.memory = npu.coreMemory.data();
    core.is950 = Is950();
    core.sumOrder = npu.random();
    core.roundsBadly = Setting("EMULATED_FAULT", 0) == kWrongSums;
    core.counters = &npu.counters;
    for (int64_t block : order) {
        core.block = block;
        kernel();
    }
    accesses.Check();
}

// Waited counts a wait, and returns what the host learns from it.
int Waited(Npu &npu) {
    npu.counters.waits++;
    return npu.Has(kCoreException) ? Error(kCoreException, "the vector core raised an exception") : 0;
}

struct sigaction previousActions[NSIG];

// CANN's handler writes a trace, puts the previous handler back and raises the signal again. That handler then sees
// a signal that was sent, and no longer a fault that it could recover from.
void TraceAndRaise(int number) {
    sigaction(number, &previousActions[number], nullptr);
    raise(number);
}

__attribute__((constructor)) void TakeOverSignals() {
    const char *setting = getenv("ASCEND_COREDUMP_SIGNAL");
    if (setting != nullptr && strcmp(setting, "none") == 0) return;
    struct sigaction action = {};
    action.sa_handler = TraceAndRaise;
    action.sa_flags = SA_ONSTACK;
    for (int number : {SIGSEGV, SIGBUS, SIGTERM, SIGINT}) sigaction(number, &action, &previousActions[number]);
}
}  // namespace

namespace emulator {
void Fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("emulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    _Exit(70);
}

const Core &CurrentCore() { return core; }

uint8_t *Global(uint64_t address, uint64_t bytes, bool writing) {
    accesses.Add(address, bytes, core.block, writing);
    return current->Behind(address, bytes);
}

void Launch(void *stream, uint32_t blocks, std::function<void()> kernel) {
    if (blocks < 1 || blocks > 65535) Fail("a launch of %u blocks", blocks);
    OnStream(stream, [&](Npu &npu, Stream &on) {
        if (npu.Has(kLaunchRefused)) return Error(kLaunchRefused, "the kernel was not found");
        npu.counters.launches++;
        on.work.push_back([&npu, blocks, kernel] { RunBlocks(npu, blocks, kernel); });
        return 0;
    });
}
}  // namespace emulator

extern "C" {
// emulatorTakeCounters is no part of ACL. It hands a test the counters of an NPU, and sets them to 0.
void emulatorTakeCounters(int ordinal, Counters *counters) {
    std::lock_guard<std::mutex> held(npus[ordinal].lock);
    *counters = std::exchange(npus[ordinal].counters, {});
}

// emulatorScribble is no part of ACL either. From now on these floats of NPU 0 are overwritten before each launch.
void emulatorScribble(uint64_t address, uint64_t floats) {
    std::lock_guard<std::mutex> held(npus[0].lock);
    npus[0].scribbled = address;
    npus[0].scribbledFloats = floats;
}

int aclInit(const char *) {
    static bool called;
    return std::exchange(called, true) ? Error(kRepeatedInit, "repeated init") : 0;
}

const char *aclrtGetSocName() { return Soc(); }

const char *aclGetRecentErrMsg() {
    thread_local std::string taken;
    taken = std::exchange(errorText, "");
    return taken.empty() ? nullptr : taken.c_str();
}

// The code is that of the thread's last call that failed, however long ago, and reading it clears it.
int aclrtGetLastError(int level) {
    constexpr int kThreadLevel = 0;
    return level == kThreadLevel ? std::exchange(lastError, 0) : kBadParameter;
}

int aclrtGetDeviceCount(uint32_t *count) {
    *count = std::size(npus);
    return 0;
}

int aclGetDeviceCapability(uint32_t id, int what, int64_t *value) {
    constexpr int kVectorCores = 1;
    if (what != kVectorCores) return Error(kBadParameter, "no such capability");
    *value = Setting("EMULATED_CORES", 40) + 8 * id;
    return 0;
}

int aclrtSetDevice(int32_t id) {
    if (id < 0 || id > 1) return Error(kBadDevice, "no such device");
    current = &npus[id];
    return InContext([&](Npu &npu) {
        npu.ordinal = id;
        npu.users++;
        // The null handle names the context's default stream.
        npu.streams.try_emplace(nullptr, std::make_shared<Stream>());
        return 0;
    });
}

int aclrtResetDevice(int32_t) {
    return InContext([](Npu &npu) {
        npu.users--;
        size_t held = npu.memory.size() + npu.pinned.size() + npu.streams.size() - 1 + npu.events.size();
        if (npu.users == 0 && held > 0) Fail("memory, a stream or an event is left at reset");
        return 0;
    });
}

int aclrtGetCurrentContext(void **context) {
    return InContext([&](Npu &npu) {
        *context = &npu;
        return 0;
    });
}

int aclrtSetCurrentContext(void *context) {
    if (context != &npus[0] && context != &npus[1]) return Error(kNoContext, "no such context");
    current = static_cast<Npu *>(context);
    return 0;
}

int aclrtCreateStream(void **handle) {
    return InContext([&](Npu &npu) {
        auto stream = std::make_shared<Stream>();
        *handle = stream.get();
        npu.streams[*handle] = stream;
        return 0;
    });
}

int aclrtDestroyStream(void *handle) {
    return OnStream(handle, [&](Npu &npu, Stream &stream) {
        if (!stream.work.empty()) Fail("a stream is destroyed while work is pending");
        npu.streams.erase(handle);
        return 0;
    });
}

int aclrtSynchronizeStream(void *handle) {
    return OnStream(handle, [](Npu &npu, Stream &stream) {
        stream.RunUntil(stream.Queued());
        return Waited(npu);
    });
}

int aclrtSynchronizeDevice() {
    return InContext([](Npu &npu) {
        for (auto &[handle, stream] : npu.streams) stream->RunUntil(stream->Queued());
        return Waited(npu);
    });
}

// Only an event that is made with this flag is promised to follow its stream's progress.
int aclrtCreateEventExWithFlag(void **handle, uint32_t flag) {
    constexpr uint32_t kCaptureStreamProgress = 2;
    return InContext([&](Npu &npu) {
        if (flag != kCaptureStreamProgress) return Error(kUnsupported, "no such event is emulated");
        auto event = std::make_unique<Event>();
        *handle = event.get();
        npu.events[*handle] = std::move(event);
        return 0;
    });
}

int aclrtDestroyEvent(void *handle) {
    return OnEvent(handle, [&](Npu &npu, Event &) {
        npu.events.erase(handle);
        return 0;
    });
}

int aclrtRecordEvent(void *handle, void *stream) {
    return OnEvent(handle, [&](Npu &npu, Event &event) {
        auto found = npu.streams.find(stream);
        if (found == npu.streams.end()) return Error(kForeignStream, "the stream is another context's");
        event = Event{found->second, found->second->Queued()};
        return 0;
    });
}

// The status is 1 for complete, which is the opposite of a stream's.
int aclrtQueryEventStatus(void *handle, int32_t *status) {
    return OnEvent(handle, [&](Npu &, Event &event) {
        *status = event.Complete() ? 1 : 0;
        return 0;
    });
}

// A device address is one that the host cannot touch, and the memory behind it starts as rubbish.
int aclrtMalloc(void **address, size_t bytes, int) {
    return InContext([&](Npu &npu) {
        if (bytes == 0) return Error(kBadParameter, "a size of 0");
        if (npu.Has(kOutOfMemory)) return Error(kOutOfMemory, "out of device memory");
        *address = mmap(nullptr, bytes + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        Allocation &made = npu.memory[reinterpret_cast<uint64_t>(*address)];
        made.bytes = bytes;
        made.data.reset(new uint8_t[bytes]);
        memset(made.data.get(), 0xfb, bytes);
        return 0;
    });
}

// Freeing waits for no stream. Work that is still pending then fails as it touches the memory, whose addresses are
// never given out again.
int aclrtFree(void *address) {
    return InContext([&](Npu &npu) {
        auto found = npu.memory.find(reinterpret_cast<uint64_t>(address));
        if (found == npu.memory.end()) return Error(kBadArgument, "no such allocation");
        npu.memory.erase(found);
        return 0;
    });
}

int aclrtMallocHost(void **address, size_t bytes) {
    return InContext([&](Npu &npu) {
        *address = aligned_alloc(64, (bytes + 63) / 64 * 64);
        npu.pinned[reinterpret_cast<uint64_t>(*address)] = bytes;
        return 0;
    });
}

int aclrtFreeHost(void *address) {
    return InContext([&](Npu &npu) {
        if (npu.pinned.erase(reinterpret_cast<uint64_t>(address)) == 0) return Error(kBadArgument, "no such allocation");
        free(address);
        return 0;
    });
}

// A synchronous copy blocks the host, and is ordered with no stream.
int aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, int kind) {
    return InContext([&](Npu &npu) {
        if (!IsCopy(bytes, room, kind)) return Error(kBadParameter, "a bad copy");
        Copy(npu, to, from, bytes, kind);
        npu.counters.waits++;
        return 0;
    });
}

int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, int kind, void *handle) {
    return OnStream(handle, [&](Npu &npu, Stream &stream) {
        if (!IsCopy(bytes, room, kind)) return Error(kBadParameter, "a bad copy");
        if (npu.Has(kOutOfMemory)) return Error(kOutOfMemory, "out of device memory");
        const void *host = kind == kHostToDevice ? from : to;
        if (!npu.IsPinned(host, bytes)) Fail("an asynchronous copy of memory that is not pinned");
        stream.work.push_back([=, &npu] {
            if (!npu.IsPinned(host, bytes)) Fail("pinned memory was freed while a copy was pending");
            Copy(npu, to, from, bytes, kind);
        });
        return 0;
    });
}
}
