// A law says how a row becomes weights, as rowop.Law does. The passes work on the laws that were last opened.
#pragma once

#include "round.cuh"
#include "team.cuh"

// Role is what a node's row is read for.
enum class Role : u32 {
  Target,
  // Draft is q, in verifying. Drafter is the same row while a draft is made from it.
  Draft,
  Drafter,
  // Reported is the law that log-probabilities are taken from.
  Reported,
};

INLINE bool is_of_target(Role role) { return (role == Role::Target) | (role == Role::Reported); }

// Source is where a law's values lie.
struct alignas(16) Source {
  const u8* values;
  // A token needs its bit in each mask that is not null. The second is null if the first is.
  const u8* mask;
  const u8* second_mask;
  // columns is null unless the row is mapped.
  const int* columns;
  // plain is the chunks that whole vectors can load, without reading outside the row.
  Span plain;
  // Tokens from width on are absent.
  u32 width;
  Type type;
};

// Treatment is what is done with those values.
struct Treatment {
  Sampling sampling;
  u32 row;
  Role role;
  bool probs;
  // lenient counts an invalid value as absent.
  bool lenient;
  // has_edits is set if some token may have one. They are those of the node at the row.
  bool has_edits, bans_children, bans_stops;
};

// The two halves of a law can be worked out side by side.
struct Law : Source, Treatment {};

// subtracted_law is the q of a residual.
SHARED(main_law, Law)
SHARED(subtracted_law, Law)

INLINE Sampling unfiltered(float scale) { return {0, scale, scale, Absent, 0, TopPLast, false}; }

// has_search reports whether a law has a filter whose cut-off depends on more than its largest value.
INLINE bool has_search(const Sampling& sampling) { return (sampling.top_k != 0) | (sampling.top_p != 0); }
INLINE bool has_filter(const Sampling& sampling) { return has_search(sampling) | (sampling.floor != Absent); }

// least_scale is the one of a law's two scales under which more tokens have weight.
INLINE float least_scale(const Sampling& sampling) { return fminf(sampling.scale, sampling.filter_scale); }

INLINE bool slot_has_edits() { return slot().penalizes | (slot().early_bias.count > 0) | (slot().words.count > 0); }

// masked_width leaves out the tokens that lie beyond a mask.
INLINE u32 masked_width(u32 width, const u8* mask, u64 bytes) {
  return (mask != nullptr) & (8 * bytes < width) ? u32(8 * bytes) : width;
}

// plain_chunks leaves a margin in a row that is not aligned, whose vectors reach into the chunks on either side.
INLINE Span plain_chunks(const u8* values, u32 width) {
  const u32 whole_chunks = width / ChunkTokens;
  const u32 margin = u64(values) % 16 != 0;
  return whole_chunks > 2 * margin ? Span{margin, whole_chunks - margin} : Span{0, 0};
}

// A caller that uses only a part of law_of pays only for that.
INLINE Law law_of(u32 row, Role role) {
  const Node& node = node_at(row);
  const bool is_target = is_of_target(role);
  const ReportMode mode = role == Role::Reported ? slot().report_mode : ProcessedReport;
  const bool is_raw = mode == RawReport;
  const bool probs = (role == Role::Draft) & current().draft_rows_are_probs;
  const bool takes_edits = (is_target & !is_raw) | (!is_target & slot().filters_drafts & !probs);
  const bool drafts_best = (role == Role::Drafter) & (current().method == Method::Greedy);
  const Row values = node.rows[is_target ? Logits : DraftRows];
  const Row mask = node.rows[Masks];
  const List<const u8> allowed_tokens = slot().allowed;
  const List<const int> map = slot().columns;
  const u8* grammar = is_target & !is_raw ? mask.at : nullptr;
  const u8* allowed = takes_edits ? allowed_tokens.at : nullptr;
  const int* columns = is_target ? nullptr : map.at;

  const u32 unmapped_width = min(values.width, slot().vocab);
  u32 width = columns != nullptr ? map.count : unmapped_width;
  width = masked_width(width, grammar, 4 * u64(mask.width));
  width = masked_width(width, allowed, allowed_tokens.count);
  Sampling sampling = is_target ? slot().target : slot().draft;
  if (probs | (mode != ProcessedReport)) sampling = unfiltered(probs ? 1 : slot().report_scale);
  sampling.greedy |= drafts_best;

  Law law;
  law.values = values.at;
  law.mask = grammar != nullptr ? grammar : allowed;
  law.second_mask = grammar != nullptr ? allowed : nullptr;
  law.columns = columns;
  law.plain = plain_chunks(values.at, columns == nullptr ? width : 0);
  law.width = width;
  law.type = Type(values.type);
  law.sampling = sampling;
  law.row = row;
  law.role = role;
  law.probs = probs;
  // What the mask hid may be NaN, and must not fail the round when raw log-probabilities are taken.
  law.lenient = is_raw;
  law.has_edits = takes_edits & slot_has_edits();
  law.bans_children = drafts_best & (node.first_child != 0);
  law.bans_stops = (is_target & node.bans_stops) | (!is_target & is_early(node.depth));
  return law;
}

// LawOpeners is how many of the first warps open_law keeps busy. The next ones, below the warp Planners, plan its summary.
constexpr u32 LawOpeners = 3;
constexpr u32 Planners = LawOpeners + 2;

// open_law is for a whole block, between two barriers. It makes a row's law the main one.
template <class Rows>
INLINE void open_law(u32 row, Role role) {
  if (threadIdx.x == 0) {
    static_cast<Source&>(main_law()) = law_of(row, role);
  } else if (threadIdx.x == 32) {
    static_cast<Treatment&>(main_law()) = law_of(row, role);
  } else if (threadIdx.x == 64) {
    Rows::open_share(law_of(row, role));
  }
}

// own_draft is the row whose token this thread weighs, if there is such a row. The last warp has other work.
INLINE u32 own_draft() { return thread_from_last() - 31; }

INLINE bool has_own_draft() { return (own_draft() - 1 < current().node_count - 1) & current().weighs_drafts; }

// weighs_own_draft reports whether that token is a draft of the main law, and lies in this block's share.
INLINE bool weighs_own_draft() {
  if (!has_own_draft()) return false;
  const Node& node = node_at(own_draft());
  return (node.parent == main_law().row) & crew().tiles.holds(u32(node.token) / TileTokens);
}

INLINE List<const TokenBias> bias_of(const Law& law) { return law.bans_stops ? slot().early_bias : slot().bias; }

INLINE Scales scales_of(const Law& law, float top, float cutoff) {
  return {top, law.probs ? prob_scale(top) : law.sampling.scale, cutoff, law.probs};
}

// has_mass reports whether a law with this largest value is valid, and has a token to give.
INLINE bool has_mass(float top, bool probs) { return (top < Infinity) & (top > (probs ? 0 : Absent)); }
