// The kernels that the host launches.

#include "survey.cuh"
#include "walk.cuh"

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
