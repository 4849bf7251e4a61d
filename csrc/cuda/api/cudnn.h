// From cudnn.h, of version 9.
#pragma once

#include <cstddef>

#include "cuda/api/library.h"

namespace ferrule::cuda {

constexpr int CUDNN_CONVOLUTION_FWD_ALGO_COUNT = 8;
constexpr int CUDNN_CONVOLUTION_FWD_ALGO_GEMM = 2;
constexpr int CUDNN_CROSS_CORRELATION = 1;
constexpr int CUDNN_DATA_BFLOAT16 = 9;
constexpr int CUDNN_DATA_FLOAT = 0;
constexpr int CUDNN_DATA_HALF = 2;
constexpr int CUDNN_FMA_MATH = 3;
constexpr int CUDNN_STATUS_BAD_PARAM = 2000;
constexpr int CUDNN_STATUS_NOT_SUPPORTED = 3000;
constexpr int CUDNN_TENSOR_NHWC = 1;
constexpr int CUDNN_TENSOR_OP_MATH = 1;

struct cudnnConvolutionFwdAlgoPerf_t {
  int algo;
  int status;
  float time;
  size_t memory;
  int determinism;
  int mathType;
  int reserved[3];
};

struct Cudnn : Checked<Cudnn> {
  explicit Cudnn(const std::string& path) : library("cuDNN", path) {}

  [[noreturn]] void fail(const char* function, int status) const;

  Library library;
  Function<size_t()> version{library, "cudnnGetVersion"};
  Function<const char*(int)> error_string{library, "cudnnGetErrorString"};
  Function<int(void**)> create{library, "cudnnCreate"};
  Function<int(void*)> destroy{library, "cudnnDestroy"};
  Function<int(void*, void*)> set_stream{library, "cudnnSetStream"};

  Function<int(void**)> create_tensor{library, "cudnnCreateTensorDescriptor"};
  Function<int(void*)> destroy_tensor{library, "cudnnDestroyTensorDescriptor"};
  Function<int(void*, int, int, const int*, const int*)> set_tensor{library,
                                                                    "cudnnSetTensorNdDescriptor"};
  Function<int(void**)> create_filter{library, "cudnnCreateFilterDescriptor"};
  Function<int(void*)> destroy_filter{library, "cudnnDestroyFilterDescriptor"};
  Function<int(void*, int, int, int, const int*)> set_filter{library, "cudnnSetFilterNdDescriptor"};
  Function<int(void**)> create_convolution{library, "cudnnCreateConvolutionDescriptor"};
  Function<int(void*)> destroy_convolution{library, "cudnnDestroyConvolutionDescriptor"};
  Function<int(void*, int, const int*, const int*, const int*, int, int)> set_convolution{
      library, "cudnnSetConvolutionNdDescriptor"};
  Function<int(void*, int)> set_groups{library, "cudnnSetConvolutionGroupCount"};
  Function<int(void*, int)> set_math{library, "cudnnSetConvolutionMathType"};

  Function<int(void*, void*, void*, void*, void*, int, int*, cudnnConvolutionFwdAlgoPerf_t*)>
      heuristic{library, "cudnnGetConvolutionForwardAlgorithm_v7"};
  Function<int(void*, void*, void*, void*, void*, int, size_t*)> workspace_size{
      library, "cudnnGetConvolutionForwardWorkspaceSize"};
  Function<int(void*, const void*, void*, const void*, void*, const void*, void*, int, void*,
               size_t, const void*, void*, void*)>
      convolve{library, "cudnnConvolutionForward"};
};

}  // namespace ferrule::cuda
