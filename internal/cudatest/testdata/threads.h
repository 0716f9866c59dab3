// The threads of a kernel, as fibers: each has a stack of its own, and runs until it must wait for another.
//
// The order is as unkind as CUDA allows. Blocks, warps and lanes are shuffled, and a warp runs all the way to its next
// barrier before another warp starts. A block runs to its end, unless all that is left of it waits for another block.
#pragma once

#include <sys/mman.h>
#include <xmmintrin.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "runtime.h"

extern "C" {
uint3 threadIdx, blockIdx, blockDim, gridDim;
extern char dynamic_shared_begin[], static_shared_begin[], static_shared_end[];

// switch_stack saves the caller on its stack, stores that stack in *from, and resumes whoever was saved on another.
void switch_stack(void** from, void* to);
}

asm(R"(
  .text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {

constexpr size_t MaxThreads = 1024, MaxParameterBytes = 4096;
// The odd size keeps the tops of the stacks from sharing a set of the cache.
constexpr size_t StackBytes = (64 << 10) + 320;

// map_memory takes up no memory until a page is touched.
inline void* map_memory(size_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

struct Warp {
  Exchange exchange;
  // Each lane that is waiting has left the mask and the operation that it waits with.
  uint32_t masks[32];
  Combine combines[32];
  uint32_t alive, waiting;
  uint16_t barriers;
};

struct Thread {
  void* stack_pointer;
  char* stack;
  uint3 index;
  uint8_t warp, lane;
};

struct Block {
  uint3 index;
  Thread threads[MaxThreads];
  Warp warps[MaxThreads / 32];
  std::vector<Thread*> ready, paused;
  uint32_t alive;
  Votes arriving, released;
  int barrier_line;
  // An epoch is the time between two barriers. No two blocks have one in common.
  uint32_t epoch;
  // These hold the block's shared memory while another block runs.
  std::string parked_static, parked_dynamic;
  char* stacks = static_cast<char*>(map_memory(MaxThreads * StackBytes));
};

struct Launch {
  Kernel kernel;
  int card;
  uint3 grid, block;
  size_t shared_bytes;
  // resident is how many blocks the card can hold at once.
  size_t resident;
  std::vector<std::string> parameters;
};

struct {
  const Launch* launch;
  Block* block;
  Thread* thread;  // null outside a kernel
  void* scheduler;
  alignas(16) char parameter_bytes[2 * MaxParameterBytes];
  void* parameters[MaxParameterBytes / 16];
  uint32_t epochs;
  std::minstd_rand random;
  std::string fault;
} running;

inline void poison(void* start, size_t bytes) { std::fill_n(static_cast<uint32_t*>(start), (bytes + 3) / 4, Poison); }

inline uint32_t count_of(uint3 size) { return size.x * size.y * size.z; }
inline uint3 place_in(uint3 size, uint32_t i) { return {i % size.x, i / size.x % size.y, i / size.x / size.y}; }

// run_next leaves the current stack for the next thread that is ready, or for the scheduler if there is none.
inline void run_next(void** from) {
  std::vector<Thread*>& ready = running.block->ready;
  if (ready.empty()) {
    running.thread = nullptr;
    return switch_stack(from, running.scheduler);
  }
  Thread* next = ready.back();
  ready.pop_back();
  if (next == running.thread) return;
  // A block's stacks do not fit in the nearest cache, so the top of the one after is fetched meanwhile.
  for (int line = 0; line < 4 && !ready.empty(); line++) {
    __builtin_prefetch(static_cast<char*>(ready.back()->stack_pointer) + 64 * line);
  }
  running.thread = next;
  threadIdx = next->index;
  switch_stack(from, next->stack_pointer);
}

inline void wake_lanes(uint32_t warp, uint32_t lanes) {
  Block& block = *running.block;
  const uint32_t flip = running.random() >> 8 & 31;
  for (uint32_t i = 0; i < 32; i++) {
    const uint32_t lane = i ^ flip;
    if (lanes >> lane & 1) block.ready.push_back(&block.threads[warp * 32 + lane]);
  }
}

// release_barrier starts an epoch, in which every thread that is alive is ready.
inline void release_barrier() {
  Block& block = *running.block;
  block.released = std::exchange(block.arriving, {});
  block.epoch = ++running.epochs;
  uint32_t order[MaxThreads / 32];
  const uint32_t warps = (count_of(blockDim) + 31) / 32;
  std::iota(order, order + warps, 0);
  std::shuffle(order, order + warps, running.random);
  for (uint32_t i = 0; i < warps; i++) wake_lanes(order[i], block.warps[order[i]].alive);
}

Votes block_barrier(bool predicate, int line) {
  Block& block = *running.block;
  if (block.arriving.threads > 0 && line != block.barrier_line) {
    fault("the block's threads are at different barriers, on lines %d and %d", block.barrier_line, line);
  }
  block.barrier_line = line;
  block.arriving.held += predicate;
  block.arriving.threads++;
  if (block.arriving.threads == block.alive) release_barrier();
  run_next(&running.thread->stack_pointer);
  return block.released;
}

// finish_collective combines the values of the operation that a lane waits in, if all its lanes have come.
inline void finish_collective(uint32_t warp_index, uint32_t lane) {
  Warp& warp = running.block->warps[warp_index];
  const uint32_t lanes = warp.masks[lane] & warp.alive;
  if ((warp.waiting & lanes) != lanes) return;
  for (uint32_t other = 0; other < 32; other++) {
    const bool same = warp.masks[other] == warp.masks[lane] && warp.combines[other] == warp.combines[lane];
    if (lanes >> other & 1 && !same) return;  // That lane has another operation to finish first.
  }
  if (warp.combines[lane]) {
    warp.combines[lane](warp.exchange, lanes);
  } else {
    warp.barriers++;
  }
  warp.waiting &= ~lanes;
  wake_lanes(warp_index, lanes);
}

uint64_t collective(uint32_t mask, uint64_t value, uint32_t operand, Combine combine) {
  Thread& thread = *running.thread;
  Warp& warp = running.block->warps[thread.warp];
  if (!(mask >> thread.lane & 1)) fault("the lane is not in the mask %#x of its own warp operation", mask);
  warp.exchange.value[thread.lane] = value;
  warp.exchange.operand[thread.lane] = operand;
  warp.masks[thread.lane] = mask;
  warp.combines[thread.lane] = combine;
  warp.waiting |= 1u << thread.lane;
  finish_collective(thread.warp, thread.lane);
  run_next(&thread.stack_pointer);
  return warp.exchange.result[thread.lane];
}

void warp_barrier(uint32_t mask) { collective(mask, 0, 0, nullptr); }

void pause() {
  running.block->paused.push_back(running.thread);
  run_next(&running.thread->stack_pointer);
}

void fault(const char* format, ...) {
  char what[600], where[200];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(what, sizeof what, format, arguments);
  va_end(arguments);
  snprintf(where, sizeof where, "%s, block %u, thread %u: ", running.launch->kernel.name, blockIdx.x, threadIdx.x);
  running.fault = std::string(where) + what;
  running.block->ready.clear();
  run_next(&running.thread->stack_pointer);
  __builtin_unreachable();
}

// run_thread is at the bottom of each stack. As on a card, nothing waits for a thread that has ended.
inline void run_thread() {
  running.launch->kernel.call(running.parameters);
  Block& block = *running.block;
  Thread& thread = *running.thread;
  Warp& warp = block.warps[thread.warp];
  warp.alive &= ~(1u << thread.lane);
  for (uint32_t lane = 0; lane < 32 && warp.waiting != 0; lane++) {
    if (warp.waiting >> lane & 1) finish_collective(thread.warp, lane);
  }
  block.alive--;
  if (block.alive > 0 && block.arriving.threads == block.alive) release_barrier();
  run_next(&thread.stack_pointer);
}

inline void start_block(Block& block, uint32_t number) {
  running.block = &block;
  block.index = place_in(gridDim, number);
  block.alive = count_of(blockDim);
  block.arriving = {};
  block.ready.clear();
  block.paused.clear();
  for (uint32_t i = 0; i < block.alive; i++) {
    char* stack = block.stacks + i * StackBytes;
    // switch_stack pops six registers and returns into run_thread, which expects the alignment that follows a call.
    void** top = reinterpret_cast<void**>(stack + StackBytes);
    top[-2] = reinterpret_cast<void*>(run_thread);
    block.threads[i] = {top - 8, stack, place_in(blockDim, i), uint8_t(i / 32), uint8_t(i % 32)};
    Warp& warp = block.warps[i / 32];
    warp.alive = (uint64_t(2) << i % 32) - 1;
    warp.waiting = 0;
  }
  poison(dynamic_shared_begin, running.launch->shared_bytes);
  poison(static_shared_begin, static_shared_end - static_shared_begin);
  release_barrier();
}

inline void resume_block(Block& block) {
  running.block = &block;
  block.parked_static.copy(static_shared_begin, std::string::npos);
  block.parked_dynamic.copy(dynamic_shared_begin, std::string::npos);
  block.ready.swap(block.paused);
}

// run_blocks returns once all have ended, or with a fault.
inline void run_blocks() {
  constexpr uint32_t MostPauses = 20000;
  static std::vector<Block*> spare;
  std::vector<uint32_t> unstarted(count_of(gridDim));
  std::iota(unstarted.begin(), unstarted.end(), 0);
  std::shuffle(unstarted.begin(), unstarted.end(), running.random);
  std::deque<Block*> parked;
  uint32_t pauses = 0;
  while (running.fault.empty() && unstarted.size() + parked.size() > 0) {
    const bool has_room = !unstarted.empty() && parked.size() < running.launch->resident;
    if (has_room && (parked.empty() || running.random() >> 8 & 1)) {
      if (spare.empty()) spare.push_back(new Block);
      start_block(*spare.back(), unstarted.back());
      spare.pop_back();
      unstarted.pop_back();
    } else {
      resume_block(*parked.front());
      parked.pop_front();
    }
    Block& block = *running.block;
    blockIdx = block.index;
    run_next(&running.scheduler);
    pauses = block.alive == 0 ? 0 : pauses + 1;
    if (block.alive == 0 || !running.fault.empty()) {
      spare.push_back(&block);
      continue;
    }
    if (block.paused.empty() || pauses > MostPauses) {
      const std::string kernel = running.launch->kernel.name;
      running.fault = kernel + ", block " + std::to_string(blockIdx.x) + ": its threads wait for ever";
    }
    block.parked_static.assign(static_shared_begin, static_shared_end - static_shared_begin);
    block.parked_dynamic.assign(dynamic_shared_begin, running.launch->shared_bytes);
    parked.push_back(&block);
  }
  spare.insert(spare.end(), parked.begin(), parked.end());
}

// run_kernel returns the description of a fault, or nothing.
inline std::string run_kernel(const Launch& launch) {
  constexpr unsigned FlushToZero = 0x8040;
  running.launch = &launch;
  running.fault.clear();
  gridDim = launch.grid;
  blockDim = launch.block;
  char* next = running.parameter_bytes;
  for (size_t i = 0; i < launch.parameters.size(); i++) {
    running.parameters[i] = next;
    next += (launch.parameters[i].copy(next, MaxParameterBytes) + 15) / 16 * 16;
  }
  const unsigned mode = _mm_getcsr();
  _mm_setcsr(mode | FlushToZero);
  run_blocks();
  _mm_setcsr(mode);
  return running.fault;
}

char* dynamic_shared() { return dynamic_shared_begin; }
char* shared_base() { return dynamic_shared_begin; }

}  // namespace emulator
