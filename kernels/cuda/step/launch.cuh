// All that the host and the step kernels share: a slot, the kernels' arguments, and the sizes of their scratch.
// device/internal/cuda/step_layout.go has the same structs, field for field.
#pragma once

#include "../common/arithmetic.cuh"

using i64 = long long;

// Threads is the size of every block. Two blocks fit on a multiprocessor, so one computes while the other waits.
constexpr u32 Threads = 512;
constexpr u32 MaxVocab = 1 << 20;
constexpr u32 MaxChainDrafts = 64;
constexpr u32 MaxNodes = 257;
constexpr u32 MaxTeamBlocks = 256;
// MaxCrewBlocks gives each block of a crew a lane.
constexpr u32 MaxCrewBlocks = 32;
// MaxCountingBlocks bounds Grid::counting_blocks.
constexpr u32 MaxCountingBlocks = 4;
// MaxWindowJobs gives each job a lane.
constexpr u32 MaxWindowJobs = 32;
// MaxStagedTiles is the largest share of a row that a block can stage.
constexpr u32 MaxStagedTiles = 4;
// MaxShortChainRows gives each row a lane.
constexpr u32 MaxShortChainRows = 32;
// MaxSimpleVocab is the widest vocabulary for which a launch may have simple rounds. No wider one can be staged.
constexpr u32 MaxSimpleVocab = 1 << 18;
// MaxSimpleAlternatives is the most that a simple round lists.
constexpr u32 MaxSimpleAlternatives = 20;
// MaxWordTokens is the longest bad word.
constexpr u32 MaxWordTokens = 64;

// The enums have the numbers of internal/step, kernels/rowop and step_layout.go.
enum Code : u32 { OK, BadShape, BadValue, NoTokenAllowed, UnknownRequest, TooLarge, OutOfOrder };
enum Finish : u32 { NotFinished, FinishStop, FinishLength };
enum Layout : u32 { ByDraft, ByRow, BySlot };
enum FilterOrder : u32 { TopPLast, TopPAfterTopK, TopPFirst };
enum Rule : u32 { BlockRule, TokenRule, InvariantRule };
enum ReportMode : u32 { NoReport, RawReport, TemperedReport, ProcessedReport, CertainReport };

// Simplicity is the kind of simple round that a slot's settings allow. The last two have no q, and the last no mask.
enum class Simplicity : u8 { None, Greedy, Filtered, Tempered, WithoutQ, Unmasked };

// NoToken is a draft that was not made, and pads the results.
constexpr int NoToken = -1;
constexpr int NoSlot = -1;

template <class T>
struct List {
  T* at;
  u32 count;
};

struct TokenCount {
  int token, count;
};

struct TokenBias {
  int token;
  float bias;
};

// Word is a bad word: it bans its last token after a text that ends with its prefix.
struct Word {
  int token;
  // The prefix lies in Slot::prefixes from first on, last token first.
  u32 first, prefix_length;
};

// Sampling turns logits into a law, as plan.Sampling does, except that filter_scale is always set.
struct alignas(16) Sampling {
  u64 top_p;
  float scale, filter_scale, floor;
  u32 top_k;
  FilterOrder order;
  u32 greedy;
};

// Slot is a request. A verifying step advances the first group of fields. The others are its plan.Settings.
struct Slot {
  u64 seed, draft_rounds, plain_rounds;
  u32 length;
  Finish finish;
  // seen is by rising token, and has room for the whole vocabulary. It is kept only under a penalty.
  List<TokenCount> seen;
  // recent is the end of the output, last token first, padded with NoToken. It is kept only for bad words.
  int recent[MaxWordTokens];

  // vocab is 0 in a slot that was never started.
  u32 vocab;
  Rule rule;
  u32 min_tokens, max_tokens;
  Sampling target, draft;
  Penalties penalties;
  bool penalizes, filters_drafts;
  // edits_raise is set if a bias or a penalty can raise a value.
  bool edits_raise;
  Simplicity simplicity;
  ReportMode report_mode;
  float report_scale;
  u32 alternatives;
  List<const TokenBias> bias, early_bias;
  List<const int> stops, chosen;
  // allowed counts bytes, like every mask here.
  List<const u8> allowed;
  List<const Word> words;
  const int* prefixes;
  // columns is draft_id_map turned round: each token's column in a draft row, or -1.
  List<const int> columns;
  u32 mapped_columns;
};

// Row is a row of floats or of mask words. A mask whose address is null allows every token.
struct alignas(16) Row {
  const u8* at;
  u32 width;
  // type is a Type, and means nothing in a mask.
  u32 type;
};

constexpr int MaxNumber = 1 << 30;

