// The first and last launch of a drafting step. Between them run the same row kernels as in a verifying one.
#pragma once
#include "slots.h"

namespace draftgate {

// DraftCall is step.Draft, and the room for it, which has one row for each round.
struct DraftCall {
    Workspace space;
    Array slots;
    Array logits;
    Array earlier;
    Array earlierCounts;
    Array parents;
    Array tokens;
    Array errors;
};

// DraftPlanner checks a round as internal/step/hosted and plan.Draft do, and writes the work on its row.
class DraftPlanner {
public:
    DEVICE DraftPlanner(Core &core, const DraftCall &call, uint32_t round) : core_(core), call_(call), round_(round) {}

    DEVICE void Plan() {
        Round round{kNoSlot, kOK, 0, 0};
        int32_t index = ReadInteger(call_.slots, round_);
        if (index != kNoSlot) {
            round.code = Check(index);
        }
        if (index != kNoSlot && round.code == kOK && !followsNoDraft_) {
            round.slot = index;
            WriteWork();
        } else {
            WriteNoRowWork(core_, call_.space, round_);
        }
        Write(core_.out, call_.space.rounds, round_, round);
    }

private:
    DEVICE int32_t Check(int32_t index) {
        if (!FindSlot(call_.space, index, slot_)) {
            return kUnknownRequest;
        }
        earlier_ = IsGiven(call_.earlierCounts) ? ReadInteger(call_.earlierCounts, round_) : call_.earlier.width;
        if (earlier_ < 0 || earlier_ > call_.earlier.width) {
            return kBadShape;
        }
        if (earlier_ >= MostDrafts(call_.space, call_.parents)) {
            return kTooLarge;
        }
        return ReadPath();
    }

    DEVICE int64_t ParentOf(int64_t draft) const {
        return IsGiven(call_.parents) ? ReadInteger(call_.parents, round_, draft) : draft - 1;
    }

    // ReadPath goes up from the new draft to the root.
    DEVICE int32_t ReadPath() {
        int64_t draft = earlier_;
        for (int64_t parent = ParentOf(draft); parent != -1; parent = ParentOf(draft)) {
            if (parent < -1 || parent >= draft) {
                return kBadShape;
            }
            draft = parent;
            int32_t token = ReadInteger(call_.earlier, round_, draft);
            if (token < kNoDraft) {
                return kBadValue;
            }
            followsNoDraft_ = followsNoDraft_ || token == kNoDraft;
            path_[depth_] = token;
            depth_++;
        }
        return kOK;
    }

    DEVICE void WriteWork() {
        Law law = LawOf(slot_, slot_.draft, call_.logits, round_);
        Job race = RaceAt(slot_, depth_);
        uint64_t siblings = call_.space.siblings + uint64_t{round_} * (call_.space.maxDrafts + 1) * sizeof(Patch);
        // A race leaves the siblings out of its weights, and not out of the row: that would move the filters' cut-off.
        if (slot_.draft.kind == kGreedy) {
            law.bans = siblings;
            law.banCount = WriteSiblings(siblings, law.width, -kInfinity);
        } else {
            race.fixed = siblings;
            race.fixedCount = WriteSiblings(siblings, law.width, 0.0f);
        }
        if (slot_.filterDrafts != 0) {
            WritePath();
            AddEdits(law, slot_, NodesOf(call_.space, round_), depth_, depth_);
        }
        WriteRowWork(core_, call_.space, round_, law, race);
    }

    // WritePath makes a chain of the path. It is upside down, which is all one to a count of its tokens.
    DEVICE void WritePath() {
        for (uint32_t i = 0; i < depth_; i++) {
            Node node{path_[i], static_cast<int32_t>(i), i + 1, kNotFinished};
            Write(core_.out, NodesOf(call_.space, round_), i + 1, node);
        }
    }

    // WriteSiblings writes a patch for each earlier draft that has the new one's parent, and returns how many those are.
    DEVICE uint32_t WriteSiblings(uint64_t patches, uint32_t width, float number) {
        uint32_t sorted[kMaxDrafts];
        uint32_t count = 0;
        for (int64_t draft = 0; draft < earlier_; draft++) {
            // A negative token becomes one beyond any width.
            uint32_t token = static_cast<uint32_t>(ReadInteger(call_.earlier, round_, draft));
            if (ParentOf(draft) != ParentOf(earlier_) || token >= width) {
                continue;
            }
            uint32_t at = count;
            for (; at > 0 && sorted[at - 1] > token; at--) {
                sorted[at] = sorted[at - 1];
            }
            sorted[at] = token;
            count++;
        }
        for (uint32_t i = 0; i < count; i++) {
            Write(core_.out, patches, i, Patch{sorted[i], number});
        }
        return count;
    }

    Core &core_;
    const DraftCall &call_;
    uint32_t round_;
    Slot slot_;
    int64_t earlier_ = 0;
    // path_ has the depth_ drafts that the new one follows, the nearest first.
    int32_t path_[kMaxDrafts];
    uint32_t depth_ = 0;
    bool followsNoDraft_ = false;
};

// ConcludeDraft writes -1, and no error, where the settings and the siblings leave no token.
DEVICE void ConcludeDraft(Core &core, const DraftCall &call, uint32_t index) {
    Round round = Read<Round>(call.space.rounds, index);
    Winner winner{kNoDraft, round.code};
    if (round.slot != kNoSlot) {
        winner = ReadWinner(call.space, index, Read<Slot>(call.space.slots, round.slot).draft);
    }
    WriteInteger(core.out, call.tokens, index, winner.token);
    WriteInteger(core.out, call.errors, index, winner.code == kNoTokenAllowed ? kOK : winner.code);
}
}  // namespace draftgate
