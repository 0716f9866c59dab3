// The search for a row's cut-off, on one core. Nothing is sorted.
//
// Top-k and top-p both ask for the largest value such that the values from there up reach an amount: a count, or a
// weight. The search halves a range that holds that value, by measuring its upper part. It measures in a list in the
// unified buffer, which starts as the row's shortlists end to end. Only for a range that the list does not cover is
// the row read again, and then the list covers that range, unless it overflows.
#pragma once
#include "survey.h"

namespace draftgate {

// TopPWeighsAll reports whether top-p takes its fraction of all the candidates, and not of what top-k leaves.
DEVICE bool TopPWeighsAll(const Sampling &sampling) {
    return sampling.topP != 0 && (sampling.topK == 0 || sampling.order == kTopPFirst);
}

// WeighRemainder is a pass of its own before the search, so that all the cores share it. It weighs the candidates that a
// tile's shortlist has no room for. In a peaked row there are none, and the tile is not read.
DEVICE void WeighRemainder(Core &core, const Law &law, uint32_t tile) {
    if (!TopPWeighsAll(law.sampling)) {
        return;
    }
    Summary summary = JoinSurveys(law);
    if (!HasWeights(law, summary)) {
        return;
    }
    bool late = summary.late != 0;
    float least = LeastSearched(core, law.sampling, summary.best.value);
    if (SurveyedBest(law, tile, late).value < least) {
        return;
    }
    float floor = ReadShortlist(law, tile, late).floor;
    if (floor <= least) {
        return;
    }
    uint32_t size = SizeOfTile(law, tile);
    LoadTile(core, core.values, law, tile, size, late);
    uint32_t count = core.CompactRange(core.other, core.values, size, least, NextDown(floor));
    Weigher weigher{kLogits, summary.best.value, law.sampling.filterScale};
    Write(core.out, ShortlistAt(law, tile) + kRemainderAt, 0, WeightOfList(core, core.other, core.other, count, weigher));
}

// A Range is the values from low to high, both included.
struct Range {
    float low;
    float high;
};

class CutoffSearch {
public:
    DEVICE CutoffSearch(Core &core, const Law &law, const Summary &summary)
        : core_(core), law_(law), best_(summary.best.value), late_(summary.late != 0) {}

    // Cutoff returns the higher of top-k's and top-p's cut-offs, or -inf if they drop nothing that has weight.
    DEVICE float Cutoff() {
        const Sampling &sampling = law_.sampling;
        Range all{LeastSearched(core_, sampling, best_), best_};
        uint64_t weightOfAll = ListShortlists(all);

        float topK = all.low;
        if (sampling.topK != 0) {
            byWeight_ = false;
            topK = Search(all, sampling.topK);
        }
        float topP = all.low;
        if (sampling.topP != 0) {
            byWeight_ = true;
            Range seen{TopPWeighsAll(sampling) ? all.low : topK, best_};
            uint64_t total = TopPWeighsAll(sampling) ? weightOfAll : Measure(seen).amount;
            // This is rowop.TopPMass, which rounds up.
            uint64_t mass = HighProduct(total, sampling.topP) + (total * sampling.topP != 0 ? 1 : 0);
            topP = Search(seen, mass);
        }
        float cutoff = Greater(topK, topP);
        return cutoff > all.low ? cutoff : -kInfinity;
    }

private:
    // Measured is the count or weight of the values in a range, and the least and largest of them.
    struct Measured {
        uint64_t amount;
        Range values;
    };

    DEVICE static Range EmptyRange() { return Range{kInfinity, -kInfinity}; }

    // Search returns the largest value from which up the range reaches the goal, or its low end if it never does.
    // Each step leaves a smaller range, so the search ends even if the row is rewritten meanwhile.
    DEVICE float Search(Range range, uint64_t goal) {
        uint64_t above = 0;
        bool foundNothing = false;
        while (range.low < range.high) {
            // After an empty upper part the rest may be one value many times over, which one step can show.
            float pivot = foundNothing ? NextUp(range.low) : Pivot(range);
            Measured upper = Measure(Range{pivot, range.high});
            foundNothing = upper.values.low > upper.values.high;
            if (!foundNothing && above + upper.amount >= goal) {
                range.high = Lesser(range.high, upper.values.high);
                range.low = Lesser(range.high, upper.values.low);
            } else {
                above += upper.amount;
                range.high = NextDown(pivot);
            }
        }
        return range.low;
    }

    // Pivot returns a value of the range above its low end. It prefers one whose upper part the list covers.
    DEVICE float Pivot(const Range &range) const {
        bool coversTop = covered_.low > range.low && covered_.low <= range.high && covered_.high >= range.high;
        if (coversTop) {
            return covered_.low;
        }
        float middle = Between(range.low, range.high, 0.5f);
        return middle > range.low && middle <= range.high ? middle : range.high;
    }

