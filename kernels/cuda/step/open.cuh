// Finds a verifying round in the call's arrays, and checks it. After that, no pass can be sent out of bounds.
#pragma once

#include "team.cuh"
#include "tree.cuh"

// Place is where a round lies in the call. But for its last field, it is the same in every thread.
struct Place {
  u32 round;
  i64 slot, first_row, drafts;
  bool has_draft_rows, commits;
  // repeats_slot is set in the threads that found an earlier round with the same slot.
  bool repeats_slot;

  // entry returns the index of the round's first draft, or of its first draft row.
  INLINE i64 entry(Layout layout, u32 rows_per_slot) const {
    return layout == ByDraft ? first_row - round : layout == ByRow ? first_row : slot * rows_per_slot;
  }
};

// clamped keeps sums of the caller's numbers from overflowing. What it changes lies outside every array, before and after.
INLINE i64 clamped(i64 number, i64 least) { return min(max(number, least), i64(1) << 32); }

INLINE Place find_place(const VerifyCall& call, u32 round) {
  Place place = {round, call.slots.integer(round)};
  place.has_draft_rows = call.draft_rows.present() && (!call.has_draft_rows.present() || call.has_draft_rows.integer(round) != 0);
  place.commits = !call.commit.present() || call.commit.integer(round) != 0;
  const bool has_counts = call.draft_counts.present();
  if (has_counts) {
    place.drafts = clamped(call.draft_counts.integer(round), -1);
  } else {
    place.first_row = clamped(call.row_starts.integer(round), -1);
    place.drafts = clamped(call.row_starts.integer(round + 1), -1) - place.first_row - 1;
  }
  u64 earlier_drafts = 0;
  ROLLED for (u32 earlier = threadIdx.x; earlier < round; earlier += Threads) {
    if (has_counts) earlier_drafts += clamped(call.draft_counts.integer(earlier), 0);
    place.repeats_slot |= call.slots.integer(earlier) == place.slot;
  }
  if (has_counts && round > 0) place.first_row = round + block_sum(earlier_drafts);
  return place;
}

INLINE bool holds(const Array& array, i64 first, i64 count) { return count == 0 || (first >= 0 && first + count <= array.rows); }

INLINE i64 first_draft(const VerifyCall& call, const Place& place) {
  return place.entry(call.draft_layout, 0) + (call.draft_layout == ByRow);
}

INLINE i64 first_draft_row(const VerifyCall& call, const Place& place) {
  return place.entry(call.draft_row_layout, call.draft_rows_per_slot);
}

// The host has checked that the mask has the rows of the logits, and the parents those of the drafts.
INLINE Code check_place(const VerifyCall& call, const Place& place) {
  if (place.drafts < 0) return BadShape;
  if (place.drafts > (call.parents.present() ? grid.max_drafts : min(grid.max_drafts, MaxChainDrafts))) return TooLarge;
  if (!holds(call.logits, place.first_row, place.drafts + 1)) return BadShape;
  if (!holds(call.drafts, first_draft(call, place), place.drafts)) return BadShape;
  if (!place.has_draft_rows) return OK;
  if (call.draft_row_layout == BySlot && place.drafts > call.draft_rows_per_slot) return BadShape;
  return holds(call.draft_rows, first_draft_row(call, place), place.drafts) ? OK : BadShape;
}

INLINE Node read_node(const VerifyCall& call, const Place& place, u32 row) {
  Node node = new_node(NoToken, 0);
  if (row > 0) {
    const i64 entry = first_draft(call, place) + row - 1;
    node.token = narrow_token(call.drafts.integer(entry));
    node.parent = call.parents.present() ? parent_row(call.parents.integer(entry), row - 1) : row - 1;
  }
  node.logits = call.logits.row(place.first_row + row);
  if (call.mask.present()) node.mask = call.mask.row(place.first_row + row);
  if (place.has_draft_rows && row < place.drafts) node.draft_row = call.draft_rows.row(first_draft_row(call, place) + row);
  return node;
}

INLINE bool has_room_for_reports(const VerifyCall& call) {
  if (!call.logprobs.present() || slot.report_mode == NoReport) return true;
  return slot.alternatives <= call.top_tokens.width && slot.chosen.count <= call.chosen_logprobs.width;
}

INLINE Method method_of(bool reads_q) {
  if (node_at(0).finish != NotFinished) return Method::Nothing;
  if (slot.target.greedy) return Method::Greedy;
  if (slot.rule == InvariantRule) return Method::Race;
  if (!reads_q) return Method::TargetOnly;
  if (slot.rule == TokenRule) return Method::Rejection;
  return tree.is_chain() ? Method::Block : Method::Traversal;
}

// load_round loads the slot and the nodes, and makes the checks that need no tree.
INLINE Code load_round(const VerifyCall& call, const Place& place) {
  if (u64(place.slot) >= grid.slot_count) return UnknownRequest;
  // The slot's threads are not the nodes', so that their loads wait together.
  load_slot(grid.slots + place.slot);
  const Code placed = check_place(call, place);
  if (placed == OK && threadIdx.x <= place.drafts) node_at(threadIdx.x) = read_node(call, place, threadIdx.x);
  if (threadIdx.x == 0) clear_tree();
  const bool repeats_slot = __syncthreads_or(place.repeats_slot);
  if (slot.vocab == 0) return UnknownRequest;
  if (repeats_slot) return OutOfOrder;
  if (placed != OK) return placed;
  return has_room_for_reports(call) ? OK : BadShape;
}

// check_tree is for the root's thread.
INLINE Code check_tree(const VerifyCall& call, const Place& place) {
  if (tree.code() != OK) return tree.code();
  const bool checks_draft_rows = place.has_draft_rows && tree.last_row > 0 && slot.rule != InvariantRule;
  return tree.depth >= call.tokens.width || (checks_draft_rows && !fits_map(node_at(0).draft_row)) ? BadShape : OK;
}

// open_round sets current, the slot and the nodes. They are there after the next barrier.
INLINE void open_round(const VerifyCall& call, u32 round) {
  const Place place = find_place(call, round);
  const Code code = place.slot == NoSlot ? OK : load_round(call, place);
  if (place.slot == NoSlot || code != OK) {
    if (threadIdx.x == 0) current = {code, Method::Nothing, round};
    return;
  }
  const bool were_sampled = place.has_draft_rows && (call.draft_rows_are_probs || !slot.draft.greedy);
  const bool may_read_q = were_sampled && !slot.target.greedy && slot.rule != InvariantRule;
  const u32 padded_width = max(call.logits.width, place.has_draft_rows ? call.draft_rows.width : 0);
  const u32 rows = u32(place.drafts) + 1;
  grow_tree(rows, padded_width, may_read_q, call.parents.present());

  const u32 row = Threads - 1 - threadIdx.x;
  if (row < rows) node_at(row).uniform = uniform(random_bits(slot.seed, slot.draft_rounds, row, ForAcceptance));
  if (threadIdx.x != 0) return;
  Round opened = {check_tree(call, place), Method::Nothing, round};
  if (opened.code == OK) {
    opened.reads_q = may_read_q && tree.last_row > 0;
    opened.method = method_of(opened.reads_q);
    opened.stored = place.commits ? grid.slots + place.slot : nullptr;
    opened.is_chain = tree.is_chain();
    opened.draft_rows_are_probs = call.draft_rows_are_probs;
    opened.node_count = tree.last_row + 1;
  }
  current = opened;
}
