// Log-probabilities. Once the tokens are known, each is a job for a crew.
#pragma once

#include "../common/log.cuh"
#include "emitted.cuh"
#include "shortlist.cuh"

SHARED(verifying, VerifyCall)

// logprob_of is plan.Logprob, or -∞ for a token that the main law cannot give.
OUTLINE float logprob_of(float value, Summary summary) {
  const Scales scales = scales_of(main_law(), summary.top, summary.cutoff);
  if (value == Absent || (slot().report_mode == ProcessedReport && scales.weight(value) == 0)) return Absent;
  return logprob(value, scales.top, scales.scale, log_total(summary.total));
}

// Report is where the results for one position of one round go.
struct Report {
  u32 round, position;

  INLINE u32 row() const { return round * verifying().tokens.width + position; }

  INLINE void set_token(float logprob, int rank) const {
    verifying().logprobs.cell<float>(round, position) = logprob;
    verifying().ranks.cell<int>(round, position) = rank;
  }

  INLINE void set_alternative(u32 place, int token, float logprob) const {
    verifying().top_tokens.cell<int>(row(), place) = token;
    verifying().top_logprobs.cell<float>(row(), place) = logprob;
  }

  INLINE void set_chosen(u32 place, float logprob) const { verifying().chosen_logprobs.cell<float>(row(), place) = logprob; }

  // blank is for a warp. It gives the position the results that have no meaning.
  INLINE void blank() const {
    if (lane() == 0) set_token(Absent, -1);
    ROLLED for (u32 i = lane(); i < verifying().top_tokens.width; i += 32) set_alternative(i, NoToken, Absent);
    ROLLED for (u32 i = lane(); i < verifying().chosen_logprobs.width; i += 32) set_chosen(i, Absent);
  }
};

// blank_reports_from is for a whole block.
OUTLINE void blank_reports_from(u32 first_position) {
  ROLLED for (u32 position = first_position + warp(); position < verifying().tokens.width; position += Threads / 32) {
    Report{current().index, position}.blank();
  }
}

// report_certain is for a greedy law, in which the one possible token is certain.
INLINE void report_certain(Report report, int token) {
  if (threadIdx.x == 0) report.set_token(0, 1);
  if (threadIdx.x == 0 && slot().alternatives > 0) report.set_alternative(0, token, 0);
  ROLLED for (u32 i = threadIdx.x; i < slot().chosen.count; i += Threads) {
    if (slot().chosen.at[i] == token) report.set_chosen(i, 0);
  }
}

// rank_in_law is for a crew. It returns the number of tokens whose value is at least the one given, in its first block.
// The shortlist has all those from a rank up.
template <class Rows>
INLINE u32 rank_in_law(float value, u64 least_listed) {
  u32 count = 0;
  if (least_rank_of(value) >= least_listed) {
    count = crew().rank == 0 && is_listed() && listed_value() >= value;
  } else {
    Rows::for_each_value_from(fmaxf(value, -MaxFloat), [&](float, u32) { count++; });
  }
  return u32(crew_sum(block_sum(count)));
}

// report_token is for a crew that has summarised the main law.
template <class Rows>
INLINE void report_token(Report report, Summary summary, float value) {
  const u64 least_listed = slot().alternatives > 0 ? list_best<Rows>(slot().alternatives) : ~u64(0);
  const u32 rank = rank_in_law<Rows>(value, least_listed);
  if (crew().rank != 0) return;
  // This is a warp that seldom holds an alternative.
  if (threadIdx.x == Threads - 1) report.set_token(logprob_of(value, summary), rank);
  ROLLED for (u32 i = threadIdx.x; i < slot().chosen.count; i += Threads) {
    report.set_chosen(i, logprob_of(value_of_token(slot().chosen.at[i]), summary));
  }
  if (threadIdx.x >= slot().alternatives || !is_listed()) return;
  const float logprob = logprob_of(listed_value(), summary);
  if (logprob != Absent) report.set_alternative(threadIdx.x, ranked_token(shortlist().ranks[threadIdx.x]), logprob);
}

// reports_p says whether the reported law of a row is its p, as it is for raw logits under a plain temperature of 1.
INLINE bool reports_p(u32 row) {
  if (slot().report_mode == ProcessedReport) return true;
  if (slot().target.greedy || has_filter(slot().target) || slot().target.scale != slot().report_scale) return false;
  const bool is_raw = node_at(row).rows[Masks].at == nullptr && slot().allowed.at == nullptr && !slot_has_edits();
  return slot().report_mode == TemperedReport || is_raw;
}

// One thread reads the token's value, so that all take the same way later, even if the row is changing.
SHARED(reported_value, float)

// report_position is for a crew.
template <class Rows>
INLINE void report_position(Report report, u32 row, int token) {
  const bool has_summary = reports_p(row) && Rows::can_report(node_at(row));
  __syncthreads();
  if (threadIdx.x == 0) {
    describe(main_law(), row, Role::Reported);
    Rows::open_share();
    if (!has_summary) Rows::plan_summary(Aim::Peaks);
  }
  if (threadIdx.x == 32) Rows::open_report(has_summary ? &node_at(row) : nullptr);
  if (!has_summary) Rows::clear();
  __syncthreads();
  open_edits();
  if (threadIdx.x == Threads - 1) reported_value() = value_of_token(token);
  Summary summary = node_at(row).p;
  if (!has_summary) {
    const Findings findings = Rows::summarize();
    summary = {findings.top, findings.cutoff, crew_sum(findings.weight)};
  }
  __syncthreads();
  report_token<Rows>(report, summary, reported_value());
}

// report_tokens is for the whole team.
template <class Rows>
OUTLINE void report_tokens(Emitted emitted) {
  __syncthreads();
  if (threadIdx.x == 0) form_crews<Rows>(min(emitted.count, grid().window_jobs), grid().crew_blocks);
  __syncthreads();
  // The last rows go first, since only their summaries may still be at hand.
  ROLLED for (u32 position = emitted.count; position-- > 0;) {
    if (Rows::reporting_crew(emitted.row_at(position), position) != crew().index) continue;
    const Report report = {current().index, position};
    if (crew().rank == 0 && warp() == 1) report.blank();
    if (slot().report_mode != CertainReport) {
      report_position<Rows>(report, emitted.row_at(position), emitted.token_at(position));
      continue;
    }
    __syncthreads();
    if (crew().rank == 0) report_certain(report, emitted.token_at(position));
  }
  // The round's code must follow these results, and its commit changes the list of seen tokens.
  __syncthreads();
  if (team_size() > 1 && (grid().host_polls || slot().penalizes)) meet_team(0, true);
}
