// Log-probabilities. Once the tokens are known, each is a job for a crew.
#pragma once

#include "../common/log.cuh"
#include "window.cuh"

// Emitted is the tokens of a round, each with the row that gave it.
struct Emitted {
  u32 count, accepted;
  Finish finish;
  int tokens[MaxNodes];
  // rows has one entry more for a round that ends with a draft: the last that it kept.
  u16 rows[MaxNodes + 1];
};

__shared__ Emitted emitted;

// logprob_of is plan.Logprob, or -∞ for a token that the reported law cannot give.
OUTLINE float logprob_of(float value, const Summary& summary) {
  const Scales& scales = summary.scales;
  if (value == Absent || (slot.report_mode == ProcessedReport && scales.weight(value) == 0)) return Absent;
  return logprob(value, scales.top, scales.scale, log_total(summary.total));
}

// Report is where the results for one position of one round go.
struct Report {
  const VerifyCall& call;
  u32 round, position;

  INLINE i64 row() const { return i64(round) * call.tokens.width + position; }

  INLINE void set_token(float logprob, int rank) const {
    call.logprobs.cell<float>(round, position) = logprob;
    call.ranks.cell<int>(round, position) = rank;
  }

  INLINE void set_alternative(u32 place, int token, float logprob) const {
    call.top_tokens.cell<int>(row(), place) = token;
    call.top_logprobs.cell<float>(row(), place) = logprob;
  }

  INLINE void set_chosen(u32 place, float logprob) const { call.chosen_logprobs.cell<float>(row(), place) = logprob; }
};

// blank_reports gives every position of a round the results that have no meaning. One block does it all.
OUTLINE void blank_reports(const VerifyCall& call, u32 round) {
  const u32 positions = call.tokens.width;
  ROLLED for (u32 i = threadIdx.x; i < positions; i += Threads) Report{call, round, i}.set_token(Absent, -1);
  ROLLED for (u32 position = warp(); position < positions; position += Threads / 32) {
    const Report report = {call, round, position};
    ROLLED for (u32 i = lane(); i < call.top_tokens.width; i += 32) report.set_alternative(i, NoToken, Absent);
    ROLLED for (u32 i = lane(); i < call.chosen_logprobs.width; i += 32) report.set_chosen(i, Absent);
  }
}

// report_certain is for a greedy law, in which the one possible token is certain.
INLINE void report_certain(const Report& report) {
  const int token = emitted.tokens[report.position];
  if (threadIdx.x == 0) report.set_token(0, 1);
  if (threadIdx.x == 0 && slot.alternatives > 0) report.set_alternative(0, token, 0);
  ROLLED for (u32 i = threadIdx.x; i < slot.chosen.count; i += Threads) {
    if (slot.chosen.at[i] == token) report.set_chosen(i, 0);
  }
}

// report_token takes the main law's summary and peaks. One block does it all.
OUTLINE void report_token(const Report& report, const Summary& summary, const u16* peaks) {
  const float value = value_of_token(main_law, emitted.tokens[report.position]);
  u32 as_likely = 0;
  for_each_value_from(fmaxf(value, -MaxFloat), peaks, {0, chunks_in(main_law.width)}, [&](float, u32) { as_likely++; });
  const int rank = int(block_sum(as_likely));
  // A warp that seldom holds an alternative takes this logarithm.
  if (threadIdx.x == Threads - 1) report.set_token(logprob_of(value, summary), rank);
  ROLLED for (u32 i = threadIdx.x; i < slot.chosen.count; i += Threads) {
    report.set_chosen(i, logprob_of(value_of_token(main_law, slot.chosen.at[i]), summary));
  }
  if (slot.alternatives == 0) return;
  const u32 place = list_best(slot.alternatives, peaks);
  if (place >= slot.alternatives) return;
  const float logprob = logprob_of(listed_value(), summary);
  if (logprob != Absent) report.set_alternative(place, ranked_token(shortlist.ranks[threadIdx.x]), logprob);
}

// reports_p says whether the reported law of a row is its p, as it is for raw logits under a plain temperature of 1.
INLINE bool reports_p(u32 row) {
  if (slot.report_mode == ProcessedReport) return true;
  if (slot.target.greedy || has_filter(slot.target) || slot.target.scale != slot.report_scale) return false;
  const bool is_raw = node_at(row).mask.at == nullptr && slot.allowed.at == nullptr && !slot_has_edits();
  return slot.report_mode == TemperedReport || is_raw;
}

// report_tokens is for a team that has met since its reports were blanked. It ends with a meeting.
OUTLINE void report_tokens(const VerifyCall& call, u32 round) {
  const Crews crews = form_crews(emitted.count);
  ROLLED for (u32 position = crews.first; position < emitted.count; position += crews.count) {
    const Report report = {call, round, position};
    const u32 row = emitted.rows[position];
    if (slot.report_mode == CertainReport) {
      if (crew.rank == 0) report_certain(report);
      continue;
    }
    open_law(row, Role::Reported);
    if (reports_p(row) && has_scratch(row)) {
      if (crew.rank == 0) report_token(report, node_at(row).p, job_scratch(node_at(row).job)->peaks());
      continue;
    }
    // A crew of several blocks has only this job, so nothing overwrites its scratch.
    RowScratch* scratch = report_scratch();
    summarize(scratch, false, false);
    meet(crew);
    if (crew.rank == 0) report_token(report, read_summary(scratch, crew.size), scratch->peaks());
  }
  meet(team);
}
