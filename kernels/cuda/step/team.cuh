// How blocks work together. A team of blocks takes a round, and splits into crews that each take a row.
//
// Every block of a team runs the rule for itself, so all must make the same decisions, or one would wait for ever
// at a meeting that the others skip. A row may be overwritten while it is read. So no block decides anything from
// what it read in a row, but only from what was published in the scratch, which all read alike.
#pragma once

#include "block.cuh"

// A chunk is the tokens that a thread takes at once, and a tile those of which the total weight is kept.
// A tile is also a group of the race.
constexpr u32 ChunkTokens = 8;
constexpr u32 TileChunks = 256;
constexpr u32 TileTokens = TileChunks * ChunkTokens;
constexpr u32 MaxTiles = MaxVocab / TileTokens;
// A larger crew loses more in its exchanges than it gains.
constexpr u32 MaxCrewBlocks = 16;

// Mail is what a block has for its crew: a few notes, and perhaps a copy of its work area.
struct alignas(128) Mail {
  u64 notes[Threads / 32];
  uint4 vectors[WorkBytes / 16];

  INLINE u64* words() { return reinterpret_cast<u64*>(vectors); }
};

// Scratch is written by one block and read by others, with __ldcg, as a multiprocessor's own cache may be stale.
struct alignas(128) BlockScratch {
  // The barriers of the team and the crew that this block is the first of.
  alignas(128) u32 team_barrier;
  alignas(128) u32 crew_barrier;
  // rounds_done serves the whole launch, in its first block. Only these three must start as 0.
  u32 rounds_done;
  // The two alternate, so one can be filled while slower blocks still read the other.
  Mail mail[2];

  // The rest is the team's, in its first block. The first two alternate like the mail.
  u64 draw_tiles[2][MaxTiles];
  u32 shared_word[2];
  // Each node's token has a value in its parent's target row, and in its draft row.
  float2 drafted_values[MaxNodes];
};

struct Published {
  // tile_count is 0 for a law that is greedy or has no mass. Nothing else counts then.
  u32 tile_count, probs;
  float scale, cutoff;
  // total is 0 if the tiles hold the weights.
  u64 total;
  i64 winner;
};

// RowScratch is what a crew publishes of a row. A peak for each chunk follows it.
struct alignas(128) RowScratch {
  // bests holds the rank of each block's best value.
  u64 bests[MaxCrewBlocks];
  Published published;
  u64 tiles[MaxTiles];

  INLINE u16* peaks() { return reinterpret_cast<u16*>(this + 1); }
};

// A team's jobs take its RowScratch in turn, but for one of each block, which is for log-probabilities.
constexpr u32 RingRowsPerBlock = 4;
constexpr u32 RowsPerBlock = RingRowsPerBlock + 1;

static_assert(sizeof(BlockScratch) == 76416 && sizeof(RowScratch) == 4352, "step_layout.go must follow");

// Group is a team or a crew, as one of its blocks sees it.
struct Group {
  BlockScratch* first;
  u32* barrier;
  u32 rank, size;
  // turn says which mail is filled before the next meeting.
  u32 turn;
};

__shared__ Grid grid;
__shared__ Group team, crew;
// team_rows is the team's first RowScratch. Teams are numbered from 0 up to team_count.
__shared__ u8* team_rows;
__shared__ u32 team_number, team_count;

// join_team copies the kernel's parameter to shared memory. Each warp takes a part, as a cold parameter is slow to read.
template <class Call>
INLINE void join_team(const Call& parameter, Call& call) {
  constexpr u32 Words = sizeof(Call) / 8;
  constexpr u32 WordsPerWarp = 8;
  const u32 word = warp() * WordsPerWarp + lane();
  if (lane() < WordsPerWarp && word < Words) reinterpret_cast<u64*>(&call)[word] = reinterpret_cast<const u64*>(&parameter)[word];
  if (threadIdx.x == Threads - 1) {
    const Grid& given = parameter.grid;
    const u32 number = quotient(blockIdx.x, given.team_blocks);
    const u32 first_block = number * given.team_blocks;
    BlockScratch* first = given.blocks + first_block;
    grid = given;
    team = {first, &first->team_barrier, blockIdx.x - first_block, given.team_blocks, 0};
    team_rows = given.rows + u64(first_block) * RowsPerBlock * given.row_bytes;
    team_number = number;
    team_count = quotient(gridDim.x, given.team_blocks);
  }
  __syncthreads();
}

// Crews is how a team shares its jobs: this block takes the job first, and then every count-th.
struct Crews {
  u32 jobs, first, count;
};

__shared__ Crews crews;

