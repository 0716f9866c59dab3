// The first launch of a verifying step. It checks each round, as internal/step/hosted and package plan do on the host,
// and writes a law and a job for each row that may be needed.
#pragma once
#include "slots.h"

namespace draftgate {

// The values of step.Layout.
constexpr uint32_t kByDraft = 0;
constexpr uint32_t kByRow = 1;
constexpr uint32_t kBySlot = 2;

// VerifyCall is step.Verify, and the room for it.
struct VerifyCall {
    Workspace space;
    Array slots;
    Array draftCounts;
    Array rowStarts;
    Array drafts;
    Array parents;
    Array logits;
    Array mask;
    Array draftRows;
    Array hasDraftRows;
    Array commit;
    Array tokens;
    Array counts;
    Array errors;
    Array path;
    Array finish;
    Array logprobs;
    Array ranks;
    Array topTokens;
    Array topLogprobs;
    Array chosenLogprobs;
    int64_t draftRowsPerSlot;
    uint32_t draftLayout;
    uint32_t draftRowLayout;
};

class RoundPlanner {
public:
    // The round has so many drafts, and its rows of logits start at firstRow.
    DEVICE RoundPlanner(Core &core, const VerifyCall &call, uint32_t round, int64_t firstRow, int64_t drafts)
        : core_(core),
          call_(call),
          round_(round),
          index_(ReadInteger(call.slots, round)),
          firstRow_(firstRow),
          drafts_(drafts) {}

    DEVICE void Plan() {
        Round round{kNoSlot, kOK, 0, IsSet(call_.commit, round_) ? 1u : 0u};
        if (index_ != kNoSlot) {
            round.code = Check();
        }
        if (index_ != kNoSlot && round.code == kOK) {
            round.slot = index_;
            round.nodeCount = static_cast<uint32_t>(drafts_ + 1);
            WriteNodes(round.nodeCount);
        }
        Write(core_.out, call_.space.rounds, round_, round);
        for (uint32_t node = 0; node < call_.space.rowsPerRound; node++) {
            uint64_t entry = uint64_t{round_} * call_.space.rowsPerRound + node;
            if (node < round.nodeCount && MayBeRead(node)) {
                WriteRowWork(core_, call_.space, entry, LawOfNode(node), RaceAt(slot_, nodes_[node].depth));
            } else {
                WriteNoRowWork(core_, call_.space, entry);
            }
        }
    }

private:
    DEVICE int32_t Check() {
        if (!FindSlot(call_.space, index_, slot_)) {
            return kUnknownRequest;
        }
        if (ListedBefore(call_.slots, round_)) {
            return kOutOfOrder;
        }
        if (drafts_ < 0) {
            return kBadShape;
        }
        if (drafts_ > MostDrafts(call_.space, call_.parents)) {
            return kTooLarge;
        }
        if (!LiesInArrays()) {
            return kBadShape;
        }
        ReadDrafts();
        if (!HasRoomForTokens()) {
            return kBadShape;
        }
        int32_t code = GrowTree();
        return code == kOK && MaskIsUnpacked() ? kBadShape : code;
    }

    DEVICE int64_t FirstDraft() const { return call_.draftLayout == kByRow ? firstRow_ + 1 : firstRow_ - round_; }

    DEVICE bool HasDraftRows() const { return IsGiven(call_.draftRows) && IsSet(call_.hasDraftRows, round_); }

    // LiesInArrays checks the rows of q too, although neither greedy decoding nor the race reads them.
    DEVICE bool LiesInArrays() const {
        if (!Holds(call_.drafts, FirstDraft(), drafts_) || !Holds(call_.logits, firstRow_, drafts_ + 1)) {
            return false;
        }
        if (!HasDraftRows()) {
            return true;
        }
        if (call_.draftRowLayout == kBySlot) {
            return drafts_ <= call_.draftRowsPerSlot && Holds(call_.draftRows, index_ * call_.draftRowsPerSlot, drafts_);
        }
        return Holds(call_.draftRows, call_.draftRowLayout == kByRow ? firstRow_ : firstRow_ - round_, drafts_);
    }

    // ReadDrafts fills in each node's token, and its parent if that is an earlier node. The depths are as yet those of
    // the drafts that were made and follow from such, and 0 for the others.
    DEVICE void ReadDrafts() {
        nodes_[0] = Node{0, 0, 0, kNotFinished};
        for (int32_t draft = 0; draft < drafts_; draft++) {
            Node &node = nodes_[draft + 1];
            int32_t parent = IsGiven(call_.parents) ? ReadInteger(call_.parents, FirstDraft() + draft) : draft - 1;
            node.token = ReadInteger(call_.drafts, FirstDraft() + draft);
            node.parent = parent >= -1 && parent < draft ? parent + 1 : kDropped;
            node.depth = 0;
            node.finish = kNotFinished;
            bool follows = node.parent == 0 || (node.parent != kDropped && nodes_[node.parent].depth > 0);
            if (node.token != kNoDraft && follows) {
                node.depth = nodes_[node.parent].depth + 1;
            }
        }
    }

