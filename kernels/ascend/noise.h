// The noise of the race, to the bit of kernels/rowop/race.go, for up to a group of entrants at a time.
#pragma once
#include "weights.h"

namespace draftgate {

// Noise works in scratch. Its tensors are floats by type, and hold integers where the instruction says so.
class Noise {
public:
    DEVICE Noise(Core &core, uint32_t count)
        : count_(count),
          x_(Quarter(core.scratch, 0)),
          y_(Quarter(core.scratch, 1)),
          a_(Quarter(core.scratch, 2)),
          b_(Quarter(core.scratch, 3)) {}

    // Score turns the entrants' weights into rowop.RaceScore.
    DEVICE void Score(const Floats &weights, const Integers &entrants, uint64_t key, uint32_t position) {
        Threefry(entrants, key, position);
        Exponential();
        Reciprocal();
        Mul(weights, weights, y_, count_);
    }

private:
    // Threefry leaves the first word of Threefry-2x32-20 in x_. The chip's integer sums wrap round.
    DEVICE void Threefry(const Integers &entrants, uint64_t key, uint32_t position) {
        constexpr uint32_t kParity = 0x1BD11BDA;
        const uint32_t rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
        uint32_t low = static_cast<uint32_t>(key);
        uint32_t high = static_cast<uint32_t>(key >> 32);
        const uint32_t keys[3] = {low, high, low ^ high ^ kParity};
        Adds(AsIntegers(x_), entrants, static_cast<int32_t>(keys[0]), count_);
        Duplicate(AsIntegers(y_), static_cast<int32_t>(position + keys[1]), count_);
        for (uint32_t injection = 1; injection <= 5; injection++) {
            for (uint32_t i = 0; i < 4; i++) {
                Mix(rotations[(injection - 1) % 2][i]);
            }
            Adds(AsIntegers(x_), AsIntegers(x_), static_cast<int32_t>(keys[injection % 3]), count_);
            Adds(AsIntegers(y_), AsIntegers(y_), static_cast<int32_t>(keys[(injection + 1) % 3] + injection), count_);
        }
    }

    // Mix is x += y, and y = rotate(y) XOR x. The 910B has no XOR, so that is an OR less an AND.
    DEVICE void Mix(uint32_t rotation) {
        Add(AsIntegers(x_), AsIntegers(x_), AsIntegers(y_), count_);
        ShiftLeft(AsUnsigned(a_), AsUnsigned(y_), rotation, count_);
        ShiftRight(AsUnsigned(y_), AsUnsigned(y_), 32 - rotation, count_);
        Or(AsHalves(y_), AsHalves(y_), AsHalves(a_), 2 * count_);
        And(AsHalves(a_), AsHalves(y_), AsHalves(x_), 2 * count_);
        Or(AsHalves(y_), AsHalves(y_), AsHalves(x_), 2 * count_);
        Sub(AsIntegers(y_), AsIntegers(y_), AsIntegers(a_), count_);
    }

    // Exponential turns the random bits in x_ into -log2(1 - u).
    DEVICE void Exponential() {
        Floats u = x_;
        ShiftRight(AsUnsigned(u), AsUnsigned(x_), 1u, count_);
        Cast(u, AsIntegers(u), RoundMode::CAST_RINT, count_);
        Adds(u, u, 0.5f, count_);
        Muls(u, u, 0x1p-31f, count_);
        Mins(u, u, 0x1.fffffep-1f, count_);

        // Write 1 - u as (1 + t) / 2^halvings, with 1 + t between the square roots of 1/2 and 2.
        constexpr int32_t kBelowSqrt2 = 0x3fb504f2;
        Floats halvings = y_;
        SubtractFrom(a_, 1.0f, u);
        SubtractBitsFrom(halvings, kBelowSqrt2, a_);
        ShiftRight(AsUnsigned(halvings), AsUnsigned(halvings), kExponentBit, count_);
        Floats power = a_;
        Adds(AsIntegers(power), AsIntegers(halvings), 127, count_);
        ShiftLeft(AsUnsigned(power), AsUnsigned(power), kExponentBit, count_);
        Floats t = b_;
        Adds(t, power, -1.0f, count_);
        Mul(power, u, power, count_);
        Sub(t, t, power, count_);

        const float terms[9] = {0x1.f84206p-4f,  -0x1.a59b0cp-3f, 0x1.ba8742p-3f,  -0x1.e9d1e2p-3f, 0x1.26d01cp-2f,
                                -0x1.715994p-2f, 0x1.ec73dep-2f,  -0x1.715474p-1f, 0x1.715476p0f};
        Floats series = a_;
        Duplicate(series, terms[0], count_);
        for (uint32_t i = 1; i < 9; i++) {
            MultiplyThenAdd(series, t, terms[i], count_);
        }
        Mul(series, series, t, count_);
        Cast(halvings, AsIntegers(halvings), RoundMode::CAST_RINT, count_);
        Sub(x_, halvings, series, count_);
    }

    // Reciprocal sets y_ to 1 / x_, by three of Newton's steps from a guess that negates the exponent.
    DEVICE void Reciprocal() {
        constexpr int32_t kGuessBits = 0x7ef311c7;
        SubtractBitsFrom(y_, kGuessBits, x_);
        for (uint32_t step = 0; step < 3; step++) {
            Mul(a_, x_, y_, count_);
            SubtractFrom(a_, 2.0f, a_);
            Mul(y_, y_, a_, count_);
        }
    }

    DEVICE void SubtractFrom(const Floats &to, float number, const Floats &taken) {
        Muls(to, taken, -1.0f, count_);
        Adds(to, to, number, count_);
    }

    // SubtractBitsFrom works on integers. Its two tensors must differ.
    DEVICE void SubtractBitsFrom(const Floats &to, int32_t number, const Floats &taken) {
        Duplicate(AsIntegers(to), number, count_);
        Sub(AsIntegers(to), AsIntegers(to), AsIntegers(taken), count_);
    }

    uint32_t count_;
    // x_ and y_ carry each step's result to the next. The others hold what lies between.
    Floats x_;
    Floats y_;
    Floats a_;
    Floats b_;
};
}  // namespace draftgate
