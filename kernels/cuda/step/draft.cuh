// A drafting round from end to end. Its nodes are the earlier drafts that the new one follows, and its siblings.
#pragma once

#include "tree.cuh"
#include "window.cuh"

__shared__ DraftCall drafting;

// Path is how the new draft hangs from the root.
struct Path {
  Code code;
  // is_made is false if a draft on the way is -1.
  bool is_made;
  u32 depth;
};

// follow_path is for one thread. It checks the drafts that lead to a row, and gives that row its depth.
INLINE Path follow_path(u32 last_row) {
  Path path = {OK, true, 0};
  for (u32 row = last_row; row != 0; row = node_at(row).parent) {
    if (row == Dropped) return {BadShape};
    if (node_at(row).token < NoToken) return {BadValue};
    path.is_made &= node_at(row).token != NoToken;
    path.depth++;
  }
  node_at(last_row).depth = path.depth;
  return path;
}

// link_siblings makes the children of a row the earlier drafts that are tokens, each once. Thread i takes node i.
INLINE void link_siblings(u32 parent, u32 rows) {
  const u32 row = threadIdx.x;
  const bool is_child = row > 0 && row < rows && node_at(row).parent == parent;
  const bool counts = is_child && u32(node_at(row).token) < slot.vocab && !repeats_sibling(row);
  __syncthreads();
  if (is_child && !counts) node_at(row).parent = Dropped;
  __syncthreads();
  if (counts) node_at(row).sibling = next_child(parent, row, rows);
  if (row == parent) node_at(row).first_child = next_child(parent, row, rows);
}

INLINE Method drafting_method() {
  if (slot.target.greedy || slot.draft.greedy) return Method::Greedy;
  return slot.rule == InvariantRule ? Method::Race : Method::TargetOnly;
}

// NewDraft is an open round. Its parent is the row that the new draft follows, or Dropped if none is to be made.
struct NewDraft {
  Code code;
  u32 parent = Dropped;
};

OUTLINE NewDraft open_drafting(u32 round) {
  const DraftCall& call = drafting;
  __shared__ Path path;
  const i64 slot_number = call.slots.integer(round);
  const i64 earlier = call.earlier_counts.present() ? call.earlier_counts.integer(round) : call.earlier.width;
  if (slot_number == NoSlot) return {OK};
  if (u64(slot_number) >= grid.slot_count) return {UnknownRequest};
  const bool has_parents = call.parents.present();
  const bool is_in_array = u64(earlier) <= call.earlier.width;
  const bool is_in_limit = earlier < (has_parents ? grid.max_drafts : min(grid.max_drafts, MaxChainDrafts));
  // The last node is the new draft's, and has only a parent.
  const u32 row = threadIdx.x;
  if (is_in_array && is_in_limit && row <= earlier + 1) {
    const int token = row == 0 || row > earlier ? NoToken : narrow_token(call.earlier.integer(round, row - 1));
    const u32 parent = row == 0 ? 0 : has_parents ? parent_row(call.parents.integer(round, row - 1), row - 1) : row - 1;
    node_at(row) = new_node(token, parent);
    node_at(row).draft_row = call.logits.row(round);
  }
  load_slot(grid.slots + slot_number);
  __syncthreads();
  if (slot.vocab == 0) return {UnknownRequest};
  if (!is_in_array) return {BadShape};
  if (!is_in_limit) return {TooLarge};
  if (!fits_map(node_at(0).draft_row)) return {BadShape};

  const u32 rows = u32(earlier) + 1;
  const u32 parent = node_at(rows).parent;
  if (threadIdx.x == 0) {
    path = follow_path(parent);
    current = {OK, drafting_method(), round};
    current.drafting = true;
    current.node_count = rows;
  }
  __syncthreads();
  if (path.code != OK || !path.is_made) return {path.code};
  link_siblings(parent, rows);
  if (slot.penalizes && slot.filters_drafts) index_seen();
  return {OK, parent};
}

// make_draft is for the team's first block. It returns NoToken if the siblings and the settings leave none.
INLINE int make_draft(u32 parent) {
  const Summary& summary = node_at(parent).p;
  if (!has_mass(summary.scales.top, false)) return NoToken;
  if (current.method == Method::Greedy) return summary.winner;
  open_draw(parent, {0, true}, false);
  if (current.method == Method::Race) return race_token();
  // The draw has the number of the row after the new draft.
  return draw_token(random_bits(slot.seed, slot.draft_rounds, current.node_count, ForDraft));
}

INLINE void draft_round(u32 round) {
  const NewDraft draft = open_drafting(round);
  if (draft.parent != Dropped) summarize_row(draft.parent);
  if (team.rank != 0) return;
  Code code = draft.code;
  int token = NoToken;
  if (draft.parent != Dropped) {
    token = make_draft(draft.parent);
    const Node& node = node_at(draft.parent);
    // A law with mass and no siblings gives a token, unless its row changed while it was read.
    const bool lost_token = token == NoToken && node.p.scales.top != Absent && node.first_child == 0;
    if (node.p.scales.top == Infinity || lost_token) code = BadValue;
  }
  if (threadIdx.x == 0) drafting.tokens.set_integer(round, 0, token);
  if (drafting.errors.present()) write_code(drafting.errors, round, code);
}
