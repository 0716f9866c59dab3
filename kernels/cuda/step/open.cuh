// Finds a verifying round in the call's arrays, and checks it. After that, no pass can be sent out of bounds.
#pragma once

#include "team.cuh"
#include "tree.cuh"

// Entries are a round's numbers in the call's vectors.
struct alignas(16) Entries {
  // Each of the last warps adds up some of the earlier rounds' drafts.
  static constexpr u32 Adders = 4;
  u32 earlier_drafts[Adders];
  // The last is the next round's entry of the RowStarts.
  int of[RoundVectors + 1];
};

SHARED(round_entries, Entries)

// read_entries has a warp for each load, so that they all wait together. It ends with a barrier.
INLINE void read_entries(const VerifyCall& call, u32 round) {
  if (warp() <= RoundVectors) {
    const int number = call.vectors[min(warp(), u32(RowStarts))].number(round + warp() / RoundVectors, 1);
    if (lane() == 0) round_entries().of[warp()] = number;
  } else if (thread_from_last() < 32 * Entries::Adders) {
    u64 drafts = 0;
    ROLLED for (u32 earlier = thread_from_last(); earlier < round; earlier += 32 * Entries::Adders) {
      drafts += max(call.vectors[DraftCounts].number(earlier, 0), 0);
    }
    drafts = min(warp_sum(drafts), u64(MaxNumber / Entries::Adders));
    if (lane() == 0) round_entries().earlier_drafts[thread_from_last() / 32] = u32(drafts);
  }
  __syncthreads();
}

// Place is where a round lies in the call.
struct Place {
  int slot, first_row, drafts;
  // These two are the indices of its first draft, and of its first draft row.
  int first_draft;
  i64 first_draft_row;
  bool has_draft_rows;
};

INLINE Place find_place(const VerifyCall& call, u32 round) {
  const Entries read = round_entries();
  const bool has_counts = call.vectors[DraftCounts].present();
  const u32 earlier_drafts = read.earlier_drafts[0] + read.earlier_drafts[1] + read.earlier_drafts[2] + read.earlier_drafts[3];
  Place place = {};
  place.slot = read.of[Slots];
  place.first_row = has_counts ? round + earlier_drafts : read.of[RowStarts];
  place.drafts = has_counts ? read.of[DraftCounts] : read.of[RoundVectors] - place.first_row - 1;
  const int by_draft = place.first_row - round;
  place.first_draft = call.draft_layout == ByDraft ? by_draft : place.first_row + 1;
  place.first_draft_row = call.draft_row_layout == ByDraft ? by_draft : place.first_row;
  if (call.draft_row_layout == BySlot) place.first_draft_row = i64(place.slot) * call.draft_rows_per_slot;
  place.has_draft_rows = call.matrices[DraftRows].present() && read.of[HasDraftRows] != 0;
  return place;
}

INLINE bool holds(const Array& array, i64 first, int count) {
  return (count == 0) | ((first >= 0) & (first + count <= array.rows));
}

// The host has checked that the mask has the rows of the logits, and the parents those of the drafts.
// Each check is made whatever the others say, which is quicker than branching.
INLINE Code check_place(const VerifyCall& call, const Place& place) {
  const u32 max_drafts = call.grid.draft_limit(call.parents.present());
  const bool fits_slot = (call.draft_row_layout != BySlot) | (u32(place.drafts) <= call.draft_rows_per_slot);
  const bool fits_matrix = holds(call.matrices[DraftRows], place.first_draft_row, place.drafts);
  const bool holds_draft_rows = !place.has_draft_rows | (fits_slot & fits_matrix);
  const bool holds_logits = holds(call.matrices[Logits], place.first_row, place.drafts + 1);
  const bool holds_drafts = holds(call.drafts, place.first_draft, place.drafts);
  if (place.drafts > int(max_drafts)) return TooLarge;
  return (place.drafts >= 0) & holds_logits & holds_drafts & holds_draft_rows ? OK : BadShape;
}

// read_nodes has warps for each matrix, and others for the drafts. It leaves out the last four, which load the slot.
INLINE void read_nodes(const VerifyCall& call, const Place& place) {
  constexpr u32 Parts = RowMatrices + 1;
  constexpr u32 RowsAtOnce = (Threads - 128) / Parts;
  const u32 part = warp() % Parts;
  const u32 first_of_warp = warp() / Parts * 32;
  ROLLED for (u32 row = first_of_warp + lane(); row <= u32(place.drafts) && first_of_warp < RowsAtOnce; row += RowsAtOnce) {
    if (part < RowMatrices) {
      const Array& matrix = call.matrices[part];
      const bool exists = part == DraftRows ? place.has_draft_rows && row < u32(place.drafts) : matrix.present();
      const u32 first_row = part == DraftRows ? u32(place.first_draft_row) : place.first_row;
      node_at(row).rows[part] = exists ? matrix.row(first_row + row) : Row{};
      continue;
    }
    Node& node = new_node(row);
    if (row == 0) continue;
    const u32 entry = place.first_draft + row - 1;
    node.parent = call.parents.present() ? parent_row(call.parents.integer(entry), row - 1) : row - 1;
    node.token = narrow_token(call.drafts.integer(entry));
  }
}

