// How the blocks of a team or a crew tell each other what they have found.
//
// In an exchange, each block posts notes in its own scratch, and polls those of all the others until they have the
// exchange's tag. A note arrives whole, so that takes no fence and no counter. Since every block waits for every
// other, none is ever two exchanges ahead, and two places for each note are enough.
//
// A simple round that goes by row posts each of its notes just once, in places of its own. See simple/outcome.cuh.
//
// Every block of a team runs the rule for itself, so all must make the same decisions, or one would wait for ever
// in an exchange that the others skip. A row may be overwritten while it is read. So no block decides anything from
// what it read in a row, but only from what was posted, which all read alike.
#pragma once

#include "team.cuh"

struct WordPair {
  u64 first, second;
};

struct Exchange {
  // notes are those of the first block. The other blocks' follow, a BlockScratch apart.
  Note* notes;
  u64 tag;

  INLINE Note* place(u32 rank, u32 index) const { return notes + rank * u32(sizeof(BlockScratch) / sizeof(Note)) + index; }
  INLINE void post(Note* at, u64 word) const { store_note(at, {word, tag}); }

  // Wanted is a note that a lane waits for. If it does not, it gets the word 0.
  struct Wanted {
    bool waits;
    const Note* at;
  };

  // Fetching is for a whole warp. Lanes that left the loop one by one would stay apart, and run all that follows slowly.
  // Only the first note acquires.
  template <u32 Count>
  INLINE void fetch_each(const Wanted (&wanted)[Count], u64 (&words)[Count], bool acquires = false) const {
    for (;; let_others_run()) {
      bool have_come = true;
#pragma unroll
      for (u32 i = 0; i < Count; i++) {
        const Note note = wanted[i].waits ? load_note(wanted[i].at, acquires & (i == 0)) : Note{0, tag};
        words[i] = note.word;
        have_come &= note.tag == tag;
      }
      if (__all_sync(AllLanes, have_come)) return;
    }
  }

  INLINE WordPair fetch_pair(Wanted first, Wanted second, bool acquires = false) const {
    u64 words[2];
    fetch_each({first, second}, words, acquires);
    return {words[0], words[1]};
  }

  INLINE u64 fetch(Wanted wanted, bool acquires = false) const { return fetch_pair(wanted, {false, nullptr}, acquires).first; }
};

INLINE u32 team_turn() { return team().tag / TeamTagStep % 2; }

// A team's exchange begins after a barrier, and ends with end_team_exchange.
INLINE Exchange team_exchange() { return {team().first->team_notes[team_turn()], team().tag}; }

// end_team_exchange is a barrier, and there must be another before the next exchange.
INLINE void end_team_exchange() {
  __syncthreads();
  if (threadIdx.x == 0) team().tag += TeamTagStep;
}

// team_words has a word from each block of the team, as of its last exchange.
SHARED(team_words, u64[MaxTeamBlocks])

// meet_team is an exchange after which each block sees what the others wrote before it.
OUTLINE void meet_team() {
  __syncthreads();
  const Exchange exchange = team_exchange();
  if (threadIdx.x == 0) {
    release_writes();
    exchange.post(exchange.place(team_rank(), 0), 0);
  }
  exchange.fetch({threadIdx.x < team_size(), exchange.place(threadIdx.x, 0)}, true);
  end_team_exchange();
}

// open_crew_exchange is a barrier, and there must have been another since the last exchange was opened.
INLINE Exchange open_crew_exchange() {
  if (threadIdx.x == 0) crew().tag++;
  __syncthreads();
  return {team().first[crew().index * crew().size].mail[crew().tag % 2].notes, crew().tag};
}

INLINE Mail& mail_of(const Exchange& exchange, u32 rank) { return *reinterpret_cast<Mail*>(exchange.place(rank, 0)); }

// crew_words has a word from each block of the crew, and then zeros.
SHARED(crew_words, u64[MaxCrewBlocks])

// gather_words is for one warp. It posts the word of its first lane, and fills crew_words.
// If it releases, each block sees what the others wrote before their last barrier.
INLINE void gather_words(const Exchange& exchange, u64 word, bool releases) {
  if (lane() == 0) {
    if (releases) release_writes();
    exchange.post(exchange.place(crew().rank, 0), word);
  }
  crew_words()[lane()] = exchange.fetch({lane() < crew().size, exchange.place(lane(), 0)}, releases);
}

// meet_crew ends an exchange that has released the block's writes. Lane i gets the first thread's word of block i, or 0.
INLINE u64 meet_crew(const Exchange& exchange, u64 word) {
  __syncthreads();
  if (warp() == 0) gather_words(exchange, word, true);
  __syncthreads();
  return crew_words()[lane()];
}

// crew_sum is an exchange that returns the sum of a number from each block.
OUTLINE u64 crew_sum(u64 number) {
  if (crew().size == 1) return number;
  const Exchange exchange = open_crew_exchange();
  if (warp() == 0) gather_words(exchange, number, false);
  __syncthreads();
  return warp_sum(crew_words()[lane()]);
}
