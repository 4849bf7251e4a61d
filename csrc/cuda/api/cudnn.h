// From cudnn.h, of version 9: its graph API.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/api/library.h"

namespace ferrule::cuda {

constexpr int CUDNN_ATTR_CONVOLUTION_COMP_TYPE = 100;
constexpr int CUDNN_ATTR_CONVOLUTION_CONV_MODE = 101;
constexpr int CUDNN_ATTR_CONVOLUTION_DILATIONS = 102;
constexpr int CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES = 103;
constexpr int CUDNN_ATTR_CONVOLUTION_POST_PADDINGS = 104;
constexpr int CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS = 105;
constexpr int CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS = 106;
constexpr int CUDNN_ATTR_ENGINECFG_ENGINE = 300;
constexpr int CUDNN_ATTR_ENGINEHEUR_MODE = 200;
constexpr int CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH = 201;
constexpr int CUDNN_ATTR_ENGINEHEUR_RESULTS = 202;
constexpr int CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE = 1305;
constexpr int CUDNN_ATTR_ENGINE_NUMERICAL_NOTE = 1303;
constexpr int CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401;
constexpr int CUDNN_ATTR_EXECUTION_PLAN_HANDLE = 400;
constexpr int CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402;
constexpr int CUDNN_ATTR_OPERATIONGRAPH_HANDLE = 800;
constexpr int CUDNN_ATTR_OPERATIONGRAPH_OPS = 801;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA = 700;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA = 701;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W = 703;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X = 704;
constexpr int CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y = 705;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_BDESC = 752;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR = 750;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_XDESC = 751;
constexpr int CUDNN_ATTR_OPERATION_POINTWISE_YDESC = 753;
constexpr int CUDNN_ATTR_POINTWISE_MATH_PREC = 1;
constexpr int CUDNN_ATTR_POINTWISE_MODE = 0;
constexpr int CUDNN_ATTR_POINTWISE_NAN_PROPAGATION = 2;
constexpr int CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 900;
constexpr int CUDNN_ATTR_TENSOR_DATA_TYPE = 901;
constexpr int CUDNN_ATTR_TENSOR_DIMENSIONS = 902;
constexpr int CUDNN_ATTR_TENSOR_IS_VIRTUAL = 907;
constexpr int CUDNN_ATTR_TENSOR_STRIDES = 903;
constexpr int CUDNN_ATTR_TENSOR_UNIQUE_ID = 906;
constexpr int CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001;
constexpr int CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000;
constexpr int CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003;
constexpr int CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR = 1;
constexpr int CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3;
constexpr int CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4;
constexpr int CUDNN_BACKEND_ENGINE_DESCRIPTOR = 2;
constexpr int CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5;
constexpr int CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15;
constexpr int CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR = 10;
constexpr int CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR = 13;
constexpr int CUDNN_BACKEND_POINTWISE_DESCRIPTOR = 0;
constexpr int CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17;
constexpr int CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16;
constexpr int CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION = 0;
constexpr int CUDNN_CROSS_CORRELATION = 1;
constexpr int CUDNN_DATA_BFLOAT16 = 9;
constexpr int CUDNN_DATA_FLOAT = 0;
constexpr int CUDNN_DATA_HALF = 2;
constexpr int CUDNN_HEUR_MODE_A = 3;
constexpr int CUDNN_HEUR_MODE_FALLBACK = 2;
constexpr int CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS = 1;
constexpr int CUDNN_NUMERICAL_NOTE_FFT = 3;
constexpr int CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC = 4;
constexpr int CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION = 2;
constexpr int CUDNN_NUMERICAL_NOTE_TENSOR_CORE = 0;
constexpr int CUDNN_NUMERICAL_NOTE_WINOGRAD = 5;
constexpr int CUDNN_POINTWISE_ADD = 0;
constexpr int CUDNN_POINTWISE_RELU_FWD = 100;
constexpr int CUDNN_PROPAGATE_NAN = 1;
constexpr int CUDNN_STATUS_BAD_PARAM = 2000;
constexpr int CUDNN_STATUS_NOT_SUPPORTED = 3000;
constexpr int CUDNN_TYPE_BACKEND_DESCRIPTOR = 15;
constexpr int CUDNN_TYPE_BEHAVIOR_NOTE = 19;
constexpr int CUDNN_TYPE_BOOLEAN = 2;
constexpr int CUDNN_TYPE_CONVOLUTION_MODE = 7;
constexpr int CUDNN_TYPE_DATA_TYPE = 1;
constexpr int CUDNN_TYPE_FLOAT = 4;
constexpr int CUDNN_TYPE_HANDLE = 0;
constexpr int CUDNN_TYPE_HEUR_MODE = 8;
constexpr int CUDNN_TYPE_INT64 = 3;
constexpr int CUDNN_TYPE_NAN_PROPOGATION = 10;
constexpr int CUDNN_TYPE_NUMERICAL_NOTE = 11;
constexpr int CUDNN_TYPE_POINTWISE_MODE = 14;
constexpr int CUDNN_TYPE_VOID_PTR = 6;

struct Cudnn : Checked<Cudnn> {
  explicit Cudnn(const std::string& path) : library("cuDNN", path) {}

  [[noreturn]] void fail(const char* function, int status) const;

  Library library;
  Function<size_t()> version{library, "cudnnGetVersion"};
  Function<const char*(int)> error_string{library, "cudnnGetErrorString"};
  Function<int(void**)> create{library, "cudnnCreate"};
  Function<int(void*)> destroy{library, "cudnnDestroy"};
  Function<int(void*, void*)> set_stream{library, "cudnnSetStream"};

  Function<int(int, void**)> create_descriptor{library, "cudnnBackendCreateDescriptor"};
  Function<int(void*)> destroy_descriptor{library, "cudnnBackendDestroyDescriptor"};
  Function<int(void*, int, int, int64_t, const void*)> set{library, "cudnnBackendSetAttribute"};
  Function<int(void*, int, int, int64_t, int64_t*, void*)> get{library, "cudnnBackendGetAttribute"};
  Function<int(void*)> finalize{library, "cudnnBackendFinalize"};
  Function<int(void*, void*, void*)> execute{library, "cudnnBackendExecute"};
};

}  // namespace ferrule::cuda
