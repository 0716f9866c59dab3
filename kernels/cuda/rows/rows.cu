// The kernels of the row operations, which package rowop defines, and of the in-place bitmask.

#include "bitmask.cuh"
#include "sample.cuh"
#include "summary.cuh"
#include "top.cuh"

// run_jobs gives each block one job. A block has a power of two of threads, from 32 up.
extern "C" __global__ void __launch_bounds__(MaxThreads, 1) run_jobs(const Job* jobs) {
  load_job(jobs + blockIdx.x);
  switch (job.operation) {
    case Summarize: return summarize();
    case Draw: return draw();
    case Race: return race();
    case Top: return top();
    case Rank: return count_from_least();
  }
}

// read_elements gives each thread one element.
extern "C" __global__ void read_elements(const Reads reads) {
  const u32 i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= reads.count) return;
  const u64 address = reads.addresses[i];
  const bool four_bytes = address & 1;
  report(reads.results + i, four_bytes ? *reinterpret_cast<const u32*>(address - 1) : *reinterpret_cast<const u16*>(address));
}

extern "C" __global__ void apply_bitmask(const __grid_constant__ Bitmask launch) {
  const MaskedRow row = masked_row(launch, blockIdx.x / launch.tiles);
  if (row.logits) mask_tile(launch, row, blockIdx.x % launch.tiles);
  if (launch.done) report_when_all_done(launch);
}

// copy_in gives each block one transfer. Unlike the copy engine, it takes any number of rows in one call.
extern "C" __global__ void copy_in(const Copy* copies) {
  // The bus is slow to answer, so a thread starts this many loads before it waits for the first.
  constexpr u32 InFlight = 4;
  const Copy copy = copies[blockIdx.x];
  // The bytes before head, and those from tail on, lie in no whole aligned vector.
  const u32 head = min(u32(copy.bytes), u32(-u64(copy.from) % 16));
  const u32 vector_count = (u32(copy.bytes) - head) / 16;
  const u32 tail = head + vector_count * 16;
  const uint4* from = reinterpret_cast<const uint4*>(copy.from + head);
  uint4* to = reinterpret_cast<uint4*>(copy.to + head);
#pragma unroll 1
  for (u32 first = threadIdx.x; first < vector_count; first += InFlight * blockDim.x) {
    uint4 held[InFlight] = {};
#pragma unroll
    for (u32 i = 0; i < InFlight; i++) {
      const u32 vector = first + i * blockDim.x;
      if (vector < vector_count) held[i] = from[vector];
    }
#pragma unroll
    for (u32 i = 0; i < InFlight; i++) {
      const u32 vector = first + i * blockDim.x;
      if (vector < vector_count) to[vector] = held[i];
    }
  }
  if (threadIdx.x < head) copy.to[threadIdx.x] = copy.from[threadIdx.x];
  if (tail + threadIdx.x < copy.bytes) copy.to[tail + threadIdx.x] = copy.from[tail + threadIdx.x];
}
