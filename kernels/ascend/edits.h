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
          counts_(core.scratch[kEditBatch]),
          given_(core.scratch[2 * kEditBatch]),
          biased_(core.scratch[3 * kEditBatch]),
          edited_(core.scratch[4 * kEditBatch]),
          changed_(core.scratch[5 * kEditBatch]),
          divided_(core.scratch[6 * kEditBatch]),
          draftOffsets_(AsIntegers(core.scratch[7 * kEditBatch])) {}

    DEVICE void Edit(uint32_t tile) {
        Occurrences drafts(tile);
        for (uint32_t at = law_.nodes != 0 ? law_.node : 0; at != 0;) {
            Node node = Read<Node>(law_.nodes, at);
            drafts.Add(node.token);
            at = node.parent;
        }
        Bucket bucket = Read<Bucket>(law_.buckets, tile);
        for (uint32_t first = 0; first < bucket.count; first += kEditBatch) {
            EditBatch(bucket, first, drafts);
        }
        if (drafts.count > 0) {
            EditDrafts(drafts);
        }
    }

private:
    // EditBatch reads counts and biases on to the end of a vector, which a bucket's pitch allows.
    DEVICE void EditBatch(const Bucket &bucket, uint32_t first, Occurrences &drafts) {
        SetCount(Lesser(kEditBatch, bucket.count - first));
        Integers offsets = Fetch<int32_t>(core_.in, OffsetAt(bucket, first), count_);
        Integers counts = Fetch<int32_t>(core_.in, CountAt(bucket, first), size_);
        CountDrafts(drafts, offsets, counts);
        Begin(offsets, counts);
        core_.in.FreeTensor(counts);
        if (bucket.biased == 0) {
            Penalise(given_);
        } else {
            Floats biases = Fetch<float>(core_.in, BiasAt(bucket, first), size_);
            Add(biased_, given_, biases, size_);
            core_.Flush(biased_, size_);
            Penalise(biased_);
            // A ban removes even an invalid value.
            core_.Test(biases, CMPMODE::GE, -kMaxFloat, size_);
            Keep(edited_, core_.bits, edited_, -kInfinity, size_);
            core_.in.FreeTensor(biases);
        }
        PutBack(offsets);
        core_.in.FreeTensor(offsets);
    }

    // CountDrafts moves the drafts that have an edit in this batch into its counts.
    DEVICE void CountDrafts(Occurrences &drafts, const Integers &offsets, const Integers &counts) {
        for (uint32_t i = drafts.count; i > 0; i--) {
            int32_t edit = core_.Find(offsets, count_, drafts.offsets[i - 1]);
            if (edit >= 0) {
                counts.SetValue(edit, drafts.CountAfter(i - 1, counts.GetValue(edit)));
                drafts.Remove(i - 1);
            }
        }
    }

    // EditDrafts makes a last batch of the drafts that had no edit.
    DEVICE void EditDrafts(const Occurrences &drafts) {
        SetCount(drafts.count);
        Integers counts = AsIntegers(counts_);
        Duplicate(counts, 0, size_);
        for (uint32_t i = 0; i < count_; i++) {
            draftOffsets_.SetValue(i, drafts.offsets[i]);
            counts.SetValue(i, drafts.times[i]);
        }
        Begin(draftOffsets_, counts);
        Penalise(given_);
        PutBack(draftOffsets_);
    }

    DEVICE void SetCount(uint32_t count) {
        count_ = count;
        size_ = RoundUp(count, kVectorFloats);
    }

    DEVICE void Begin(const Integers &offsets, const Integers &counts) {
        Duplicate(given_, 0.0f, size_);
        Gather(given_, tile_, offsets.ReinterpretCast<uint32_t>(), 0, count_);
        Cast(counts_, counts, RoundMode::CAST_RINT, size_);
    }

    // Penalise sets edited_. A finite value stays finite, and one that was given as absent or invalid stays so.
    DEVICE void Penalise(const Floats &values) {
        PenaliseRepetition(values);
        if (law_.penalties.frequency != 0.0f || law_.penalties.presence != 0.0f) {
            PenaliseOutput();
        }
        Maxs(edited_, edited_, -kMaxFloat, size_);
        Mins(edited_, edited_, kMaxFloat, size_);
        Abs(changed_, given_, size_);
        core_.Test(changed_, CMPMODE::GT, kMaxFloat, size_);
        core_.Choose(edited_, given_, edited_, size_);
    }

    DEVICE void PenaliseRepetition(const Floats &values) {
        Muls(changed_, values, law_.penalties.repetition, size_);
        Muls(divided_, values, law_.penalties.inverseRepetition, size_);
        core_.Test(values, CMPMODE::GT, 0.0f, size_);
        core_.Choose(changed_, divided_, changed_, size_);
        // A product that rounds up to the least normal is flushed by some hardware, so it always is.
        Abs(core_.scratch, changed_, size_);
        core_.Test(core_.scratch, CMPMODE::GT, kLeastNormal, size_);
        Keep(changed_, core_.bits, changed_, 0.0f, size_);
        core_.Test(counts_, CMPMODE::GE, 0.0f, size_);
        core_.Choose(edited_, changed_, values, size_);
    }

    DEVICE void PenaliseOutput() {
        Muls(changed_, counts_, law_.penalties.frequency, size_);
        Sub(changed_, edited_, changed_, size_);
        core_.Flush(changed_, size_);
        Adds(changed_, changed_, -law_.penalties.presence, size_);
        core_.Flush(changed_, size_);
        core_.Test(counts_, CMPMODE::GT, 0.0f, size_);
        core_.Choose(edited_, changed_, edited_, size_);
    }

    DEVICE void PutBack(const Integers &offsets) {
        for (uint32_t i = 0; i < count_; i++) {
            tile_.SetValue(offsets.GetValue(i) / sizeof(float), edited_.GetValue(i));
        }
    }

    Core &core_;
    const Law &law_;
    Floats tile_;
    // The current batch has count_ edits, and size_ in whole vectors.
    uint32_t count_ = 0;
    uint32_t size_ = 0;
    Floats counts_;
    // Its values as they were given, with their bias, and at the end.
    Floats given_;
    Floats biased_;
    Floats edited_;
    // These hold steps on the way.
    Floats changed_;
    Floats divided_;
    Integers draftOffsets_;
};
}  // namespace draftgate
