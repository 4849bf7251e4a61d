// Turns a segment and the values of its symbols into launches and a layout of the arena.
//
// A new plan is derived from the one that was used last. It shares that one's launch for each call
// whose signature is the same, and its layout for as long as the new sizes fit. So when a cache
// grows by a token, only the kernels that read it are planned again. A launch depends on nothing
// but its signature, so results never depend on which plans came before.
#pragma once

#include <memory>
#include <vector>

#include "runtime/arena.h"
#include "runtime/segment.h"

namespace ferrule {

struct Plan {
  Dims symbols;
  Dims slots;  // the value of each of the segment's size instructions

  std::vector<std::shared_ptr<const Launch>> launches;  // by call; null if it has nothing to write
  Dims
      operand_offsets;  // in bytes within their buffers, for the operands of one call after another
  Dims buffer_bytes;

  // The arena's blocks are the buffers, of which only temporaries take room, and then each call's
  // workspace. Each thread's scratch follows them all.
  Dims block_bytes;
  std::shared_ptr<const ArenaLayout> layout;
  int64_t scratch_bytes = 0;

  int workspace_block(size_t call) const { return static_cast<int>(buffer_bytes.size() + call); }
};

// A buffer that may take over the memory of an argument.
struct TakeOver {
  int buffer, argument;
};

// How much planning a segment's runs have taken.
struct PlanningCounts {
  int64_t plans = 0, layouts = 0, launches = 0;
};

// A segment, with its kernels and the plans that were used last. Any number of threads may use it
// at once.
class PlannedSegment {
 public:
  PlannedSegment(Segment segment, const KernelLoader& load);

  const Segment& segment() const { return segment_; }

  // The buffer of each operand, in the order of `Plan::operand_offsets`.
  std::span<const int> operand_buffers() const { return operand_buffers_; }

  // Where a call's operands start among those. The call may be one past the last.
  size_t first_operand(size_t call) const { return first_operands_[call]; }

  // Whether a call names only constants and the arena, and no memory that is one run's own.
  bool stays_put(size_t call) const;

  // The calls that have `takes_over` set, in order.
  std::span<const TakeOver> take_overs() const { return take_overs_; }

  // Throws RunError if a check fails or a size is absurd. `threads` must be the same in every call.
  std::shared_ptr<const Plan> plan_for(const Dims& symbols, int threads) const;

  // What an exact layout for these sizes takes on one thread. It leaves the kept plans alone.
  int64_t arena_bytes(Dims symbols) const;

  PlanningCounts counts() const;

  // Null before the first run.
  std::shared_ptr<const Plan> latest_plan() const;

 private:
  class Planner;

  // The slots that are not constants, and that a call's plan is made from.
  struct Dependencies {
    std::vector<Slot> signature;  // its operands' shapes and strides, and its parameters
    std::vector<Slot> placement;  // its operands' offsets, and their buffers' shapes
  };

  static constexpr size_t kMaxPlans = 16;

  Segment segment_;
  std::vector<Kernel> kernels_;  // by call
  std::vector<int> operand_buffers_;
  std::vector<size_t> first_operands_ = {0};
  std::vector<TakeOver> take_overs_;
  std::vector<Dependencies> dependencies_;  // by call
  std::vector<LifetimeEvent> lifetimes_;

  // Under `shared_state_mutex`.
  mutable std::vector<std::shared_ptr<const Plan>> plans_;  // the most recently used first
  mutable PlanningCounts counts_;
};

// A segment's calls from `begin` up to `end`.
struct CallRange {
  size_t begin, end;
};

// One run of a segment, as its queue is given it.
struct Work {
  const PlannedSegment& segment;
  const std::shared_ptr<const Plan>& plan;
  const std::byte* arena;
  std::span<std::byte* const> addresses;  // where each buffer starts
  FunctionRef<void(CallRange)> launch;

  void launch_all() const { launch({0, plan->launches.size()}); }
};

}  // namespace ferrule
