// Staged is how rows are read when a launch has blocks to spare: each block's share fits on the stage. A row is then
// read once, and every pass over it is a short loop over shared memory.
#pragma once

#include "draw.cuh"
#include "filter.cuh"
#include "stage.cuh"
#include "window.cuh"

// For own_peaks, a block deals its chunks like cards to so many hands, and posts the peaks of four hands in each note.
constexpr u32 Hands = 128;

INLINE u64 higher_peaks(u64 a, u64 b) { return u64(__vmaxu2(u32(a >> 32), u32(b >> 32))) << 32 | __vmaxu2(u32(a), u32(b)); }

// While peaks are pooled, the work area has those of the block's threads, and further on the hands that each warp fetched.
INLINE u64* fetched_hands() { return work_area<u64>() + Threads; }

// The HandFetchers are so many warps after the first.
constexpr u32 HandFetchers = 12;

// fetch_hands is for them, in an exchange. Between them they post the block's hands, and fetch all.
INLINE void fetch_hands(Exchange exchange) {
  const u64* own = work_area<u64>() + lane();
  if (warp() == 1) {
    const u64 own_hands = higher_peaks(higher_peaks(own[0], own[32]), higher_peaks(own[64], own[96]));
    exchange.post(exchange.place(crew().rank, 1 + lane()), own_hands);
  }
  // A warp has the hands of up to three blocks.
  auto of_block = [&](u32 turn) {
    const u32 rank = (turn + 1) * HandFetchers - warp();
    return Exchange::Wanted{rank < crew().size, exchange.place(rank, 1 + lane())};
  };
  static_assert(3 * HandFetchers >= MaxCrewBlocks);
  u64 hands[3];
  exchange.fetch_each({of_block(0), of_block(1), of_block(2)}, hands);
  fetched_hands()[threadIdx.x - 32] = higher_peaks(higher_peaks(hands[0], hands[1]), hands[2]);
}

// deal_hands fills own_peaks, after the exchange. A real vocabulary has most of its likely tokens in the first block,
// so each warp gets its part of that block's hands.
INLINE void deal_hands() {
  constexpr u32 Warps = Threads / 32;
  static_assert(HandFetchers * Hands % Threads == 0);
  const u16* dealt = reinterpret_cast<u16*>(fetched_hands()) + lane() * Warps + warp();
  u32 peak = 0;
#pragma unroll
  for (u32 i = 0; i < HandFetchers * Hands; i += Threads) peak = max(peak, u32(dealt[i]));
  own_peaks()[threadIdx.x] = peak;
}

// pool_staged_top is an exchange that returns the largest of the crew's values. Meanwhile the last warps may do other work.
template <class Meanwhile>
INLINE float pool_staged_top(float own_top, bool pools_peaks, Meanwhile meanwhile) {
  leave_warp_top(own_top);
  if (pools_peaks) work_area<u16>()[threadIdx.x] = peak_of(own_top);
  const Exchange exchange = open_crew_exchange();
  if (warp() == 0) {
    gather_words(exchange, u32(block_top_key()) + 0x80000000u, false);
  } else if (warp() > HandFetchers) {
    meanwhile();
  } else if (pools_peaks) {
    fetch_hands(exchange);
  }
  __syncthreads();
  if (pools_peaks) deal_hands();
  return value_of(__reduce_max_sync(AllLanes, u32(crew_words()[lane()])) - 0x80000000u);
}

struct StageState {
  // job is the summary whose values and peaks are on the stage, or 0. has_weights is set while its weights are there too.
  u32 job;
  bool has_weights;
  // subtracts_in_place is set if this block's job is a residual that can start from those weights.
  bool subtracts_in_place;
};

SHARED(stage_state, StageState)

// docs/gpu-step.md says what the functions of Staged and Streamed are for.
struct Staged {
  static constexpr bool Streams = false;

  static INLINE void open_share(const Law&) {}
  static INLINE bool has_left_peaks() { return false; }

  static INLINE void plan_summary(const Law&, Aim) {
    if (threadIdx.x == 32 * LawOpeners) clear_shortlist();
  }

  static INLINE void open_job(const Node& node, Task task) {
    const u32 job = job_number(node, task);
    const bool is_residual = task == Task::Residual;
    const StageState before = stage_state();
    const bool holds_row = before.job == job;
    // A residual that has to stage its row afresh leaves no peaks.
    stage_state() = {is_residual && !holds_row ? 0 : job, !is_residual, is_residual && holds_row && before.has_weights};
  }

  static INLINE void open_report(const Node* summarized) {
    if (summarized == nullptr) stage_state().job = 0;
  }

  static INLINE bool can_weigh(const Node&) { return true; }
  static INLINE bool can_report(const Node& node) { return holds(node); }
  static INLINE bool holds(const Node& node) { return stage_state().job == node.p_job; }
  static INLINE bool keeps_crews(u32) { return true; }

