// The right matrix of a paired product, balanced and packed.
//
// Each weight is the number in its panel, times a scale for its step of the depth, times one for
// its column. Scales are powers of two, or 0, so nothing is lost. They are chosen to bring the mean
// magnitude of every row and column near 1.
//
// The layout is in rows of kPairedWidth floats: first the depth's scales, and then for each panel
// an even number of rows and a PanelEnd. Zeros pad the depth and the columns.
#pragma once

#include "cpu/block_copy.h"
#include "cpu/paired/routines.h"
#include "runtime/sizes.h"

namespace ferrule::cpu {

class PairedLayout {
 public:
  PairedLayout(int64_t depth, int64_t columns)
      : depth_(round_up(depth, 2)), panels_(ceil_div(columns, kPairedWidth)) {}

  int64_t depth() const { return depth_; }
  int64_t panels() const { return panels_; }

  // In floats. Where the panel after the last would start is the size of the whole.
  int64_t start_of(int64_t panel) const {
    constexpr int64_t kEndFloats = sizeof(PanelEnd) / sizeof(float);
    return round_up(depth_, kPairedWidth) + panel * (depth_ * kPairedWidth + kEndFloats);
  }
  int64_t end_of(int64_t panel) const { return start_of(panel) + depth_ * kPairedWidth; }

 private:
  int64_t depth_, panels_;
};

struct StridedMatrix {
  const float* data;
  int64_t segments, depth, columns;
  int64_t segment_step;
  Steps steps;
};

// False, with nothing of use in `packed`, unless the matrix is dense and even, as trained weights
// are. A paired sum's error is spread over all its terms, so a weight of 0 would not quite shut its
// input out, as a mask must. Whole rows and columns of 0 do. Nor may two columns be alike, since
// their sums would be rounded differently, and no longer tie.
bool pack_paired(const PairedRoutines& routines, const StridedMatrix& matrix, float* packed,
                 int threads);

}  // namespace ferrule::cpu
