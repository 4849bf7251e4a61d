// cuDNN's forward convolution, through its legacy interface.
#include <cudnn.h>

#include <array>

#include "operands.h"
#include "streams.h"

namespace standin {
namespace {

constexpr int bad = CUDNN_STATUS_BAD_PARAM;
constexpr int unsupported = CUDNN_STATUS_NOT_SUPPORTED;

// Depth, height and width. A problem in two dimensions has a depth of 1.
using Spatial = std::array<int64_t, 3>;

struct Context {
  int device;
  cudaStream_t stream = nullptr;
};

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

auto& contexts = immortal<Handles<cudnnHandle_t, Context>>("cudnn_handle", bad);
auto& tensors = immortal<Handles<cudnnTensorDescriptor_t, Tensor>>("descriptor", bad);
auto& filters = immortal<Handles<cudnnFilterDescriptor_t, Filter>>("descriptor", bad);
auto& convolutions =
    immortal<Handles<cudnnConvolutionDescriptor_t, Convolution>>("descriptor", bad);

template <class T>
Spatial spatial(const T* values, size_t count, int64_t absent) {
  Spatial result = {absent, absent, absent};
  std::copy_n(values, count, result.end() - count);
  return result;
}

Spatial extent(const Tensor& tensor) {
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

std::vector<int64_t> packed_strides(const std::vector<int64_t>& sizes, bool channels_last) {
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

bool Tensor::packed(bool channels_last) const {
  const auto expected = packed_strides(sizes, channels_last);
  return strides[0] >= expected[0] &&
         std::equal(strides.begin() + 1, strides.end(), expected.begin() + 1);
}

Element element_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_FLOAT) return Element::float32;
  if (type == CUDNN_DATA_HALF) return Element::float16;
  require(type == CUDNN_DATA_BFLOAT16, unsupported, "the stand-in lacks the type %d", type);
  return Element::bfloat16;
}

std::vector<int64_t> positive(const char* what, const int* values, int count) {
  require(count >= 4 && count <= 5, bad, "a convolution's operands have 4 or 5 axes, not %d",
          count);
  require(*std::min_element(values, values + count) > 0, bad, "%s must be positive", what);
  return {values, values + count};
}

Context& current(cudnnHandle_t handle) {
  require(contexts[handle].device == current_device(), bad, "the handle is of another device");
  return contexts[handle];
}

struct Problem {
  Tensor x;
  Filter w;
  Convolution convolution;
  Tensor y;

