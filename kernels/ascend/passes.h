// What each pass makes of one tile. Each writes its results to out, and returns how many words they take.
// The host joins the tiles of a row, so no core ever waits for another.
#pragma once
#include "tile.h"

namespace draftgate {

// Survey gives the value and index of the best tokens, in falling order.
__aicore__ inline uint32_t Survey(Tile &tile, const Record &item, const LocalTensor<float> &out) {
    uint32_t wanted = item.Word(kRepeats);
    tile.Load(item);
    for (uint32_t i = 0; i < wanted; i++) {
        uint32_t index = 0;
        float best = tile.Largest(tile.values, index);
        out.SetValue(2 * i, best);
        out.ReinterpretCast<uint32_t>().SetValue(2 * i + 1, index);
        if (best > -kInfinity) {
            tile.values.SetValue(index, -kInfinity);
        }
    }
    return 2 * wanted;
}

// Measure looks at the band of values from the first pivot up to a highest one. It gives the band's largest
// value, its negated least, and for each pivot the limbs of the weight, or the count, from there up.
__aicore__ inline uint32_t Measure(Tile &tile, const Record &item, const LocalTensor<float> &out) {
    uint32_t pivots = item.Word(kRepeats), limbs = item.Word(kByWeight) != 0 ? kLimbs : 1, index = 0;
    tile.Load(item);
    CompareScalar(tile.test, tile.values, item.Number(kHighest), CMPMODE::LE, tile.size);
    Keep(tile.values, tile.test, tile.values, -kInfinity, tile.size);
    Muls(tile.spare, tile.values, -1.0f, tile.size);
    tile.KeepFrom(tile.spare, item.Number(kPivots), tile.spare, -kInfinity);
    out.SetValue(0, tile.Largest(tile.values, index));
    out.SetValue(1, tile.Largest(tile.spare, index));
    if (limbs == kLimbs) {
        tile.Weigh(tile.weights, item);
        tile.Split(tile.weights);
    } else {
        Duplicate(tile.limbs[0], 1.0f, tile.size);
    }
    for (uint32_t pivot = 0; pivot < pivots; pivot++) {
        CompareScalar(tile.test, tile.values, item.Number(kPivots + pivot), CMPMODE::GE, tile.size);
        for (uint32_t limb = 0; limb < kLimbs; limb++) {
            float sum = 0.0f;
            if (limb < limbs) {
                Keep(tile.spare, tile.test, tile.limbs[limb], 0.0f, tile.size);
                sum = tile.Sum(tile.spare);
            }
            out.SetValue(2 + kLimbs * pivot + limb, sum);
        }
    }
    return 2 + kLimbs * pivots;
}

// Residual gives the limbs of the total of (p - beta * q)+ or, for the tile that a draw falls in, each weight.
__aicore__ inline uint32_t Residual(Tile &tile, const Record &item, const LocalTensor<float> &out) {
    Record q = item.From(kLawWords);
    tile.Load(item);
    tile.Weigh(tile.weights, item);
    if (q.Word(kCount) != 0) {
        tile.Round(tile.weights, tile.weights);
        tile.Load(q);
        tile.Weigh(tile.spare, q);
        tile.Round(tile.spare, tile.spare);
        Muls(tile.spare, tile.spare, item.Number(kBeta), tile.size);
        Sub(tile.weights, tile.weights, tile.spare, tile.size);
        Maxs(tile.weights, tile.weights, 0.0f, tile.size);
    }
    tile.Patch(tile.weights, item.Address(kFixed), item.Word(kFixedCount), item.Word(kFirst));
    if (item.Word(kKeepWeights) != 0) {
        tile.Round(out, tile.weights);
        return item.Word(kCount);
    }
    tile.Split(tile.weights);
    for (uint32_t limb = 0; limb < kLimbs; limb++) {
        out.SetValue(limb, tile.Sum(tile.limbs[limb]));
    }
    return kLimbs;
}
}  // namespace draftgate
