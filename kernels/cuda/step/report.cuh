// Log-probabilities. Once the rule has decided, each token is a job for a crew.
#pragma once

#include "emitted.cuh"
#include "pooling.cuh"
#include "report_results.cuh"

// count_reaching visits the chunks that may hold a value from least up, and returns how many of this thread's tokens
// reach the reported one.
template <class Rows, class Visit>
INLINE u32 count_reaching(float least, Visit visit) {
  const float value = fmaxf(reported().value, -MaxFloat);
  u32 count = 0;
  Rows::for_each_chunk_from(fminf(value, least), [&](const Values& values, u32 chunk) {
    count += __popc(places_from(values, value));
    visit(values, chunk);
  });
  return count;
}

// rank_in_law is for a crew. It returns the number of tokens whose value is at least the reported one's.
template <class Rows>
INLINE u32 rank_in_law() {
  return u32(crew_sum(block_sum(count_reaching<Rows>(Infinity, [](const Values&, u32) {}))));
}

// rank_and_list is rank_in_law, in a pass that also sorts the law's best tokens into the shortlist, which must be empty.
// It takes a bound that enough of them reach.
template <class Rows>
INLINE u32 rank_and_list(float bound) {
  for (u64 least_rank = least_rank_of(bound);;) {
    auto list = [&](const Values& values, u32 chunk) { list_tokens_from(least_rank, values, chunk); };
    const u32 count = count_reaching<Rows>(ranked_value(least_rank), list);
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
template <class Rows>
INLINE Summary open_reported(u32 row) {
  const bool has_summary = reports_p(row) && Rows::can_report(node_at(row));
  // A crew that still has the row on its stage has its law too.
  if (!Rows::Streams && has_summary) return node_at(row).p;
  __syncthreads();
  open_law<Rows>(row, Role::Reported);
  if (threadIdx.x == 32 * LawOpeners && !has_summary) Rows::plan_summary(law_of(row, Role::Reported), Aim::Peaks);
  if (threadIdx.x == 32 * (LawOpeners + 1)) Rows::open_report(has_summary ? &node_at(row) : nullptr);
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

// Drawn is the round's last token. Its value in the reported law is +∞ unless the drawer had that at hand.
struct Drawn {
  int token;
  float value;
};

// post_drawn is for one thread of the drawer.
template <class Rows>
INLINE void post_drawn(u32 row, int token) {
  const float value = reports_p(row) ? Rows::value_at_hand(token) : Infinity;
  team_exchange().post(&team().first->drawn, u64(__float_as_uint(value)) << 32 | u32(token));
}

// fetch_drawn is for a whole warp.
INLINE Drawn fetch_drawn() {
  const u64 word = team_exchange().fetch({true, &team().first->drawn});
  return {int(word), __uint_as_float(word >> 32)};
}

// reported_value is for a whole warp.
INLINE float reported_value(int token) {
  const Drawn drawn = token == Undrawn ? fetch_drawn() : Drawn{token, Infinity};
  return drawn.value == Infinity ? value_of_token(drawn.token) : drawn.value;
}

// report_position is for a crew. It needs the token as late as it can.
template <class Rows>
INLINE void report_position(Report report, u32 row, int token) {
  const Summary summary = open_reported<Rows>(row);
  const bool lists = slot().alternatives > 0;
  const float bound = lists ? bound_of_best(slot().alternatives, Rows::own_peak(), -MaxFloat) : 0;
  if (warp() == 0) {
    const float value = reported_value(token);
    if (lane() == 0) reported().value = value;
  } else if (warp() == 1) {
    if (crew().rank == 0) report.blank();
  } else if (threadIdx.x == 64) {
    clear_shortlist();
    reported().log_of_total = log_total(summary.total);
  }
  __syncthreads();
  const u32 rank = lists ? rank_and_list<Rows>(bound) : rank_in_law<Rows>();
  if (crew().rank == 0) write_report(report, summary, rank);
}

// report_tokens is for the whole team, after a barrier.
template <class Rows>
INLINE void report_tokens(Emitted emitted) {
  if (Rows::Streams && team_size() > 1) {
    __syncthreads();
    if (threadIdx.x == 0) form_crews<Rows>(min(emitted.count, grid().window_jobs), grid().crew_blocks);
    __syncthreads();
  }
  // The last rows go first, since only their summaries may still be at hand.
  ROLLED for (u32 position = emitted.count; position-- > 0;) {
    const u32 row = emitted.row_at(position);
    if (Rows::reporting_crew(row, position) != crew().index) continue;
    const Report report = {own_round(), position};
    if (slot().report_mode != CertainReport) {
      report_position<Rows>(report, row, emitted.token_at(position));
    } else if (crew().rank == 0 && warp() == 0) {
      report_certain(report, emitted.token_at(position));
    }
    __syncthreads();
  }
}
