// Bias, bans and penalties, to the bit of rowop.Penalties.Apply.
//
// Few of a tile's tokens have an edit. So their values are gathered, edited together on the vector unit, and put back
// one by one: the 910B has no instruction that scatters.
#pragma once
#include "core.h"

namespace draftgate {

// A bucket is read so many edits at a time.
constexpr uint32_t kEditBatch = 1024;

// The three arrays of a bucket.
DEVICE uint64_t OffsetAt(const Bucket &bucket, uint32_t edit) { return bucket.address + 4ull * edit; }
DEVICE uint64_t CountAt(const Bucket &bucket, uint32_t edit) { return OffsetAt(bucket, bucket.pitch + edit); }
DEVICE uint64_t BiasAt(const Bucket &bucket, uint32_t edit) { return OffsetAt(bucket, 2 * bucket.pitch + edit); }

// Occurrences counts the tokens of one tile that a round has added to the output. A bucket does not hold those yet.
struct Occurrences {
    DEVICE explicit Occurrences(uint32_t ofTile) : tile(ofTile) {}

    DEVICE void Add(uint32_t token) {
        if (token / kTileTokens != tile) {
            return;
        }
        int32_t offset = static_cast<int32_t>(token % kTileTokens * sizeof(float));
        for (uint32_t i = 0; i < count; i++) {
            if (offsets[i] == offset) {
                times[i]++;
                return;
            }
        }
        offsets[count] = offset;
        times[count] = 1;
        count++;
    }

    // Remove puts the last entry in the place of another.
    DEVICE void Remove(uint32_t i) {
        count--;
        offsets[i] = offsets[count];
        times[i] = times[count];
    }

    // CountAfter returns an edit's count with entry i added. A token that was unseen has the count -1.
    DEVICE int32_t CountAfter(uint32_t i, int32_t before) const { return Greater(before, 0) + times[i]; }

    uint32_t tile;
    uint32_t count = 0;
    int32_t offsets[kMaxDrafts + 1];
    int32_t times[kMaxDrafts + 1];
};

// Editor edits one tile. It works in scratch, whose first part it leaves to Core's own steps.
class Editor {
public:
    DEVICE Editor(Core &core, const Law &law, const Floats &tile)
        : core_(core),
          law_(law),
          tile_(tile),
          offsets_(AsIntegers(core.scratch[kEditBatch])),
          counts_(core.scratch[2 * kEditBatch]),
          biases_(core.scratch[3 * kEditBatch]),
          given_(core.scratch[4 * kEditBatch]),
          edited_(core.scratch[5 * kEditBatch]),
          changed_(core.scratch[6 * kEditBatch]),
          divided_(core.scratch[7 * kEditBatch]) {}

    DEVICE void Edit(uint32_t tile) {
        Occurrences drafts(tile);
        for (uint32_t at = law_.nodes != 0 ? law_.node : 0; at != 0;) {
            Node node = Read<Node>(law_.nodes, at);
            drafts.Add(node.token);
            at = node.parent;
        }
        Bucket bucket = Read<Bucket>(law_.buckets, tile);
        for (uint32_t first = 0; first < bucket.count; first += kEditBatch) {
            uint32_t count = Lesser(kEditBatch, bucket.count - first);
            FetchWords(offsets_, OffsetAt(bucket, first), count);
            FetchWords(AsIntegers(counts_), CountAt(bucket, first), count);
            FetchWords(AsIntegers(biases_), BiasAt(bucket, first), count);
            CountDrafts(drafts, count);
            Apply(count);
        }
        if (drafts.count > 0) {
            ListDrafts(drafts);
            Apply(drafts.count);
        }
    }

private:
    // FetchWords reads on to the end of a vector, which a bucket's pitch allows.
    DEVICE void FetchWords(const Integers &to, uint64_t address, uint32_t count) {
        uint32_t size = RoundUp(count, kVectorFloats);
        Integers words = Fetch<int32_t>(core_.in, address, size);
        Adds(to, words, 0, size);
        core_.in.FreeTensor(words);
    }