    DEVICE Measured Measure(const Range &range) {
        measured_ = Measured{0, EmptyRange()};
        if (range.low < covered_.low || range.high > covered_.high) {
            ListRange(range);
        }
        MeasureList(range);
        return measured_;
    }

    DEVICE bool HasValueFrom(uint32_t tile, float low) const { return SurveyedBest(law_, tile, late_).value >= low; }

    // ListShortlists starts the list. It returns the weight of all the candidates, if top-p needs that.
    DEVICE uint64_t ListShortlists(const Range &all) {
        byWeight_ = TopPWeighsAll(law_.sampling);
        measured_ = Measured{0, EmptyRange()};
        covered_ = all;
        uint64_t remainders = 0;
        for (uint32_t tile = 0; tile < TilesOf(law_.width); tile++) {
            if (!HasValueFrom(tile, all.low)) {
                continue;
            }
            Shortlist shortlist = ReadShortlist(law_, tile, late_);
            if (byWeight_ && shortlist.floor > all.low) {
                remainders += ReadNumber<uint64_t>(ShortlistAt(law_, tile) + kRemainderAt);
            }
            covered_.low = Greater(covered_.low, shortlist.floor);
            AppendShortlist(tile, shortlist, all);
        }
        if (byWeight_) {
            MeasureList(all);
        }
        return remainders + measured_.amount;
    }

    // ListRange makes a new list, from each tile's shortlist if that goes low enough, and else from the row.
    DEVICE void ListRange(const Range &range) {
        listed_ = 0;
        covered_ = range;
        for (uint32_t tile = 0; tile < TilesOf(law_.width); tile++) {
            if (!HasValueFrom(tile, range.low)) {
                continue;
            }
            Shortlist shortlist = ReadShortlist(law_, tile, late_);
            if (shortlist.floor <= range.low) {
                AppendShortlist(tile, shortlist, range);
                continue;
            }
            uint32_t size = SizeOfTile(law_, tile);
            LoadTile(core_, core_.values, law_, tile, size, late_);
            Append(core_.values, size, range);
        }
    }

    DEVICE void AppendShortlist(uint32_t tile, const Shortlist &shortlist, const Range &range) {
        if (shortlist.size == 0) {
            return;
        }
        Floats values = Fetch<float>(core_.in, ShortlistAt(law_, tile) + kShortlistValuesAt, shortlist.size);
        Append(values, shortlist.size, range);
        core_.in.FreeTensor(values);
    }

    // Append adds the values that lie in a range. A list that is full is measured and emptied, and then covers nothing.
    DEVICE void Append(const Floats &values, uint32_t size, const Range &range) {
        uint32_t count = Pad(core_.spare, CompactRange(core_.spare, values, size, range), kBlockFloats);
        if (count == 0) {
            return;
        }
        if (listed_ + count > kTileTokens) {
            MeasureList(range);
            listed_ = 0;
            covered_ = EmptyRange();
        }
        Adds(core_.other[listed_], core_.spare, 0.0f, count);
        listed_ += count;
    }

    // No value is above the best, so a range that ends there needs only one comparison.
    DEVICE uint32_t CompactRange(const Floats &to, const Floats &from, uint32_t size, const Range &range) {
        return core_.CompactRange(to, from, size, range.low, range.high < best_ ? range.high : kInfinity);
    }

    // MeasureList adds the list's values in a range to what has been measured.
    DEVICE void MeasureList(const Range &range) {
        if (listed_ == 0) {
            return;
        }
        listed_ = Pad(core_.other, listed_, kVectorFloats);
        Floats found = core_.values;
        uint32_t count = CompactRange(found, core_.other, listed_, range);
        if (count == 0) {
            return;
        }
        measured_.values.high = Greater(measured_.values.high, core_.LargestFinite(found, count).value);
        Muls(core_.scratch, found, -1.0f, count);
        measured_.values.low = Lesser(measured_.values.low, Flushed(-core_.LargestFinite(core_.scratch, count).value));
        Weigher weigher{kLogits, best_, law_.sampling.filterScale};
        measured_.amount += byWeight_ ? WeightOfList(core_, found, found, count, weigher) : count;
    }

    Core &core_;
    const Law &law_;
    float best_;
    bool late_;
    bool byWeight_ = false;
    // The list lies in core_.other, and has listed_ elements. Among them are all the row's values in covered_.
    uint32_t listed_ = 0;
    Range covered_;
    Measured measured_;
};

// Summarise joins a law's tiles, and finds its cut-off.
DEVICE void Summarise(Core &core, const Law &law) {
    Summary summary = JoinSurveys(law);
    if (HasWeights(law, summary)) {
        summary.cutoff = MinPCutoff(core, summary.best.value, law.sampling.floor);
    }
    if (HasWeights(law, summary) && NeedsSearch(law.sampling)) {
        summary.cutoff = Greater(summary.cutoff, CutoffSearch(core, law, summary).Cutoff());
    }
    Write(core.out, law.summary, 0, summary);
}
}  // namespace draftgate
