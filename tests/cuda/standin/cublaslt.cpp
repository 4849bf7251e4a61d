// cuBLASLt's entry points.
#include <cstring>

#include "product.h"
#include "streams.h"

namespace standin::cublaslt {
namespace {

struct Context {
  int device;
};

auto& contexts = immortal<Handles<cublasLtHandle_t, Context>>("cublaslt_handle", invalid);
auto& operations = immortal<Handles<cublasLtMatmulDesc_t, Operation>>("descriptor", invalid);
auto& layouts = immortal<Handles<cublasLtMatrixLayout_t, Layout>>("descriptor", invalid);
auto& preferences =
    immortal<Handles<cublasLtMatmulPreference_t, Preference>>("descriptor", invalid);

// An error of the driver's, which has a status of another kind, is a failure to execute.
template <class Body>
auto in_driver(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const Error& error) {
    throw Error{CUBLAS_STATUS_EXECUTION_FAILED, error.reason};
  }
}

void require_current(cublasLtHandle_t handle) {
  require(contexts[handle].device == in_driver(current_device), invalid,
          "the handle is of another device");
}

Element element_of(cudaDataType type) {
  if (type == CUDA_R_32F) return Element::float32;
  if (type == CUDA_R_16F) return Element::float16;
  require(type == CUDA_R_16BF, unsupported, "the stand-in lacks the type %d", type);
  return Element::bfloat16;
}

struct Attribute {
  int name;
  const void* value;
  size_t bytes;

  template <class T>
  bool read(int expected, T& field) const {
    if (name != expected) return false;
    require(value && bytes == sizeof(T), invalid, "attribute %d has %zu bytes, not %zu", name,
            sizeof(T), bytes);
    std::memcpy(&field, value, bytes);
    return true;
  }
};

}  // namespace

extern "C" {

size_t cublasLtGetVersion() {
  return CUBLAS_VER_MAJOR * 10000 + CUBLAS_VER_MINOR * 100 + CUBLAS_VER_PATCH;
}

const char* cublasLtGetStatusString(cublasStatus_t) { return "see the stand-in's violations"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return call<cublasStatus_t>([&] {
    in_driver(forbid_while_capturing);
    *handle = contexts.add({in_driver(current_device)});
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return call<cublasStatus_t>([&] {
    in_driver(forbid_while_capturing);
    contexts.remove(handle);
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return call<cublasStatus_t>([&] {
    require((compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32) &&
                scale == CUDA_R_32F,
            unsupported, "the stand-in computes and scales only in float32");
    *handle = operations.add({compute});
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return call<cublasStatus_t>([&] { operations.remove(handle); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  return call<cublasStatus_t>([&] {
    Operation& operation = operations[handle];
    const Attribute attribute{name, value, bytes};
    require(attribute.read(CUBLASLT_MATMUL_DESC_TRANSA, operation.transpose_a) ||
                attribute.read(CUBLASLT_MATMUL_DESC_TRANSB, operation.transpose_b) ||
                attribute.read(CUBLASLT_MATMUL_DESC_EPILOGUE, operation.epilogue) ||
                attribute.read(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operation.bias),
            invalid, "the stand-in lacks attribute %d", name);
    require(operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                operation.epilogue == CUBLASLT_EPILOGUE_BIAS ||
                operation.epilogue == CUBLASLT_EPILOGUE_RELU ||
                operation.epilogue == CUBLASLT_EPILOGUE_RELU_BIAS,
            invalid, "the stand-in lacks epilogue %u", operation.epilogue);
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return call<cublasStatus_t>([&] {
    *handle = layouts.add(
        {element_of(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return call<cublasStatus_t>([&] { layouts.remove(handle); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  return call<cublasStatus_t>([&] {
    Layout& layout = layouts[handle];
    const Attribute attribute{name, value, bytes};
    require(attribute.read(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, layout.batches) ||
                attribute.read(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batch_stride),
            invalid, "the stand-in lacks attribute %d", name);
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return call<cublasStatus_t>([&] { *handle = preferences.add({}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return call<cublasStatus_t>([&] { preferences.remove(handle); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t bytes) {
  return call<cublasStatus_t>([&] {
    auto& [workspace, reductions, alignments] = preferences[handle];
    const Attribute attribute{name, value, bytes};
    require(attribute.read(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace) ||
                attribute.read(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions) ||
                attribute.read(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]) ||
                attribute.read(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]) ||
                attribute.read(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]) ||
                attribute.read(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[3]),
            invalid, "the stand-in lacks attribute %d", name);
    require(std::ranges::all_of(alignments, std::has_single_bit<uint32_t>), invalid,
            "an alignment is no power of two");
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  return call<cublasStatus_t>([&] {
    *found = 0;
    require_current(handle);
    require(wanted >= 1, invalid, "no result is wanted");
    const Problem problem =
        checked({operations[operation], layouts[a], layouts[b], layouts[c], layouts[d]});
    const Algorithm algorithm{problem.fingerprint(), preferences[preference]};
    ++counter("cublaslt_heuristics");
    if (setting("no_heuristics")) throw Error{unsupported, {}};
    results[0] = {{}, algorithm.preference.workspace, CUBLAS_STATUS_SUCCESS, 1, {}};
    static_assert(sizeof algorithm <= sizeof results[0].algo);
    std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
    *found = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return call<cublasStatus_t>([&] {
    require_current(handle);
    const Problem problem = checked({operations[operation], layouts[a_layout], layouts[b_layout],
                                     layouts[c_layout], layouts[d_layout]});
    Algorithm algorithm{problem.fingerprint(), {}};
    if (chosen) std::memcpy(static_cast<void*>(&algorithm), chosen, sizeof algorithm);
    require(algorithm.problem == problem.fingerprint(), unsupported,
            "the algorithm was chosen for another problem");
    const size_t bias_length = problem.has_bias() ? problem.d.rows : 0;
    const Product product{problem,
                          host_scalar(alpha, invalid),
                          host_scalar(beta, invalid),
                          problem.a.operand("A", a),
                          problem.b.operand("B", b),
                          problem.c.operand("C", c),
                          problem.d.operand("D", d),
                          {"the bias", problem.operation.bias, problem.d.element, bias_length},
                          {workspace, workspace_bytes}};
    product.check_pointers(algorithm.preference);
    if (setting("decline_launches")) throw Error{unsupported, {}};
    in_driver([&] { submit(current_stream(stream), {"cublasLtMatmul", product}); });
    const bool tf32 = problem.operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    ++counter("matmuls");
    ++counter(format("matmuls_%s", tf32 ? "tf32" : name_of(problem.a.element)));
  });
}
}

}  // namespace standin::cublaslt
