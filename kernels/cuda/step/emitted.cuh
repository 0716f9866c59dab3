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
