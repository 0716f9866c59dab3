// A simple round in which each row that is read chooses a token. The drafts are followed for as long as they are those
// tokens, and the team's first block ends the round.
#pragma once

#include "ending.cuh"

// A choice is the rank of a row's top with its token. Each block posts one, and the largest in a crew is its row's.
constexpr u64 NoChoice = 0;

// post_choice is for one thread.
INLINE void post_choice(u64 choice) {
  const Exchange exchange = team_exchange();
  if (team_size() == 1) {
    team_words()[0] = choice;
  } else {
    exchange.post(exchange.place(team_rank(), 0), choice);
  }
}

// fetch_choices is for a whole block. It gives team_words those of some crews, which lie so many blocks apart.
INLINE void fetch_choices(u32 crews, u32 blocks_apart) {
  if (team_size() == 1) return;
  const Exchange exchange = team_exchange();
  ROLLED for (u32 i = uniform_warp(); i < crews; i += Threads / 32) {
    const u64 choice = warp_max(exchange.fetch({lane() < foreseen_crew().size, exchange.place(i * blocks_apart + lane(), 0)}));
    if (lane() == 0) team_words()[i] = choice;
  }
}

INLINE void end_with_choice(u32 last, u64 choice) { end_at_row(last, ranked_value(choice), ranked_token(choice), 0); }

// Followed is the last row of a window that the drafts lead to, its choice, and the draft that has that token, or 0.
struct Followed {
  u32 row;
  u64 choice;
  u32 taken;
};

// follow_window is for a whole team. Its crews read a row, and those that first children lead to from there.
template <class Choose>
INLINE Followed follow_window(u32 first_row, Choose choose) {
  const u32 crews = grid().window_jobs;
  const u32 row = first_descendant(first_row, min(lane(), crews - 1));
  const u32 own_row = __shfl_sync(AllLanes, row, foreseen_crew().index);
  if (own_row != MaxNodes) {
    choose(own_row);
  } else {
    __syncthreads();
    if (threadIdx.x == 0) post_choice(NoChoice);
  }
  fetch_choices(crews, foreseen_crew().size);
  end_team_exchange();

  const u64 choice = team_words()[lane()];
  const bool is_valid = (lane() < crews) & (row != MaxNodes) & has_mass(ranked_value(choice), false);
  const u32 first_child = is_valid ? node_at(row).first_child : 0;
  const u32 taken = sibling_with(first_child, ranked_token(choice));
  const u32 last = leading_lanes((lane() + 1 < crews) & (taken != 0) & (taken == first_child));
  return {__shfl_sync(AllLanes, row, last), team_words()[last], __shfl_sync(AllLanes, taken, last)};
}

// follow_drafts is for a whole team, which takes another window whenever the drafts lead out of one.
// choose is for a whole crew. It takes a row, and each block posts its choice after a barrier.
template <class Choose>
INLINE void follow_drafts(Choose choose) {
  if (foreseen_crew().index >= grid().window_jobs) return;
  if (placed().is_short_chain) {
    if (warp() == LinkingWarp) link_short_chain(placed_tree().last_row);
    __syncthreads();
  } else {
    grow_tree(placed().rows, placed().padded_width, false);
  }
  if (warp() == CheckingWarp) check_own_round(verifying());
  Followed followed = {};
  do {
    followed = follow_window(followed.taken, choose);
  } while (followed.taken != 0);
  if (team_rank() != 0) return;
  if (current().method == Method::Nothing) return end_without_rule();
  end_with_choice(followed.row, followed.choice);
}
