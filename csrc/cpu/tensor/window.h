// Which pixels each place of a sliding window sees, as pointers for a RowTable.
#pragma once

#include <vector>

#include "runtime/kernel.h"

namespace ferrule::cpu {

// How many of `count` positions, which are `step` apart from 0 on, lie before `end`.
constexpr int64_t positions_before(int64_t end, int64_t step, int64_t count) {
  return std::min(ceil_div(std::max<int64_t>(end, 0), step), count);
}

// Line `y` of a result sees `extent` lines of the image, from `y * stride - before` on.
struct Reach {
  int64_t stride = 1, before = 0, extent = 1;
};

// Operand 0 is the result, [batch, places..., channels], and operand 1 the image, with its channels
// last and dense. The attributes are strides and dilations; the parameters are the window's shape,
// then the padding before each axis. With `skips_padding` the weights are finite, so a tap that
// sees only zeros may be left out.
class Window {
 public:
  struct Axis {
    int64_t places, width, stride, dilation, before;
    int64_t size, step;  // of the image, in pixels and in bytes
  };

  // Taps that fall on padding see `fill` in every channel.
  Window(const Attributes& attributes, const Signature& signature, float fill);

  const std::vector<Axis>& axes() const { return axes_; }
  int64_t batch_step() const { return batch_step_; }
  const void* padding() const { return padding_.data(); }
  const void* skippable() const { return skips_padding_ ? padding() : nullptr; }  // or none
  int64_t taps() const { return taps_; }
  int64_t places() const { return places_; }  // over the whole batch
  Reach reach() const;                        // along the first axis

  // About what share of the taps sees a pixel from one of so many neighbouring places.
  double density(int64_t neighbours) const;

  // Fills `pointers[tap * count + i]` for the places from `place` on.
  void locate(const std::byte* image, int64_t place, int64_t count, const void** pointers) const;

  // The window with each pixel of the padded last axis as a place that sees only itself there.
  Window by_pixels() const;

 private:
  void locate_line(const std::byte* image, int64_t line, int64_t first, int64_t count,
                   int64_t table_stride, const void** pointers) const;

  std::vector<Axis> axes_;
  int64_t batch_step_, taps_ = 1, places_;
  std::vector<float> padding_;
  bool skips_padding_;
  bool is_pointwise_ = true;  // each place sees its own pixel alone, and those are evenly spaced
};

}  // namespace ferrule::cpu
