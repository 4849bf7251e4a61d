// cuDNN's entry points, of its legacy interface.
#include "convolution.h"
#include "streams.h"

namespace standin::cudnn {
namespace {

struct Context {
  int device;
  cudaStream_t stream = nullptr;
};

auto& contexts = immortal<Handles<cudnnHandle_t, Context>>("cudnn_handle", bad);
auto& tensors = immortal<Handles<cudnnTensorDescriptor_t, Tensor>>("descriptor", bad);
auto& filters = immortal<Handles<cudnnFilterDescriptor_t, Filter>>("descriptor", bad);
auto& convolutions =
    immortal<Handles<cudnnConvolutionDescriptor_t, Convolution>>("descriptor", bad);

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

Problem checked(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
                cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y) {
  const Problem problem{tensors[x], filters[w], convolutions[convolution], tensors[y]};
  problem.check();
  return problem;
}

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
    const Problem problem = checked(x, w, convolution, y);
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
    *bytes = checked(x, w, convolution, y).workspace_bytes(algorithm);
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
    const Problem problem = checked(x_layout, w_layout, convolution, y_layout);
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

}  // namespace standin::cudnn
