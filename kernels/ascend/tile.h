// Loading one tile of a row, as the values that rowop.Law.Value defines. An invalid one becomes +inf.
#pragma once
#include "edits.h"

namespace draftgate {

// TokensIn returns how many of a law's tokens lie in a tile, which may be none.
DEVICE uint32_t TokensIn(const Law &law, uint32_t tile) {
    uint32_t first = tile * kTileTokens;
    return first < law.width ? Lesser(kTileTokens, law.width - first) : 0;
}

// SizeOfTile returns those tokens, in whole vectors.
DEVICE uint32_t SizeOfTile(const Law &law, uint32_t tile) { return RoundUp(TokensIn(law, tile), kVectorFloats); }

// Widen reads count elements of any float type.
DEVICE void Widen(Core &core, const Floats &to, uint64_t address, uint32_t type, uint32_t count) {
    if (type == kFloat32) {
        constexpr uint32_t kInFloats = kInBytes / sizeof(float);
        for (uint32_t first = 0; first < count; first += kInFloats) {
            uint32_t part = Lesser(kInFloats, count - first);
            Floats given = Fetch<float>(core.in, address + first * sizeof(float), part);
            Adds(to[first], given, 0.0f, part);
            core.in.FreeTensor(given);
        }
        return;
    }
    LocalTensor<uint16_t> given = Fetch<uint16_t>(core.in, address, count);
    if (type == kFloat16) {
        Cast(to, given.ReinterpretCast<half>(), RoundMode::CAST_NONE, count);
    } else {
        Cast(to, given.ReinterpretCast<bfloat16_t>(), RoundMode::CAST_NONE, count);
    }
    core.in.FreeTensor(given);
}

// ApplyMask makes the values absent that a row's mask forbids. The mask may be missing.
DEVICE void ApplyMask(Core &core, const Floats &to, const Law &law, uint32_t tile, uint64_t mask) {
    if (mask == 0) {
        return;
    }
    uint32_t count = TokensIn(law, tile);
    LocalTensor<uint8_t> bits = FetchBits(core.in, mask + tile * (kTileTokens / 8), count);
    Keep(to, bits, to, -kInfinity, count);
    core.in.FreeTensor(bits);
}

// FirstPatch returns the index of the first patch whose token is at least this one.
DEVICE uint32_t FirstPatch(uint64_t patches, uint32_t count, uint32_t token) {
    uint32_t low = 0;
    uint32_t high = count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (Read<Patch>(patches, middle).token < token) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

// ApplyPatches writes over a tensor that holds size tokens from the first on.
DEVICE void ApplyPatches(const Floats &to, uint32_t first, uint32_t size, uint64_t patches, uint32_t count) {
    uint32_t end = FirstPatch(patches, count, first + size);
    for (uint32_t i = FirstPatch(patches, end, first); i < end; i++) {
        Patch patch = Read<Patch>(patches, i);
        to.SetValue(patch.token - first, patch.number);
    }
}

// LoadTile fills size elements, of which those past the law's width have no weight. Late leaves out Law::early.
DEVICE void LoadTile(Core &core, const Floats &to, const Law &law, uint32_t tile, uint32_t size, bool late) {
    bool probs = law.sampling.kind == kProbs;
    uint32_t count = Lesser(TokensIn(law, tile), size);
    // A slot's edits may lie past the end of a row that is narrow, or has a narrow mask.
    uint32_t filled = law.buckets != 0 ? kTileTokens : size;
    if (count < filled) {
        uint32_t lastBlock = count / kBlockFloats * kBlockFloats;
        Duplicate(to[lastBlock], probs ? 0.0f : -kInfinity, filled - lastBlock);
    }
    if (count == 0) {
        return;
    }
    Widen(core, to, law.values + uint64_t{tile} * kTileTokens * SizeOf(law.type), law.type, count);

    // A NaN fails every comparison, and so goes the way of +inf.
    float invalid = law.sampling.lenient != 0 ? -kInfinity : kInfinity;
    core.Test(to, CMPMODE::LE, kMaxFloat, size);
    Keep(to, core.bits, to, invalid, size);
    core.Flush(to, size);
    if (probs) {
        core.Test(to, CMPMODE::GE, 0.0f, size);
        Keep(to, core.bits, to, invalid, size);
    }

    ApplyMask(core, to, law, tile, law.mask);
    ApplyMask(core, to, law, tile, law.allowed);
    ApplyMask(core, to, law, tile, late ? 0 : law.early);
    if (law.buckets != 0) {
        Editor(core, law, to).Edit(tile);
    }
    ApplyPatches(to, tile * kTileTokens, count, law.bans, law.banCount);
}
}  // namespace draftgate
