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
// MaxCrewBlocks lets each lane of a warp read one block's result.
constexpr u32 MaxCrewBlocks = 32;

// Scratch is written by one block and read by others, with __ldcg, as a multiprocessor's own cache may be stale.
struct alignas(128) BlockScratch {
  // The barriers of the team and the crew that this block is the first of. Only they must start as 0.
  alignas(128) u32 team_barrier;
  alignas(128) u32 crew_barrier;
  // What this block has for its crew. The two alternate, so one can be filled while slower blocks read the other.
  alignas(128) u64 mail[2][WorkBytes / 8];

  // The rest is the team's, in its first block. The weights of a draw's tiles alternate like the mail.
  u64 draw_tiles[2][MaxTiles];
  // Each node's token has a value in its parent's target row, and in its draft row.
  float drafted_values[2][MaxNodes];
  int drawn_token;
};

// RowScratch is what a crew publishes of a row. A peak for each chunk follows it.
struct alignas(128) RowScratch {
  // bests holds the rank of each block's best value.
  u64 bests[MaxCrewBlocks];
  // tile_count is 0 for a greedy law, of which nothing more is published.
  u32 tile_count;
  u32 probs;
  float scale, cutoff;
  // total is 0 if the tiles hold the weights.
  u64 total;
  int winner;
  u64 tiles[MaxTiles];

  INLINE u16* peaks() { return reinterpret_cast<u16*>(this + 1); }
};

// A team's jobs take its RowScratch in turn, but for one of each block, which is for log-probabilities.
constexpr u32 RingRowsPerBlock = 4;
constexpr u32 RowsPerBlock = RingRowsPerBlock + 1;

static_assert(sizeof(BlockScratch) == 76160 && sizeof(RowScratch) == 4480, "step_layout.go must follow");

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

INLINE void join_team(const Grid& launch) {
  if (threadIdx.x == 0) {
    const u32 rank = blockIdx.x % launch.team_blocks;
    BlockScratch* first = launch.blocks + (blockIdx.x - rank);
    grid = launch;
    team = {first, &first->team_barrier, rank, launch.team_blocks, 0};
    prefetch(&first->team_barrier);
    prefetch(&first[rank].crew_barrier);
  }
  __syncthreads();
}

// Crews is how a team shares some jobs: this block takes the job first, and then every count-th.
struct Crews {
  u32 first, count;
};

// form_crews may be called when the team has met since its crews last did.
INLINE Crews form_crews(u32 jobs) {
  const u32 count = min(jobs, team.size);
  const u32 size = min(team.size / count, MaxCrewBlocks);
  const u32 index = team.rank / size;
  if (threadIdx.x == 0) {
    BlockScratch* first = team.first + index * size;
    crew = {first, &first->crew_barrier, team.rank % size, size, 0};
  }
  __syncthreads();
  return {index < count ? index : jobs, count};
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

// add_up_in_crew is a meeting that replaces the first numbers of the work area with their sums over the crew.
OUTLINE void add_up_in_crew(u32 count) {
  __syncthreads();
  if (crew.size == 1) return;
  u64* numbers = work_area<u64>();
  const u32 turn = crew.turn;
  ROLLED for (u32 i = threadIdx.x; i < count; i += Threads) crew.first[crew.rank].mail[turn][i] = numbers[i];
  meet(crew);
#pragma unroll 3
  for (u32 i = threadIdx.x; i < count; i += Threads) {
    u64 sum = 0;
#pragma unroll 4
    for (u32 rank = 0; rank < crew.size; rank++) sum += __ldcg(&crew.first[rank].mail[turn][i]);
    numbers[i] = sum;
  }
  __syncthreads();
}

// write_code is the last thing that a round writes for its caller. The team's first block calls it.
INLINE void write_code(const Array& errors, u32 round, Code code) {
  if (grid.host_polls) __syncthreads();
  if (threadIdx.x != 0) return;
  if (grid.host_polls) __threadfence_system();
  errors.cell<volatile u32>(round) = code;
}

INLINE RowScratch* row_scratch(u32 index) {
  const u64 first = u64(blockIdx.x - team.rank) * RowsPerBlock;
  return reinterpret_cast<RowScratch*>(grid.rows + (first + index) * grid.row_bytes);
}

INLINE u32 ring_rows() { return RingRowsPerBlock * team.size; }
INLINE RowScratch* job_scratch(u32 job) { return row_scratch(job % ring_rows()); }
INLINE RowScratch* report_scratch() { return row_scratch(ring_rows() + team.rank - crew.rank); }

// Span is the chunks or tiles from begin up to end.
struct Span {
  u32 begin, end;

  INLINE bool holds(u32 index) const { return index >= begin && index < end; }
};

INLINE u32 chunks_in(u32 width) { return (width + ChunkTokens - 1) / ChunkTokens; }
INLINE u32 tiles_in(u32 width) { return (width + TileTokens - 1) / TileTokens; }

// own_tiles and own_chunks are this block's share of a row. No tile is split, so each total has one writer.
INLINE Span own_tiles(const Group& group, u32 width) {
  const u32 tiles = tiles_in(width);
  return {tiles * group.rank / group.size, tiles * (group.rank + 1) / group.size};
}

INLINE Span own_chunks(const Group& group, u32 width) {
  const Span tiles = own_tiles(group, width);
  return {tiles.begin * TileChunks, min(tiles.end * TileChunks, chunks_in(width))};
}
