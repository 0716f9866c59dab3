// What the step call keeps on the device: each request's slot, and the room in which a call works.
// device/internal/ascend/slot_records.go has the same layouts.
#pragma once
#include "arrays.h"
#include "totals.h"

namespace draftgate {

// The values of step.Code.
constexpr int32_t kOK = 0;
constexpr int32_t kBadShape = 1;
constexpr int32_t kBadValue = 2;
constexpr int32_t kNoTokenAllowed = 3;
constexpr int32_t kUnknownRequest = 4;
constexpr int32_t kTooLarge = 5;
constexpr int32_t kOutOfOrder = 6;

// The values of step.Verify.Finish.
constexpr uint32_t kNotFinished = 0;
constexpr uint32_t kFinishStop = 1;
constexpr uint32_t kFinishLength = 2;

constexpr int32_t kNoSlot = -1;
// kNoDraft stands where no draft was made.
constexpr int32_t kNoDraft = -1;
constexpr uint32_t kMaxChainDrafts = 64;

// Progress is the part of a slot that each round changes, besides the counts in its buckets.
struct Progress {
    int64_t length;
    uint64_t finish;
};

// A Slot is a request that is greedy or invariant. Its vocab is 0 if there is none, or if the host keeps the request.
struct Slot {
    Progress progress;
    // These two masks may be missing. The first has allowedWidth bits. The second has a bit for each token of the
    // vocabulary, which is 0 for a stop token.
    uint64_t allowed;
    uint64_t notStops;
    // buckets may be missing too. They hold the bias, and if penalised is 1 the counts of the prompt and the output.
    // Each has room for all the tokens of its tile.
    uint64_t buckets;
    uint64_t key;
    int64_t minTokens;
    // maxTokens is -1 for no limit.
    int64_t maxTokens;
    Sampling target;
    Sampling draft;
    Penalties penalties;
    uint32_t vocab;
    uint32_t allowedWidth;
    uint32_t penalised;
    uint32_t filterDrafts;
};

// A Round is what a call's first launch tells its last.
struct Round {
    // slot is kNoSlot if there is nothing to decide: the round is padding, has failed, or follows a draft of -1.
    int32_t slot;
    int32_t code;
    uint32_t nodeCount;
    uint32_t commits;
};

// A Workspace has room for so many rows for each round of a call. Row i of round r is entry r * rowsPerRound + i of
// the laws, the jobs, and the blocks in which the row kernels write.
struct Workspace {
    uint64_t slots;
    uint64_t rounds;
    // nodes and siblings each have maxDrafts + 1 entries for each round.
    uint64_t nodes;
    uint64_t siblings;
    uint64_t laws;
    uint64_t jobs;
    uint64_t blocks;
    uint32_t slotCount;
    uint32_t maxDrafts;
    uint32_t tiles;
    uint32_t rowsPerRound;
};

DEVICE uint64_t NodesOf(const Workspace &space, uint32_t round) {
    return space.nodes + uint64_t{round} * (space.maxDrafts + 1) * sizeof(Node);
}

// A Block is the addresses of all that the row kernels write about one row.
struct Block {
    uint64_t summary;
    uint64_t outcome;
    uint64_t surveys;
    uint64_t totals;
    uint64_t shortlists;
};

DEVICE Block BlockOf(const Workspace &space, uint64_t entry) {
    uint64_t tiles = space.tiles;
    uint64_t bytes = sizeof(Summary) + sizeof(Outcome) + tiles * (sizeof(Survey) + sizeof(Sums) + kShortlistBytes);
    Block block;
    block.summary = space.blocks + entry * bytes;
    block.outcome = block.summary + sizeof(Summary);
    block.surveys = block.outcome + sizeof(Outcome);
    block.totals = block.surveys + tiles * sizeof(Survey);
    block.shortlists = block.totals + tiles * sizeof(Sums);
    return block;
}

// FindSlot reports whether an index that came from the caller names a request on the device.
DEVICE bool FindSlot(const Workspace &space, int32_t index, Slot &slot) {
    if (index < 0 || static_cast<uint32_t>(index) >= space.slotCount) {
        return false;
    }
    slot = Read<Slot>(space.slots, index);
    return slot.vocab != 0;
}

DEVICE int64_t MostDrafts(const Workspace &space, const Array &parents) {
    return IsGiven(parents) ? space.maxDrafts : Lesser(space.maxDrafts, kMaxChainDrafts);
}

DEVICE bool IsSpent(const Slot &slot, uint32_t emitted) {
    return slot.maxTokens >= 0 && slot.progress.length + emitted >= slot.maxTokens;
}

// FinishAfter says whether the output ends if a round emits so many tokens, the last as given.
DEVICE uint32_t FinishAfter(const Slot &slot, int32_t token, uint32_t emitted) {
    if (slot.notStops != 0) {
        uint32_t word = ReadNumber<uint32_t>(slot.notStops, token / 32);
        if (((word >> (token % 32)) & 1) == 0) {
            return kFinishStop;
        }
    }
    return IsSpent(slot, emitted) ? kFinishLength : kNotFinished;
}

// LawOf returns the law of a row of logits, without its mask and edits.
DEVICE Law LawOf(const Slot &slot, const Sampling &sampling, const Array &logits, int64_t row) {
    Law law = {};
    law.values = RowAt(logits, row);
    law.type = logits.type;
    law.width = Lesser(slot.vocab, static_cast<uint32_t>(logits.width));
    law.sampling = sampling;
    return law;
}

// AddEdits gives a law the slot's bans, bias and penalties, as they are after the drafts that lead to a node.
DEVICE void AddEdits(Law &law, const Slot &slot, uint64_t nodes, uint32_t node, uint32_t depth) {
    if (slot.allowed != 0) {
        law.allowed = slot.allowed;
        law.width = Lesser(law.width, slot.allowedWidth);
    }
    if (slot.progress.length + depth < slot.minTokens) {
        law.early = slot.notStops;
    }
    law.buckets = slot.buckets;
    if (slot.penalised != 0) {
        law.penalties = slot.penalties;
        law.nodes = nodes;
        law.node = node;
    }
}

// RaceAt returns the race for the token that follows so many drafts.
DEVICE Job RaceAt(const Slot &slot, uint32_t depth) {
    Job race = {};
    race.kind = kRace;
    race.random = slot.key;
    race.position = static_cast<uint32_t>(slot.progress.length + depth);
    return race;
}

// WriteRowWork has the row kernels find a row's winner: its best token if the law is greedy, and else the race's.
DEVICE void WriteRowWork(Core &core, const Workspace &space, uint64_t entry, Law law, Job race) {
    Block block = BlockOf(space, entry);
    law.surveys = block.surveys;
    law.shortlists = block.shortlists;
    law.summary = block.summary;
    race.p = law.sampling.kind == kGreedy ? 0 : space.laws + entry * sizeof(Law);
    race.totals = block.totals;
    race.outcome = block.outcome;
    Write(core.out, space.laws, entry, law);
    Write(core.out, space.jobs, entry, race);
}

// WriteNoRowWork clears the first word of a law and of a job, which is all that is read of one that is not in use.
DEVICE void WriteNoRowWork(Core &core, const Workspace &space, uint64_t entry) {
    Write(core.out, space.laws + entry * sizeof(Law), 0, uint64_t{0});
    Write(core.out, space.jobs + entry * sizeof(Job), 0, uint64_t{0});
}

// A Winner is a row's token, or else why it has none.
struct Winner {
    int32_t token;
    int32_t code;
};

// ReadWinner gives a token of -1 and the code kOK where a race found nothing to win.
DEVICE Winner ReadWinner(const Workspace &space, uint64_t entry, const Sampling &sampling) {
    Block block = BlockOf(space, entry);
    Best best = Read<Summary>(block.summary).best;
    if (best.value == kInfinity) {
        return Winner{-1, kBadValue};
    }
    if (best.value == -kInfinity) {
        return Winner{-1, kNoTokenAllowed};
    }
    int64_t token = sampling.kind == kGreedy ? best.token : Read<Outcome>(block.outcome).token;
    return Winner{static_cast<int32_t>(token), kOK};
}
}  // namespace draftgate
