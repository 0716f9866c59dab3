// How a verifying round ends: one block writes its results, and commits it.
#pragma once

#include "answer.cuh"
#include "commit.cuh"
#include "report_results.cuh"

// write_tokens is for the last threads.
INLINE void write_tokens(const VerifyCall& call, const Emitted& emitted) {
  const Array tokens = call.tokens;
  const Array path = call.path;
  ROLLED for (u32 i = thread_from_last(); i < tokens.width; i += Threads) {
    const u32 row = i < emitted.accepted ? emitted.row_at(i + 1) : 0;
    const int draft = node_at(row).token;
    if (path.present()) path.cell<int>(own_round(), i) = row - 1;
    tokens.set_integer(own_round(), i, row != 0 ? draft : i < emitted.count ? emitted.last_token : NoToken);
  }
}

// write_emitted gives each kind of result a warp of its own.
INLINE void write_emitted(const VerifyCall& call, const Emitted& emitted) {
  if (call.grid.host_polls) return;
  write_tokens(call, emitted);
  if (threadIdx.x != 32 * (LastWarp - 1)) return;
  call.counts.cell<int>(own_round()) = emitted.count;
  if (call.finish.present()) call.finish.cell<int>(own_round()) = emitted.finish;
}

// end_round is for the block that writes the results. It leaves the reports at so many positions as they are.
INLINE void end_round(const VerifyCall& call, Emitted emitted, u32 reported) {
  if (call.logprobs.present() & (reported < call.tokens.width)) blank_reports_from(reported);
  write_emitted(call, emitted);
  const Answer answer = {u16(emitted.code), u16(emitted.last_row), emitted.last_token};
  write_code(call.grid, call.errors, answer, call.logprobs.present());
  // A round that emits tokens has had an exchange, so the other blocks have long since read the slot.
  if (emitted.count > 0 && current().stored != nullptr) commit(emitted);
}

// end_without_rule is for a round that has an error, or whose output has ended.
OUTLINE void end_without_rule() {
  end_round(verifying(), {current().code, current().node_count > 0 ? node_at(0).finish : NotFinished, 0, 0, 0, NoToken}, 0);
}
