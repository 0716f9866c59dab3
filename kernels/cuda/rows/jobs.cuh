// What the host sends. The Go structs in device/internal/cuda/jobs.go have the same layout,
// and package rowop gives the fields their meaning.
#pragma once

#include "../common/arithmetic.cuh"

enum Kind : u8 { Logits, Greedy, Probs };
enum Order : u8 { TopPLast, TopPAfterTopK, TopPFirst };

// The entries of a list rise by token.
struct TokenCount {
  int token, count;
};

struct Edit {
  int token, count;
  float bias;
};

struct TokenWeight {
  int token;
  u32 weight;
};

// A mask whose length is AnyWords allows every token.
constexpr u32 AnyWords = ~0u;

struct Law {
  const u8* values;
  const u32 *mask, *allowed;
  const TokenCount* seen;
  const Edit* own;
  u64 top_p;
  u32 width, mask_words, allowed_words, seen_count, own_count, top_k;
  // filter_scale is that of the weights which top-p sees, even where it equals scale.
  float scale, filter_scale, floor;
  // max and cutoff are the law's summary, in the jobs that come after it.
  float max, cutoff;
  Penalties penalties;
  Type type;
  Kind kind;
  Order order;
  bool lenient;
};

enum Operation : u32 { Summarize, Draw, Race, Top, Rank };

struct Job {
  Law p;
  Law q;  // what a draw subtracts from p, or a law of width 0
  // The host fills the results with ones, and waits for each word to change. So no result is all ones.
  u64* results;
  // fixed holds the weights that replace the computed ones, in a draw or a race.
  const TokenWeight* fixed;
  u64 random;  // a draw's random bits, or a race's key
  u32 fixed_count;
  u32 position;   // of a race
  u32 top_count;  // how many tokens a top job finds
  float beta;     // of a draw
  float least;    // the value from which a rank job counts
  Operation operation;
};

// NoToken is the result of a draw or a race that has no winner.
constexpr u32 NoToken = ~0u;

// Reads fetch single elements. The low bit of an address is set for 4 bytes, and clear for 2.
struct Reads {
  const u64* addresses;
  u64* results;
  u64 count;
};

struct MaskedRow {
  u8* logits;
  const u32* mask;
};

// Bitmask is a launch of the in-place bitmask. Its rows are those of two matrices, or are listed by address.
struct Bitmask {
  MaskedRow first;               // of the matrices, or null
  u64 logits_pitch, mask_pitch;  // in bytes
  // indices picks rows of the matrices, or is null for all. An index outside the first index_limit rows is skipped.
  const u8* indices;
  u64 index_pitch, index_limit;
  u64* done;      // where the last block reports, or null
  u32* arrivals;  // 0 between launches
  u32 width, mask_words, tiles;
  Type type;
  bool wide_indices;        // set if they have 64 bits, and clear if they have 32
  const MaskedRow* listed;  // null if the list fits in few, which saves a trip over the bus
  MaskedRow few[16];
};

// Copy is a transfer from mapped host memory. The two addresses are equal modulo 16.
struct Copy {
  u8* to;
  const u8* from;
  u64 bytes;
};

static_assert(sizeof(Law) == 112 && sizeof(Job) == 272 && sizeof(Reads) == 24, "layout");
static_assert(sizeof(Bitmask) == 352 && sizeof(Copy) == 24, "layout");