// repeats_slot is set in the threads that find an earlier round with the same slot.
INLINE bool repeats_slot(const VerifyCall& call, u32 round, int slot_number) {
  bool repeats = false;
  ROLLED for (u32 earlier = (threadIdx.x + 128) % Threads; earlier < round; earlier += Threads) {
    repeats |= call.vectors[Slots].integer(earlier) == slot_number;
  }
  return repeats;
}

INLINE bool has_room_for_reports(const VerifyCall& call) {
  if (!call.logprobs.present() || slot().report_mode == NoReport) return true;
  return slot().alternatives <= call.top_tokens.width && slot().chosen.count <= call.chosen_logprobs.width;
}

INLINE Method method_of(bool reads_q, bool is_chain) {
  if (root_finish() != NotFinished) return Method::Nothing;
  if (slot().target.greedy) return Method::Greedy;
  if (slot().rule == InvariantRule) return Method::Race;
  if (!reads_q) return Method::TargetOnly;
  if (slot().rule == TokenRule) return Method::Rejection;
  return is_chain ? Method::Block : Method::Traversal;
}

// load_round loads the slot and the nodes, and makes the checks that need no tree. It is a barrier.
INLINE Code load_round(const VerifyCall& call, u32 round, const Place& place) {
  const bool has_slot = u32(place.slot) < call.grid.slot_count;
  if (has_slot) load_slot(call.grid.slots + place.slot);
  const Code placed = check_place(call, place);
  if (placed == OK) read_nodes(call, place);
  if (threadIdx.x == 0) clear_tree();
  const bool is_repeat = __syncthreads_or(repeats_slot(call, round, place.slot));
  if (!has_slot || slot().vocab == 0) return UnknownRequest;
  if (is_repeat) return OutOfOrder;
  if (placed != OK) return placed;
  return has_room_for_reports(call) ? OK : BadShape;
}

INLINE Code check_tree(const VerifyCall& call, const Place& place, const Tree& tree) {
  if (tree.code() != OK) return tree.code();
  const bool checks_draft_rows = place.has_draft_rows && tree.last_row > 0 && slot().rule != InvariantRule;
  return tree.depth >= call.tokens.width || (checks_draft_rows && !fits_map(node_at(0).rows[DraftRows])) ? BadShape : OK;
}

// begin_round is for one thread. It fills in the rest of current.
INLINE void begin_round(const VerifyCall& call, const Place& place, const Tree& tree, bool reads_q) {
  const Method method = method_of(reads_q, tree.is_chain());
  current().stored = round_entries().of[Commits] != 0 ? call.grid.slots + place.slot : nullptr;
  current().method = method;
  current().node_count = tree.last_row + 1;
  current().next_job = 1;
  current().drafting = false;
  current().is_chain = tree.is_chain();
  current().reads_q = reads_q;
  current().weighs_drafts = method != Method::Greedy && method != Method::Race;
  current().draft_rows_are_probs = call.draft_rows_are_probs;
}

// ForeseenBytes is about what memory can deliver to each block while a round is being opened.
constexpr u32 ForeseenBytes = 48 << 10;

// foresee_first_job is for one warp. It asks for the start of the block's share of its first row, or of that row's mask.
// It takes the number of rows that are known to form a chain.
INLINE void foresee_first_job(u32 rows, bool reads_q, bool of_mask) {
  const u32 row = crew().index >> reads_q;
  const bool is_q = (crew().index & reads_q) != 0;
  if ((row >= rows) | (is_q & of_mask)) return;
  const Row ahead = node_at(row).rows[of_mask ? Masks : is_q ? DraftRows : Logits];
  const u32 shift = of_mask ? 2 : element_shift(Type(ahead.type));
  const u32 tile_bytes = of_mask ? TileTokens / 8 : TileTokens << shift;
  const u32 first = crew().tiles.begin * tile_bytes;
  const u32 end = min(crew().tiles.end * tile_bytes, min(ahead.width, MaxVocab) << shift);
  if (first < end) prefetch_bytes(ahead.at + first, min(end - first, of_mask ? ForeseenBytes / 16 : ForeseenBytes));
}

// open_round sets current, the slot and the nodes. It ends with a barrier. If there is an error or no round, current has
// just an index, a code, the method Nothing and no nodes.
INLINE void open_round(const VerifyCall& call, u32 round) {
  // One thread fills in current, while the first warp links the nodes.
  const bool is_opener = threadIdx.x == 96;
  read_entries(call, round);
  const Place place = find_place(call, round);
  Code code = load_round(call, round, place);
  if (is_opener) {
    current().index = round;
    current().method = Method::Nothing;
    current().node_count = 0;
  }
  if (code == OK) {
    const bool were_sampled = place.has_draft_rows && (call.draft_rows_are_probs || !slot().draft.greedy);
    const bool may_read_q = were_sampled && !slot().target.greedy && slot().rule != InvariantRule;
    const u32 padded_width = max(call.matrices[Logits].width, place.has_draft_rows ? call.matrices[DraftRows].width : 0);
    const u32 rows = u32(place.drafts) + 1;
    if (thread_from_last() < 64) foresee_first_job(call.parents.present() ? 1 : rows, may_read_q, warp() % 2 == 0);
    const Tree tree = call.parents.present() ? grow_tree(rows, padded_width, may_read_q) : grow_chain(rows, padded_width);
    if (is_opener) {
      code = check_tree(call, place, tree);
      if (code == OK) begin_round(call, place, tree, may_read_q && tree.last_row > 0);
    }
  }
  if (is_opener) current().code = place.slot == NoSlot ? OK : code;
  __syncthreads();
}