// An Array's elements are a Type, or one of these. RowTable stands for a matrix whose rows lie anywhere.
enum Element : u32 { NoArray = 0, Int32 = 4, Int64, RowTable };

// Array is a step.Array that the host has checked.
struct Array {
  u8* at;
  i64 row_bytes;
  u32 rows, width;
  u32 element;

  INLINE bool present() const { return element != NoArray; }

  template <class T>
  INLINE T& cell(u32 row, u32 column = 0) const {
    return reinterpret_cast<T*>(at + row * row_bytes)[column];
  }

  // integer has no branch, so that the loads of several calls wait for memory together.
  INLINE i64 integer(u32 row, u32 column = 0) const {
    const bool is_wide = element == Int64;
    const int* words = &cell<int>(row, column << is_wide);
    const int low = words[0];
    const int high = words[is_wide];
    return i64(u64(is_wide ? high : low >> 31) << 32 | u32(low));
  }

  INLINE void set_integer(u32 row, u32 column, int value) const {
    if (element == Int64) {
      cell<i64>(row, column) = value;
    } else {
      cell<int>(row, column) = value;
    }
  }

  INLINE Row row(u32 index) const { return element == RowTable ? cell<Row>(index) : Row{&cell<u8>(index), width, element}; }

  // number returns an element of a vector, or a default if there is no such vector. It keeps sums of the caller's
  // numbers from overflowing: what it changes lies outside every array, before and after, and is neither 0 nor -1.
  INLINE int number(u32 row, int otherwise) const {
    return present() ? int(min(max(integer(row), i64(-2)), i64(MaxNumber))) : otherwise;
  }
};

struct BlockScratch;

// Answer is all that a host that polls learns of a round, but for its log-probabilities. It comes after those.
struct Answer {
  u16 code;
  // row follows the last draft that stands, and token is the one that was drawn or drafted, or NoToken.
  u16 row;
  int token;
};

// Grid says how a launch's blocks share its rounds. Its fields from has_simple_rounds on change speed, and never a result.
// Unless its teams are of one block, all the blocks of a launch must be on the card at once.
struct Grid {
  Slot* slots;
  // There are so many scratches. Each is a BlockScratch, and PeakRowsPerBlock rows of peaks, which are peak_row_bytes apart.
  BlockScratch* blocks;
  u8* peaks;
  u32 peak_row_bytes;
  u32 scratches, slot_count;
  // tiles cover the widest slot's vocabulary.
  u32 tiles;
  // max_drafts sizes the dynamic shared memory. That holds a Node for each draft and one more, and then what is staged.
  u32 max_drafts;
  // host_polls is for a host that waits. Each round then gives it an Answer in the errors, and no tokens.
  bool host_polls;
  // borrows_scratch is for more rounds than scratches, or for launches that overlap. Each team is then one block that
  // streams, and takes any scratch that is free.
  bool borrows_scratch;
  // has_simple_rounds lets rounds be simple ones. Those that go by row may have up to simple_rows.
  bool has_simple_rounds;
  u8 simple_rows;
  // window_jobs is how many laws a team summarises at once, and crew_blocks the most blocks that take one.
  u32 window_jobs, crew_blocks;
  // counting_blocks is the largest crew that estimates a total, or counts bfloat16 values just to total them.
  u32 counting_blocks;
  // short_tiles is the largest share that a block reads again, rather than tally it or keep its peaks.
  u32 short_tiles;

  // draft_limit is the most drafts that a round may have. Without parents they form a chain.
  INLINE u32 draft_limit(bool has_parents) const { return has_parents ? max_drafts : min(max_drafts, MaxChainDrafts); }
};

// Arrays that are read alike lie together, so that several warps can read one each with the same code.
enum RoundVector : u32 { Slots, DraftCounts, HasDraftRows, Commits, RowStarts, RoundVectors };
enum RowMatrix : u32 { Logits, Masks, DraftRows, RowMatrices };

// VerifyCall is step.Verify.
struct VerifyCall {
  Grid grid;
  Layout draft_layout, draft_row_layout;
  u32 draft_rows_per_slot;
  bool draft_rows_are_probs;
  Array vectors[RoundVectors], matrices[RowMatrices], drafts, parents;
  Array tokens, counts, errors, path, finish, logprobs, ranks, top_tokens, top_logprobs, chosen_logprobs;
};

// DraftCall is step.Draft. Its vectors are the Slots, and the DraftCounts of the earlier drafts.
struct DraftCall {
  Grid grid;
  Array vectors[DraftCounts + 1], logits, earlier, parents, tokens, errors;
};

static_assert(sizeof(Slot) == 544 && sizeof(VerifyCall) == 720 && sizeof(DraftCall) == 288, "step_layout.go must follow");
