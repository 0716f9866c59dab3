// The round that a team is working on. Each of its blocks has a copy in shared memory.
#pragma once

#include "search.cuh"

// Method is plan.Method. A drafting round is Greedy, Race, or TargetOnly for a plain draw.
enum class Method : u32 { Nothing, Greedy, Race, TargetOnly, Rejection, Block, Traversal };

// Summary is what is known of a law once its row has been read. Its top is +∞ if the row holds an invalid value.
// A sampled law without mass has the total 0.
struct alignas(16) Summary {
  float top, cutoff;
  u64 total;
};

enum class Totalled : u8 {
  // The crew's blocks have the weights of their tiles.
  ByTile,
  AsAWhole,
  // The tokens that have weight are the first few of each block's shortlist.
  ByList,
  // The total is within estimate_slack of the true one.
  Roughly,
};

// streamed/estimate.cuh derives estimate_slack.
INLINE u64 estimate_slack(u64 total, u32 vocab) {
  return vocab / 2 + MaxCountingBlocks * Threads + (total >> 16) + ((total >> 20) * vocab >> 14);
}

// Dropped is the parent of a draft that counts as never made. See plan.Dropped.
constexpr u32 Dropped = 0xffff;

// Node is a row of the round: the root, or the text that ends with a draft. The root is no one's child, so 0 also
// stands for none.
struct alignas(16) Node {
  Row rows[RowMatrices];
  int token;
  u32 parent, first_child, last_child;
  u16 sibling, depth;
  Finish finish;

  // A round's jobs are numbered from 1. These are those that summarised p and q, or 0.
  u32 p_job, q_job;
  Summary p, q;
  // winner is the best token of a greedy law, or the winner of the race.
  int winner;
  // The weights of this node's token in its parent's p and q. value is its value in the law that is being summarised.
  u32 target_weight, draft_weight;
  float value;
  // token_bits are the random bits of a token that is drawn from this row.
  u64 token_bits;

  // These are the rule's. See rules.cuh.
  double uniform, weight, beta;
  u64 left_total, draft_total;
  u16 next_child, taken;
  bool is_valid, deleted;

  bool is_faulty;
  // bans_stops is set while min_tokens bans the stop tokens in this row.
  bool bans_stops;
  // is_close_call is set once an estimate of p's total has not been enough.
  bool is_close_call;
  // crew summarised p, and came by its total in this way.
  u8 crew;
  Totalled totalled;
  // has_peaks is set if that crew kept the peaks of p.
  bool has_peaks;
};

static_assert(sizeof(Node) == 192, "step_layout.go must follow");

// Outline is all that a window needs to know of a round to list its jobs.
struct Outline {
  // node_count covers the rows up to the last that can be reached.
  u32 node_count;
  // reads_q is set if the method reads draft rows.
  bool is_chain, reads_q;
};

struct alignas(16) Round : Outline {
  // stored is the round's slot, or null if it is not to be committed.
  Slot* stored;
  Code code;
  Method method;
  // weighs_drafts is set if the method draws random numbers, for which it needs the weights of drafts.
  bool weighs_drafts;
  bool draft_rows_are_probs;
};

SHARED(slot, Slot)
SHARED(current, Round)

INLINE Node& node_at(u32 row) { return reinterpret_cast<Node*>(own_shared() + FixedSharedBytes)[row]; }

INLINE u64 round_counter(bool has_drafts) { return has_drafts ? slot().draft_rounds : slot().plain_rounds; }

// is_early reports whether the output is shorter than min_tokens after so many drafts.
INLINE bool is_early(u32 depth) { return slot().length + depth < slot().min_tokens; }

OUTLINE bool is_stop(int token) { return find(slot().stops, token) != nullptr; }

// finish_after says whether the output ends if the round emits this many tokens, the last as given.
INLINE Finish finish_after(int token, u32 emitted) {
  const Finish unless_stop = slot().length + emitted >= slot().max_tokens ? FinishLength : NotFinished;
  return slot().stops.count > 0 && is_stop(token) ? FinishStop : unless_stop;
}

// descends_from reports whether a rule can come to a row by going down from another.
INLINE bool descends_from(u32 row, u32 ancestor) {
  while (row > ancestor && row != Dropped && node_at(row).finish == NotFinished) row = node_at(row).parent;
  return row == ancestor;
}

INLINE bool lacks_q(const Node& node) { return current().reads_q & (node.first_child != 0) & (node.q_job == 0); }

// has_summaries reports whether a row's laws have all had their jobs.
INLINE bool has_summaries(const Node& node) { return (node.p_job != 0) & !lacks_q(node); }