  Problem(cudnnTensorDescriptor_t input, cudnnFilterDescriptor_t filter,
          cudnnConvolutionDescriptor_t operation, cudnnTensorDescriptor_t output)
      : x(tensors[input]),
        w(filters[filter]),
        convolution(convolutions[operation]),
        y(tensors[output]) {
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

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return CUDNN_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t) { return "see the stand-in's violations"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return call<cudnnStatus_t>([&] {
    forbid_while_capturing();
    *handle = contexts.add({current_device()});
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return call<cudnnStatus_t>([&] {
    forbid_while_capturing();
    contexts.remove(handle);
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call<cudnnStatus_t>([&] {
    current_stream(stream);
    current(handle).stream = stream;
  });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* handle) {
  return call<cudnnStatus_t>([&] { *handle = tensors.add({}); });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t handle) {
  return call<cudnnStatus_t>([&] { tensors.remove(handle); });
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t handle, cudnnDataType_t type,
                                         int rank, const int sizes[], const int strides[]) {
  return call<cudnnStatus_t>([&] {
    tensors[handle] = {element_of(type), positive("sizes", sizes, rank),
                       positive("strides", strides, rank)};
    require(tensors[handle].span() <= INT32_MAX, unsupported, "the tensor is too large");
  });
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* handle) {
  return call<cudnnStatus_t>([&] { *handle = filters.add({}); });
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t handle) {
  return call<cudnnStatus_t>([&] { filters.remove(handle); });
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t handle, cudnnDataType_t type,
                                         cudnnTensorFormat_t order, int rank, const int given[]) {
  return call<cudnnStatus_t>([&] {
    const bool channels_last = order == CUDNN_TENSOR_NHWC;
    require(channels_last || order == CUDNN_TENSOR_NCHW, bad, "the stand-in lacks format %d",
            order);
    const auto sizes = positive("sizes", given, rank);
    filters[handle] = {{element_of(type), sizes, packed_strides(sizes, channels_last)},
                       channels_last};
  });
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* handle) {
  return call<cudnnStatus_t>([&] { *handle = convolutions.add({}); });
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t handle) {
  return call<cudnnStatus_t>([&] { convolutions.remove(handle); });
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t handle, int rank,
                                              const int padding[], const int strides[],
                                              const int dilations[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  return call<cudnnStatus_t>([&] {
    require(rank == 2 || rank == 3, unsupported, "a convolution in %d dimensions", rank);
    require(mode == CUDNN_CROSS_CORRELATION && compute == CUDNN_DATA_FLOAT, unsupported,
            "the stand-in has only cross-correlation, computed in float32");
    Convolution& convolution = convolutions[handle];
    convolution.rank = rank;
    convolution.padding = spatial(padding, rank, 0);
    convolution.strides = spatial(strides, rank, 1);
    convolution.dilations = spatial(dilations, rank, 1);
    require(std::ranges::min(convolution.padding) >= 0 &&
                std::ranges::min(convolution.strides) > 0 &&
                std::ranges::min(convolution.dilations) > 0,
            bad, "a padding is negative, or a stride or dilation not positive");
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t handle, int groups) {
  return call<cudnnStatus_t>([&] {
    require(groups >= 1, bad, "%d groups", groups);
    convolutions[handle].groups = groups;
  });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t handle,
                                          cudnnMathType_t math) {
  return call<cudnnStatus_t>([&] {
    require(math == CUDNN_DEFAULT_MATH || math == CUDNN_TENSOR_OP_MATH || math == CUDNN_FMA_MATH,
            bad, "the stand-in lacks math type %d", math);
    convolutions[handle].math = math;
  });
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y, int wanted, int* found,
    cudnnConvolutionFwdAlgoPerf_t* results) {
  return call<cudnnStatus_t>([&] {
    current(handle);
    const Problem problem(x, w, convolution, y);
    require(wanted >= 1, bad, "no result is wanted");
    ++counter("cudnn_heuristics");
    *found = std::min<int>(wanted, CUDNN_CONVOLUTION_FWD_ALGO_COUNT);
    for (int rank = 0; rank < *found; ++rank) {
      // Algorithm 1 leads and 0 follows. The others are listed, as failures.
      const auto algorithm = static_cast<cudnnConvolutionFwdAlgo_t>(rank < 2 ? 1 - rank : rank);
      const bool usable = rank < 2 && !setting("no_heuristics");
      results[rank] = {algorithm,
                       usable ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
                       -1,
                       usable ? problem.workspace_bytes(algorithm) : 0,
                       CUDNN_DETERMINISTIC,
                       problem.convolution.math,
                       {}};
    }
  });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return call<cudnnStatus_t>([&] {
    current(handle);
    *bytes = Problem(x, w, convolution, y).workspace_bytes(algorithm);
  });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x_layout, const void* x,
                                      cudnnFilterDescriptor_t w_layout, const void* w,
                                      cudnnConvolutionDescriptor_t convolution,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t workspace_bytes, const void* beta,
                                      cudnnTensorDescriptor_t y_layout, void* y) {
  return call<cudnnStatus_t>([&] {
    Stream& stream = current_stream(current(handle).stream);
    const Problem problem(x_layout, w_layout, convolution, y_layout);
    const Forward forward{problem,
                          host_scalar(alpha, bad),
                          host_scalar(beta, bad),
                          problem.x.operand("x", x),
                          problem.w.operand("w", w),
                          problem.y.operand("y", y),
                          {workspace, workspace_bytes}};
    // The library is asked for an algorithm without the pointers, and may count on this.
    for (const Operand& operand : {forward.x, forward.w, forward.y})
      operand.require_aligned(16, bad);
    forward.y.require_apart(forward.x, bad);
    forward.y.require_apart(forward.w, bad);
    forward.workspace.require_fit(problem.workspace_bytes(algorithm),
                                  {forward.x, forward.w, forward.y}, bad);
    if (setting("decline_launches")) throw Error{unsupported, {}};
    submit(stream, {"cudnnConvolutionForward", forward});
    ++counter("convolutions");
    ++counter(format("convolutions_%s", problem.tf32() ? "tf32" : name_of(problem.x.element)));
  });
}
}

}  // namespace standin