  static INLINE float value_at_hand(int token) {
    return crew().tiles.holds(u32(token) / TileTokens) ? flush(staged_value(token)) : Infinity;
  }

  static INLINE u32 weight_of(const Node& child, const Findings& findings) {
    if (findings.totalled == Totalled::ByTile) return reinterpret_cast<u32*>(staged_weights())[staged_place(child.token)];
    return scales_of(main_law(), findings.top, findings.cutoff).weight(staged_value(child.token));
  }

  // search takes the top of a main law that has mass.
  static INLINE Searched search(float top) {
    if (has_search(main_law().sampling)) return search_cutoff<Staged>(top, 0);
    return {min_p_cutoff(top, main_law().sampling.floor), false, 0};
  }

  static INLINE Findings summarize() {
    const Span chunks = staged_chunks();
    stage_values();
    if (main_law().sampling.greedy) return {0, 0, block_max(best_of_own(chunks))};
    const bool may_report_best = (slot().alternatives > 0) & is_of_target(main_law().role);
    const bool pools_peaks = (main_law().sampling.top_k != 0) | may_report_best;
    const float top = pool_staged_top(top_of_own(chunks), pools_peaks, [] {});
    if (!has_mass(top, main_law().probs)) return {top};
    const Searched searched = search(top);
    if (searched.are_few()) return whole_findings(top, searched.cutoff, searched.total, Totalled::ByList);
    const Scales scales = scales_of(main_law(), top, searched.cutoff);
    if (pools_peaks | has_search(main_law().sampling)) __syncthreads();
    return {top, searched.cutoff, 0, searched.is_listed ? weigh_listed(scales) : weigh_stage(scales), Totalled::ByTile};
  }

  static INLINE u64 own_total(Scales scales) { return total_of_stage(scales); }

  static INLINE u64 weigh_draw() {
    if (stage_state().subtracts_in_place && draw().beta != 0) return subtract_from_stage();
    return stage_draw();
  }

  static INLINE const Weights* stage_tile(u32 tile) { return staged_weights() + (tile - crew().tiles.begin) * TileChunks; }
  static INLINE u32 part_tokens() { return StripTokens; }
  static INLINE u64 own_part_weight() { return own_strip_weight(crew().tiles.size() * TileTokens); }
  static INLINE u32 own_peak() { return own_peaks()[threadIdx.x]; }

  static INLINE u64 tile_weight(u32 index) {
    u64 weight = 0;
#pragma unroll
    for (u32 i = 0; i < TileChunks / 32; i++) weight += strip_weights()[index * (TileChunks / 32) + i];
    return weight;
  }

  template <class Visit>
  static INLINE void for_each_chunk_from(float, Visit visit) {
    const Span chunks = staged_chunks();
    ROLLED for (u32 i = threadIdx.x; i < chunks.size(); i += Threads) visit(Values(staged_values()[i]), chunks.begin + i);
  }

  static INLINE u32 own_count_from(float least) { return count_by_chunks<Staged>(least); }

 private:
  // weigh_listed is weigh_stage for a law whose shortlist has all its weight.
  static OUTLINE u64 weigh_listed(Scales scales) {
    const Span chunks = staged_chunks();
    const u32 place = is_listed() ? ranked_token(shortlist().ranks[threadIdx.x]) - chunks.begin * ChunkTokens : ~0u;
    const u32 weight = place < chunks.size() * ChunkTokens ? Measure{scales, true}.of(listed_value()) : 0;
    ROLLED for (u32 i = threadIdx.x; i < chunks.size(); i += Threads) staged_weights()[i] = {};
    if (warp() == 0) strip_weights()[lane()] = 0;
    __syncthreads();
    if (weight != 0) {
      reinterpret_cast<u32*>(staged_weights())[place] = weight;
      add_to(strip_weights() + place / StripTokens, weight);
    }
    __syncthreads();
    return warp_sum(strip_weights()[lane()]);
  }

  static INLINE float top_of_own(Span chunks) {
    float top = Absent;
#pragma unroll
    for (u32 first = 0; first < MaxStagedChunks; first += Threads) {
      if (first + threadIdx.x < chunks.size()) top = fmaxf(top, largest_of(Values(staged_values()[first + threadIdx.x])));
    }
    return top;
  }

  // best_of_own returns the rank of this thread's best token.
  static INLINE u64 best_of_own(Span chunks) {
    u64 best = rank_of(Absent, 0);
    ROLLED for (u32 i = threadIdx.x; i < chunks.size(); i += Threads) {
      const Values own = staged_values()[i];
      const float largest = largest_of(own);
      best = max(best, rank_of(largest, (chunks.begin + i) * ChunkTokens + __ffs(places_from(own, largest)) - 1));
    }
    return best;
  }
};
