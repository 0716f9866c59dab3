// Streams, events and graphs. Work runs as late as CUDA allows: only when something waits for it. So a host that reads
// a result without waiting finds poison, and a stream that does not wait for another finds that one's work undone.
#pragma once

#include <functional>

#include "checks.h"

namespace emulator {

// Queue is work in order. A graph's queues keep their work, to run it again.
struct Queue {
  std::deque<std::function<void()>> work;
  size_t enqueued = 0, done = 0;
  bool replays = false;

  void add(std::function<void()> task) {
    work.push_back(std::move(task));
    enqueued++;
  }

  void run_until(size_t position) {
    while (done < position) {
      done++;
      if (replays) {
        work[done - 1]();
        continue;
      }
      const std::function<void()> task = std::move(work.front());
      work.pop_front();
      task();
    }
  }

  void drain() { run_until(enqueued); }
};

// Graph has a queue for each stream that took part in its capture. The first is that of the stream that began it.
struct Graph {
  std::deque<Queue> branches;
  bool spoiled = false, ended = false;

  Queue* add_branch() {
    branches.emplace_back().replays = true;
    return &branches.back();
  }

  // replay reports whether the first branch waited for all the others, as CUDA demands.
  bool replay() {
    for (Queue& branch : branches) branch.done = 0;
    branches.front().drain();
    return std::all_of(branches.begin(), branches.end(), [](const Queue& branch) { return branch.done == branch.enqueued; });
  }
};

struct Stream {
  int card;
  Queue own;
  // While the stream is being captured, its work goes to a branch of this graph.
  Graph* capture = nullptr;
  Queue* branch = nullptr;

  Queue& queue() { return capture ? *branch : own; }
};

// Event is a place in a queue.
struct Event {
  Queue* queue = nullptr;
  size_t position = 0;
  Graph* capture = nullptr;

  bool reached() const { return !queue || queue->done >= position; }
  void await() const {
    if (queue) queue->run_until(position);
  }
};

}  // namespace emulator
