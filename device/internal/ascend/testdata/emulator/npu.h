// The state of an emulated NPU: its memory and its streams. It is set by these variables:
//   EMULATED_SOC, EMULATED_CORES   the chip; NPU 1 has 8 cores more than NPU 0
//   EMULATED_FAULT                 one of the faults below
#pragma once
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "emulator.h"

namespace emulator {

// ACL's error codes.
constexpr int kBadParameter = 100000;
constexpr int kRepeatedInit = 100002;
constexpr int kBadArgument = 107000;
constexpr int kBadDevice = 107001;
constexpr int kNoContext = 107002;
constexpr int kForeignStream = 107003;
constexpr int kUnsupported = 207000;

// The faults that can be injected. The first makes sums wrong from the start. The others are the codes that NPU 0
// answers with once it has been sent kBytesBeforeFault, which is after its self-test.
constexpr int kWrongSums = 1;
constexpr int kOutOfMemory = 207001;
constexpr int kCoreException = 507035;
constexpr int kLaunchRefused = 507027;
constexpr uint64_t kBytesBeforeFault = 3 << 20;

inline int Setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text != nullptr ? atoi(text) : otherwise;
}

inline const char *Soc() {
    const char *name = getenv("EMULATED_SOC");
    return name != nullptr ? name : "Ascend910B1";
}

inline bool Is950() { return strstr(Soc(), "950") != nullptr; }

// The 950's size is the one that its runtime reports.
inline uint32_t BufferBytes() { return Is950() ? 221184 : 196608; }

// A Stream does its work as late as it may: only when the host waits for it.
struct Stream {
    uint64_t Queued() const { return finished + work.size(); }

    // RunUntil does the work that was queued when Queued returned this mark.
    void RunUntil(uint64_t mark) {
        while (finished < mark) {
            std::function<void()> next = std::move(work.front());
            work.pop_front();
            finished++;
            next();
        }
    }

    std::deque<std::function<void()>> work;
    uint64_t finished = 0;
};

// An Event is a place in a stream. One that was never recorded is complete.
struct Event {
    bool Complete() const { return stream == nullptr || stream->finished >= mark; }

    std::shared_ptr<Stream> stream;
    uint64_t mark = 0;
};

struct Allocation {
    uint64_t bytes;
    std::unique_ptr<uint8_t[]> data;
};

// An Npu is its own context. Its lock is held for each call, so two NPUs work at once.
struct Npu {
    bool Has(int fault) const {
        return ordinal == 0 && received > kBytesBeforeFault && Setting("EMULATED_FAULT", 0) == fault;
    }

    // Scribble stands for an engine that rewrites a row during its round. Most launches find some run of it changed, to
    // ordinary logits or to one awkward value.
    void Scribble() {
        if (scribbledFloats == 0 || random() % 4 == 0) return;
        const float awkward[] = {-INFINITY, -INFINITY, INFINITY, NAN, FLT_MAX, -FLT_MAX, 50.0f, -1.0f};
        auto *floats = reinterpret_cast<float *>(Behind(scribbled, scribbledFloats * sizeof(float)));
        uint64_t kind = random() % (2 * std::size(awkward));
        uint64_t first = random() % scribbledFloats;
        uint64_t end = first + random() % (scribbledFloats - first);
        for (uint64_t i = 0; i < scribbledFloats; i++) {
            bool isAwkward = kind < std::size(awkward) && first <= i && i <= end;
            floats[i] = isAwkward ? awkward[kind] : static_cast<float>((i * 7919 + first) % 1000) / 100;
        }
    }

    uint8_t *Behind(uint64_t address, uint64_t bytes) {
        auto after = memory.upper_bound(address);
        if (after != memory.begin()) {
            auto &[start, allocation] = *std::prev(after);
            if (address + bytes <= start + allocation.bytes) return allocation.data.get() + (address - start);
        }
        Fail("%lu bytes overrun global memory", bytes);
    }

    bool IsPinned(const void *host, uint64_t bytes) const {
        auto address = reinterpret_cast<uint64_t>(host);
        auto after = pinned.upper_bound(address);
        if (after == pinned.begin()) return false;
        auto &[start, size] = *std::prev(after);
        return address + bytes <= start + size;
    }

    std::mutex lock;
    int ordinal = 0;
    int users = 0;
    uint64_t received = 0;
    uint64_t scribbled = 0;
    uint64_t scribbledFloats = 0;
    Counters counters{};
    std::vector<uint8_t> coreMemory = std::vector<uint8_t>(2 * BufferBytes());
    // memory and pinned are keyed by their first address, and streams and events by their handle.
    std::map<uint64_t, Allocation> memory;
    std::map<uint64_t, uint64_t> pinned;
    std::map<void *, std::shared_ptr<Stream>> streams;
    std::map<void *, std::unique_ptr<Event>> events;
    std::mt19937_64 random;
};
}  // namespace emulator
