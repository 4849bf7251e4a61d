#pragma once

#include <list>
#include <span>
#include <vector>

#include "cuda/api/driver.h"
#include "runtime/planner.h"

namespace ferrule::cuda {

// Turns a plan that recurs on one stream into a CUDA graph, which takes one launch instead of one
// for each kernel.
//
// A graph has its addresses built in, so it is kept under them as well as under its plan. Pools
// hand a steady workload the same few addresses, so its inputs and results need no staging copy.
// The first launch is never captured, which lets the libraries finish setting themselves up.
class Replays {
 public:
  void submit(const Driver& driver, void* stream, const std::shared_ptr<const Plan>& plan,
              std::span<std::byte* const> addresses, FunctionRef<void()> launch);

 private:
  static constexpr size_t kMaxEntries = 64;

  struct Entry {
    std::shared_ptr<const Plan> plan;
    std::vector<std::byte*> addresses;
    Handle graph;
    int attempts = 0;
  };

  std::list<Entry> entries_;  // the most recently used first
};

}  // namespace ferrule::cuda
