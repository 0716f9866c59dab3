// The first pass over a row, which finds its best value, and the queries that log-probabilities need.
#pragma once
#include "shortlist.h"
#include "tile.h"

namespace draftgate {

DEVICE Best BestOfTile(Core &core, uint32_t tile, uint32_t size) {
    Best best = core.Largest(core.values, size);
    best.token += tile * kTileTokens;
    return best;
}

// SurveyTile finds a tile's best value, both with and without Law::early: only the whole row can tell which counts.
DEVICE void SurveyTile(Core &core, const Law &law, uint32_t tile) {
    uint32_t size = SizeOfTile(law, tile);
    LoadTile(core, core.values, law, tile, size, true);
    Survey survey;
    survey.lateBest = BestOfTile(core, tile, size);
    survey.best = survey.lateBest;
    if (law.early != 0) {
        ApplyMask(core, core.values, law, tile, law.early);
        survey.best = BestOfTile(core, tile, size);
    }
    Write(core.out, law.surveys, tile, survey);
    if (NeedsSearch(law.sampling) && IsFinite(survey.best.value)) {
        MakeShortlist(core, law, tile, size, survey.best.value);
    }
}

DEVICE Best SurveyedBest(const Law &law, uint32_t tile, bool late) {
    return Read<Best>(law.surveys, 2 * tile + (late ? 1 : 0));
}

DEVICE Best BestOfRow(const Law &law, bool late) {
    Best best{-kInfinity, 0};
    for (uint32_t tile = 0; tile < TilesOf(law.width); tile++) {
        Best ofTile = SurveyedBest(law, tile, late);
        if (ofTile.value > best.value) {
            best = ofTile;
        }
    }
    return best;
}

// JoinSurveys returns a law's summary, as yet without a cut-off.
DEVICE Summary JoinSurveys(const Law &law) {
    Summary summary{BestOfRow(law, false), -kInfinity, 0};
    if (summary.best.value == -kInfinity && law.early != 0 && law.mask != 0) {
        summary.best = BestOfRow(law, true);
        summary.late = 1;
    }
    return summary;
}

// HasWeights is false for a law that is greedy, empty or invalid.
DEVICE bool HasWeights(const Law &law, const Summary &summary) {
    return law.sampling.kind != kGreedy && IsFinite(summary.best.value);
}

// AnswerQuery gives one tile's part of a query. The host joins the tiles.
DEVICE void AnswerQuery(Core &core, const Query &query, const Law &law, uint32_t tile) {
    uint32_t size = SizeOfTile(law, tile);
    if (query.best == 0) {
        uint64_t count = 0;
        if (SurveyedBest(law, tile, false).value >= query.least) {
            LoadTile(core, core.values, law, tile, size, false);
            count = core.CompactRange(core.other, core.values, size, query.least);
        }
        Write(core.out, query.answers, tile, count);
        return;
    }
    LoadTile(core, core.values, law, tile, size, false);
    LocalTensor<uint32_t> answers = core.out.AllocTensor<uint32_t>();
    for (uint32_t i = 0; i < query.best; i++) {
        Best best = BestOfTile(core, tile, size);
        Put(answers, i, best);
        core.values.SetValue(best.token % kTileTokens, -kInfinity);
    }
    uint32_t bytes = query.best * sizeof(Best);
    Store(core.out, answers, query.answers + uint64_t{tile} * bytes, bytes / sizeof(uint32_t));
}
}  // namespace draftgate
