// A stand-in for libacl_rt.so, with two NPUs. It is set by these variables:
//   EMULATED_SOC, EMULATED_CORES   the chip; NPU 1 has 8 cores more than NPU 0
//   EMULATED_FAULT                 207001 or 507035 once NPU 0 has been sent 3 MB, or 1 for sums that are off
#include <sys/mman.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "emulator.h"

namespace {
using emulator::Fail;

int Setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
const char *Soc() { return getenv("EMULATED_SOC") ? getenv("EMULATED_SOC") : "Ascend910B1"; }
bool Is950() { return strstr(Soc(), "950") != nullptr; }

struct Allocation {
    uint64_t bytes;
    std::unique_ptr<uint8_t[]> data;
};

struct Stream {
    std::vector<std::function<void()>> work;
};

// An Npu is its own context. Its lock is held for each call, so two NPUs work at once.
struct Npu {
    std::mutex lock;
    int ordinal, users = 0;
    uint64_t received = 0;
    std::map<uint64_t, Allocation> memory;
    std::map<uint64_t, uint64_t> pinned;
    std::vector<Stream *> streams;
    std::mt19937_64 random;

    bool Has(int fault) const { return ordinal == 0 && received > 3 << 20 && Setting("EMULATED_FAULT", 0) == fault; }
    bool Busy() const { return std::any_of(streams.begin(), streams.end(), [](Stream *s) { return !s->work.empty(); }); }
    bool Owns(void *stream) const { return std::count(streams.begin(), streams.end(), stream) != 0; }

    uint8_t *Behind(uint64_t address, uint64_t bytes) {
        auto found = memory.upper_bound(address);
        if (found == memory.begin() || (--found, address + bytes > found->first + found->second.bytes)) {
            Fail("%lu bytes overrun global memory", bytes);
        }
        return found->second.data.get() + (address - found->first);
    }
    bool IsPinned(const void *host, uint64_t bytes) {
        auto address = reinterpret_cast<uint64_t>(host);
        auto found = pinned.upper_bound(address);
        return found != pinned.begin() && (--found, address + bytes <= found->first + found->second);
    }
} npus[2];

thread_local Npu *current;
thread_local std::string errorText;
thread_local emulator::Core core;

// Accesses are those of the launch under way, checked once it has ended.
struct Access {
    uint64_t start, end;
    int64_t block;
    uint64_t order;
    bool writing;
};
thread_local std::vector<Access> accesses;

void CheckAccesses() {
    std::sort(accesses.begin(), accesses.end(), [](const Access &a, const Access &b) { return a.start < b.start; });
    for (size_t i = 0; i < accesses.size(); i++) {
        for (size_t j = i + 1; j < accesses.size() && accesses[j].start < accesses[i].end; j++) {
            const Access &a = accesses[i], &b = accesses[j], &earlier = a.order < b.order ? a : b;
            if (a.writing && b.writing) Fail("two writes to global memory overlap");
            if ((a.writing || b.writing) && (a.block != b.block || earlier.writing)) Fail("a launch reads global memory that it writes");
        }
    }
    accesses.clear();
}

int Error(int code, const char *text) {
    errorText = std::string("EE1001: ") + text + "\n    [stand-in]";
    return code;
}

template <typename Call>
int InContext(Call call) {
    if (current == nullptr) return Error(107002, "this thread has no context");
    std::lock_guard<std::mutex> held(current->lock);
    return call(*current);
}

template <typename Call>
int OnStream(void *stream, Call call) {
    return InContext([&](Npu &npu) { return npu.Owns(stream) ? call(npu, *static_cast<Stream *>(stream)) : Error(107003, "the stream is another context's"); });
}

void Copy(Npu &npu, void *to, const void *from, size_t bytes, int kind) {
    if (kind == 1) {
        memcpy(npu.Behind(reinterpret_cast<uint64_t>(to), bytes), from, bytes);
        npu.received += bytes;
    } else {
        memcpy(to, npu.Behind(reinterpret_cast<uint64_t>(from), bytes), bytes);
    }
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
    // Scalar reads of records are many, and a kernel that wrote those would fail in other ways.
    if (writing || bytes > 8) accesses.push_back({address, address + bytes, core.block, accesses.size(), writing});
    return current->Behind(address, bytes);
}

void Launch(void *stream, uint32_t blocks, std::function<void()> kernel) {
    if (blocks < 1 || blocks > 65535) Fail("a launch of %u blocks", blocks);
    int status = OnStream(stream, [&](Npu &npu, Stream &on) {
        on.work.push_back([&npu, blocks, kernel] {
            std::vector<int64_t> order(blocks);
            std::iota(order.begin(), order.end(), 0);
            std::shuffle(order.begin(), order.end(), npu.random);
            core = {0, blocks, Is950() ? 253952u : 196608u, npu.random(), Setting("EMULATED_FAULT", 0) == 1};
            for (int64_t block : order) {
                core.block = block;
                kernel();
            }
            CheckAccesses();
        });
        return 0;
    });
    if (status != 0) Fail("a launch failed with %d, which nothing would report", status);
}
}  // namespace emulator

