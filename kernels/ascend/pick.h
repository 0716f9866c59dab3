// Picking a job's token, on one core. A draw and a race both choose a group by its total, and then read only the tile
// of that group again.
#pragma once
#include "noise.h"
#include "totals.h"

namespace draftgate {

constexpr int64_t kNoToken = -1;

class Picker {
public:
    DEVICE Picker(Core &core, const Job &job, const Summarised &p)
        : core_(core),
          job_(job),
          weights_(core, job, p),
          groups_(TilesOf(p.law.width) * kTileGroups),
          entrants_(Quarter(core.spare, 2)),
          scores_(Quarter(core.spare, 3)) {}

    DEVICE Outcome Pick() {
        Outcome outcome{0, kNoToken};
        for (uint32_t group = 0; group < groups_; group++) {
            outcome.total += TotalOf(group);
        }
        if (outcome.total != 0 && job_.kind == kDraw) {
            outcome.token = Draw(HighProduct(outcome.total, job_.random));
        }
        if (outcome.total != 0 && job_.kind == kRace) {
            outcome.token = RaceTokens(RaceGroups(outcome.total));
        }
        return outcome;
    }

private:
    static constexpr uint32_t kGroupBit = 1u << 31;

    DEVICE uint64_t TotalOf(uint32_t group) const { return ReadNumber<uint64_t>(job_.totals, group); }

    // Draw returns the lowest token whose running weight exceeds the point.
    DEVICE int64_t Draw(uint64_t point) {
        uint32_t group = 0;
        while (point >= TotalOf(group)) {
            point -= TotalOf(group);
            group++;
        }
        weights_.Load(group / kTileGroups);
        uint32_t size = weights_.SizeOfGroup(group);
        Integers weights = ToIntegers(weights_.OfGroup(group), size);

        // Sums narrow the group down to one vector, which the scalar unit goes through.
        uint32_t first = 0;
        while (size > kVectorFloats) {
            uint32_t lower = RoundUp(size / 2, kVectorFloats);
            uint64_t lowerWeight = SumWeights(core_, weights[first], lower);
            if (point < lowerWeight) {
                size = lower;
            } else {
                point -= lowerWeight;
                first += lower;
                size -= lower;
            }
        }
        for (uint32_t i = first; i < first + size; i++) {
            uint64_t weight = static_cast<uint64_t>(weights.GetValue(i));
            if (point < weight) {
                return group * kGroupTokens + i;
            }
            point -= weight;
        }
        return kNoToken;
    }

    // Winner returns the best score of the entrants that are listed, and the lowest entrant that has it.
    DEVICE Best Winner(uint32_t count) {
        Noise(core_, count).Score(scores_, AsIntegers(entrants_), job_.random, job_.position);
        Best best = core_.LargestFinite(scores_, count);
        return Best{best.value, AsUnsigned(entrants_).GetValue(best.token)};
    }

    DEVICE uint32_t RaceGroups(uint64_t total) {
        // A total has up to 41 bits. Its two parts are each exact as a float, and so their sum is rounded only once.
        constexpr uint32_t kLowBits = 20;
        Floats lowParts = Quarter(core_.spare, 1);
        Best best{0.0f, 0};
        for (uint32_t first = 0; first < groups_; first += kGroupTokens) {
            uint32_t count = 0;
            for (uint32_t group = first; group < Lesser(groups_, first + kGroupTokens); group++) {
                uint64_t weight = TotalOf(group);
                // A sole entrant needs no noise.
                if (weight == total) {
                    return group;
                }
                if (weight != 0) {
                    AsUnsigned(entrants_).SetValue(count, kGroupBit | group);
                    AsUnsigned(scores_).SetValue(count, static_cast<uint32_t>(weight >> kLowBits));
                    AsUnsigned(lowParts).SetValue(count, static_cast<uint32_t>(weight % (1u << kLowBits)));
                    count++;
                }
            }
            if (count == 0) {
                continue;
            }
            Cast(scores_, AsIntegers(scores_), RoundMode::CAST_RINT, count);
            Cast(lowParts, AsIntegers(lowParts), RoundMode::CAST_RINT, count);
            Muls(scores_, scores_, 0x1p20f, count);
            Add(scores_, scores_, lowParts, count);
            Best winner = Winner(count);
            if (winner.value > best.value) {
                best = winner;
            }
        }
        return best.token & ~kGroupBit;
    }

    DEVICE int64_t RaceTokens(uint32_t group) {
        weights_.Load(group / kTileGroups);
        Floats weights = weights_.OfGroup(group);
        uint32_t size = weights_.SizeOfGroup(group);
        Floats tokens = Quarter(core_.spare, 1);
        CountUp(AsIntegers(tokens), group * kGroupTokens, size);
        core_.Test(weights, CMPMODE::GT, 0.0f, size);
        core_.Compact(scores_, weights, size);
        uint32_t count = core_.Compact(entrants_, tokens, size);
        if (count == 0) {
            return kNoToken;
        }
        return count == 1 ? AsUnsigned(entrants_).GetValue(0) : Winner(count).token;
    }

    // CountUp writes the integers from first on, and doubles their number with each instruction.
    DEVICE static void CountUp(const Integers &to, uint32_t first, uint32_t size) {
        for (uint32_t i = 0; i < kBlockFloats; i++) {
            to.SetValue(i, static_cast<int32_t>(first + i));
        }
        for (uint32_t done = kBlockFloats; done < size; done *= 2) {
            Adds(to[done], to, static_cast<int32_t>(done), Lesser(done, size - done));
        }
    }

    Core &core_;
    const Job &job_;
    JobWeights weights_;
    uint32_t groups_;
    // The entrants of one level of the race, as integers, and their weights, which become their scores.
    Floats entrants_;
    Floats scores_;
};

DEVICE void PickToken(Core &core, const Job &job) {
    Summarised p = ReadSummarised(job.p);
    Outcome outcome{0, kNoToken};
    if (HasWeights(p.law, p.summary)) {
        outcome = Picker(core, job, p).Pick();
    }
    Write(core.out, job.outcome, 0, outcome);
}
}  // namespace draftgate
