// The last launch of a verifying step. It follows the drafts that equal their row's winner, writes the results, and
// commits them to the slot.
#pragma once
#include "verify_plan.h"

namespace draftgate {

struct Verdict {
    int32_t code = kOK;
    uint32_t finish = kNotFinished;
    uint32_t tokenCount = 0;
    uint32_t pathCount = 0;
    int32_t tokens[kMaxDrafts + 1];
    int32_t path[kMaxDrafts];
};

// ChildOf returns the node of the draft that has this token and parent, or 0.
DEVICE uint32_t ChildOf(uint64_t nodes, uint32_t count, uint32_t parent, int32_t token) {
    for (uint32_t at = parent + 1; at < count; at++) {
        Node node = Read<Node>(nodes, at);
        if (node.parent == static_cast<int32_t>(parent) && node.token == token) {
            return at;
        }
    }
    return 0;
}

// FollowWinners looks only at the rows that the output comes to, so rubbish in the others fails no round.
DEVICE void FollowWinners(const Workspace &space, uint32_t index, const Round &round, const Slot &slot, Verdict &verdict) {
    uint64_t nodes = NodesOf(space, index);
    verdict.finish = Read<Node>(nodes, 0).finish;
    uint32_t at = 0;
    while (verdict.finish == kNotFinished) {
        Winner winner = ReadWinner(space, uint64_t{index} * space.rowsPerRound + at, slot.target);
        if (winner.token < 0) {
            // A row with weight has a winner, unless it changed while it was read.
            verdict.code = winner.code != kOK ? winner.code : kBadValue;
            verdict.tokenCount = 0;
            verdict.pathCount = 0;
            return;
        }
        verdict.tokens[verdict.tokenCount] = winner.token;
        verdict.tokenCount++;
        verdict.finish = FinishAfter(slot, winner.token, verdict.tokenCount);
        at = ChildOf(nodes, round.nodeCount, at, winner.token);
        if (at == 0) {
            return;
        }
        verdict.path[verdict.pathCount] = static_cast<int32_t>(at - 1);
        verdict.pathCount++;
    }
}

// CountInBucket adds the emitted tokens of one tile to the slot's counts. It reads each word before it writes that.
DEVICE void CountInBucket(Core &core, uint64_t buckets, Occurrences &emitted) {
    Bucket bucket = Read<Bucket>(buckets, emitted.tile);
    for (uint32_t first = 0; first < bucket.count && emitted.count > 0; first += kEditBatch) {
        uint32_t count = Lesser(kEditBatch, bucket.count - first);
        Integers offsets = Fetch<int32_t>(core.in, OffsetAt(bucket, first), count);
        for (uint32_t i = emitted.count; i > 0; i--) {
            int32_t found = core.Find(offsets, count, emitted.offsets[i - 1]);
            if (found >= 0) {
                uint64_t address = CountAt(bucket, first + found);
                WriteWord(core.out, address, emitted.CountAfter(i - 1, ReadNumber<int32_t>(address)));
                emitted.Remove(i - 1);
            }
        }
        core.in.FreeTensor(offsets);
    }
    for (uint32_t i = 0; i < emitted.count; i++) {
        WriteWord(core.out, OffsetAt(bucket, bucket.count), emitted.offsets[i]);
        WriteWord(core.out, CountAt(bucket, bucket.count), emitted.times[i]);
        WriteWord(core.out, BiasAt(bucket, bucket.count), BitsOf(0.0f));
        bucket.count++;
    }
    Write(core.out, buckets, emitted.tile, bucket);
}

// CountTokens visits each tile once, at the first of its tokens.
DEVICE void CountTokens(Core &core, uint64_t buckets, const Verdict &verdict) {
    for (uint32_t i = 0; i < verdict.tokenCount; i++) {
        uint32_t tile = verdict.tokens[i] / kTileTokens;
        uint32_t first = 0;
        while (verdict.tokens[first] / kTileTokens != tile) {
            first++;
        }
        if (first < i) {
            continue;
        }
        Occurrences emitted(tile);
        for (uint32_t later = i; later < verdict.tokenCount; later++) {
            emitted.Add(verdict.tokens[later]);
        }
        CountInBucket(core, buckets, emitted);
    }
}

// WriteResults pads the arrays of log-probabilities: a slot that asks for those is kept by the host.
DEVICE void WriteResults(OutQueue &queue, const VerifyCall &call, uint32_t round, const Verdict &verdict) {
    WriteRow(queue, call.tokens, round, verdict.tokens, verdict.tokenCount);
    WriteRow(queue, call.path, round, verdict.path, verdict.pathCount);
    WriteInteger(queue, call.counts, round, verdict.tokenCount);
    WriteInteger(queue, call.errors, round, verdict.code);
    WriteInteger(queue, call.finish, round, verdict.finish);
    if (!IsGiven(call.logprobs)) {
        return;
    }
    WriteRow(queue, call.logprobs, round, nullptr, 0);
    WriteRow(queue, call.ranks, round, nullptr, 0);
    for (int64_t row = round * call.tokens.width; row < (round + 1) * call.tokens.width; row++) {
        WriteRow(queue, call.topTokens, row, nullptr, 0);
        WriteRow(queue, call.topLogprobs, row, nullptr, 0);
        WriteRow(queue, call.chosenLogprobs, row, nullptr, 0);
    }
}

DEVICE void ConcludeRound(Core &core, const VerifyCall &call, uint32_t index) {
    Round round = Read<Round>(call.space.rounds, index);
    Verdict verdict;
    verdict.code = round.code;
    if (round.slot != kNoSlot) {
        Slot slot = Read<Slot>(call.space.slots, round.slot);
        FollowWinners(call.space, index, round, slot, verdict);
        if (verdict.code == kOK && round.commits != 0) {
            Progress progress{slot.progress.length + verdict.tokenCount, verdict.finish};
            Write(core.out, call.space.slots + round.slot * sizeof(Slot), 0, progress);
            if (slot.penalised != 0) {
                CountTokens(core, slot.buckets, verdict);
            }
        }
    }
    WriteResults(core.out, call, index, verdict);
}
}  // namespace draftgate
