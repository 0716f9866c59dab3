// Log-probabilities. Once the rule has decided, each token is a job for a crew.
#pragma once

#include "emitted.cuh"
#include "pooling.cuh"
#include "report_results.cuh"

// least_ranked is the least value that counts towards the reported token's rank.
INLINE float least_ranked() { return fmaxf(reported().value, -MaxFloat); }

// rank_in_law is for a crew. In the first warp it returns the number of tokens whose value is at least the reported one's.
template <class Rows>
INLINE u32 rank_in_law() {
  const u32 count = __reduce_add_sync(AllLanes, Rows::own_count_from(least_ranked()));
  if (lane() == 0) atomicAdd(&reported().rank, count);
  const Exchange exchange = open_crew_exchange();
  if (warp() != 0 || crew().size == 1) return reported().rank;
  gather_words(exchange, reported().rank, false);
  return __reduce_add_sync(AllLanes, u32(crew_words()[lane()]));
}

// rank_and_list is rank_in_law, in a pass that also sorts the law's best tokens into the shortlist, which must be empty.
// It takes a bound that enough of them reach.
template <class Rows>
INLINE u32 rank_and_list(float bound) {
  for (u64 least_rank = least_rank_of(bound);;) {
    const float least = least_ranked();
    u32 count = 0;
    Rows::for_each_chunk_from(fminf(least, ranked_value(least_rank)), [&](const Values& values, u32 chunk) {
      count += count_from(values, least);
      list_tokens_from(least_rank, values, chunk);
    });
    const u32 rank = u32(pool_shortlists([&] { return block_sum(count); }));
    if ((crew().rank == 0) | !has_room()) sort_shortlist({0, 1, Infinity, false});
    if (has_room()) return rank;
    // Ties have filled the list. Those that did fit give a closer bound.
    least_rank = shortlist().ranks[slot().alternatives - 1];
    __syncthreads();
    if (threadIdx.x == 0) clear_shortlist();
    __syncthreads();
  }
}

// reports_p says whether the reported law of a row is its p, as it is for raw logits under a plain temperature of 1.
INLINE bool reports_p(u32 row) {
  const ReportMode mode = slot().report_mode;
  const Sampling sampling = slot().target;
  const bool is_only_scaled = !sampling.greedy & !has_filter(sampling) & (sampling.scale == slot().report_scale);
  const bool is_raw = (node_at(row).rows[Masks].at == nullptr) & (slot().allowed.at == nullptr) & !slot_has_edits();
  return (mode == ProcessedReport) | (is_only_scaled & ((mode == TemperedReport) | is_raw));
}

// open_reported makes a row's reported law the main one, and returns its summary. It is for a crew, after a barrier.
// A crew that is kept from the last window may have that law open still.
template <class Rows>
INLINE Summary open_reported(u32 row, bool has_kept_crew) {
  const bool has_summary = reports_p(row) && Rows::can_report(node_at(row));
  if (has_summary & has_kept_crew & Rows::holds(node_at(row))) return node_at(row).p;
  __syncthreads();
  open_law<Rows>(row, Role::Reported);
  if (!has_summary) Rows::plan_summary(law_of(row, Role::Reported), Aim::Peaks);
  if (threadIdx.x == 32 * Planners) Rows::open_report(has_summary ? &node_at(row) : nullptr);
  __syncthreads();
  open_edits();
  if (has_summary) return node_at(row).p;
  const Findings findings = Rows::summarize();
  const Summary summary = {findings.top, findings.cutoff, crew_sum(findings.weight)};
  __syncthreads();
  return summary;
}

// Undrawn stands for a token that another block may still be drawing.
constexpr int Undrawn = -2;

// post_drawn is for one thread of the drawer. The token's value in the reported law is +∞ unless that was at hand.
template <class Rows>
INLINE void post_drawn(u32 row, int token) {
  const float value = reports_p(row) ? Rows::value_at_hand(token) : Infinity;
  team_exchange().post(&team().first->drawn, ValuedToken{token, value}.word());
}

// fetch_drawn is for a whole warp.
INLINE ValuedToken fetch_drawn() { return ValuedToken::of(team_exchange().fetch({true, &team().first->drawn})); }

// reported_value is for a whole warp, once the reported law is open.
template <class Rows>
INLINE float reported_value(int token) {
  const ValuedToken drawn = token == Undrawn ? fetch_drawn() : ValuedToken{token, Rows::value_at_hand(token)};
  return drawn.value == Infinity ? value_of_token(drawn.token) : drawn.value;
}

// report_position is for a crew. It needs the token as late as it can.
template <class Rows>
INLINE void report_position(Report report, u32 row, int token, bool has_kept_crew) {
  const Summary summary = open_reported<Rows>(row, has_kept_crew);
  const bool lists = slot().alternatives > 0;
  const float bound = lists ? bound_of_best(slot().alternatives, Rows::own_peak(), -MaxFloat) : 0;
  if (warp() == 0) {
    const float value = reported_value<Rows>(token);
    if (lane() == 0) reported().value = value;
  } else if (warp() == 1) {
    if (crew().rank == 0) report.blank();
  } else if (threadIdx.x == 64) {
    clear_shortlist();
    reported().rank = 0;
    reported().log_of_total = log_total(summary.total);
  }
  __syncthreads();
  const u32 rank = lists ? rank_and_list<Rows>(bound) : rank_in_law<Rows>();
  if (crew().rank == 0) write_report(report, summary, rank);
}

// report_tokens is for the whole team, after a barrier.
template <class Rows>
INLINE void report_tokens(Emitted emitted) {
  const bool keeps_crews = Rows::keeps_crews(emitted.last_row);
  if (!keeps_crews) {
    __syncthreads();
    if (threadIdx.x == 0) form_crews<Rows>(min(emitted.count, grid().window_jobs), grid().crew_blocks);
    __syncthreads();
  }
  // The last rows go first, since only their summaries may still be at hand.
  ROLLED for (u32 position = emitted.count; position-- > 0;) {
    const u32 row = emitted.row_at(position);
    const u32 reporter = keeps_crews ? node_at(row).crew : position - quotient(position, crew().count) * crew().count;
    if (reporter != crew().index) continue;
    const Report report = {own_round(), position};
    if (slot().report_mode != CertainReport) {
      report_position<Rows>(report, row, emitted.token_at(position), keeps_crews);
    } else if (crew().rank == 0 && warp() == 0) {
      report_certain(report, emitted.token_at(position));
    }
    __syncthreads();
  }
}
