// The shortlist holds the best tokens of a row, one for each thread. Peaks give a bound that few more reach.
// It answers top-k and top-p whenever they keep few tokens, and gives the alternatives of log-probabilities.
#pragma once

#include "exchange.cuh"
#include "weights.cuh"

// A peak is the largest of some values, cut to 15 bits that rise with it. Its last bit is clear.
// peak_of takes a flushed value. Flipping the sign, and the other bits of a negative value, makes the bits rise with it.
INLINE u32 peak_of(float value) {
  const int bits = __float_as_int(value);
  return (bits ^ (bits >> 31 | 0x80000000u)) >> 16 & ~1u;
}

// least_with_peak returns the lowest value that has a peak, but no less than a finite floor.
INLINE float least_with_peak(u32 peak, float floor) {
  if (peak <= peak_of(flush(floor))) return floor;
  return __uint_as_float(peak << 16 ^ (peak & 0x8000 ? 0x80000000 : 0xffffffff));
}

// places_in_pairs moves the bits 0 and 16 of four words to one for each of a vector's eight peaks.
INLINE u32 places_in_pairs(uint4 pairs) {
  constexpr u32 Ones = 0x10001;
  const u32 places = (pairs.x & Ones) + 4 * (pairs.y & Ones) + 16 * (pairs.z & Ones) + 64 * (pairs.w & Ones);
  return (places | places >> 15) & 0xff;
}

// peaks_reaching returns a bit for each peak that is at least the one given, which is above 0.
INLINE u32 peaks_reaching(uint4 v, u32 least_peak) {
  const u32 below = (least_peak - 1) * 0x10001;
  auto reaches = [&](u32 pair) { return __vminu2(__vmaxu2(pair, below) - below, 0x10001); };
  return places_in_pairs({reaches(v.x), reaches(v.y), reaches(v.z), reaches(v.w)});
}

// For top-k, a shortlist takes more tokens than were asked for.
constexpr u32 MaxListedTopK = Threads / 4;

// contenders has each warp's highest peaks, the first of all warps before the second.
SHARED(contenders, uint4[(MaxListedTopK + Threads / 32) / 8])

// bound_of_best takes from each thread the peak of tokens that are its alone. It returns a value that at least count
// tokens reach, and as a rule few more, or else the floor: if count threads each reach a value, so do count tokens.
INLINE float bound_of_best(u32 count, u32 own_peak, float floor) {
  constexpr u32 Warps = Threads / 32;
  u16* peaks = reinterpret_cast<u16*>(contenders());
  // Each warp finds its share of those threads and one more, by striking out its best in turn.
  u32 own = own_peak * 32 + lane();
  u32 found = 0;
  ROLLED for (; found < count + Warps; found += Warps) {
    const u32 best = __reduce_max_sync(AllLanes, own);
    if (own == best) own = 0;
    if (lane() == 0) peaks[found + warp()] = best / 32;
  }
  __syncthreads();
  // Two threads count the contenders that reach one of them.
  const u32 peak = threadIdx.x < 2 * found ? peaks[threadIdx.x / 2] : 0;
  u32 reaching = 0;
  ROLLED for (u32 i = threadIdx.x % 2; i < found / 8 && peak != 0; i += 2) reaching += __popc(peaks_reaching(contenders()[i], peak));
  reaching += __shfl_xor_sync(AllLanes, reaching, 1);
  return least_with_peak(block_max_of_words(reaching >= count ? peak : 0), floor);
}

struct Shortlist {
  // count is above Threads if tokens were left out.
  u32 count;
  u64 ranks[Threads];
};

SHARED(shortlist, Shortlist)

// clear_shortlist is for one thread, before a barrier.
INLINE void clear_shortlist() { shortlist().count = 0; }

// list_tokens_from adds the tokens of the block's share whose rank is at least the one given. Its value is finite.
// They are there after the next barrier.
template <class Rows>
INLINE void list_tokens_from(u64 least_rank) {
  Rows::for_each_value_from(ranked_value(least_rank), [&](float value, u32 token) {
    const u64 rank = rank_of(value, token);
    if (rank < least_rank) return;
    const u32 place = atomicAdd(&shortlist().count, 1u);
    if (place < Threads) shortlist().ranks[place] = rank;
  });
}

INLINE u64 least_rank_of(float value) { return rank_of(flush(value), ~0u); }

// A block posts the length of its list, a number, and then the list.
enum ShortlistNote : u32 { CountNote, NumberNote, FirstEntryNote };

// pool_shortlists is an exchange that gives each block of the crew the tokens that all of them listed. While those are
// on their way, each block works out a number. It returns the sum of the numbers, which saves an exchange.
template <class Number>
INLINE u64 pool_shortlists(Number own_number) {
  if (crew().size == 1) {
    __syncthreads();
    return own_number();
  }
  const Exchange exchange = open_crew_exchange();
  const u32 own_count = shortlist().count;
  Note* own_notes = exchange.place(crew().rank, 0);
  if (threadIdx.x < own_count) exchange.post(own_notes + FirstEntryNote + threadIdx.x, shortlist().ranks[threadIdx.x]);
  if (threadIdx.x == Threads - 1) exchange.post(own_notes + CountNote, own_count);
  const u64 number = own_number();
  if (threadIdx.x == Threads - 1) exchange.post(own_notes + NumberNote, number);
  if (warp() == 0) fetch_words(exchange, CountNote, false);
  __syncthreads();

  // The lists are joined in the order of the blocks. Each thread searches for the one that holds its entry.
  const u32 count = u32(crew_words()[CountNote][lane()]);
  const u32 before = running_sum(count) - count;
  u32 rank = 0;
#pragma unroll
  for (u32 step = MaxCrewBlocks / 2; step > 0; step /= 2) {
    if (__shfl_sync(AllLanes, before, rank + step) <= threadIdx.x) rank += step;
  }
  const u32 entry = threadIdx.x - __shfl_sync(AllLanes, before, rank);
  const u32 total = __reduce_add_sync(AllLanes, count);
  if (threadIdx.x < total) shortlist().ranks[threadIdx.x] = exchange.fetch(exchange.place(rank, FirstEntryNote + entry));
  if (threadIdx.x == 0) shortlist().count = total;
  if (warp() == Threads / 32 - 1) fetch_words(exchange, NumberNote, false);
  __syncthreads();
  return warp_sum(crew_words()[NumberNote][lane()]);
}

