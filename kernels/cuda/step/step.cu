// The step kernels. Each call is one launch, whose shape depends only on the sizes of its arrays. docs/gpu-step.md
// explains how they work, and in what order to read these files.

#include "code_order.cuh"
#include "draft.cuh"
#include "staged.cuh"
#include "streamed/streamed.cuh"
#include "verify.cuh"

extern "C" __global__ void __launch_bounds__(Threads, 2) verify_staged(const __grid_constant__ VerifyCall call) {
  verify_step<Staged>(call);
}

extern "C" __global__ void __launch_bounds__(Threads, 2) verify_streamed(const __grid_constant__ VerifyCall call) {
  verify_step<Streamed>(call);
}

extern "C" __global__ void __launch_bounds__(Threads, 2) draft_staged(const __grid_constant__ DraftCall call) {
  draft_step<Staged>(call);
}

extern "C" __global__ void __launch_bounds__(Threads, 2) draft_streamed(const __grid_constant__ DraftCall call) {
  draft_step<Streamed>(call);
}
