// How the methods for a product share it among threads. None of this changes the order of a sum.
#pragma once

#include "cpu/product.h"

namespace ferrule::cpu {

// How many threads a product repays, and how many tasks let them finish together even if one of
// them is slower. `columns` counts those of all groups, in whole panels.
struct Sharing {
  int threads;
  int64_t tasks;
};
Sharing plan_sharing(int64_t rows, int64_t columns, int64_t depth, int threads);

// Threads that share out rows each read all the weights, but find their rows in their own cache,
// where the layer before left them.
bool shares_rows(const GemmShape& shape);

// Whether a thread's equal share of the panels ends before this one, which it is unlikely to need.
constexpr bool ends_share(int64_t panel, int64_t panels, int threads) {
  return ceil_div(panel * threads, panels) * panels / threads == panel;
}

// A loop multiplies by the same weights again and again. If they are a little too many for the
// cache, each would be gone just before its next use. So every other time, the tasks go backwards.
bool turns_back(const float* weights);

// The task that is as far from the end of its thread's share as this one is from the start.
constexpr int64_t mirrored(int64_t task, int64_t tasks, int threads) {
  const int64_t thread = ((task + 1) * threads - 1) / tasks;
  return tasks * thread / threads + tasks * (thread + 1) / threads - 1 - task;
}

}  // namespace ferrule::cpu
