// How blocks share the work. A team of blocks takes a round, and splits into crews that each take a row.
// A team is a column of the launch's grid, and there is one for each round.
#pragma once

#include "block.cuh"

// A chunk is the tokens that a thread takes at once, and a strip those that a warp does. Blocks share a row by whole
// tiles. A tile is also a group of the race.
constexpr u32 ChunkTokens = 8;
constexpr u32 StripTokens = 32 * ChunkTokens;
constexpr u32 TileChunks = 256;
constexpr u32 TileTokens = TileChunks * ChunkTokens;
constexpr u32 TileStrips = TileTokens / StripTokens;

INLINE u32 chunks_in(u32 width) { return (width + ChunkTokens - 1) / ChunkTokens; }

static_assert(MaxVocab == Threads * TileTokens, "each thread of a block can hold the weight of a tile");

// Mail is what a block has for its crew in one exchange: notes, and perhaps a copy of its work area.
struct alignas(128) Mail {
  Note notes[2 + Threads];
  u32 warp_words[Threads / 32];
  uint4 vectors[WorkBytes / 16];

  INLINE u64* words() { return reinterpret_cast<u64*>(vectors); }
};

// Board is where the blocks of a simple round post. Each note is posted once in a launch, under the team's first tag.
struct Board {
  // These are by block.
  Note arrivals[MaxTeamBlocks], departures[MaxTeamBlocks], tops[MaxTeamBlocks];
  Note verdicts[MaxShortChainRows], residuals[MaxShortChainRows];
  // summaries has two notes for each row's p, and two for its q.
  Note summaries[MaxNodes][2][2];
  // rank_sums are where the blocks of each row add up its rank. They are 0 between launches.
  u32 rank_sums[MaxShortChainRows];
};

// Pool is where the blocks of a crew add up their counts. The last to do so reads it, and leaves it as zeros again.
struct alignas(128) Pool {
  uint4 counts[WorkBytes / 16];
  // top_key is biased, so that 0 is below every value's.
  u32 top_key, rounded, blocks;
};

// MaxScratches is one more than a launch may have.
constexpr u32 MaxScratches = 1024;

// BlockScratch is written by one block and read by others. Each thing that is exchanged has two places, which take
// turns, so that one can be filled while slower blocks still read the other. It starts as zeros.
struct alignas(128) BlockScratch {
  Note team_notes[2][4];
  Mail mail[2];
  // strips has the weights of those of a simple row. The blocks that weigh them post them here.
  Note strips[MaxSimpleVocab / StripTokens];
  // pool is the crew's, in its first block.
  Pool pool;

  // The rest is the team's, in its first block.
  Board board;
  // next_tag is where the team's next launch begins.
  u64 next_tag;
  // lent serves the whole launch, in the first scratch. It has a bit for each that is borrowed.
  u32 lent[MaxScratches / 32];
  // drawn is the round's last token, for the crew that reports it.
  Note drawn;
  // Each node's token has a weight in its parent's p, and then one in its q.
  Note draft_weights[2][2 * MaxNodes];
};

static_assert(sizeof(BlockScratch) == 178176, "step_layout.go must follow");

// Span is the chunks or tiles from begin up to end.
struct Span {
  u32 begin, end;

  INLINE u32 size() const { return end - begin; }
  INLINE bool holds(u32 index) const { return index - begin < size(); }
};

// within returns the part of a span that lies in another. Even if it is empty, it lies in the first.
INLINE Span within(Span span, Span other) {
  const u32 begin = min(max(span.begin, other.begin), span.end);
  return {begin, max(begin, min(span.end, other.end))};
}

INLINE Span chunks_of(Span tiles) { return {tiles.begin * TileChunks, tiles.end * TileChunks}; }

// for_each_outside shares among a block's threads, last first, the indices of a span that lie outside a part of it.
template <class Visit>
INLINE void for_each_outside(Span part, Span span, Visit visit) {
  ROLLED for (u32 i = span.begin + thread_from_last(); i + part.size() < span.end; i += Threads) {
    visit(i < part.begin ? i : i + part.size());
  }
}

struct Team {
  // The team's blocks have the scratches from this number on.
  BlockScratch* first;
  u32 first_number;
  // tag is that of the next exchange. See exchange.cuh.
  u64 tag;
};

struct alignas(16) Crew {
  u64 tag;
  // The team has count crews of size blocks at work. A block that is left over has an index of count or more.
  u32 count, size, index, rank;
  // Each block takes so many tiles, until the vocabulary ends. tiles are this block's.
  u32 tiles_each;
  Span tiles;
};

