#pragma once

#include <array>

#include "cpu/routines.h"
#include "runtime/sizes.h"

namespace ferrule::cpu {

// Shares out the fetching of a few ranges of memory among the panel products that come before their
// use, so that memory is busy while the vector units are.
class Fetcher {
 public:
  // `steps` is the depth of all those products together.
  explicit Fetcher(int64_t steps) : steps_(steps) {}

  // The start may be null, for nothing.
  void add(const float* start, int64_t floats) {
    if (start == nullptr || floats <= 0) return;
    ranges_.at(count_++) = {start, start + floats};
    floats_ += floats;
  }

  Lookahead next(int64_t depth) {
    if (current_ == count_) return {nullptr, 0};
    Range& range = ranges_[current_];
    const Lookahead ahead = {range.start, std::min(ceil_div(floats_, steps_) + 1,
                                                   ceil_div(range.end - range.start, depth))};
    const int64_t taken = std::min<int64_t>(ahead.width * depth, range.end - range.start);
    range.start += taken;
    current_ += range.start == range.end;
    return ahead;
  }

 private:
  struct Range {
    const float *start, *end;
  };

  std::array<Range, 3> ranges_;
  int count_ = 0, current_ = 0;
  int64_t steps_, floats_ = 0;
};

}  // namespace ferrule::cpu
