// What cuDNN's forward convolution computes, and which problems it takes.
#pragma once

#include <cudnn.h>

#include <array>

#include "operands.h"

namespace standin::cudnn {

constexpr int bad = CUDNN_STATUS_BAD_PARAM;
constexpr int unsupported = CUDNN_STATUS_NOT_SUPPORTED;

// Depth, height and width. A problem in two dimensions has a depth of 1.
using Spatial = std::array<int64_t, 3>;

// Also a filter, whose first two axes are the output and the input channels.
struct Tensor {
  Element element = {};
  std::vector<int64_t> sizes = {};
  std::vector<int64_t> strides = {};

  // Whether the axes after the first are packed, with the channels first or last.
  bool packed(bool channels_last) const;

  int64_t offset(int64_t first, int64_t channel, const Spatial& at) const {
    int64_t total = first * strides[0] + channel * strides[1];
    for (size_t axis = 2; axis < sizes.size(); ++axis) {
      total += at[axis + 3 - sizes.size()] * strides[axis];
    }
    return total;
  }

  int64_t span() const {
    int64_t last = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
    return last + 1;
  }

  Operand operand(const char* name, const void* data) const {
    return {name, data, element, static_cast<size_t>(span())};
  }
};

struct Filter : Tensor {
  bool channels_last = false;
};

struct Convolution {
  size_t rank = 0;
  Spatial padding = {}, strides = {}, dilations = {};
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

template <class T>
Spatial spatial(const T* values, size_t count, int64_t absent) {
  Spatial result = {absent, absent, absent};
  std::copy_n(values, count, result.end() - count);
  return result;
}

inline Spatial extent(const Tensor& tensor) {
  return spatial(&tensor.sizes[2], tensor.sizes.size() - 2, 1);
}

template <class Visit>
void for_each_point(const Spatial& extent, Visit visit) {
  for (int64_t z = 0; z < extent[0]; ++z) {
    for (int64_t y = 0; y < extent[1]; ++y) {
      for (int64_t x = 0; x < extent[2]; ++x) visit(Spatial{z, y, x});
    }
  }
}

inline std::vector<int64_t> packed_strides(const std::vector<int64_t>& sizes, bool channels_last) {
  std::vector<int64_t> strides(sizes.size());
  int64_t stride = channels_last ? sizes[1] : 1;
  for (size_t axis = sizes.size() - 1; axis >= 2; --axis) {
    strides[axis] = stride;
    stride *= sizes[axis];
  }
  strides[1] = channels_last ? 1 : stride;
  strides[0] = channels_last ? stride : stride * sizes[1];
  return strides;
}

inline bool Tensor::packed(bool channels_last) const {
  const auto expected = packed_strides(sizes, channels_last);
  return strides[0] >= expected[0] &&
         std::equal(strides.begin() + 1, strides.end(), expected.begin() + 1);
}

struct Problem {
  Tensor x;
  Filter w;
  Convolution convolution;
  Tensor y;

  void check() const {
    const size_t rank = convolution.rank + 2;
    require(x.sizes.size() == rank && w.sizes.size() == rank && y.sizes.size() == rank, bad,
            "the descriptors differ in rank, or one is not set");
    require(x.element == w.element && x.element == y.element, bad, "the types differ");
    require(x.sizes[0] == y.sizes[0], bad, "x and y differ in batch size");
    require(x.sizes[1] == w.sizes[1] * convolution.groups && y.sizes[1] == w.sizes[0] &&
                w.sizes[0] % convolution.groups == 0,
            bad, "a filter of %ld x %ld in %d groups does not take %ld channels to %ld", w.sizes[0],
            w.sizes[1], convolution.groups, x.sizes[1], y.sizes[1]);
    require(x.packed(w.channels_last) && y.packed(w.channels_last), unsupported,
            "x and y are not packed in the filter's format");
    for (int axis = 0; axis < 3; ++axis) check_extent(axis);
  }

  void check_extent(int axis) const {
    const int64_t window = (extent(w)[axis] - 1) * convolution.dilations[axis] + 1;
    const int64_t slack = extent(x)[axis] + 2 * convolution.padding[axis] - window;
    require(slack >= 0, bad, "the window is larger than the padded input");
    const int64_t expected = slack / convolution.strides[axis] + 1;
    require(extent(y)[axis] == expected, bad, "y has a size of %ld where the convolution gives %ld",
            extent(y)[axis], expected);
  }

  // Every math type but one lets the library use TF32.
  bool tf32() const { return x.element == Element::float32 && convolution.math != CUDNN_FMA_MATH; }

  size_t workspace_bytes(cudnnConvolutionFwdAlgo_t algorithm) const {
    if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM) return 1000 + y.sizes[1];
    if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM) return 0;
    throw Error{unsupported, {}};
  }
};

struct Forward {
  Problem problem;
  float alpha, beta;
  Operand x, w, y;
  Workspace workspace;

  float factor(const Operand& operand, int64_t offset) const {
    return problem.tf32() ? round_to_tf32(operand.load(offset)) : operand.load(offset);
  }

  std::vector<float> pack_weights() const {
    std::vector<float> weights;
    for (int64_t output = 0; output < problem.w.sizes[0]; ++output) {
      for_each_point(extent(problem.w), [&](const Spatial& tap) {
        const int64_t first = problem.w.offset(output, 0, tap);
        for (int64_t channel = 0; channel < problem.w.sizes[1]; ++channel) {
          weights.push_back(factor(w, first + channel * problem.w.strides[1]));
        }
      });
    }
    return weights;
  }

  void pack_window(int64_t image, int64_t group, const Spatial& point, float* window) const {
    const Convolution& convolution = problem.convolution;
    const int64_t channels = problem.w.sizes[1];
    const Spatial bounds = extent(problem.x);
    for_each_point(extent(problem.w), [&](const Spatial& tap) {
      Spatial at;
      bool inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        at[axis] = point[axis] * convolution.strides[axis] - convolution.padding[axis] +
                   tap[axis] * convolution.dilations[axis];
        inside &= at[axis] >= 0 && at[axis] < bounds[axis];
      }
      const int64_t first = problem.x.offset(image, group * channels, at);
      for (int64_t channel = 0; channel < channels; ++channel) {
        *window++ = inside ? factor(x, first + channel * problem.x.strides[1]) : 0;
      }
    });
  }

  void convolve(int64_t image, int64_t group, const std::vector<float>& weights) const {
    const int64_t outputs = problem.w.sizes[0] / problem.convolution.groups;
    std::vector<float> window(problem.w.strides[0]);
    for_each_point(extent(problem.y), [&](const Spatial& point) {
      pack_window(image, group, point, window.data());
      for (int64_t output = group * outputs; output < (group + 1) * outputs; ++output) {
        const int64_t offset = problem.y.offset(image, output, point);
        const float sum = dot(window.data(), &weights[output * window.size()], window.size());
        y.store(offset, beta == 0 ? alpha * sum : alpha * sum + beta * y.load(offset));
      }
    });
  }

  void operator()() const {
    x.open(Use::read);
    w.open(Use::read);
    y.open(Use::write);
    workspace.scribble();
    const std::vector<float> weights = pack_weights();
    for (int64_t image = 0; image < problem.x.sizes[0]; ++image) {
      for (int group = 0; group < problem.convolution.groups; ++group) {
        convolve(image, group, weights);
      }
    }
  }
};

}  // namespace standin::cudnn
