// The results of a simple round. Each row's blocks write its log-probabilities, and one block ends the round.
#pragma once

#include "outcome.cuh"

INLINE bool ends_with_draw(u32 last) { return node_at(last).finish == NotFinished; }

// reported_rows returns how many of the first rows give a token. None does if the round fails.
INLINE u32 reported_rows(LastRow last) {
  const u32 if_drawn = has_mass(last.top, false) ? last.row + 1 : 0;
  return ends_with_draw(last.row) ? if_drawn : last.row;
}

// A RankSum adds up the parts of a rank in a word that starts as 0, and counts them in its high bits. Whoever adds the
// last part has the rank, so no one waits for the others.
struct RankSum {
  static constexpr u32 OnePart = 1 << 24;
  static_assert(MaxSimpleVocab < OnePart);

  u32* word;
  u32 parts;

  // completes adds a part. If that is the last, it gives the sum in its place.
  INLINE bool completes(u32& part) const {
    const u32 before = atomicAdd(word, OnePart + part);
    part += before % OnePart;
    return before / OnePart + 1 == parts;
  }
};

// logprob_in_row takes a value of the block's row, once the outcome has the log of its total.
INLINE float logprob_in_row(float value, float top) { return logprob(value, top, slot().target.scale, outcome().log_of_total); }

// end_at_row is for a whole block. It takes the row that the drafts lead to, with its top and the token that it gives if
// the output goes on. Other blocks see to the reports at so many positions.
INLINE void end_at_row(u32 last, float top, int token, u32 reported) {
  const bool draws = ends_with_draw(last);
  Emitted emitted = emitted_at(last, draws ? token : NoToken);
  if (draws & !has_mass(top, false)) emitted = failed_with(top == Absent ? NoTokenAllowed : BadValue);
  end_round(verifying(), emitted, reported);
}

// end_by_row is end_at_row for the block that has drawn the last row's token.
INLINE void end_by_row(LastRow last, u32 reported) {
  wait_for_departures();
  end_at_row(last.row, last.top, outcome().drawn.token, reported);
}

// end_without_rows is for the whole team, if the round has no rule to run.
INLINE void end_without_rows() {
  if (team_rank() != 0) return;
  wait_for_departures();
  end_without_rule();
}
