// Turns a segment and the values of its symbols into launches and an arena layout.
#pragma once

#include <memory>
#include <vector>

#include "runtime/segment.h"

namespace ferrule {

struct Plan {
  struct Placement {
    Dims shape;
    int64_t bytes = 0;
    int64_t offset = 0;  // in the arena, for a temporary
  };

  struct Address {
    int buffer;
    int64_t offset;  // in bytes
  };

  struct Step {
    Launch launch;
    std::vector<Address> operands;
    int64_t workspace_offset;  // in the arena
    int site;
  };

  Dims symbols;
  std::vector<Placement> buffers;
  std::vector<Step> steps;    // without the calls that have nothing to write
  int64_t arena_bytes = 0;    // of temporaries; each thread's scratch follows them
  int64_t scratch_bytes = 0;  // for each thread
};

// Throws RunError if a check fails or a size is absurd. Linear in the number of calls, times the
// number of temporaries that are live at once.
Plan make_plan(const Segment& segment, Dims symbols, int threads);

// A segment with the plans that were used last.
class PlannedSegment {
 public:
  explicit PlannedSegment(Segment segment) : segment_(std::move(segment)) {}

  const Segment& segment() const { return segment_; }

  // `threads` must be the same in every call.
  std::shared_ptr<const Plan> plan_for(const Dims& symbols, int threads) const;

 private:
  static constexpr size_t kMaxPlans = 16;

  Segment segment_;
  mutable std::vector<std::shared_ptr<const Plan>> plans_;  // the most recently used first
};

}  // namespace ferrule
