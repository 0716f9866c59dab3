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
__shared__ VerifyCall verifying;

// reported is the summary of the main law while its log-probabilities are taken.
__shared__ Summary reported;

// logprob_of is plan.Logprob, or -∞ for a token that the reported law cannot give.
OUTLINE float logprob_of(float value) {
  const Scales& scales = reported.scales;
  if (value == Absent || (slot.report_mode == ProcessedReport && scales.weight(value) == 0)) return Absent;
  return logprob(value, scales.top, scales.scale, log_total(reported.total));
}

// Report is where the results for one position of one round go.
struct Report {
  u32 round, position;

  INLINE i64 row() const { return i64(round) * verifying.tokens.width + position; }

  INLINE void set_token(float logprob, int rank) const {
    verifying.logprobs.cell<float>(round, position) = logprob;
    verifying.ranks.cell<int>(round, position) = rank;
  }

  INLINE void set_alternative(u32 place, int token, float logprob) const {
    verifying.top_tokens.cell<int>(row(), place) = token;
    verifying.top_logprobs.cell<float>(row(), place) = logprob;
  }

  INLINE void set_chosen(u32 place, float logprob) const { verifying.chosen_logprobs.cell<float>(row(), place) = logprob; }
};

// blank_reports gives every position of a round the results that have no meaning. One block does it all.
OUTLINE void blank_reports(u32 round) {
  ROLLED for (u32 position = warp(); position < verifying.tokens.width; position += Threads / 32) {
    const Report report = {round, position};
    if (lane() == 0) report.set_token(Absent, -1);
    ROLLED for (u32 i = lane(); i < verifying.top_tokens.width; i += 32) report.set_alternative(i, NoToken, Absent);
    ROLLED for (u32 i = lane(); i < verifying.chosen_logprobs.width; i += 32) report.set_chosen(i, Absent);
  }
}

// report_certain is for a greedy law, in which the one possible token is certain.
INLINE void report_certain(Report report) {
  const int token = emitted.tokens[report.position];
  if (threadIdx.x == 0) report.set_token(0, 1);
  if (threadIdx.x == 0 && slot.alternatives > 0) report.set_alternative(0, token, 0);
  ROLLED for (u32 i = threadIdx.x; i < slot.chosen.count; i += Threads) {
    if (slot.chosen.at[i] == token) report.set_chosen(i, 0);
  }
}

// count_from returns in each thread its part of the number of tokens whose value is at least the one given.
OUTLINE u32 count_from(float value, const u16* peaks) {
  u32 count = 0;
  for_each_value_from(fmaxf(value, -MaxFloat), peaks, {0, chunks_in(main_law.width)}, [&](float, u32) { count++; });
  return count;
}

// report_token takes the main law's peaks. One block does it all.
OUTLINE void report_token(u32 position, const u16* peaks) {
  // One thread reads the value, so that all take the same way below, even if the row is changing.
  __shared__ float value;
  if (threadIdx.x == Threads - 1) value = value_of_token(main_law, emitted.tokens[position]);
  const u64 least_listed = slot.alternatives > 0 ? list_best(slot.alternatives, peaks) : ~u64(0);
  __syncthreads();
  const bool list_gives_rank = least_rank_of(value) >= least_listed;
  const int rank = int(block_sum(list_gives_rank ? is_listed() && listed_value() >= value : count_from(value, peaks)));

  const Report report = {current.index, position};
  // This is a warp that seldom holds an alternative.
  if (threadIdx.x == Threads - 1) report.set_token(logprob_of(value), rank);
  ROLLED for (u32 i = threadIdx.x; i < slot.chosen.count; i += Threads) {
    report.set_chosen(i, logprob_of(value_of_token(main_law, slot.chosen.at[i])));
  }
  const u32 place = slot.alternatives > 0 ? place_in_shortlist() : Threads;
  if (place >= slot.alternatives) return;
  const float logprob = logprob_of(listed_value());
  if (logprob != Absent) report.set_alternative(place, ranked_token(shortlist.ranks[threadIdx.x]), logprob);
}

// reports_p says whether the reported law of a row is its p, as it is for raw logits under a plain temperature of 1.
INLINE bool reports_p(u32 row) {
  if (slot.report_mode == ProcessedReport) return true;
  if (slot.target.greedy || has_filter(slot.target) || slot.target.scale != slot.report_scale) return false;
  const bool is_raw = node_at(row).mask.at == nullptr && slot.allowed.at == nullptr && !slot_has_edits();
  return slot.report_mode == TemperedReport || is_raw;
}

// open_report is for a crew. It opens the reported law of a row, sets reported in its first block, and returns the peaks.
INLINE const u16* open_report(u32 row) {
  if (reports_p(row) && has_scratch(row)) {
    open_law(row, Role::Reported, crew, false, [&] {
      if (threadIdx.x == SpareThread) reported = node_at(row).p;
    });
    return job_scratch(node_at(row).job)->peaks();
  }
  // A crew of several blocks has only this job, so nothing overwrites its scratch.
  open_job(row, Role::Reported, report_scratch(), Aim::Peaks);
  summarize();
  meet(crew);
  if (warp() == 0) {
    const Summary summary = read_summary(report_scratch());
    if (lane() == 0) reported = summary;
  }
  __syncthreads();
  return report_scratch()->peaks();
}

// report_tokens is for a team that has met since its reports were blanked. It ends with a meeting.
OUTLINE void report_tokens() {
  if (threadIdx.x == 0) form_crews(emitted.count);
  __syncthreads();
  ROLLED for (u32 position = crews.first; position < emitted.count; position += crews.count) {
    if (slot.report_mode == CertainReport) {
      if (crew.rank == 0) report_certain({current.index, position});
      continue;
    }
    const u16* peaks = open_report(emitted.rows[position]);
    if (crew.rank == 0) report_token(position, peaks);
  }
  meet(team);
}
