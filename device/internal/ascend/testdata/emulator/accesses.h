// The check that the cores of a launch do not race for global memory. Nothing orders two cores, and nothing orders a
// core's copy out before its own later reads, so a launch may only overwrite what the same core has already read.
#pragma once
#include <algorithm>
#include <vector>

#include "emulator.h"

namespace emulator {

class Accesses {
public:
    void Add(uint64_t address, uint64_t bytes, int64_t block, bool writing) {
        std::vector<Access> &list = writing ? writes_ : reads_;
        list.push_back({address, address + bytes, block, count_});
        count_++;
    }

    // Check is for the end of a launch, and forgets its accesses.
    void Check() {
        std::sort(writes_.begin(), writes_.end(), [](const Access &a, const Access &b) { return a.start < b.start; });
        for (size_t i = 1; i < writes_.size(); i++) {
            if (writes_[i].start < writes_[i - 1].end) Fail("two writes to global memory overlap");
        }
        for (const Access &read : reads_) CheckRead(read);
        reads_.clear();
        writes_.clear();
    }

private:
    struct Access {
        uint64_t start;
        uint64_t end;
        int64_t block;
        uint64_t order;
    };

    void CheckRead(const Access &read) const {
        auto endsBefore = [&](const Access &write) { return write.end <= read.start; };
        auto write = std::partition_point(writes_.begin(), writes_.end(), endsBefore);
        for (; write != writes_.end() && write->start < read.end; ++write) {
            if (write->block != read.block || write->order < read.order) Fail("a launch reads global memory that it writes");
        }
    }

    std::vector<Access> reads_;
    std::vector<Access> writes_;
    uint64_t count_ = 0;
};
}  // namespace emulator