extern "C" {
int aclInit(const char *) {
    static bool called;
    return std::exchange(called, true) ? Error(100002, "repeated init") : 0;
}
const char *aclrtGetSocName() { return Soc(); }
const char *aclGetRecentErrMsg() {
    thread_local std::string taken;
    taken = std::exchange(errorText, "");
    return taken.empty() ? nullptr : taken.c_str();
}
int aclrtGetDeviceCount(uint32_t *count) { return *count = 2, 0; }
int aclGetDeviceCapability(uint32_t id, int what, int64_t *value) {
    return what == 1 ? *value = Setting("EMULATED_CORES", 40) + 8 * id, 0 : Error(100000, "no such capability");
}
#ifndef OLD_RELEASE
int aclrtGetDeviceInfo(uint32_t, int what, int64_t *value) { return what == 204 && Is950() ? *value = 253952, 0 : Error(207000, "unsupported"); }
#endif

int aclrtSetDevice(int32_t id) {
    if (id < 0 || id > 1) return Error(107001, "no such device");
    current = &npus[id];
    return InContext([&](Npu &npu) { return npu.ordinal = id, npu.users++, 0; });
}
int aclrtResetDevice(int32_t) {
    return InContext([](Npu &npu) {
        if (--npu.users == 0 && npu.memory.size() + npu.pinned.size() + npu.streams.size() > 0) Fail("memory or a stream is left at reset");
        return 0;
    });
}
int aclrtGetCurrentContext(void **context) { return InContext([&](Npu &npu) { return *context = &npu, 0; }); }
int aclrtSetCurrentContext(void *context) {
    return context == &npus[0] || context == &npus[1] ? current = static_cast<Npu *>(context), 0 : Error(107002, "no such context");
}

int aclrtCreateStream(void **stream) { return InContext([&](Npu &npu) { return *stream = npu.streams.emplace_back(new Stream), 0; }); }
int aclrtDestroyStream(void *stream) {
    return OnStream(stream, [](Npu &npu, Stream &on) {
        npu.streams.erase(std::find(npu.streams.begin(), npu.streams.end(), &on));
        delete &on;
        return 0;
    });
}
int aclrtSynchronizeStream(void *stream) {
    return OnStream(stream, [](Npu &npu, Stream &on) {
        for (auto &work : std::exchange(on.work, {})) {
            if (!npu.Has(507035)) work();
        }
        return npu.Has(507035) ? Error(507035, "the vector core raised an exception") : 0;
    });
}

// A device address is one that the host cannot touch, and the memory behind it starts as rubbish.
int aclrtMalloc(void **address, size_t bytes, int) {
    return InContext([&](Npu &npu) {
        if (bytes == 0) return Error(100000, "a size of 0");
        if (npu.Has(207001)) return Error(207001, "out of device memory");
        *address = mmap(nullptr, bytes + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        Allocation &made = npu.memory[reinterpret_cast<uint64_t>(*address)] = {bytes, std::unique_ptr<uint8_t[]>(new uint8_t[bytes])};
        memset(made.data.get(), 0xfb, bytes);
        return 0;
    });
}
int aclrtFree(void *address) {
    return InContext([&](Npu &npu) {
        auto found = npu.memory.find(reinterpret_cast<uint64_t>(address));
        if (found == npu.memory.end()) return Error(107000, "no such allocation");
        if (npu.Busy()) Fail("memory is freed while work is pending");
        munmap(address, found->second.bytes + 4096);
        npu.memory.erase(found);
        return 0;
    });
}
int aclrtMallocHost(void **address, size_t bytes) {
    return InContext([&](Npu &npu) { return npu.pinned[reinterpret_cast<uint64_t>(*address = aligned_alloc(64, (bytes + 63) / 64 * 64))] = bytes, 0; });
}
int aclrtFreeHost(void *address) {
    return InContext([&](Npu &npu) {
        if (npu.Busy()) Fail("memory is freed while work is pending");
        return npu.pinned.erase(reinterpret_cast<uint64_t>(address)) ? free(address), 0 : Error(107000, "no such allocation");
    });
}

int aclrtMemcpy(void *to, size_t room, const void *from, size_t bytes, int kind) {
    return InContext([&](Npu &npu) { return bytes > room || (kind != 1 && kind != 2) ? Error(100000, "a bad copy") : (Copy(npu, to, from, bytes, kind), 0); });
}
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, int kind, void *stream) {
    return OnStream(stream, [&](Npu &npu, Stream &on) {
        if (bytes == 0 || bytes > room || (kind != 1 && kind != 2)) return Error(100000, "a bad copy");
        if (npu.Has(207001)) return Error(207001, "out of device memory");
        if (!npu.IsPinned(kind == 1 ? from : to, bytes)) Fail("an asynchronous copy of memory that is not pinned");
        on.work.push_back([=, &npu] { Copy(npu, to, from, bytes, kind); });
        return 0;
    });
}
}
