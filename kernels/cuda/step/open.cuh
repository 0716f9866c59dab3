// Opens a verifying round: checks it against its slot, links its drafts, and lists its first window.
#pragma once

#include "place.cuh"
#include "window.cuh"

// may_read_q reports whether the method reads draft rows, if any draft stands.
INLINE bool may_read_q(const VerifyCall& call) {
  const bool were_sampled = placed().has_draft_rows & (call.draft_rows_are_probs | !slot().draft.greedy);
  return were_sampled & !slot().target.greedy & (slot().rule != InvariantRule);
}

INLINE bool has_room_for_reports(const VerifyCall& call) {
  const bool reports = call.logprobs.present() & (slot().report_mode != NoReport);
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

// draw_randoms is for the Indexers. It gives each node its two draws.
INLINE void draw_randoms() {
  const u32 thread = threadIdx.x - (Threads - Indexers);
  const u32 rows = placed().rows;
  if ((thread - lane() >= 2 * rows) | slot().target.greedy) return;
  const bool has_drafts = placed_tree().last_row > 0;
  ROLLED for (u32 i = thread; i < 2 * rows; i += Indexers) {
    const bool is_for_token = i % 2 == 1;
    const Purpose purpose = !is_for_token ? ForAcceptance : has_drafts ? ForToken : ForPlainToken;
    const u64 bits = random_bits(slot().seed, round_counter(has_drafts), i / 2, purpose);
    if (is_for_token) {
      node_at(i / 2).token_bits = bits;
    } else {
      node_at(i / 2).uniform = uniform(bits);
    }
  }
}

// ForeseenBytes is about what memory can deliver to each block while a round is being opened.
constexpr u32 ForeseenBytes = 48 << 10;

// foresee_first_job is for one warp. It asks for the start of the block's share of its first row, or of that row's mask.
// It takes the number of rows that are known to form a chain.
INLINE void foresee_first_job(u32 rows, bool reads_q, bool of_mask) {
  const Crew own = foreseen_crew();
  const u32 row = own.index >> reads_q;
  const bool is_q = (own.index & reads_q) != 0;
  if ((row >= rows) | (is_q & of_mask)) return;
  const Row ahead = node_at(row).rows[of_mask ? Masks : is_q ? DraftRows : Logits];
  const u32 shift = of_mask ? 2 : element_shift(Type(ahead.type));
  const u32 tile_bytes = of_mask ? TileTokens / 8 : TileTokens << shift;
  const u32 first = own.tiles.begin * tile_bytes;
  const u32 end = min(own.tiles.end * tile_bytes, min(ahead.width, MaxVocab) << shift);
  if (first < end) prefetch_bytes(ahead.at + first, min(end - first, of_mask ? ForeseenBytes / 16 : ForeseenBytes));
}

// open_round sets current, the slot, the nodes and the first window. Its last jobs each have a warp. It ends with a barrier.
template <class Rows>
INLINE void open_round(const VerifyCall& parameter, VerifyCall& call) {
  load_round(parameter, call, own_round());
  if (!placed().is_short_chain) {
    if (warp() < 2) foresee_first_job(1, may_read_q(call), warp() % 2 == 1);
    grow_tree(placed().rows, placed().padded_width, may_read_q(call));
  }
  if (warp() == 0) {
    list_first_window<Rows>(call);
  } else if (warp() == 1) {
    const Round round = round_of(call, placed_tree());
    if (lane() == 0) current() = round;
  } else if (thread_from_last() >= Indexers) {
    if (placed().is_short_chain & (placed().code == OK)) foresee_first_job(placed().rows, may_read_q(call), warp() % 2 == 1);
    if (threadIdx.x == 64) decision() = {};
  } else {
    if (slot().penalizes) index_seen();
    draw_randoms();
  }
  __syncthreads();
}
