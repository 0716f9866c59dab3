// Finds a verifying round in the call's arrays, and loads its slot and its nodes. Nothing is read out of bounds.
#pragma once

#include "foresee.cuh"
#include "tree.cuh"

// Entries are a round's numbers in the call's vectors.
struct alignas(16) Entries {
  // Each of the last warps adds up some of the earlier rounds' drafts.
  static constexpr u32 Adders = 8;
  u32 earlier_drafts[Adders];
  // The last is the next round's entry of the RowStarts.
  int of[RoundVectors + 1];
};

SHARED(round_entries, Entries)

// read_earlier_rounds is for the adders. It reports whether this thread has met the round's slot in an earlier one.
INLINE bool read_earlier_rounds(const VerifyCall& call, u32 round) {
  u64 drafts = 0;
  bool repeats_slot = false;
  ROLLED for (u32 earlier = thread_from_last(); earlier < round; earlier += 32 * Entries::Adders) {
    // Without counts the sum is not used, and any vector will do.
    const Array& slots = call.vectors[Slots];
    const Array& counts = call.vectors[call.vectors[DraftCounts].present() ? DraftCounts : Slots];
    drafts += min(max(counts.integer(earlier), i64(0)), i64(MaxNumber));
    repeats_slot |= slots.integer(earlier) == slots.integer(round);
  }
  // All the adders' sums fit in 32 bits.
  drafts = min(warp_sum(drafts), u64(MaxNumber / 4));
  if (lane() == 0) round_entries().earlier_drafts[thread_from_last() / 32] = u32(drafts);
  return repeats_slot;
}

// foresee_drafts asks for the drafts that this round has if all have equally many. Between them, the rounds ask for nearly all.
INLINE void foresee_drafts(const Array& drafts, u32 round) {
  const u32 entry = u32(__fdividef(float(round) * float(drafts.rows), float(gridDim.x)));
  if (entry < drafts.rows) prefetch(&drafts.cell<u8>(entry));
}

static_assert(RoundVectors < JoiningWarp && JoiningWarp + 2 + Entries::Adders == Threads / 32, "each warp has one job");

// read_entries has a warp for each load, so that they all wait together. It also joins the team. It is a barrier, and
// reports whether an earlier round has the same slot.
INLINE bool read_entries(const VerifyCall& call, VerifyCall& copy, u32 round) {
  bool repeats_slot = false;
  if (warp() <= RoundVectors) {
    if (threadIdx.x == 32 * Commits) foresee_drafts(call.drafts, round);
    const int number = call.vectors[min(warp(), u32(RowStarts))].number(round + warp() / RoundVectors, 1);
    if (lane() == 0) round_entries().of[warp()] = number;
  } else if (thread_from_last() < 32 * Entries::Adders) {
    copy_parameter(call, copy);
    repeats_slot = read_earlier_rounds(call, round);
  } else {
    join_team(call.grid);
  }
  return __syncthreads_or(repeats_slot);
}

// Place is where a round lies in the call.
struct Place {
  int first_row, drafts;
  // These two are the indices of its first draft, and of its first draft row.
  int first_draft;
  i64 first_draft_row;
  bool has_draft_rows;
};

INLINE Place find_place(const VerifyCall& call, u32 round) {
  const Entries read = round_entries();
  const bool has_counts = call.vectors[DraftCounts].present();
  u32 earlier_drafts = 0;
#pragma unroll
  for (const u32 drafts : read.earlier_drafts) earlier_drafts += drafts;
  Place place = {};
  place.first_row = has_counts ? round + min(earlier_drafts, u32(MaxNumber)) : read.of[RowStarts];
  place.drafts = has_counts ? read.of[DraftCounts] : read.of[RoundVectors] - place.first_row - 1;
  const int by_draft = place.first_row - round;
  const i64 by_slot = i64(read.of[Slots]) * call.draft_rows_per_slot;
  const Layout layout = call.draft_row_layout;
  place.first_draft = call.draft_layout == ByDraft ? by_draft : place.first_row + 1;
  place.first_draft_row = layout == BySlot ? by_slot : layout == ByDraft ? by_draft : place.first_row;
  place.has_draft_rows = call.matrices[DraftRows].present() & (read.of[HasDraftRows] != 0);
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
  const Code shaped = (place.drafts >= 0) & holds_logits & holds_drafts & holds_draft_rows ? OK : BadShape;
  return place.drafts > int(max_drafts) ? TooLarge : shaped;
}