    DEVICE bool HasRoomForTokens() const {
        for (int32_t node = 1; node <= drafts_; node++) {
            if (nodes_[node].depth >= call_.tokens.width) {
                return false;
            }
        }
        return true;
    }

    // GrowTree drops the drafts that are never taken, and marks those with which the output would end.
    DEVICE int32_t GrowTree() {
        nodes_[0].finish = static_cast<uint32_t>(slot_.progress.finish);
        if (nodes_[0].finish == kNotFinished && IsSpent(slot_, 0)) {
            nodes_[0].finish = kFinishLength;
        }
        for (int32_t at = 1; at <= drafts_; at++) {
            Node &node = nodes_[at];
            if (node.token != kNoDraft && node.parent == kDropped) {
                return kBadShape;
            }
            if (node.token == kNoDraft || nodes_[node.parent].parent == kDropped || IsInPadding(node.token) ||
                RepeatsSibling(at)) {
                node.parent = kDropped;
                continue;
            }
            if (node.token < 0 || static_cast<uint32_t>(node.token) >= slot_.vocab) {
                return kBadValue;
            }
            node.finish = FinishAfter(slot_, node.token, node.depth);
        }
        return kOK;
    }

    DEVICE bool IsInPadding(int64_t token) const {
        int64_t widest = HasDraftRows() ? Greater(call_.logits.width, call_.draftRows.width) : call_.logits.width;
        return token >= slot_.vocab && token < widest;
    }

    DEVICE bool RepeatsSibling(int32_t at) const {
        for (int32_t earlier = nodes_[at].parent + 1; earlier < at; earlier++) {
            if (nodes_[earlier].parent == nodes_[at].parent && nodes_[earlier].token == nodes_[at].token) {
                return true;
            }
        }
        return false;
    }

    // MaskIsUnpacked is plan.CheckPacked, for a slot whose vocabulary is smaller than the one that the host checked.
    DEVICE bool MaskIsUnpacked() const {
        int64_t words = call_.mask.width;
        bool aboutOneEach = words >= slot_.vocab - slot_.vocab / 8 && words <= 2 * call_.logits.width;
        return slot_.vocab >= 64 && aboutOneEach && words > (call_.logits.width + 31) / 32;
    }

    // MayBeRead reports whether the output can come to a node, and go on from there.
    DEVICE bool MayBeRead(int32_t node) const {
        while (node > 0 && nodes_[node].finish == kNotFinished) {
            node = nodes_[node].parent;
        }
        return node == 0 && nodes_[0].finish == kNotFinished;
    }

    DEVICE Law LawOfNode(uint32_t node) const {
        Law law = LawOf(slot_, slot_.target, call_.logits, firstRow_ + node);
        if (IsGiven(call_.mask)) {
            law.mask = RowAt(call_.mask, firstRow_ + node);
            law.width = static_cast<uint32_t>(Lesser<int64_t>(law.width, 32 * call_.mask.width));
        }
        AddEdits(law, slot_, NodesOf(call_.space, round_), node, nodes_[node].depth);
        return law;
    }

    DEVICE void WriteNodes(uint32_t count) {
        LocalTensor<uint32_t> words = core_.out.AllocTensor<uint32_t>();
        for (uint32_t node = 0; node < count; node++) {
            Put(words, node, nodes_[node]);
        }
        Store(core_.out, words, NodesOf(call_.space, round_), count * sizeof(Node) / sizeof(uint32_t));
    }

    Core &core_;
    const VerifyCall &call_;
    uint32_t round_;
    int32_t index_;
    int64_t firstRow_;
    int64_t drafts_;
    Slot slot_;
    Node nodes_[kMaxDrafts + 1];
};

// PlanRounds plans this core's rounds. Where rounds give only their counts, each core adds them all up for itself.
DEVICE void PlanRounds(Core &core, const VerifyCall &call) {
    int64_t nextRow = 0;
    for (uint32_t round = 0; round < call.slots.rows; round++) {
        int64_t firstRow = nextRow;
        int64_t drafts = 0;
        if (IsGiven(call.rowStarts)) {
            firstRow = ReadInteger(call.rowStarts, round);
            drafts = ReadInteger(call.rowStarts, round + 1) - firstRow - 1;
        } else {
            drafts = ReadInteger(call.draftCounts, round);
            nextRow += Greater<int64_t>(drafts, 0) + 1;
        }
        if (round % GetBlockNum() == GetBlockIdx()) {
            RoundPlanner(core, call, round, firstRow, drafts).Plan();
        }
    }
}
}  // namespace draftgate
