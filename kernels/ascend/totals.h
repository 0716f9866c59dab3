// A job's weights, and their total in each group.
#pragma once
#include "survey.h"
#include "weights.h"

namespace draftgate {

// A Summarised law has all that it takes to weigh its values.
struct Summarised {
    Law law;
    Summary summary;
    Weigher weigher;
    float leastCandidate;
};

DEVICE Summarised ReadSummarised(uint64_t address) {
    Summarised read;
    read.law = Read<Law>(address);
    read.summary = Read<Summary>(read.law.summary);
    float best = read.summary.best.value;
    read.weigher = Weigher{read.law.sampling.kind, best, ScaleOf(read.law.sampling, best)};
    read.leastCandidate = LeastCandidate(read.law.sampling, best, read.summary.cutoff);
    return read;
}

// JobWeights gives the weights of a job whose p has some. It holds a tile of p in core.values, and of q in core.other.
class JobWeights {
public:
    DEVICE JobWeights(Core &core, const Job &job, const Summarised &p) : core_(core), job_(job), p_(p) {
        if (job.q != 0) {
            q_ = ReadSummarised(job.q);
        }
    }

    DEVICE void Load(uint32_t tile) {
        tileSize_ = SizeOfTile(p_.law, tile);
        LoadTile(core_, core_.values, p_.law, tile, tileSize_, p_.summary.late != 0);
        if (job_.q != 0) {
            LoadTile(core_, core_.other, q_.law, tile, tileSize_, false);
        }
    }

    // SizeOfGroup is for a group of the loaded tile, by its number in the row. It is 0 past the row's end.
    DEVICE uint32_t SizeOfGroup(uint32_t group) const {
        uint32_t first = group % kTileGroups * kGroupTokens;
        return first < tileSize_ ? Lesser(kGroupTokens, tileSize_ - first) : 0;
    }

    // OfGroup returns the whole weight of each token of a group, in the first quarter of core.spare.
    DEVICE Floats OfGroup(uint32_t group) {
        uint32_t size = SizeOfGroup(group);
        Floats weights = Quarter(core_.spare, 0);
        WeighGroup(weights, Quarter(core_.values, group % kTileGroups), p_, size);
        if (job_.q != 0) {
            Floats taken = Quarter(core_.spare, 1);
            WeighGroup(taken, Quarter(core_.other, group % kTileGroups), q_, size);
            Muls(taken, taken, job_.beta, size);
            Sub(weights, weights, taken, size);
            Maxs(weights, weights, 0.0f, size);
            RoundWeights(weights, size);
        }
        ApplyPatches(weights, group * kGroupTokens, size, job_.fixed, job_.fixedCount);
        return weights;
    }

    // Total weighs only a group's candidates, unless each token's own place matters.
    DEVICE uint64_t Total(uint32_t group) {
        uint32_t size = SizeOfGroup(group);
        if (size == 0) {
            return 0;
        }
        Floats values = Quarter(core_.values, group % kTileGroups);
        uint32_t candidates = core_.CompactRange(core_.spare, values, size, p_.leastCandidate);
        if (candidates > 0 && (job_.q != 0 || HasFixed(group))) {
            return SumWeights(core_, OfGroup(group), size);
        }
        return WeightOfList(core_, core_.spare, candidates, p_.weigher);
    }

private:
    DEVICE bool HasFixed(uint32_t group) const {
        uint32_t first = group * kGroupTokens;
        return FirstPatch(job_.fixed, job_.fixedCount, first) <
               FirstPatch(job_.fixed, job_.fixedCount, first + kGroupTokens);
    }

    DEVICE void WeighGroup(const Floats &to, const Floats &values, const Summarised &of, uint32_t size) {
        Weigh(core_, to, values, of.weigher, size);
        core_.Test(values, CMPMODE::GE, of.leastCandidate, size);
        Keep(to, core_.bits, to, 0.0f, size);
        RoundWeights(to, size);
    }

    Core &core_;
    const Job &job_;
    const Summarised &p_;
    Summarised q_ = {};
    uint32_t tileSize_ = 0;
};

struct TileTotals {
    uint64_t groups[kTileGroups];
};

// TotalTile writes the totals of a tile's groups. Under a filter most tiles have no candidate, and are not read.
DEVICE void TotalTile(Core &core, const Job &job, uint32_t tile) {
    if (job.totalled != 0) {
        return;
    }
    Summarised p = ReadSummarised(job.p);
    if (tile >= TilesOf(p.law.width) || !HasWeights(p.law, p.summary)) {
        return;
    }
    TileTotals totals = {};
    if (SurveyedBest(p.law, tile, p.summary.late != 0).value >= p.leastCandidate) {
        JobWeights weights(core, job, p);
        weights.Load(tile);
        for (uint32_t i = 0; i < kTileGroups; i++) {
            totals.groups[i] = weights.Total(tile * kTileGroups + i);
        }
    }
    Write(core.out, job.totals, tile, totals);
}
}  // namespace draftgate