// NodeWarps read the nodes. Some take each matrix, and others the drafts.
constexpr u32 NodeParts = RowMatrices + 1;
constexpr u32 NodeWarps = 3 * NodeParts;

INLINE u32 first_row_of_warp() { return warp() / NodeParts * 32; }

// read_nodes does not wait for check_place. It leaves out what lies beyond an array, and the round then fails.
// It reports whether this thread has met a row of values that is not aligned, or not of bfloat16.
INLINE bool read_nodes(const VerifyCall& call, const Place& place) {
  bool is_unusual = false;
  const u32 part = warp() % NodeParts;
  const u32 last_row = min(u32(place.drafts), call.grid.max_drafts);
  ROLLED for (u32 row = first_row_of_warp() + lane(); row <= last_row; row += NodeWarps / NodeParts * 32) {
    if (part < RowMatrices) {
      const Array matrix = call.matrices[part];
      const u32 index = (part == DraftRows ? u32(place.first_draft_row) : place.first_row) + row;
      const bool is_given = (part != DraftRows) | (place.has_draft_rows & (row < last_row));
      const Row found = is_given & matrix.present() & (index < matrix.rows) ? matrix.row(index) : Row{};
      node_at(row).rows[part] = found;
      // Most rounds have no masks, so these warps have the time.
      if (part == Masks) clear_node(row);
      is_unusual |= (part != Masks) & is_given & ((u64(found.at) % 16 != 0) | (found.type != BFloat16));
      continue;
    }
    const u32 entry = place.first_draft + row - 1;
    const bool is_draft = (row > 0) & (entry < call.drafts.rows);
    const i64 token = is_draft ? call.drafts.integer(entry) : 0;
    const i64 parent = is_draft & call.parents.present() ? call.parents.integer(entry) : i64(row) - 2;
    Node& node = node_at(row);
    node.parent = row == 0 ? 0 : parent_row(parent, row - 1);
    node.token = narrow_token(token);
  }
  return is_unusual;
}

// foresee_descendant is for a warp. It returns the row that so many first children lead to, as far as the first 32 drafts
// tell, or MaxNodes.
INLINE u32 foresee_descendant(const Array& parents, const Place& place, u32 steps) {
  const u32 entry = place.first_draft + lane();
  const bool is_draft = (int(lane()) < place.drafts) & (entry < parents.rows);
  const u32 parent = is_draft ? parent_row(parents.integer(entry), lane()) : Dropped;
  u32 row = 0;
  ROLLED for (; steps > 0; steps--) {
    row = __ffs(__ballot_sync(AllLanes, parent == row));
    if (row == 0) return MaxNodes;
  }
  return row;
}

// foresee_own_row is for one warp. Each crew's first job follows from the call alone, if any draft rows are read.
INLINE void foresee_own_row(const VerifyCall& call, const Place& place) {
  const u32 steps = foreseen_crew().index >> place.has_draft_rows;
  const u32 row = call.parents.present() & (steps > 0) ? foresee_descendant(call.parents, place, steps) : steps;
  const bool is_q = (foreseen_crew().index & place.has_draft_rows) != 0;
  const Array& matrix = call.matrices[is_q ? DraftRows : Logits];
  const u32 index = (is_q ? u32(place.first_draft_row) : place.first_row) + row;
  if ((row + is_q > u32(place.drafts)) | (index >= matrix.rows)) return;
  foresee_share(matrix.row(index), false, EarlyBytes);
}

// Way is how a round is run. All but the general way are for simple rounds.
enum class Way : u32 { General, ByRow, Greedy, Pooled, Following };

// Ways has the way that each simplicity takes, in four bits. A later offer takes the place of an earlier one.
struct Ways {
  u32 bits = 0;

  INLINE void offer(bool is_offered, Simplicity simplicity, Way way) {
    const u32 shift = 4 * u32(simplicity);
    bits = is_offered ? (bits & ~(15 << shift)) | u32(way) << shift : bits;
  }

  INLINE Way of(Simplicity simplicity) const { return Way(bits >> 4 * u32(simplicity) & 15); }
};

SHARED(ways, Ways)

INLINE bool is_short_chain(const VerifyCall& call, u32 rows) {
  return (rows == 1) | (!call.parents.present() & (rows <= MaxShortChainRows));
}

