// What the host sends. The Go structs in device/internal/cuda/jobs.go have the same layout,
// and package rowop gives the fields their meaning.
#pragma once

#include "common/arithmetic.cuh"

enum Kind : u8 { Logits, Greedy, Probs };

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

// A bit row. One of AnyWords allows every token.
constexpr u32 AnyWords = ~0u;

// The parts of a law that most laws lack.
struct Extras {
  const u32* allowed;
  const TokenCount* seen;
  const Edit* own;
  u32 allowed_words, seen_count, own_count, unused;
  Penalties penalties;
};

struct Law {
  const u8* values;
  const u32* mask;
  const Extras* extras;  // or null
  u64 top_p;
  u32 width, mask_words;
  u32 top_k;  // for a top job, how many tokens to find
  float scale, floor;
  float max, cutoff;  // the summary, for a draw
  Type type;
  Kind kind;
  bool lenient;
};

struct Draw {
  Law p, q;  // q has width 0 if there is none
  u64 random;
  const TokenWeight* fixed;  // null if they fit in few_fixed
  u32 fixed_count;
  float beta;
  TokenWeight few_fixed[5];
};

// A list of records travels in the kernel's parameters if it fits, which saves a trip over the bus.
struct Records {
  const u64* mapped;  // or null
  u64 within[240];

  __device__ const u64* words() const { return mapped ? mapped : within; }
};

// The records are the draws, the tops, the laws and the reads, and results come in the same order.
// No result word is all ones: the host fills them with that, and waits for each to change.
struct Batch {
  u64* results;
  u32 draws, tops, laws, reads;
  Records records;
};

constexpr u32 DrawResults = 2, TopResults = 20, LawResults = 3;

// A plain chain is verified whole, by the rule that it names. Its record is a Chain and then its Steps.
enum Rule : u8 { GreedyRule, TargetOnlyRule, TokenRule, BlockRule };

constexpr u32 MaxSteps = 16;

struct Chain {
  u64 seed, counter, top_p;
  u32 width, draft_width, top_k, drafts;
  float scale, floor, draft_scale;
  Type type, draft_type;
  Kind draft_kind;
  Rule rule;
};

// A step is a target row and, unless it is the last, the draft that follows.
struct Step {
  const u8 *values, *draft_values;
  const u32* mask;
  u32 mask_words, token;
};

// Finding is what a rule needs of a law. The total is 0 if the row is invalid or empty.
struct Finding {
  u64 total;
  float max, cutoff;
  u64 weight;  // of the draft
};

// Ledger holds the findings of a chain's steps.
struct Ledger {
  Finding target[MaxSteps], draft[MaxSteps];
};

// A chain reports how many drafts it keeps, over the next token. A survey of greedy chains reports the argmax of
// each step instead. Unsound asks the host to find out what is wrong with a row.
struct Chains {
  u64* results;
  Ledger* ledgers;  // where a survey leaves its findings
  u32 chains, steps;
  u32 sides;  // 2 if any chain has draft rows, else 1
  Records records;
};

constexpr u64 Unsound = 0xffffffff;

// A row for the in-place bitmask.
struct MaskedRow {
  u8* logits;
  const u32* mask;
};

struct Bitmask {
  MaskedRow first;  // null if the rows are listed
  u64 logits_pitch, mask_pitch;  // in bytes
  u64* done;      // where the last block reports, or null
  u32* arrivals;  // 0 between launches
  u32 width, mask_words, tiles;
  Type type;
  const MaskedRow* listed;  // null if they fit in few
  MaskedRow few[16];
};

// A transfer from mapped host memory. The two addresses are equal modulo 16.
struct Copy {
  u8* to;
  const u8* from;
  u64 bytes;
};

static_assert(sizeof(Extras) == 56 && sizeof(Law) == 64 && sizeof(Draw) == 192, "layout");
static_assert(sizeof(Chain) == 56 && sizeof(Step) == 32 && sizeof(Ledger) == 768 && sizeof(Chains) == 1960, "layout");
static_assert(sizeof(Batch) == 1952 && sizeof(Bitmask) == 328 && sizeof(Copy) == 24, "layout");
