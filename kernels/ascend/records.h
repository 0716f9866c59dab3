// The records by which the host, or an earlier launch, tells the row kernels what to do, and those that they write.
// device/internal/ascend/records.go has the same layouts. An address is a uint64_t into global memory, and 0 for none.
#pragma once
#include "kernel_operator.h"

// Every function must be inline. Only then does the compiler order the scalar unit's work with the other units'.
#define DEVICE __aicore__ inline

namespace draftgate {
using namespace AscendC;

// A tile is the part of a row that a core holds at one time: 16 KiB of 16-bit logits.
constexpr uint32_t kTileTokens = 8192;
// A group is the part of a row that has a total weight of its own. It is also the group of the race.
constexpr uint32_t kGroupTokens = 2048;
constexpr uint32_t kTileGroups = kTileTokens / kGroupTokens;
// A shortlist holds a tile's best values, and has room for so many.
constexpr uint32_t kShortlistValues = 256;
// The most drafts in a round of the step call.
constexpr uint32_t kMaxDrafts = 256;

// The types of elements.
constexpr uint32_t kFloat32 = 1;
constexpr uint32_t kFloat16 = 2;
constexpr uint32_t kBFloat16 = 3;
constexpr uint32_t kInt32 = 4;
constexpr uint32_t kInt64 = 5;

// The values of rowop.Kind.
constexpr uint32_t kLogits = 0;
constexpr uint32_t kGreedy = 1;
constexpr uint32_t kProbs = 2;

// The values of rowop.Order.
constexpr uint32_t kTopPLast = 0;
constexpr uint32_t kTopPAfterTopK = 1;
constexpr uint32_t kTopPFirst = 2;

// Sampling turns values into weights. Its fields are those of rowop.Law, except that filterScale is never 0.
struct Sampling {
    uint64_t topP;
    uint32_t topK;
    uint32_t order;
    uint32_t kind;
    float scale;
    float filterScale;
    float floor;
    // span is a distance below the best value beyond which nothing has weight, at either scale.
    float span;
    uint32_t lenient;
};

struct Penalties {
    float repetition;
    float inverseRepetition;
    float frequency;
    float presence;
};

// A Bucket holds the edits that fall in one tile, in any order. They lie in three arrays, each of pitch words:
// the token's offset in the tile in bytes of float32, its count as in rowop.Edit, and its bias.
struct Bucket {
    uint64_t address;
    uint32_t count;
    // pitch is a multiple of 64.
    uint16_t pitch;
    // biased is 0 if every bias is.
    uint16_t biased;
};

// A Patch replaces a token's value or weight. A list of them is in rising order of token.
struct Patch {
    uint32_t token;
    float number;
};

// A Node is a row of a round, as in package plan. Node 0 is the root, and node i + 1 goes with draft i.
struct Node {
    int32_t token;
    // parent is kDropped if the draft is never taken.
    int32_t parent;
    uint32_t depth;
    // finish says whether the output ends with this node.
    uint32_t finish;
};
constexpr int32_t kDropped = -1;

// A Law says how one row becomes a probability law. One without values is not in use.
struct Law {
    uint64_t values;
    // A token needs its bit in each of these masks. The last bans the stop tokens of a short output. It is dropped
    // if there is a grammar's mask too, and together they leave no token.
    uint64_t mask;
    uint64_t allowed;
    uint64_t early;
    // buckets has one for each tile.
    uint64_t buckets;
    // nodes, if given, makes the drafts from the root down to node count as output for the penalties.
    uint64_t nodes;
    // bans has banCount patches, which come after the edits.
    uint64_t bans;
    // The kernels write these: a Survey and a Shortlist for each tile, and one Summary.
    uint64_t surveys;
    uint64_t shortlists;
    uint64_t summary;
    Sampling sampling;
    Penalties penalties;
    // width ends where the narrowest mask does.
    uint32_t width;
    uint32_t type;
    uint32_t node;
    uint32_t banCount;
};

// Best is a largest value, and the lowest token that has it. An invalid value counts as +inf.
struct Best {
    float value;
    uint32_t token;
};

struct Survey {
    Best best;
    // lateBest is the same without Law::early.
    Best lateBest;
};

struct Summary {
    Best best;
    float cutoff;
    // late is 1 if Law::early was dropped.
    uint32_t late;
};

// A Shortlist has all of a tile's values from floor up, and -inf to fill whole vectors: size floats in all.
struct Shortlist {
    float floor;
    uint32_t size;
};
// After it come a uint64_t, which is the weight of the candidates below the floor if top-p needs that, and the floats.
constexpr uint32_t kRemainderAt = sizeof(Shortlist);
constexpr uint32_t kShortlistValuesAt = kRemainderAt + sizeof(uint64_t);
constexpr uint32_t kShortlistBytes = kShortlistValuesAt + kShortlistValues * sizeof(float);

// The kinds of job. Each totals the weights, and the last two then pick a token.
constexpr uint16_t kTotal = 0;
constexpr uint16_t kDraw = 1;
constexpr uint16_t kRace = 2;

// A Job works on the weights (p - beta * q)+ of summarised laws. One without a p is not in use.
struct Job {
    uint64_t p;
    uint64_t q;
    // fixed has fixedCount patches, which replace weights.
    uint64_t fixed;
    // totals gets a uint64_t for each group of each of p's tiles.
    uint64_t totals;
    uint64_t outcome;
    // random is a draw's bits, or a race's key.
    uint64_t random;
    uint32_t position;
    uint32_t fixedCount;
    uint16_t kind;
    // totalled is 1 if an earlier job with the same weights has left its totals there.
    uint16_t totalled;
    float beta;
};

struct Outcome {
    uint64_t total;
    // token is -1 if nothing has weight, or if the row changed between two readings.
    int64_t token;
};

// A Query asks about the values of a summarised law. Each tile answers with its best tokens as so many Best records,
// or if best is 0 with a uint64_t that counts its values from least up.
struct Query {
    uint64_t law;
    uint64_t answers;
    uint32_t best;
    float least;
};

// A Piece is a copy within global memory, of whole 32-bit words.
struct Piece {
    uint64_t to;
    uint64_t from;
    uint64_t bytes;
};

// A Batch is the argument of a row kernel: an array of records, whose widest row has so many tiles.
struct Batch {
    uint64_t records;
    uint32_t count;
    uint32_t tiles;
};
}  // namespace draftgate
