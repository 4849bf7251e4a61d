// Sliding windows over [batch, image..., channels], a thread for each run of the result's
// channels, so that a warp reads neighbouring channels of one pixel.
#pragma once

#include "cuda/device/view.h"
#include "scalar/arithmetic.h"
#include "scalar/casts.h"

namespace ferrule::cuda {

template <int kAxes>
struct Window {
  Point<kAxes> shape, strides, dilations, before;

  // Turns a place of the result into the pixel that a tap sees there; false if that is padding.
  bool find_pixel(Point<kAxes + 2>& at, Index tap, const Point<kAxes + 2>& image) const {
    const Point<kAxes> within = shape.position(tap);
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      at[1 + axis] = at[1 + axis] * strides[axis] + within[axis] * dilations[axis] - before[axis];
      inside &= at[1 + axis] >= 0 && at[1 + axis] < image[1 + axis];
    }
    return inside;
  }

  // The run of channels that a tap sees at a place of the result.
  template <int kRun, class Image, class T>
  Run<T, kRun> read(const Image& image, Point<kAxes + 2> at, Index tap, T padding) const {
    if (find_pixel(at, tap, image.shape)) return image.template read<T, kRun>(at);
    return Run<T, kRun>::of(padding);
  }
};

template <int kRun, int kAxes, class Result, class Image, class Combine>
void pool(Result result, Image image, Window<kAxes> window, Combine combine, float identity) {
  for_each_position<kRun>(result.shape, [&](Point<kAxes + 2> at) {
    auto totals = Run<float, kRun>::of(identity);
#pragma unroll 9
    for (Index tap = 0; tap < window.shape.count(); ++tap) {
      totals = mapped(combine, totals, window.template read<kRun>(image, at, tap, identity));
    }
    result.write(at, totals);
  });
}

// `weights` are [taps, channels]. `finish(sums, at)` is the fused epilogue, which stores them.
template <int kRun, int kAxes, class Image, class Weights, class Finish>
void depthwise(Point<kAxes + 2> shape, Image image, Weights weights, Window<kAxes> window,
               Finish finish) {
  for_each_position<kRun>(shape, [&](Point<kAxes + 2> at) {
    Run<float, kRun> sums = {};
#pragma unroll 9
    for (Index tap = 0; tap < window.shape.count(); ++tap) {
      sums = mapped([](float x, float weight, float sum) { return std::fma(x, weight, sum); },
                    window.template read<kRun>(image, at, tap, 0.0f),
                    weights.template read<float, kRun>({{tap, at[kAxes + 1]}}), sums);
    }
    finish(sums, at);
  });
}

// Adds what lands on a pixel, for each place along this axis that reaches it.
template <int kAxis, int kAxes, class T>
void add_taps(T& sum, const View<const T, 2 * kAxes + 2>& source, const Window<kAxes>& window,
              const Point<kAxes + 2>& pixel, Point<2 * kAxes + 2> from) {
  if constexpr (kAxis == kAxes) {
    sum = scalar::add(sum, source[from]);
  } else {
    const Index at = pixel[1 + kAxis] + window.before[kAxis];
    const Index stride = window.strides[kAxis], dilation = window.dilations[kAxis];
    if (at < 0) return;
    for (Index place = scalar::minimum(at / stride, source.shape[1 + kAxis] - 1); place >= 0;
         --place) {
      const Index reach = at - place * stride, tap = reach / dilation;
      if (tap >= window.shape[kAxis]) break;
      if (tap * dilation != reach) continue;
      from[1 + kAxis] = place;
      from[1 + kAxes + kAxis] = tap;
      add_taps<kAxis + 1>(sum, source, window, pixel, from);
    }
  }
}

// The second half of a transposed convolution. `source` is [batch, places..., window..., channels].
// Each pixel gathers its own taps, so there is no atomic and the order of every sum is fixed.
template <int kAxes, class T>
void overlap_add(View<T, kAxes + 2> result, View<const T, 2 * kAxes + 2> source,
                 Window<kAxes> window) {
  for_each_position(result.shape, [&](Point<kAxes + 2> pixel) {
    Point<2 * kAxes + 2> from = {{pixel[0]}};
    from[2 * kAxes + 1] = pixel[kAxes + 1];
    T sum = 0;
    add_taps<0>(sum, source, window, pixel, from);
    result[pixel] = sum;
  });
}

}  // namespace ferrule::cuda