// form_crews is for one thread. The team must have met since its crews last did.
INLINE void form_crews(u32 jobs) {
  const u32 count = min(jobs, team.size);
  const u32 size = min(quotient(team.size, count), MaxCrewBlocks);
  const u32 index = quotient(team.rank, size);
  BlockScratch* first = team.first + index * size;
  crew = {first, &first->crew_barrier, team.rank - index * size, size, 0};
  crews = {jobs, index < count ? index : jobs, count};
}

// meet waits for all the blocks of a group, and shows each what the others wrote.
//
// The blocks' additions come to 2³¹, so the last to arrive flips the barrier's top bit and restores the others.
// The barrier then serves the next meeting, of whatever size, and the next launch.
OUTLINE void meet(Group& group) {
  __syncthreads();
  if (group.size == 1) return;
  if (threadIdx.x == 0) {
    constexpr u32 TopBit = 1u << 31;
    const u32 before = add_releasing(group.barrier, group.rank == 0 ? TopBit - (group.size - 1) : 1);
    while (((poll(group.barrier) ^ before) & TopBit) == 0) {
    }
    group.turn ^= 1;
  }
  __syncthreads();
}

// mail_of returns what a block of the crew wrote before the last meeting, and own_mail what to write before the next.
INLINE Mail& mail_of(u32 rank) { return crew.first[rank].mail[crew.turn ^ 1]; }
INLINE Mail& own_mail() { return crew.first[crew.rank].mail[crew.turn]; }

// crew_sum is a meeting that returns the sum of a number from each block.
INLINE u64 crew_sum(u64 number) {
  if (crew.size == 1) return number;
  if (threadIdx.x == 0) own_mail().notes[0] = number;
  meet(crew);
  return warp_sum(lane() < crew.size ? __ldcg(&mail_of(lane()).notes[0]) : 0);
}

// share_with_team is a meeting that gives every thread the word of the team's first.
INLINE u32 share_with_team(u32 word) {
  __syncthreads();  // A team of one block has one word, which slower threads may still be reading.
  if (team.rank == 0 && threadIdx.x == 0) team.first->shared_word[team.turn] = word;
  meet(team);
  return __ldcg(&team.first->shared_word[team.size == 1 ? 0 : team.turn ^ 1]);
}

// next_round returns the first round that no team has taken, or grid.rounds or more. Each round that ends steps a
// counter, which the last takes back to 0 for the next launch.
OUTLINE u32 next_round() {
  if (team_count == grid.rounds) return grid.rounds;
  const bool takes = team.rank == 0 && threadIdx.x == 0;
  return share_with_team(takes ? team_count + atomicInc(&grid.blocks->rounds_done, grid.rounds - 1) : 0);
}

// write_code is the last thing that a round writes for its caller. The team's first block calls it.
INLINE void write_code(const Array& errors, u32 round, Code code) {
  if (grid.host_polls) __syncthreads();
  if (threadIdx.x != 0) return;
  if (grid.host_polls) __threadfence_system();
  errors.cell<volatile u32>(round) = code;
}

INLINE RowScratch* row_scratch(u32 index) { return reinterpret_cast<RowScratch*>(team_rows + u64(index) * grid.row_bytes); }
INLINE u32 ring_rows() { return RingRowsPerBlock * team.size; }
INLINE RowScratch* job_scratch(u32 job) { return row_scratch(job - quotient(job, ring_rows()) * ring_rows()); }
INLINE RowScratch* report_scratch() { return row_scratch(ring_rows() + team.rank - crew.rank); }

// Span is the chunks or tiles from begin up to end.
struct Span {
  u32 begin, end;

  INLINE bool holds(u32 index) const { return index >= begin && index < end; }
};

// within returns the part of a span that lies in another. Even if it is empty, it lies in the first.
INLINE Span within(Span span, Span other) {
  const u32 begin = min(max(span.begin, other.begin), span.end);
  return {begin, max(begin, min(span.end, other.end))};
}

// for_each_outside shares among a block's threads the indices of a span that lie outside a part of it.
template <class Visit>
INLINE void for_each_outside(Span part, Span span, Visit visit) {
  const u32 skipped = part.end - part.begin;
  ROLLED for (u32 i = span.begin + threadIdx.x; i + skipped < span.end; i += Threads) visit(i < part.begin ? i : i + skipped);
}

INLINE u32 chunks_in(u32 width) { return (width + ChunkTokens - 1) / ChunkTokens; }
INLINE u32 tiles_in(u32 width) { return (width + TileTokens - 1) / TileTokens; }

// share_of returns this block's chunks of a row. No tile is split, so each tile's weight has one writer.
INLINE Span share_of(const Group& group, u32 width) {
  const u32 tiles = tiles_in(width);
  const u32 first_tile = quotient(tiles * group.rank, group.size);
  const u32 end_tile = quotient(tiles * (group.rank + 1), group.size);
  return {first_tile * TileChunks, min(end_tile * TileChunks, chunks_in(width))};
}
