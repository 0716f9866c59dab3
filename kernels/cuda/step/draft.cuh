// A drafting round from end to end. Its nodes are the earlier drafts that the new one follows, and its siblings.
#pragma once

#include "answer.cuh"
#include "findings.cuh"
#include "tree.cuh"

SHARED(drafting, DraftCall)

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
    if (row == Dropped) return {BadShape, false, 0};
    if (node_at(row).token < NoToken) return {BadValue, false, 0};
    path.is_made &= node_at(row).token != NoToken;
    path.depth++;
  }
  node_at(last_row).depth = path.depth;
  return path;
}

// link_siblings makes the children of a row the earlier drafts that are tokens, each once. Thread i takes node i.
// It ends with a barrier.
OUTLINE void link_siblings(u32 parent, u32 rows) {
  const u32 row = threadIdx.x;
  const bool is_child = row > 0 && row < rows && node_at(row).parent == parent;
  if (is_child) atomicMax(&node_at(parent).last_child, row);
  __syncthreads();
  if (is_child) link_sibling(row);
  __syncthreads();
  const bool is_kept = is_child && u32(node_at(row).token) < slot().vocab && !node_at(row).is_faulty;
  if (is_child && !is_kept) node_at(row).parent = Dropped;
  if (is_kept) atomicMax(&node_at(parent).first_child, counted_back(row));
  __syncthreads();
  // The links pass over the dropped drafts this time.
  if (is_kept) link_sibling(row);
  if (row == 0) node_at(parent).first_child = counted_back(node_at(parent).first_child);
  __syncthreads();
}

INLINE Method drafting_method() {
  if (slot().target.greedy || slot().draft.greedy) return Method::Greedy;
  return slot().rule == InvariantRule ? Method::Race : Method::TargetOnly;
}

// NewDraft is an open round. Its parent is the row that the new draft follows, or Dropped if none is to be made.
struct NewDraft {
  Code code;
  u32 parent = Dropped;
};

// read_earlier makes a thread's node. The last is the new draft's, and has only a parent.
INLINE void read_earlier(const DraftCall& call, u32 round, u32 row, u32 earlier) {
  clear_node(row);
  Node& node = node_at(row);
  node.token = 0;
  node.parent = 0;
  node.rows[Masks] = {};
  node.rows[DraftRows] = call.logits.row(round);
  if (row == 0) return;
  if (row <= earlier) node.token = narrow_token(call.earlier.integer(round, row - 1));
  node.parent = call.parents.present() ? parent_row(call.parents.integer(round, row - 1), row - 1) : row - 1;
}

// begin_drafting is for one thread.
INLINE void begin_drafting(u32 rows) {
  const Method method = drafting_method();
  current().method = method;
  current().node_count = rows;
  current().is_chain = true;
  current().reads_q = false;
  current().weighs_drafts = method != Method::Greedy;
  current().draft_rows_are_probs = false;
}

SHARED(draft_path, Path)
SHARED(draft_numbers, int[DraftCounts + 1])

INLINE NewDraft open_drafting(const DraftCall& call, u32 round) {
  if (warp() <= DraftCounts && lane() == 0) draft_numbers()[warp()] = call.vectors[warp()].number(round, call.earlier.width);
  __syncthreads();
  const int slot_number = draft_numbers()[Slots];
  const u32 earlier = draft_numbers()[DraftCounts];
  const bool has_slot = u32(slot_number) < call.grid.slot_count;
  const bool has_parents = call.parents.present();
  const bool is_in_array = earlier <= call.earlier.width;
  const bool is_in_limit = earlier < call.grid.draft_limit(has_parents);
  if (has_slot && is_in_array && is_in_limit && threadIdx.x <= earlier + 1) read_earlier(call, round, threadIdx.x, earlier);
  load_slot(call.grid, slot_number);
  __syncthreads();
  if (slot().vocab == 0) return {slot_number == NoSlot ? OK : UnknownRequest};
  if (!is_in_array) return {BadShape};
  if (!is_in_limit) return {TooLarge};
  if (!fits_map(node_at(0).rows[DraftRows])) return {BadShape};

  const u32 rows = earlier + 1;
  const u32 parent = node_at(rows).parent;
  if (threadIdx.x == 0) draft_path() = follow_path(parent);
  if (threadIdx.x == 32) begin_drafting(rows);
  __syncthreads();
  const Path path = draft_path();
  if (path.code != OK || !path.is_made) return {path.code};
  // A new draft of a chain has no siblings.
  if (has_parents) link_siblings(parent, rows);
  return {OK, parent};
}

// Made is a draft, in the block that writes it. It is NoToken if the siblings and the settings leave none.
struct Made {
  bool writes;
  int token;
};

template <class Rows>
INLINE Made make_draft(u32 parent) {
  Node& node = node_at(parent);
  if (slot().penalizes && slot().filters_drafts && thread_from_last() < Indexers) index_seen();
  // The draw has the number of the row after the new draft.
  if (threadIdx.x == Threads - 1) node.token_bits = random_bits(slot().seed, slot().draft_rounds, current().node_count, ForDraft);
  if (warp() == 0) list_summaries<Rows>(Outline(current()), parent, 0, 1, 1);
  __syncthreads();
  run_window<Rows>(Role::Drafter);
  if (!has_mass(node.p.top, false)) return {team_rank() == 0, NoToken};
  if (current().method != Method::TargetOnly) return {team_rank() == 0, node.winner};
  if (!has_job()) return {false, NoToken};
  if (warp() == 0 && node.totalled == Totalled::ByTile) begin_draw<Rows>(node, node.first_child);
  __syncthreads();
  return drawing().is_drawer ? Made{true, end_draw<Rows>()} : Made{false, NoToken};
}

template <class Rows>
INLINE void draft_round(const DraftCall& call, u32 round) {
  const NewDraft draft = open_drafting(call, round);
  Code code = draft.code;
  Made made = {team_rank() == 0, NoToken};
  if (draft.parent != Dropped) {
    made = make_draft<Rows>(draft.parent);
    const Node& node = node_at(draft.parent);
    // A law with mass and no siblings gives a token, unless its row changed while it was read.
    const bool lost_token = made.token == NoToken && node.p.top != Absent && node.first_child == 0;
    if (node.p.top == Infinity || lost_token) code = BadValue;
  }
  if (!made.writes) return;
  if ((threadIdx.x == 0) & !call.grid.host_polls) call.tokens.set_integer(round, 0, made.token);
  if (call.errors.present()) write_code(call.grid, call.errors, {u16(code), 0, made.token}, false);
}

template <class Rows>
INLINE void draft_step(const DraftCall& call) {
  if (threadIdx.x >= Threads / 2) copy_parameter(call, drafting());
  if (warp() - JoiningWarp < 2) join_team(call.grid);
  draft_round<Rows>(call, own_round());
  leave_team(grid());
}
