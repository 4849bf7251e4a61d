// From cublasLt.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/api/library.h"

namespace ferrule::cuda {

constexpr int CUBLAS_COMPUTE_32F = 68;
constexpr int CUBLAS_COMPUTE_32F_FAST_TF32 = 77;
constexpr int CUBLAS_OP_T = 1;
constexpr int CUBLAS_STATUS_INVALID_VALUE = 7;
constexpr int CUBLAS_STATUS_NOT_SUPPORTED = 15;
constexpr int CUBLASLT_EPILOGUE_BIAS = 4;
constexpr int CUBLASLT_EPILOGUE_RELU = 2;
constexpr int CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8;
constexpr int CUBLASLT_MATMUL_DESC_EPILOGUE = 7;
constexpr int CUBLASLT_MATMUL_DESC_TRANSA = 3;
constexpr int CUBLASLT_MATMUL_DESC_TRANSB = 4;
constexpr int CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8;
constexpr int CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3;
constexpr int CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5;
constexpr int CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6;
constexpr int CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2;
constexpr int CUDA_R_16BF = 14;
constexpr int CUDA_R_16F = 2;
constexpr int CUDA_R_32F = 0;

struct cublasLtMatmulAlgo_t {
  uint64_t data[8];
};

struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
  size_t workspaceSize;
  int state;
  float wavesCount;
  int reserved[4];
};

struct CublasLt : Checked<CublasLt> {
  explicit CublasLt(const std::string& path) : library("cuBLASLt", path) {}

  [[noreturn]] void fail(const char* function, int status) const;

  Library library;
  Function<size_t()> version{library, "cublasLtGetVersion"};
  Function<const char*(int)> error_string{library, "cublasLtGetStatusString"};
  Function<int(void**)> create{library, "cublasLtCreate"};
  Function<int(void*)> destroy{library, "cublasLtDestroy"};

  Function<int(void**, int, int)> create_operation{library, "cublasLtMatmulDescCreate"};
  Function<int(void*)> destroy_operation{library, "cublasLtMatmulDescDestroy"};
  Function<int(void*, int, const void*, size_t)> set_operation{library,
                                                               "cublasLtMatmulDescSetAttribute"};
  Function<int(void**, int, uint64_t, uint64_t, int64_t)> create_layout{
      library, "cublasLtMatrixLayoutCreate"};
  Function<int(void*)> destroy_layout{library, "cublasLtMatrixLayoutDestroy"};
  Function<int(void*, int, const void*, size_t)> set_layout{library,
                                                            "cublasLtMatrixLayoutSetAttribute"};
  Function<int(void**)> create_preference{library, "cublasLtMatmulPreferenceCreate"};
  Function<int(void*)> destroy_preference{library, "cublasLtMatmulPreferenceDestroy"};
  Function<int(void*, int, const void*, size_t)> set_preference{
      library, "cublasLtMatmulPreferenceSetAttribute"};

  Function<int(void*, void*, void*, void*, void*, void*, void*, int,
               cublasLtMatmulHeuristicResult_t*, int*)>
      heuristic{library, "cublasLtMatmulAlgoGetHeuristic"};
  Function<int(void*, void*, const void*, const void*, void*, const void*, void*, const void*,
               const void*, void*, void*, void*, const cublasLtMatmulAlgo_t*, void*, size_t, void*)>
      matmul{library, "cublasLtMatmul"};
};

}  // namespace ferrule::cuda
