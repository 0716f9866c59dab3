// The two ways to pick a token from the weights (p − beta · q)₊: by a running sum, and by a race.
#pragma once

#include "../common/race.cuh"
#include "bins.cuh"
#include "values.cuh"

// weight_at is 0 past the end of the row.
INLINE u32 weight_at(u32 token) {
  if (token >= job.p.width) return 0;
  if (may_be_listed(token)) {
    const TokenWeight* fixed = find(job.fixed, job.fixed_count, token);
    if (fixed) return fixed->weight;
  }
  const float p = scales_of(job.p).unrounded(value_at(job.p, token));
  if (job.q.width == 0) return __float2uint_rn(p);
  return residual_weight(p, scales_of(job.q).unrounded(value_at(job.q, token)), job.beta);
}

// weigh_tokens is called by one warp, and returns the weight of the tokens from begin up to end.
INLINE u64 weigh_tokens(u32 begin, u32 end) {
  u64 sum = 0;
  for (u32 token = begin + lane(); token < end; token += 32) sum += weight_at(token);
  return warp_sum(sum);
}

// draw reports the total weight, and then the lowest token whose running weight exceeds the drawn point.
INLINE void draw() {
  // The token is one of those from begin up to end. Each pass cuts them into runs, and keeps one run.
  u32 begin = 0;
  u32 end = job.p.width;
  u64 total = 0;
  u64 point = 0;
  for (u32 pass = 0; pass == 0 || end - begin > 1; pass++) {
    const u32 count = end - begin;
    u32 run_tokens = 1;
    u64 own;
    if (count <= blockDim.x) {
      own = threadIdx.x < count ? weight_at(begin + threadIdx.x) : 0;
    } else {
      // A warp weighs a whole run, so that its lanes read neighbouring elements.
      run_tokens = ((count - 1) / blockDim.x / 32 + 1) * 32;
      const u32 runs = (count - 1) / run_tokens + 1;
      for (u32 run = warp(); run < runs; run += warps()) {
        const u32 run_begin = begin + run * run_tokens;
        const u64 sum = weigh_tokens(run_begin, min(end, run_begin + run_tokens));
        if (lane() == 0) bins[run] = sum;
      }
      __syncthreads();
      own = threadIdx.x < runs ? bins[threadIdx.x] : 0;
    }
    if (pass == 0) {
      total = block_sum(own);
      point = draw_point(total, job.random);
    }
    const Crossing crossing = find_crossing(own, point);
    point -= crossing.before;
    begin += crossing.bin * run_tokens;
    end = min(end, begin + run_tokens);
  }
  if (threadIdx.x != 0) return;
  // The token can lack weight only if the total is 0, or if the row has changed since the first pass.
  report(job.results, total);
  report(job.results + 1, point < weight_at(begin) ? begin : NoToken);
}

// race reports the winner. The groups race first, each weighed by one warp, and then the tokens of the winning group.
INLINE void race() {
  const u32 width = job.p.width;
  u64 best_group = 0;
  for (u32 group = warp(); group * RaceGroupTokens < width; group += warps()) {
    const u32 begin = group * RaceGroupTokens;
    const u64 weight = weigh_tokens(begin, min(width, begin + RaceGroupTokens));
    best_group = max(best_group, race_rank(weight, job.random, job.position, RaceGroupBit | group));
  }
  best_group = block_max(best_group);

  u64 best_token = 0;
  if (best_group != 0) {
    const u32 begin = (ranked_token(best_group) & ~RaceGroupBit) * RaceGroupTokens;
    const u32 end = min(width, begin + RaceGroupTokens);
    for (u32 token = begin + threadIdx.x; token < end; token += blockDim.x) {
      best_token = max(best_token, race_rank(weight_at(token), job.random, job.position, token));
    }
    best_token = block_max(best_token);
  }
  if (threadIdx.x == 0) report(job.results, best_token == 0 ? NoToken : ranked_token(best_token));
}
