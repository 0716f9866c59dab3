// The round that a team is working on. Each of its blocks has a copy in shared memory.
#pragma once

#include "search.cuh"

// Method is plan.Method. A drafting round is Greedy, Race, or TargetOnly for a plain draw.
enum class Method : u32 { Nothing, Greedy, Race, TargetOnly, Rejection, Block, Traversal };

// Summary is what is known of a law once its row has been read. Its top is +∞ if the row holds an invalid value.
struct Summary {
  Scales scales;
  u64 total;
  // winner is the best token of a greedy law, or the winner of the race.
  int winner;
  // tiled is set if the row's scratch holds the weight of each tile.
  bool tiled;
};

// Dropped is the parent of a draft that counts as never made. See plan.Dropped.
constexpr u16 Dropped = 0xffff;

// Node is a row of the round: the root, or the text that ends with a draft. The root is no one's child, so 0 also
// stands for none.
struct Node {
  int token;
  u16 parent, first_child, sibling, depth;
  Finish finish;
  Row logits, mask, draft_row;

  bool is_faulty, has_p, has_q;
  // bans_stops is set while min_tokens bans the stop tokens in this row.
  bool bans_stops;
  // job numbers the job that summarised p.
  u32 job;
  Summary p, q;
  // The values of this node's token in its parent's p and q.
  float target_value, draft_value;

  // The rest is the rule's. See rules.cuh.
  double uniform, weight, beta;
  u64 left_total, draft_total;
  u16 next_child, taken;
  bool is_valid, deleted;
};

static_assert(sizeof(Node) == 192, "step_layout.go must follow");

struct Round {
  Code code;
  Method method;
  // index is the round's in the call. stored is its slot, or null if it is not to be committed.
  u32 index;
  Slot* stored;
  bool drafting, is_chain;
  // reads_q is set if the method reads draft rows.
  bool reads_q, draft_rows_are_probs;
  // has_open_residual is set while the laws and the draw are those of the last residual that was weighed.
  bool has_open_residual;
  // node_count covers the rows up to the last that can be reached.
  u32 node_count;
  // jobs counts the laws that the team has summarised, and draws the residuals that it has weighed.
  u32 jobs, draws;
};

__shared__ Slot slot;
__shared__ Round current;

INLINE Node& node_at(u32 row) { return reinterpret_cast<Node*>(dynamic_shared())[row]; }

INLINE bool has_drafts() { return current.node_count > 1; }
INLINE u64 round_counter() { return has_drafts() ? slot.draft_rounds : slot.plain_rounds; }

// is_early reports whether the output is shorter than min_tokens after so many drafts.
INLINE bool is_early(u32 depth) { return slot.length + depth < slot.min_tokens; }

// finish_after says whether the output ends if the round emits this many tokens, the last as given.
INLINE Finish finish_after(int token, u32 emitted) {
  if (find(slot.stops, token) != nullptr) return FinishStop;
  return slot.length + emitted >= slot.max_tokens ? FinishLength : NotFinished;
}

// descends_from reports whether a rule can come to a row by going down from another.
INLINE bool descends_from(u32 row, u32 ancestor) {
  while (row > ancestor && row != Dropped && node_at(row).finish == NotFinished) row = node_at(row).parent;
  return row == ancestor;
}
