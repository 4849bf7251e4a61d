// What the executor knows of a kernel. It comes to a run in three steps, each done as seldom as can
// be: made from its attributes when the model is loaded, planned for each new set of sizes, and
// launched on memory in every run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/attributes.h"
#include "runtime/queue.h"
#include "runtime/sizes.h"
#include "runtime/thread_pool.h"
#include "scalar/random.h"

namespace ferrule {

struct Signature {
  std::vector<Layout> operands;  // results first, and at least one of those is not empty
  Dims parameters;               // numbers that, unlike attributes, may differ from run to run
  int threads;
};

// What makes one draw of random numbers differ from every other.
struct Randomness {
  uint64_t run;      // how many runs of this model came before
  uint64_t entropy;  // for ops that have no seed
  uint64_t draws = 0;

  // Names the stream of the next draw, by an op that has this seed, or -1 for none.
  uint64_t next_key(int64_t seed) {
    using scalar::random_bits;
    return random_bits(random_bits(random_bits(seed < 0 ? entropy : seed, 0), run), draws++);
  }
};

// The memory and the threads of one launch.
struct Frame {
  std::span<std::byte* const> data;  // the first element of each operand
  std::byte* scratch_start;
  int64_t scratch_stride;
  std::byte* workspace;  // shared by the threads; uninitialised, and aligned to kAlignment
  int threads;
  Randomness& randomness;
  Queue& queue;
  int site;  // for a fault that comes to light only after the launch has returned

  template <class T>
  T* operand(size_t index) const {
    return reinterpret_cast<T*>(data[index]);
  }

  std::byte* scratch(int thread) const { return scratch_start + thread * scratch_stride; }

  // Calls `body(begin, end, thread)` on ranges that cover [0, count). `cycles` guesses at the cost
  // of one item, so that work too small to be worth sharing stays on the caller's thread.
  template <class Body>
  void for_ranges(int64_t count, int64_t cycles, const Body& body) const {
    constexpr int64_t kCyclesPerTask = 4000, kTasksPerThread = 16;
    const int64_t worthwhile = saturating_multiply(count, cycles) / kCyclesPerTask;
    const int64_t tasks = std::min({worthwhile, count, threads * kTasksPerThread});
    if (threads == 1 || tasks <= 1) return body(int64_t{0}, count, 0);
    parallel_for(threads, tasks, [&](int64_t task, int thread) {
      body(count * task / tasks, count * (task + 1) / tasks, thread);
    });
  }
};

struct Launch {
  std::function<void(const Frame&)> run;  // may be called from several threads at once
  int64_t scratch_bytes = 0;              // for each thread
  int64_t workspace_bytes = 0;            // for all its threads together, and only while it runs
  std::string_view method = {};           // how the kernel has chosen to work, if it has a choice
  bool repeats = true;  // whether it does the same whenever it gets the same addresses
  std::span<const std::byte> stream = {};  // weights that its threads share out and read once
};

// A kernel outlives its launches. Its results never depend on the number of threads.
using Kernel = std::function<Launch(const Signature&)>;

// A device's way from what a program says of a kernel to the kernel.
using KernelLoader = std::function<Kernel(const std::string& name, const Attributes& attributes)>;

}  // namespace ferrule
