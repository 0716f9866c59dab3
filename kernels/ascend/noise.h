// The noise of the race, to the bit of kernels/rowop/race.go, for up to a group of entrants at a time.
#pragma once
#include "weights.h"

namespace draftgate {

// Threefry is Threefry-2x32-20. It mixes two words, x and y, and adds a part of the key to each after every four mixes.
class Threefry {
public:
    static constexpr uint32_t kInjections = 5;
    static constexpr uint32_t kMixes = 4;

    DEVICE explicit Threefry(uint64_t key) {
        constexpr uint32_t kParity = 0x1BD11BDA;
        keys_[0] = static_cast<uint32_t>(key);
        keys_[1] = static_cast<uint32_t>(key >> 32);
        keys_[2] = keys_[0] ^ keys_[1] ^ kParity;
    }

    DEVICE uint32_t KeyOfX(uint32_t injection) const { return keys_[injection % 3]; }
    DEVICE uint32_t KeyOfY(uint32_t injection) const { return keys_[(injection + 1) % 3] + injection; }

    // Rotation is that of one of the mixes before an injection.
    DEVICE static uint32_t Rotation(uint32_t injection, uint32_t mix) {
        const uint32_t rotations[2][kMixes] = {{17, 29, 16, 24}, {13, 15, 26, 6}};
        return rotations[injection % 2][mix];
    }

    DEVICE uint32_t FirstWord(uint32_t x, uint32_t y) const {
        x += KeyOfX(0);
        y += KeyOfY(0);
        for (uint32_t injection = 1; injection <= kInjections; injection++) {
            for (uint32_t mix = 0; mix < kMixes; mix++) {
                uint32_t rotation = Rotation(injection, mix);
                x += y;
                y = ((y << rotation) | (y >> (32 - rotation))) ^ x;
            }
            x += KeyOfX(injection);
            y += KeyOfY(injection);
        }
        return x;
    }

private:
    uint32_t keys_[3];
};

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
        RandomBits(entrants, Threefry(key), position);
        Exponential();
        Reciprocal();
        Mul(weights, weights, y_, count_);
    }

private:
    // RandomBits leaves each entrant's in x_. Threefry takes 150 instructions, each of which waits for the one before,
    // so the few entrants that a filter leaves are better served one by one.
    DEVICE void RandomBits(const Integers &entrants, const Threefry &threefry, uint32_t position) {
        if (count_ <= kBlockFloats) {
            for (uint32_t i = 0; i < count_; i++) {
                AsUnsigned(x_).SetValue(i, threefry.FirstWord(static_cast<uint32_t>(entrants.GetValue(i)), position));
            }
            return;
        }
        // The chip's integer sums wrap round.
        Adds(AsIntegers(x_), entrants, static_cast<int32_t>(threefry.KeyOfX(0)), count_);
        Duplicate(AsIntegers(y_), static_cast<int32_t>(position + threefry.KeyOfY(0)), count_);
        for (uint32_t injection = 1; injection <= Threefry::kInjections; injection++) {
            for (uint32_t mix = 0; mix < Threefry::kMixes; mix++) {
                Mix(Threefry::Rotation(injection, mix));
            }
            Adds(AsIntegers(x_), AsIntegers(x_), static_cast<int32_t>(threefry.KeyOfX(injection)), count_);
            Adds(AsIntegers(y_), AsIntegers(y_), static_cast<int32_t>(threefry.KeyOfY(injection)), count_);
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
