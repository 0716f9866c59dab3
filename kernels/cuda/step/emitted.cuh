// What a verifying round comes to.
#pragma once

#include "round.cuh"

// Emitted is a code, or tokens: the drafts that lead to a row, and as a rule one more.
struct Emitted {
  Code code;
  Finish finish;
  u32 count, accepted;
  u32 last_row;
  // last_token is NoToken if the output ends with a draft.
  int last_token;

  // row_at returns the row that follows so many of the drafts that stand. It gave the token at that position.
  INLINE u32 row_at(u32 depth) const {
    if (current().is_chain) return depth;
    u32 row = last_row;
    ROLLED for (u32 below = depth; below < accepted; below++) row = node_at(row).parent;
    return row;
  }

  INLINE int token_at(u32 position) const { return position < accepted ? node_at(row_at(position + 1)).token : last_token; }
};

INLINE Emitted failed_with(Code code) { return {code, {}, 0, 0, 0, 0}; }

// emitted_at is for a rule that has ended at a row. The token is NoToken if the output ends there.
INLINE Emitted emitted_at(u32 row, int token) {
  const Node& last = node_at(row);
  const u32 count = last.depth + (token != NoToken);
  const Finish finish = finish_after(token, count);
  // Only a row that changed while it was read has no token to give.
  if ((token == NoToken) & (last.finish == NotFinished)) return failed_with(BadValue);
  return {OK, token == NoToken ? last.finish : finish, count, last.depth, row, token};
}

// ValuedToken is a token with its value. It fits in a note.
struct ValuedToken {
  int token;
  float value;

  static INLINE ValuedToken of(u64 word) { return {int(word), __uint_as_float(word >> 32)}; }
  INLINE u64 word() const { return u64(__float_as_uint(value)) << 32 | u32(token); }
};
