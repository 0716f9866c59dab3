// The log-probabilities and the other results of a simple round. Each row's blocks post their parts of its report, and
// the first block of the last row writes them all.
#pragma once

#include "outcome.cuh"

// add_to_rank is for a warp.
INLINE void add_to_rank(u32 count) {
  count = __reduce_add_sync(AllLanes, count);
  if (lane() == 0) atomicAdd(&outcome().own_rank, count);
}

// find_logprob is for one thread.
INLINE void find_logprob(float top) {
  outcome().logprob = logprob(outcome().value(), top, slot().target.scale, outcome().log_of_total);
}

INLINE u64 own_report() { return u64(__float_as_uint(outcome().logprob)) << 32 | outcome().own_rank; }

// post_report is for one thread. A row's parts have the indices from row × parts on.
INLINE void post_report(u32 index) { simple_exchange().post(board().reports + index, own_report()); }

// write_report_from_parts is for a warp. The first part of the last row is the block's own.
INLINE void write_report_from_parts(u32 row, u32 parts, bool is_last) {
  const Report report = {own_round(), row};
  const bool is_own = is_last & (lane() == 0);
  report.blank_lists();
  const Exchange::Wanted part = {lane() < parts && !is_own, board().reports + row * parts + lane()};
  const Exchange::Wanted alternative = {lane() < slot().alternatives, board().alternatives[row] + lane()};
  const WordPair fetched = simple_exchange().fetch_pair(part, alternative);
  const ValuedToken listed = ValuedToken::of(fetched.second);
  if (alternative.waits) report.set_alternative(lane(), listed.token, listed.value);
  const u64 word = is_own ? own_report() : fetched.first;
  const u32 rank = __reduce_add_sync(AllLanes, u32(word));
  if (lane() == 0) report.set_token(__uint_as_float(word >> 32), rank);
}

// The Reporters are some warps that have no other part in the results.
constexpr u32 LastRowReporter = 3;
constexpr u32 Reporters = 5;

INLINE bool ends_with_draw(u32 last) { return node_at(last).finish == NotFinished; }

// report_other_rows is for a whole block, and fills all positions but the last row's.
INLINE void report_other_rows(u32 last, float top, u32 parts) {
  const u32 reporter = uniform_warp() - LastRowReporter - 1;
  if ((reporter >= Reporters) | !verifying().logprobs.present()) return;
  const bool reports = (slot().report_mode != NoReport) & (has_mass(top, false) | !ends_with_draw(last));
  ROLLED for (u32 row = reporter; row < verifying().tokens.width; row += Reporters) {
    if (reports & (row < last)) {
      write_report_from_parts(row, parts, false);
    } else if (row != last) {
      Report{own_round(), row}.blank();
    }
  }
}

// end_simple_round is for a whole block, and writes all the rest.
INLINE void end_simple_round(u32 last, float top, u32 parts) {
  const VerifyCall& call = verifying();
  const int token = ends_with_draw(last) ? outcome().drawn.token : NoToken;
  if (warp() == LastRowReporter) {
    if (wants_reports(call) & (token != NoToken)) {
      write_report_from_parts(last, parts, true);
    } else if (call.logprobs.present()) {
      Report{own_round(), last}.blank();
    }
  } else if ((warp() == 1) | (warp() == 2) | (32 * (LastWarp - warp()) < call.tokens.width)) {
    const Emitted emitted = emitted_at(last, token);
    write_emitted(call, emitted);
    if ((emitted.count > 0) & (current().stored != nullptr)) advance_slot(emitted, 0);
  }
  wait_for_departures();
  const bool fails = ends_with_draw(last) & (token == NoToken);
  const Code code = !fails ? OK : top == Absent ? NoTokenAllowed : BadValue;
  write_code(call.grid, call.errors, {u16(code), u16(last), token}, call.logprobs.present());
}

// end_without_rows is for the whole team, if the round has no rule to run.
INLINE void end_without_rows() {
  if (team_rank() != 0) return;
  wait_for_departures();
  end_without_rule();
}
