// The kernels that the host launches.

#include "bitmask.cuh"
#include "survey.cuh"
#include "top.cuh"
#include "walk.cuh"

constexpr u32 DrawWords = sizeof(Draw) / 8, LawWords = sizeof(Law) / 8;

// load_job copies a job, and what it points to of fixed size, into shared memory.
INLINE void load_job(const Records& records, const u64* record, u32 words) {
  begin_job(records, &shared.job, DrawWords, [&](u32 i) { return i < words ? record[i] : 0; });
  if (!shared.job.p.extras && !shared.job.q.extras) return;
  Law& law = threadIdx.x == 0 ? shared.job.p : shared.job.q;
  const Extras* extras = law.extras;
  __syncthreads();
  if (threadIdx.x < 2 && extras) {
    shared.extras[threadIdx.x] = *extras;
    law.extras = &shared.extras[threadIdx.x];
  }
  __syncthreads();
}

// report_summary gives Max over Argmax, then Cutoff, then Total. A Max of +∞ makes Argmax the invalid token.
INLINE void report_summary(u64* results) {
  const Summary s = summarize();
  if (cluster_rank() != 0 || threadIdx.x >= LawResults) return;
  const u64 best = u64(__float_as_uint(ranked_value(s.best))) << 32 | ranked_token(s.best);
  report(results + threadIdx.x, threadIdx.x == 0 ? best : threadIdx.x == 1 ? __float_as_uint(flush(s.cutoff)) : s.total);
}

// report_draw gives Total, then Token.
INLINE void report_draw(u64* results) {
  const u64 block_sum = weigh_draw(), total = warp_sum(block_sum);
  const u32 token = total == 0 ? NoToken : pick_token(block_sum, total);
  const bool reports = total == 0 ? cluster_rank() == 0 : token != NoToken;
  if (reports && threadIdx.x < DrawResults) report(results + threadIdx.x, threadIdx.x == 0 ? total : token);
}

// read_elements takes addresses whose low bit is set for 4 bytes, and clear for 2.
INLINE void read_elements(const u64* addresses, u32 count, u64* results, u32 block) {
  const u32 i = block * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const u64 at = addresses[i];
  report(results + i, at & 1 ? __ldg(reinterpret_cast<const u32*>(at - 1)) : __ldg(reinterpret_cast<const u16*>(at)));
}

// run_batch gives the first clusters the reads, one to a thread, and each later cluster one job.
// Blocks have 128 to 1024 threads and clusters up to 16 blocks, both powers of two.
extern "C" __global__ void __launch_bounds__(MaxThreads, 1) run_batch(const __grid_constant__ Batch batch) {
  const u64* draws = batch.records.words();
  const u64* laws = draws + u64(batch.draws) * DrawWords;
  u64* top_results = batch.results + u64(batch.draws) * DrawResults;
  u64* law_results = top_results + u64(batch.tops) * TopResults;

  const u32 cluster_threads = cluster_blocks() * blockDim.x;
  const u32 readers = (batch.reads + cluster_threads - 1) >> (__ffs(cluster_threads) - 1);
  if (cluster_index() < readers) {
    const u64* reads = laws + u64(batch.tops + batch.laws) * LawWords;
    return read_elements(reads, batch.reads, law_results + u64(batch.laws) * LawResults, blockIdx.x);
  }
  const u32 job = cluster_index() - readers, law = job - batch.draws;
  const bool is_draw = job < batch.draws;
  load_job(batch.records, is_draw ? draws + u64(job) * DrawWords : laws + u64(law) * LawWords, is_draw ? DrawWords : LawWords);
  if (is_draw) {
    report_draw(batch.results + u64(job) * DrawResults);
  } else if (law < batch.tops) {
    top(top_results + u64(law) * TopResults);
  } else {
    report_summary(law_results + u64(law - batch.tops) * LawResults);
  }
}

// walk_chains gives each cluster one chain.
extern "C" __global__ void __launch_bounds__(MaxThreads, 1) walk_chains(const __grid_constant__ Chains launch) {
  walk(launch, cluster_index());
}

// survey_chains gives each cluster one row.
extern "C" __global__ void __launch_bounds__(MaxThreads, 1) survey_chains(const __grid_constant__ Chains launch) {
  allow_next_kernel();
  const u32 row = cluster_index() / launch.chains;
  survey(launch, cluster_index() % launch.chains, row >> (launch.sides - 1), row & (launch.sides - 1));
}

// conclude_chains follows survey_chains, and gives each cluster one chain.
extern "C" __global__ void __launch_bounds__(MaxThreads, 1) conclude_chains(const __grid_constant__ Chains launch) {
  conclude_survey(launch, cluster_index());
}

// Greedy chains have kernels of their own, in which the registers that sampling needs hold more of a row.
extern "C" __global__ void __launch_bounds__(MaxThreads, 1) walk_greedy_chains(const __grid_constant__ Chains launch) {
  walk_greedily(launch, cluster_index());
}

extern "C" __global__ void __launch_bounds__(MaxThreads, 1) survey_greedy_chains(const __grid_constant__ Chains launch) {
  survey_greedily(launch, cluster_index() % launch.chains, cluster_index() / launch.chains);
}

extern "C" __global__ void apply_bitmask(const __grid_constant__ Bitmask job) {
  mask_tile(job, blockIdx.x / job.tiles, blockIdx.x % job.tiles);
  if (job.done) report_when_all_done(job);
}

// copy_in gives each block one transfer. Unlike the copy engine, it takes any number of rows in one call.
extern "C" __global__ void copy_in(const __grid_constant__ Records records) {
  constexpr u32 InFlight = 4;
  const Copy copy = reinterpret_cast<const Copy*>(records.words())[blockIdx.x];
  const u32 bytes = copy.bytes, head = min(bytes, u32(-u64(copy.from) & 15)), count = (bytes - head) / 16;
  const uint4* from = reinterpret_cast<const uint4*>(copy.from + head);
  uint4* to = reinterpret_cast<uint4*>(copy.to + head);
#pragma unroll 1
  for (u32 i = threadIdx.x; i < count; i += InFlight * blockDim.x) {
    uint4 held[InFlight] = {};
#pragma unroll
    for (u32 j = 0; j < InFlight; j++) {
      if (i + j * blockDim.x < count) held[j] = from[i + j * blockDim.x];
    }
#pragma unroll
    for (u32 j = 0; j < InFlight; j++) {
      if (i + j * blockDim.x < count) to[i + j * blockDim.x] = held[j];
    }
  }
  const u32 i = threadIdx.x, at = i < 16 ? i : head + count * 16 + i - 16;
  if (at < (i < 16 ? head : bytes)) copy.to[at] = copy.from[at];
}
