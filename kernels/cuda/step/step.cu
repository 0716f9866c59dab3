// The step kernels. Each call is one launch, whose shape depends only on the sizes of its arrays. docs/gpu-step.md
// explains how they work, and in what order to read these files.

#include "draft.cuh"
#include "verify.cuh"

extern "C" __global__ void __launch_bounds__(Threads, 2) verify_step(const __grid_constant__ VerifyCall call) {
  join_team(call, verifying);
  for (u32 round = team_number; round < grid.rounds; round = next_round()) verify_round(round);
}

extern "C" __global__ void __launch_bounds__(Threads, 2) draft_step(const __grid_constant__ DraftCall call) {
  join_team(call, drafting);
  for (u32 round = team_number; round < grid.rounds; round = next_round()) draft_round(round);
}
