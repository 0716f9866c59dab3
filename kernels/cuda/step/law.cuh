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

struct Law {
  const u8* values;
  // A token needs its bit in each mask that is not null. The second is null if the first is.
  const u8* mask;
  const u8* second_mask;
  // columns is null unless the row is mapped.
  const int* columns;
  // Tokens from width on are absent.
  u32 width;
  Type type;
  Sampling sampling;
  bool probs;
  // lenient counts an invalid value as absent.
  bool lenient;
  // has_edits is set if some token may have one. They are those of the node at this row, with this list of biases.
  bool has_edits, bans_children;
  u32 row;
  List<const TokenBias> bias;
  // plain is the chunks that whole vectors can load, without reading outside the row.
  Span plain;
};

// subtracted_law is the q of a residual. own_chunks is this block's share of the main law.
__shared__ Law main_law, subtracted_law;
__shared__ Span own_chunks;

INLINE Sampling unfiltered(float scale) { return {0, scale, scale, Absent, 0, TopPLast, false}; }

// has_search reports whether a law has a filter whose cut-off depends on more than its largest value.
INLINE bool has_search(const Sampling& sampling) { return sampling.top_k != 0 || sampling.top_p != 0; }
INLINE bool has_filter(const Sampling& sampling) { return has_search(sampling) || sampling.floor != Absent; }

// least_scale is the one of a law's two scales under which more tokens have weight.
INLINE float least_scale(const Sampling& sampling) { return fminf(sampling.scale, sampling.filter_scale); }

INLINE bool slot_has_edits() { return slot.penalizes || slot.early_bias.count > 0 || slot.words.count > 0; }

INLINE void add_mask(Law& law, const u8* mask, u64 bytes) {
  if (mask == nullptr) return;
  law.second_mask = law.mask;
  law.mask = mask;
  if (8 * bytes < law.width) law.width = u32(8 * bytes);
}

INLINE void add_edits(Law& law, bool bans_stops) {
  add_mask(law, slot.allowed.at, slot.allowed.count);
  law.bias = bans_stops ? slot.early_bias : slot.bias;
  law.has_edits = slot_has_edits();
}

INLINE void describe_target(Law& law, const Node& node, Role role) {
  const ReportMode mode = role == Role::Reported ? slot.report_mode : ProcessedReport;
  law.sampling = mode == ProcessedReport ? slot.target : unfiltered(slot.report_scale);
  // What the mask hid may be NaN, and must not fail the round when raw log-probabilities are taken.
  law.lenient = mode == RawReport;
  if (mode == RawReport) return;
  add_mask(law, node.mask.at, 4 * u64(node.mask.width));
  add_edits(law, node.bans_stops);
}

INLINE void describe_draft(Law& law, const Node& node, Role role) {
  if (slot.columns.at != nullptr) {
    law.columns = slot.columns.at;
    law.width = slot.columns.count;
  }
  law.probs = current.draft_rows_are_probs;
  law.sampling = law.probs ? unfiltered(1) : slot.draft;
  if (slot.filters_drafts && !law.probs) add_edits(law, is_early(node.depth));
  if (role == Role::Drafter && current.method == Method::Greedy) {
    law.sampling.greedy = true;
    law.bans_children = node.first_child != 0;
  }
}

INLINE Law law_of(u32 row, Role role) {
  const Node& node = node_at(row);
  const bool is_target = role == Role::Target || role == Role::Reported;
  const Row& values = is_target ? node.logits : node.draft_row;
  Law law = {};
  law.values = values.at;
  law.type = values.type;
  law.width = min(values.width, slot.vocab);
  law.row = row;
  if (is_target) {
    describe_target(law, node, role);
  } else {
    describe_draft(law, node, role);
  }
  // The vectors of a row that is not aligned reach into the chunks on either side.
  const u32 whole_chunks = law.columns == nullptr ? law.width / ChunkTokens : 0;
  const u32 margin = u64(law.values) % 16 != 0;
  if (whole_chunks > 2 * margin) law.plain = {margin, whole_chunks - margin};
  return law;
}

INLINE Scales scales_of(const Law& law, float top, float cutoff) {
  return {top, law.probs ? prob_scale(top) : law.sampling.scale, cutoff, law.probs};
}

// has_mass reports whether a law with this largest value is valid, and has a token to give.
INLINE bool has_mass(float top, bool probs) { return top < Infinity && top > (probs ? 0 : Absent); }
