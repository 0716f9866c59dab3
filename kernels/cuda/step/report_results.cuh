// Where the log-probabilities of a round go, and how they are written.
#pragma once

#include "../common/log.cuh"
#include "shortlist.cuh"

SHARED(verifying, VerifyCall)

// Reported is about the token that a crew is reporting. One warp reads its value, so that all the block's threads take
// the same way later, even if the row is changing.
struct Reported {
  float value;
  // rank is what the block's warps have counted so far.
  u32 rank;
  double log_of_total;
};

SHARED(reported, Reported)

// logprob_of is plan.Logprob, or -∞ for a token that the main law cannot give.
INLINE float logprob_of(float value, Summary summary) {
  const Scales scales = scales_of(main_law(), summary.top, summary.cutoff);
  if (value == Absent || (slot().report_mode == ProcessedReport && scales.weight(value) == 0)) return Absent;
  return logprob(value, scales.top, scales.scale, reported().log_of_total);
}

// NoRank is the rank at a position that has no token.
constexpr int NoRank = -1;

// Report is where the results for one position of one round go.
struct Report {
  u32 round, position;

  INLINE u32 row() const { return round * verifying().tokens.width + position; }

  INLINE void set_logprob(float logprob) const { verifying().logprobs.cell<float>(round, position) = logprob; }
  INLINE void set_rank(int rank) const { verifying().ranks.cell<int>(round, position) = rank; }

  INLINE void set_token(float logprob, int rank) const {
    set_logprob(logprob);
    set_rank(rank);
  }

  INLINE void set_alternative(u32 place, int token, float logprob) const {
    verifying().top_tokens.cell<int>(row(), place) = token;
    verifying().top_logprobs.cell<float>(row(), place) = logprob;
  }

  INLINE void set_chosen(u32 place, float logprob) const { verifying().chosen_logprobs.cell<float>(row(), place) = logprob; }

  // blank is for a warp. It gives the position the results that have no meaning.
  INLINE void blank() const {
    if (lane() == 0) set_token(Absent, NoRank);
    blank_lists();
  }

  INLINE void blank_lists() const {
    ROLLED for (u32 i = lane(); i < verifying().top_tokens.width; i += 32) set_alternative(i, NoToken, Absent);
    ROLLED for (u32 i = lane(); i < verifying().chosen_logprobs.width; i += 32) set_chosen(i, Absent);
  }
};

// blank_reports_from is for a whole block.
OUTLINE void blank_reports_from(u32 first_position) {
  ROLLED for (u32 position = first_position + warp(); position < verifying().tokens.width; position += Threads / 32) {
    Report{own_round(), position}.blank();
  }
}

// report_certain is for a warp, and for a greedy law, in which the one possible token is certain.
OUTLINE void report_certain(Report report, int token) {
  report.blank();
  __syncwarp();
  if (lane() == 0) report.set_token(0, 1);
  if (lane() == 0 && slot().alternatives > 0) report.set_alternative(0, token, 0);
  ROLLED for (u32 i = lane(); i < slot().chosen.count; i += 32) {
    if (slot().chosen.at[i] == token) report.set_chosen(i, 0);
  }
}

// write_report is for the first block of a crew. Its first warp has the rank, and may come last.
INLINE void write_report(Report report, Summary summary, u32 rank) {
  if (threadIdx.x == 0) report.set_rank(rank);
  // This is a warp that seldom holds an alternative.
  if (threadIdx.x == Threads - 1) report.set_logprob(logprob_of(reported().value, summary));
  ROLLED for (u32 i = threadIdx.x; i < slot().chosen.count; i += Threads) {
    report.set_chosen(i, logprob_of(value_of_token(slot().chosen.at[i]), summary));
  }
  if (threadIdx.x >= slot().alternatives || !is_listed()) return;
  const float logprob = logprob_of(listed_value(), summary);
  if (logprob != Absent) report.set_alternative(threadIdx.x, ranked_token(shortlist().ranks[threadIdx.x]), logprob);
}