SHARED(grid, Grid)
SHARED(team, Team)
SHARED(crew, Crew)
// foreseen_crew is the block's crew in a full window. It can be read while the first window's crews are being formed.
SHARED(foreseen_crew, Crew)

INLINE u32 team_size() { return gridDim.y; }
INLINE u32 team_rank() { return blockIdx.y; }
INLINE u32 own_round() { return blockIdx.x; }

// A tag has the number of its team's first scratch, from 1, in its top 10 bits. The next 38 count the team's exchanges,
// and the last 16 the crew's since then. So no note is taken for that of another exchange or launch, nor are zeros.
constexpr u32 TagBlockShift = 54;
constexpr u64 TeamTagStep = 1 << 16;

// split_team is for one thread. It splits the team into crews of a size, and says which share of a row is this block's.
INLINE void split_team(Crew& own, const Grid& given, u32 size) {
  const u32 index = quotient(team_rank(), size);
  const u32 rank = team_rank() - index * size;
  const u32 each = quotient(given.tiles + size - 1, size);
  own.size = size;
  own.index = index;
  own.rank = rank;
  own.tiles = {min(rank * each, given.tiles), min(rank * each + each, given.tiles)};
  own.tiles_each = each;
}

INLINE u32 crew_size_for(u32 crews, u32 most_blocks) { return min(quotient(team_size(), crews), most_blocks); }

// borrow_scratch is for a whole warp. It returns the number of a scratch.
OUTLINE u32 borrow_scratch(u32* lent, u32 scratches) {
  // Blocks that start together try different ones first.
  for (u32 wanted = own_round() % scratches;; let_others_run()) {
    const u32 bit = 1u << wanted % 32;
    const u32 before = lane() == wanted / 32 ? or_acquiring(lent + lane(), bit) : __ldcg(lent + lane());
    if (__any_sync(AllLanes, lane() == wanted / 32 && (before & bit) == 0)) return wanted;
    const u32 first_free = before == ~0u ? MaxScratches : 32 * lane() + __ffs(~before) - 1;
    wanted = min(__reduce_min_sync(AllLanes, first_free), scratches - 1);
  }
}

// copy_parameter is for the last half of the warps. It copies the kernel's parameter to shared memory. Each warp takes a
// part, as a cold parameter is slow to read.
template <class Call>
INLINE void copy_parameter(const Call& parameter, Call& call) {
  constexpr u32 WordsPerWarp = 12;
  static_assert(sizeof(Call) <= 8 * WordsPerWarp * Threads / 64);
  const u32 word = thread_from_last() / 32 * WordsPerWarp + lane();
  if (lane() >= WordsPerWarp || word >= sizeof(Call) / 8) return;
  const u64 value = reinterpret_cast<const u64*>(&parameter)[word];
  reinterpret_cast<u64*>(&call)[word] = value;
  if (word < sizeof(Grid) / 8) reinterpret_cast<u64*>(&grid())[word] = value;
}

constexpr u32 JoiningWarp = 6;

// join_team is for the JoiningWarp and the next. It finds the team's scratch, and splits the team for a full window.
INLINE void join_team(const Grid& given) {
  if (warp() == JoiningWarp) {
    const u32 number = given.borrows_scratch ? borrow_scratch(given.blocks->lent, given.scratches) : own_round() * team_size();
    BlockScratch* first = given.blocks + number;
    __syncwarp();
    if (lane() == 0) team() = {first, number, __ldcg(&first->next_tag) | u64(number + 1) << TagBlockShift};
  } else if (lane() == 0) {
    if (shared_address(own_shared()) != shared_address(dynamic_shared())) __trap();
    Crew own = {};
    split_team(own, given, crew_size_for(given.window_jobs, given.crew_blocks));
    crew() = own;
    foreseen_crew() = own;
  }
}

// leave_team may be too early for a slower block to read the old tag, but only if the team has exchanged nothing.
INLINE void leave_team(const Grid& given) {
  if (team_rank() == 0 && threadIdx.x == 0) team().first->next_tag = team().tag + TeamTagStep;
  if (!given.borrows_scratch) return;
  __syncthreads();
  if (threadIdx.x != 0) return;
  release_writes();
  atomicAnd(given.blocks->lent + team().first_number / 32, ~(1u << team().first_number % 32));
}

// form_crews is for one thread. If the team has had crews of several blocks before, it must have had an exchange since.
// Fewer crews than a full window has can be larger. That pays if they stream their rows.
template <class Rows>
INLINE void form_crews(u32 count, u32 most_blocks) {
  crew().count = count;
  crew().tag = team().tag;
  if (!Rows::Streams || team_size() == 1) return;
  const u32 size = crew_size_for(count, most_blocks);
  if (size != crew().size) split_team(crew(), grid(), size);
}