    // CountDrafts moves the drafts that have an edit in this batch into its counts.
    DEVICE void CountDrafts(Occurrences &drafts, uint32_t count) {
        Integers counts = AsIntegers(counts_);
        for (uint32_t i = drafts.count; i > 0; i--) {
            int32_t edit = core_.Find(offsets_, count, drafts.offsets[i - 1]);
            if (edit >= 0) {
                counts.SetValue(edit, drafts.CountAfter(i - 1, counts.GetValue(edit)));
                drafts.Remove(i - 1);
            }
        }
    }

    // ListDrafts makes a batch of the drafts that had no edit.
    DEVICE void ListDrafts(const Occurrences &drafts) {
        uint32_t size = RoundUp(drafts.count, kVectorFloats);
        Duplicate(biases_, 0.0f, size);
        Duplicate(AsIntegers(counts_), 0, size);
        for (uint32_t i = 0; i < drafts.count; i++) {
            offsets_.SetValue(i, drafts.offsets[i]);
            AsIntegers(counts_).SetValue(i, drafts.times[i]);
        }
    }

    DEVICE void Apply(uint32_t count) {
        uint32_t size = RoundUp(count, kVectorFloats);
        Duplicate(given_, 0.0f, size);
        Gather(given_, tile_, offsets_.ReinterpretCast<uint32_t>(), 0, count);
        Cast(counts_, AsIntegers(counts_), RoundMode::CAST_RINT, size);

        Add(edited_, given_, biases_, size);
        core_.Flush(edited_, size);
        PenaliseRepetition(size);
        if (law_.penalties.frequency != 0.0f || law_.penalties.presence != 0.0f) {
            PenaliseOutput(size);
        }
        Maxs(edited_, edited_, -kMaxFloat, size);
        Mins(edited_, edited_, kMaxFloat, size);

        // A value that is absent or invalid stays so, unless it is banned.
        Abs(changed_, given_, size);
        core_.Test(changed_, CMPMODE::GT, kMaxFloat, size);
        core_.Choose(edited_, given_, size);
        core_.Test(biases_, CMPMODE::GE, -kMaxFloat, size);
        Keep(edited_, core_.bits, edited_, -kInfinity, size);
        for (uint32_t i = 0; i < count; i++) {
            tile_.SetValue(offsets_.GetValue(i) / sizeof(float), edited_.GetValue(i));
        }
    }

    DEVICE void PenaliseRepetition(uint32_t size) {
        Muls(changed_, edited_, law_.penalties.repetition, size);
        Muls(divided_, edited_, law_.penalties.inverseRepetition, size);
        core_.Test(edited_, CMPMODE::GT, 0.0f, size);
        core_.Choose(changed_, divided_, size);
        // A product that rounds up to the least normal is flushed by some hardware, so it always is.
        Abs(divided_, changed_, size);
        core_.Test(divided_, CMPMODE::GT, kLeastNormal, size);
        Keep(changed_, core_.bits, changed_, 0.0f, size);
        core_.Test(counts_, CMPMODE::GE, 0.0f, size);
        core_.Choose(edited_, changed_, size);
    }

    DEVICE void PenaliseOutput(uint32_t size) {
        Muls(changed_, counts_, law_.penalties.frequency, size);
        Sub(changed_, edited_, changed_, size);
        core_.Flush(changed_, size);
        Adds(changed_, changed_, -law_.penalties.presence, size);
        core_.Flush(changed_, size);
        core_.Test(counts_, CMPMODE::GT, 0.0f, size);
        core_.Choose(edited_, changed_, size);
    }

    Core &core_;
    const Law &law_;
    Floats tile_;
    // One batch of edits. The counts are integers until Apply.
    Integers offsets_;
    Floats counts_;
    Floats biases_;
    // The batch's values before and after, and two steps on the way.
    Floats given_;
    Floats edited_;
    Floats changed_;
    Floats divided_;
};
}  // namespace draftgate