INLINE bool is_listed() { return threadIdx.x < shortlist().count; }
INLINE float listed_value(u32 place = threadIdx.x) { return ranked_value(shortlist().ranks[place]); }

// sort_shortlist puts the best token first. Each bin then has the weight of a token and of those before it.
INLINE void sort_shortlist(Scales scales) {
  // One sum holds the number and the weight of the better tokens, since the weights of a list come to less than 2⁴⁰.
  constexpr u64 OneToken = u64(1) << 40;
  struct alignas(16) Entry {
    u64 rank, amount;
  };
  Entry* entries = work_area<Entry>();
  const u32 count = min(shortlist().count, Threads);
  if (is_listed()) entries[threadIdx.x] = {shortlist().ranks[threadIdx.x], OneToken + Measure{scales, true}.of(listed_value())};
  __syncthreads();
  // Threads beyond the list take parts of the comparisons.
  const u32 part_bits = count <= Threads / 8 ? 3 : count <= Threads / 4 ? 2 : count <= Threads / 2 ? 1 : 0;
  const u32 parts = 1 << part_bits;
  const u32 own = threadIdx.x >> part_bits;
  const u64 own_rank = own < count ? entries[own].rank : 0;
  u64 through = 0;
#pragma unroll 4
  for (u32 i = threadIdx.x & (parts - 1); i < count && own < count; i += parts) {
    const Entry entry = entries[i];
    through += entry.rank >= own_rank ? entry.amount : 0;
  }
  ROLLED for (u32 distance = parts / 2; distance > 0; distance /= 2) through += __shfl_xor_sync(AllLanes, through, distance);
  if (own < count && (threadIdx.x & (parts - 1)) == 0) {
    shortlist().ranks[through / OneToken - 1] = own_rank;
    bins()[through / OneToken - 1] = through % OneToken;
  }
  __syncthreads();
}

// count_leading is for a warp. It returns how many places of a sorted list, which must have had room, pass a test
// before the first that does not.
template <class Test>
INLINE u32 count_leading(Test passes) {
  constexpr u32 Run = Threads / 32;
  auto count_lanes = [&](u32 place) { return __popc(__ballot_sync(AllLanes, place < shortlist().count && passes(place))); };
  const u32 in_runs = shortlist().count <= 32 ? 0 : Run * count_lanes(lane() * Run + Run - 1);
  return in_runs + count_lanes(in_runs + lane());
}

// listed_at is for a warp. It returns the value at which the sorted weights exceed a point below their total.
INLINE float listed_at(u64 point) {
  return listed_value(count_leading([&](u32 place) { return bins()[place] <= point; }));
}

// listed_weight is the weight of the listed tokens from the scales' cut-off up.
OUTLINE u64 listed_weight(Scales scales) { return block_sum(is_listed() ? Measure{scales, true}.of(listed_value()) : 0); }

// FewListed is the most tokens that one warp draws from.
constexpr u32 FewListed = 64;

// Few is a lane's part of the first tokens of the sorted list. Those below the cut-off weigh 0.
struct Few {
  u32 tokens[FewListed / 32], weights[FewListed / 32];

  INLINE explicit Few(const Scales& scales) {
#pragma unroll
    for (u32 i = 0; i < FewListed / 32; i++) {
      const u32 place = 32 * i + lane();
      const u64 rank = place < shortlist().count ? shortlist().ranks[place] : rank_of(Absent, 0);
      tokens[i] = ranked_token(rank);
      weights[i] = Measure{scales, true}.of(ranked_value(rank));
    }
  }

  INLINE u64 total() const { return warp_sum(weights[0] + weights[1]); }
};

// are_few_from takes a cut-off, and reports whether the tokens that it leaves are Few.
INLINE bool are_few_from(float cutoff) { return shortlist().count <= FewListed || listed_value(FewListed) < cutoff; }

// list_best is for a crew. It lists at least the count best tokens of the row in order, and all whose rank is at least
// the one that it returns.
template <class Rows>
OUTLINE u64 list_best(u32 count) {
  u64 least_rank = least_rank_of(bound_of_best(count, Rows::own_peak(), -MaxFloat));
  for (;;) {
    __syncthreads();
    if (threadIdx.x == 0) clear_shortlist();
    __syncthreads();
    list_tokens_from<Rows>(least_rank);
    pool_shortlists([] { return u64(0); });
    sort_shortlist({0, 1, Infinity, false});
    if (shortlist().count <= Threads) return least_rank;
    // Ties have filled the list. Those that did fit give a closer bound.
    least_rank = shortlist().ranks[count - 1];
  }
}
