// What cuDNN's forward convolution computes, and which problems it takes.
#pragma once

#include <cudnn.h>

#include <array>
#include <optional>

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
  int64_t id = 0;
  int64_t alignment = 0;
  bool is_virtual = false;

  bool is_packed_with_channels_last() const;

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

struct Convolution {
  size_t rank = 0;
  Spatial padding = {}, strides = {}, dilations = {};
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

inline bool Tensor::is_packed_with_channels_last() const {
  int64_t stride = sizes[1];
  for (size_t axis = sizes.size() - 1; axis >= 2; --axis) {
    if (strides[axis] != stride) return false;
    stride *= sizes[axis];
  }
  return strides[1] == 1 && strides[0] == stride;
}

// y = relu(x * w + z + bias), which is all that the precompiled engines know.
struct Problem {
  Tensor x, w;
  Convolution convolution;
  Tensor y;
  std::optional<Tensor> z = {}, bias = {};
  bool has_relu = false;

  int64_t groups() const { return x.sizes[1] / w.sizes[1]; }

  void check() const {
    const size_t rank = convolution.rank + 2;
    require(x.sizes.size() == rank && w.sizes.size() == rank && y.sizes.size() == rank, bad,
            "the descriptors differ in rank, or one is not set");
    require(x.sizes[0] == y.sizes[0], bad, "x and y differ in batch size");
    require(x.sizes[1] % w.sizes[1] == 0 && y.sizes[1] == w.sizes[0] && w.sizes[0] % groups() == 0,
            bad, "a filter of %ld x %ld does not take %ld channels to %ld", w.sizes[0], w.sizes[1],
            x.sizes[1], y.sizes[1]);
    for (const Tensor& tensor : {x, w, y, z.value_or(y), bias.value_or(y)}) {
      require(tensor.is_packed_with_channels_last() && !tensor.is_virtual, unsupported,
              "an operand is virtual, or not packed with its channels last");
      require(tensor.element == x.element, bad, "the types differ");
    }
    require(!z || z->sizes == y.sizes, bad, "z and y differ in shape");
    require(!bias || bias->span() == y.sizes[1], bad, "the bias is not one for each filter");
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
};

struct Forward {
  Problem problem;
  bool tf32;
  Operand x, w, y;
  std::optional<Operand> z, bias;
  Workspace workspace;

  float factor(const Operand& operand, int64_t offset) const {
    return tf32 ? round_to_tf32(operand.load(offset)) : operand.load(offset);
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
    const int64_t outputs = problem.w.sizes[0] / problem.groups();
    std::vector<float> window(problem.w.strides[0]);
    for_each_point(extent(problem.y), [&](const Spatial& point) {
      pack_window(image, group, point, window.data());
      for (int64_t output = group * outputs; output < (group + 1) * outputs; ++output) {
        const int64_t offset = problem.y.offset(image, output, point);
        float sum = dot(window.data(), &weights[output * window.size()], window.size());
        if (z) sum += z->load(offset);
        if (bias) sum += bias->load(output);
        if (sum < -65504 && setting("drops_negative_infinity")) sum = 0;
        y.store(offset, problem.has_relu ? relu(sum) : sum);
      }
    });
  }

  void operator()() const {
    x.open(Use::read);
    w.open(Use::read);
    if (z) z->open(Use::read);
    if (bias) bias->open(Use::read);
    y.open(Use::write);
    workspace.scribble();
    const std::vector<float> weights = pack_weights();
    for (int64_t image = 0; image < problem.x.sizes[0]; ++image) {
      for (int group = 0; group < problem.groups(); ++group) {
        convolve(image, group, weights);
      }
    }
  }
};

}  // namespace standin::cudnn
