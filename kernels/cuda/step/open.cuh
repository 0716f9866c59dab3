// Opens a verifying round: checks it against its slot, links its drafts, and lists its first window.
#pragma once

#include "place.cuh"
#include "window.cuh"

// may_read_q reports whether the method reads draft rows, if any draft stands.
INLINE bool may_read_q(const VerifyCall& call) {
  const bool were_sampled = placed().has_draft_rows & (call.draft_rows_are_probs | !slot().draft.greedy);
  return were_sampled & !slot().target.greedy & (slot().rule != InvariantRule);
}

INLINE bool wants_reports(const VerifyCall& call) { return call.logprobs.present() & (slot().report_mode != NoReport); }

INLINE bool has_room_for_reports(const VerifyCall& call) {
  const bool reports = wants_reports(call);
  return !reports | ((slot().alternatives <= call.top_tokens.width) & (slot().chosen.count <= call.chosen_logprobs.width));
}

INLINE bool has_room_for_tree(const VerifyCall& call, const Tree& tree) {
  const bool checks_draft_rows = placed().has_draft_rows & (tree.last_row > 0) & (slot().rule != InvariantRule);
  return (tree.depth < call.tokens.width) & (!checks_draft_rows | fits_map(node_at(0).rows[DraftRows]));
}

// check_round makes every check, from the last that counts to the first.
INLINE Code check_round(const VerifyCall& call, const Tree& tree) {
  const Code of_place = placed().code;
  Code code = has_room_for_tree(call, tree) ? OK : BadShape;
  code = tree.code() != OK ? tree.code() : code;
  code = has_room_for_reports(call) ? code : BadShape;
  code = of_place != OK ? of_place : code;
  return slot().vocab == 0 ? UnknownRequest : code;
}

INLINE Outline outline_of(const VerifyCall& call, const Tree& tree) {
  return {tree.last_row + 1, tree.is_chain(), bool(may_read_q(call) & (tree.last_row > 0))};
}

INLINE Method method_of(const Outline& outline) {
  const Rule rule = slot().rule;
  Method method = outline.is_chain ? Method::Block : Method::Traversal;
  method = rule == TokenRule ? Method::Rejection : method;
  method = outline.reads_q ? method : Method::TargetOnly;
  method = rule == InvariantRule ? Method::Race : method;
  method = slot().target.greedy ? Method::Greedy : method;
  return root_finish() == NotFinished ? method : Method::Nothing;
}

// round_of gives a round that has an error, or the slot -1, the method Nothing and no nodes.
INLINE Round round_of(const VerifyCall& call, const Tree& tree) {
  const int slot_number = round_entries().of[Slots];
  const Code code = check_round(call, tree);
  const Outline outline = outline_of(call, tree);
  const Method method = method_of(outline);
  Slot* stored = call.grid.slots + slot_number;
  Round round = {};
  round.stored = round_entries().of[Commits] != 0 ? stored : nullptr;
  round.code = slot_number == NoSlot ? OK : code;
  round.method = code == OK ? method : Method::Nothing;
  round.node_count = code == OK ? outline.node_count : 0;
  round.is_chain = outline.is_chain;
  round.reads_q = outline.reads_q;
  round.weighs_drafts = (method != Method::Greedy) & (method != Method::Race);
  round.draft_rows_are_probs = call.draft_rows_are_probs;
  return round;
}

// placed_tree is for a whole warp. Any tree but a short chain has been grown.
INLINE Tree placed_tree() {
  const Placed place = placed();
  return place.is_short_chain ? short_chain(place.rows, place.padded_width) : grown();
}

// list_first_window is for the first warp. Every rule begins by asking for the root's summaries.
template <class Rows>
INLINE void list_first_window(const VerifyCall& call) {
  const Tree tree = placed_tree();
  if (placed().is_short_chain) link_short_chain(tree.last_row);
  if (root_finish() == NotFinished) list_summaries<Rows>(outline_of(call, tree), 0, 0, 1, grid().window_jobs);
}

// draw_random gives a node one of its two draws. Those of row i have the indices 2i and 2i + 1.
INLINE void draw_random(u32 index, bool has_drafts) {
  const bool is_for_token = index % 2 == 1;
  const Purpose purpose = !is_for_token ? ForAcceptance : has_drafts ? ForToken : ForPlainToken;
  const u64 bits = random_bits(slot().seed, round_counter(has_drafts), index / 2, purpose);
  if (is_for_token) {
    node_at(index / 2).token_bits = bits;
  } else {
    node_at(index / 2).uniform = uniform(bits);
  }
}

// draw_randoms is for the Indexers.
INLINE void draw_randoms() {
  const u32 thread = threadIdx.x - (Threads - Indexers);
  const u32 rows = placed().rows;
  if ((thread - lane() >= 2 * rows) | slot().target.greedy) return;
  const bool has_drafts = placed_tree().last_row > 0;
  ROLLED for (u32 i = thread; i < 2 * rows; i += Indexers) draw_random(i, has_drafts);
}

// foresee_first_job is for one warp, and asks for what foresee_own_row could not. It takes the row of the block's first job.
INLINE void foresee_first_job(u32 row, bool reads_q, bool of_mask) {
  const bool is_q = (foreseen_crew().index & reads_q) != 0;
  const bool is_foreseen = !placed().has_draft_rows & !of_mask & (placed().is_short_chain | (row == 0));
  if (is_foreseen | (row >= placed().rows) | (is_q & of_mask)) return;
  const Row ahead = node_at(row).rows[of_mask ? Masks : is_q ? DraftRows : Logits];
  foresee_share(ahead, of_mask, of_mask ? ForeseenBytes / 16 : ForeseenBytes);
}

// check_own_round is for a warp. It sets current.
INLINE void check_own_round(const VerifyCall& call) {
  const Round round = round_of(call, placed_tree());
  if (lane() == 0) current() = round;
}

// open_round follows load_round. It sets current, the nodes and the first window. Its last jobs each have a warp.
// It ends with a barrier.
template <class Rows>
INLINE void open_round(const VerifyCall& call) {
  if (!placed().is_short_chain) grow_tree(placed().rows, placed().padded_width, may_read_q(call));
  if (warp() == 0) {
    list_first_window<Rows>(call);
  } else if (warp() == 1) {
    check_own_round(call);
  } else if (thread_from_last() >= Indexers) {
    const u32 steps = foreseen_crew().index >> may_read_q(call);
    const u32 row = placed().is_short_chain ? steps : first_descendant(0, steps);
    if (placed().code == OK) foresee_first_job(row, may_read_q(call), warp() % 2 == 1);
    if (threadIdx.x == 64) decision() = {};
  } else {
    if (slot().penalizes) index_seen();
    draw_randoms();
  }
  __syncthreads();
}
