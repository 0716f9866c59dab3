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

    // Totals returns those of the loaded tile's groups. Each token's place matters only beside a q or fixed weights.
    DEVICE Sums Totals(uint32_t tile) {
        uint32_t first = tile * kTileTokens;
        uint32_t fixedBefore = FirstPatch(job_.fixed, job_.fixedCount, first);
        bool hasFixed = fixedBefore < FirstPatch(job_.fixed, job_.fixedCount, first + kTileTokens);
        return job_.q != 0 || hasFixed ? TotalsInPlace(tile) : TotalsOfCandidates();
    }

private:
    DEVICE uint32_t CompactCandidates(const Floats &to, uint32_t group) {
        uint32_t size = SizeOfGroup(group);
        return size > 0 ? core_.CompactRange(to, Quarter(core_.values, group % kTileGroups), size, p_.leastCandidate) : 0;
    }

    // TotalsOfCandidates lists the candidates of one group after another, and weighs them together.
    DEVICE Sums TotalsOfCandidates() {
        Parts parts;
        for (uint32_t group = 0; group < kTileGroups; group++) {
            Floats part = core_.spare[parts.Size()];
            parts.Add(Pad(part, CompactCandidates(part, group), kVectorFloats));
        }
        return WeighParts(core_, core_.spare, core_.spare, parts, p_.weigher);
    }

    DEVICE Sums TotalsInPlace(uint32_t tile) {
        Sums totals = {};
        for (uint32_t i = 0; i < kTileGroups; i++) {
            uint32_t group = tile * kTileGroups + i;
            if (CompactCandidates(core_.spare, group) > 0) {
                totals.of[i] = SumWeights(core_, ToIntegers(OfGroup(group), SizeOfGroup(group)), SizeOfGroup(group));
            }
        }
        return totals;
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

// TotalTile writes the totals of a tile's groups. Under a filter most tiles have no candidate, and are not read.
DEVICE void TotalTile(Core &core, const Job &job, uint32_t tile) {
    if (job.totalled != 0) {
        return;
    }
    Summarised p = ReadSummarised(job.p);
    if (tile >= TilesOf(p.law.width) || !HasWeights(p.law, p.summary)) {
        return;
    }
    Sums totals = {};
    if (SurveyedBest(p.law, tile, p.summary.late != 0).value >= p.leastCandidate) {
        JobWeights weights(core, job, p);
        weights.Load(tile);
        totals = weights.Totals(tile);
    }
    Write(core.out, job.totals, tile, totals);
}
}  // namespace draftgate