// simple_ways counts only for a place that has passed its check.
template <bool streams>
INLINE Ways simple_ways(const VerifyCall& call, const Place& place) {
  const Grid& given = call.grid;
  const bool has_q = place.has_draft_rows & (place.drafts > 0);
  const bool goes_by_row = !has_q & (place.drafts < given.simple_rows);
  const bool is_pooled = has_q & !call.draft_rows_are_probs;
  // Long chains count as trees.
  Ways of_trees;
  of_trees.offer(!has_q, Simplicity::Filtered, streams ? Way::Pooled : Way::Following);
  Ways ways = of_trees;
  of_trees.offer(true, Simplicity::Greedy, Way::Following);
  // A team that streams gives the last rows of a chain larger crews in the general way.
  ways.offer(!streams | (team_size() == 1), Simplicity::Greedy, Way::Following);
  ways.offer(u32(place.drafts) << place.has_draft_rows < given.window_jobs, Simplicity::Greedy, Way::Greedy);
  ways.offer(is_pooled, Simplicity::Filtered, Way::Pooled);
  ways.offer(goes_by_row & !streams, Simplicity::Filtered, Way::ByRow);
  // A block that weighs all of a residual alone is quicker with the general way's tables.
  ways.offer(is_pooled & (team_size() > 1), Simplicity::Tempered, Way::Pooled);
  ways.offer(goes_by_row, Simplicity::Tempered, Way::ByRow);
  ways.offer(goes_by_row, Simplicity::WithoutQ, Way::ByRow);
  ways.offer(goes_by_row & !call.matrices[Masks].present(), Simplicity::Unmasked, Way::ByRow);
  return !given.has_simple_rounds ? Ways{} : is_short_chain(call, place.drafts + 1) ? ways : of_trees;
}

// Placed is what the call alone says of a round.
struct alignas(16) Placed {
  Code code;
  // rows is 1 if the code is an error.
  u32 rows;
  // Ids from the vocabulary up to padded_width are columns of the rows' padding.
  u32 padded_width;
  bool has_draft_rows, is_short_chain;
};

SHARED(placed, Placed)

INLINE Placed placed_at(const VerifyCall& call, const Place& place, bool repeats_slot) {
  const Code checked = check_place(call, place);
  const Code code = repeats_slot ? OutOfOrder : checked;
  const u32 rows = code == OK ? place.drafts + 1 : 1;
  const u32 draft_width = call.matrices[DraftRows].width;
  const u32 padded_width = max(call.matrices[Logits].width, place.has_draft_rows ? draft_width : 0);
  return {code, rows, padded_width, place.has_draft_rows, is_short_chain(call, rows)};
}

// prepare_simple_ways is for the warps that read nodes only in long rounds. A simple round may count values in the work area.
template <bool streams>
INLINE void prepare_simple_ways(const VerifyCall& call, u32 round) {
  const bool may_count = streams | call.matrices[DraftRows].present();
  if ((warp() - NodeParts < 4) & may_count) clear_work_area<128>();
  if (threadIdx.x == 32 * (NodeWarps - 1)) ways() = simple_ways<streams>(call, find_place(call, round));
}

// load_round fills in the slot, the nodes, placed and the ways, and the call from the kernel's parameter. It ends with a
// barrier, and reports whether the round has a place, and all its rows of values are aligned and of bfloat16.
template <bool streams>
INLINE bool load_round(const VerifyCall& parameter, VerifyCall& call, u32 round) {
  bool is_unusual = false;
  const bool repeats_slot = read_entries(parameter, call, round);
  if (warp() > NodeWarps + 1) {
    load_slot(call.grid, round_entries().of[Slots]);
  } else if (warp() == NodeWarps + 1) {
    foresee_own_row(call, find_place(call, round));
  } else if (warp() == NodeWarps) {
    const Placed found = placed_at(call, find_place(call, round), repeats_slot);
    is_unusual = found.code != OK;
    if (lane() == 0) {
      placed() = found;
      clear_tree();
    }
  } else {
    if (first_row_of_warp() <= call.grid.max_drafts) is_unusual = read_nodes(call, find_place(call, round));
    if (warp() >= NodeParts) prepare_simple_ways<streams>(call, round);
  }
  return !__syncthreads_or(is_unusual);
}

// reload_nodes is for a whole block, between two barriers. It leaves the nodes as load_round did.
OUTLINE void reload_nodes(const VerifyCall& call) {
  if (warp() < NodeWarps) read_nodes(call, find_place(call, own_round()));
  if (threadIdx.x == Threads - 1) clear_tree();
}
