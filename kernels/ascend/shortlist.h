// Shortlists, for a row that has top-k or top-p. While the survey holds a tile, it compacts the tile's candidates and
// keeps the best of them. The search for the cut-off then seldom has to read the row again.
#pragma once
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

DEVICE bool NeedsSearch(const Sampling &sampling) { return sampling.topK != 0 || sampling.topP != 0; }

// LeastSearched returns the value from which top-k and top-p look at a law. Min-p bounds it if it comes first.
DEVICE float LeastSearched(Core &core, const Sampling &sampling, float best) {
    float minP = sampling.order == kTopPLast ? MinPCutoff(core, best, sampling.floor) : -kInfinity;
    return LeastCandidate(sampling, best, minP);
}

DEVICE uint64_t ShortlistAt(const Law &law, uint32_t tile) { return law.shortlists + uint64_t{tile} * kShortlistBytes; }

// ReadShortlist is for a tile that has a finite value. A shortlist is made with Law::early, so without that it is no use.
DEVICE Shortlist ReadShortlist(const Law &law, uint32_t tile, bool late) {
    return late ? Shortlist{kInfinity, 0} : Read<Shortlist>(ShortlistAt(law, tile));
}

// MakeShortlist overwrites the tile in core.values, whose best value is finite. The row's best is not known yet, but
// it is no lower, so the tile's own candidates include the row's.
DEVICE void MakeShortlist(Core &core, const Law &law, uint32_t tile, uint32_t size, float tileBest) {
    constexpr uint32_t kMostTries = 24;
    Shortlist shortlist{LeastSearched(core, law.sampling, tileBest), size};
    Floats list = core.values;
    Floats next = core.other;
    // Each try keeps a part of what the last one kept, with a floor that is a quarter nearer to the best.
    for (uint32_t tries = 0; tries < kMostTries; tries++) {
        shortlist.size = Pad(next, core.CompactRange(next, list, shortlist.size, shortlist.floor), kVectorFloats);
        if (shortlist.size <= kShortlistValues) {
            Write(core.out, ShortlistAt(law, tile), 0, shortlist);
            Floats leaving = core.out.AllocTensor<float>();
            Adds(leaving, next, 0.0f, shortlist.size);
            Store(core.out, leaving, ShortlistAt(law, tile) + kShortlistValuesAt, shortlist.size);
            return;
        }
        shortlist.floor = Lesser(tileBest, Greater(shortlist.floor, Between(shortlist.floor, tileBest, 0.25f)));
        Floats emptied = list;
        list = next;
        next = emptied;
    }
    // Too many values are all but equal to the best.
    Write(core.out, ShortlistAt(law, tile), 0, Shortlist{NextUp(tileBest), 0});
}
}  // namespace draftgate
