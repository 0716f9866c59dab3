// The second pass over a row that has top-k or top-p. Each tile compacts its candidates once, and keeps the best of
// them in a shortlist. The search for the cut-off then seldom has to read the row again.
#pragma once
#include "survey.h"
#include "weights.h"

namespace draftgate {

// MinPCutoff is rowop.MinPCutoff, or -inf if min-p is off.
DEVICE float MinPCutoff(Core &core, float best, float floor) {
    if (floor == -kInfinity) {
        return -kInfinity;
    }
    float cutoff = core.Plus(best, floor);
    return core.Plus(cutoff, -best) >= floor ? cutoff : NextUp(cutoff);
}

DEVICE bool NeedsSearch(const Law &law, const Summary &summary) {
    return HasWeights(law, summary) && (law.sampling.topK != 0 || law.sampling.topP != 0);
}

// TopPWeighsAll reports whether top-p takes its fraction of all the candidates, and not of what top-k leaves.
DEVICE bool TopPWeighsAll(const Sampling &sampling) {
    return sampling.topP != 0 && (sampling.topK == 0 || sampling.order == kTopPFirst);
}

// LeastSearched returns the value from which top-k and top-p look at a law. Min-p bounds it if it comes first.
DEVICE float LeastSearched(Core &core, const Sampling &sampling, float best) {
    float minP = sampling.order == kTopPLast ? MinPCutoff(core, best, sampling.floor) : -kInfinity;
    return LeastCandidate(sampling, best, minP);
}

DEVICE uint64_t ShortlistAt(const Law &law, uint32_t tile) { return law.shortlists + uint64_t{tile} * kShortlistBytes; }

// Shorten raises the floor of the candidates in core.other until they fit, and returns where those that are left lie.
// If too many are nearly equal to the tile's best, none is left.
DEVICE Floats Shorten(Core &core, Shortlist &shortlist, float tileBest) {
    constexpr uint32_t kMostTries = 24;
    Floats list = core.other;
    Floats next = core.values;
    for (uint32_t tries = 0; shortlist.count > kShortlistValues && tries < kMostTries; tries++) {
        shortlist.floor = Greater(shortlist.floor, Between(shortlist.floor, tileBest, 0.25f));
        uint32_t size = Pad(list, shortlist.count, kVectorFloats);
        shortlist.count = core.CompactRange(next, list, size, shortlist.floor);
        Floats emptied = list;
        list = next;
        next = emptied;
    }
    if (shortlist.count > kShortlistValues) {
        shortlist.floor = NextUp(tileBest);
        shortlist.count = 0;
    }
    return list;
}

DEVICE void MakeShortlist(Core &core, const Law &law, uint32_t tile) {
    if (law.sampling.topK == 0 && law.sampling.topP == 0) {
        return;
    }
    Summary summary = JoinSurveys(law);
    if (!HasWeights(law, summary)) {
        return;
    }
    Shortlist shortlist{0, LeastSearched(core, law.sampling, summary.best.value), 0};
    float tileBest = SurveyedBest(law, tile, summary.late != 0).value;
    if (tileBest >= shortlist.floor) {
        uint32_t size = SizeOfTile(law, tile);
        LoadTile(core, core.values, law, tile, size, summary.late != 0);
        shortlist.count = core.CompactRange(core.other, core.values, size, shortlist.floor);
    }

    Floats list = core.other;
    if (shortlist.count > kShortlistValues) {
        Weigher weigher{kLogits, summary.best.value, law.sampling.filterScale};
        bool weighed = TopPWeighsAll(law.sampling);
        uint64_t weightOfAll = weighed ? WeightOfList(core, list, shortlist.count, weigher) : 0;
        list = Shorten(core, shortlist, tileBest);
        if (weighed) {
            shortlist.weightBelow = weightOfAll - WeightOfList(core, list, shortlist.count, weigher);
        }
    }

    shortlist.count = Pad(list, shortlist.count, kBlockFloats);
    Write(core.out, ShortlistAt(law, tile), 0, shortlist);
    if (shortlist.count > 0) {
        Floats leaving = core.out.AllocTensor<float>();
        Adds(leaving, list, 0.0f, shortlist.count);
        Store(core.out, leaving, ShortlistAt(law, tile) + sizeof(Shortlist), shortlist.count);
    }
}
}  // namespace draftgate
