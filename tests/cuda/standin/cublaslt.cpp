// cuBLASLt: D = alpha * op(A) op(B) + beta * C + bias, in column-major order.
#include <cublasLt.h>

#include <array>
#include <cstring>

#include "operands.h"
#include "streams.h"

namespace standin {
namespace {

constexpr int invalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr int unsupported = CUBLAS_STATUS_NOT_SUPPORTED;

struct Context {
  int device;
};

struct Layout {
  Element element;
  int64_t rows, columns, leading;
  int32_t batches = 1;
  int64_t batch_stride = 0;

  bool operator==(const Layout&) const = default;

  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + column * leading + row;
  }

  Operand operand(const char* name, const void* data) const {
    return {name, data, element,
            static_cast<size_t>(offset(batches - 1, rows - 1, columns - 1) + 1)};
  }
};

struct Operation {
  cublasComputeType_t compute;
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};  // of A, B, C and D
};

// The algorithm makes use of all that the preference promised.
struct Algorithm {
  uint64_t problem;
  Preference preference;
};

struct Problem {
  Operation operation;
  Layout a, b, c, d;

  int64_t depth() const { return operation.transpose_a ? a.rows : a.columns; }
  bool has_bias() const { return operation.epilogue == CUBLASLT_EPILOGUE_BIAS; }

  uint64_t fingerprint() const {
    std::string text = format("%d %d %d %u", operation.compute, operation.transpose_a,
                              operation.transpose_b, operation.epilogue);
    for (const Layout& matrix : {a, b, c, d}) {
      text += format(" %s %ld %ld %ld %d %ld", name_of(matrix.element), matrix.rows, matrix.columns,
                     matrix.leading, matrix.batches, matrix.batch_stride);
    }
    return std::hash<std::string>()(text);
  }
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

void check_layout(const char* name, const Layout& matrix, const Layout& result) {
  require(matrix.rows >= 1 && matrix.columns >= 1 && matrix.batches >= 1, invalid, "%s is empty",
          name);
  require(matrix.leading >= matrix.rows, invalid, "%s has %ld rows but a leading dimension of %ld",
          name, matrix.rows, matrix.leading);
  require(std::max({matrix.leading, matrix.columns}) <= INT32_MAX && matrix.batch_stride >= 0,
          unsupported, "%s is too large, or has a negative batch stride", name);
  require(matrix.batches == result.batches, invalid, "%s and D differ in batch count", name);
}

Problem checked(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  check_layout("A", a, d), check_layout("B", b, d), check_layout("C", c, d),
      check_layout("D", d, d);
  const int64_t m = operation.transpose_a ? a.columns : a.rows;
  const int64_t k = operation.transpose_b ? b.columns : b.rows;
  const int64_t n = operation.transpose_b ? b.rows : b.columns;
  require(problem.depth() == k && d.rows == m && d.columns == n && c.rows == m && c.columns == n,
          invalid, "%ld x %ld times %ld x %ld, with C of %ld x %ld and D of %ld x %ld", m,
          problem.depth(), k, n, c.rows, c.columns, d.rows, d.columns);
  require(d.batches == 1 || d.batch_stride >= d.rows, invalid, "the batches of D overlap");
  require(a.element == b.element && c.element == d.element &&
              (d.element == a.element || d.element == Element::float32),
          unsupported, "these types do not go together");
  require(operation.compute == CUBLAS_COMPUTE_32F || a.element == Element::float32, unsupported,
          "CUBLAS_COMPUTE_32F_FAST_TF32 is only for float32");
  return problem;
}

struct Product {
  Problem problem;
  float alpha, beta;
  Operand a, b, c, d, bias;
  Workspace workspace;

  void check_pointers(const Preference& promised) const {
    a.require_aligned(promised.alignments[0], invalid);
    b.require_aligned(promised.alignments[1], invalid);
    c.require_aligned(promised.alignments[2], invalid);
    d.require_aligned(promised.alignments[3], invalid);
    d.require_apart(a, invalid);
    d.require_apart(b, invalid);
    if (c.data != d.data || problem.c != problem.d) d.require_apart(c, invalid);
    if (problem.has_bias()) {
      // The bias has no preference of its own, and is loaded in vectors as wide as D's.
      bias.require_aligned(std::min(promised.alignments[3], 16u), invalid);
      d.require_apart(bias, invalid);
    }
    workspace.require_fit(promised.workspace, {a, b, c, d, bias}, invalid);
  }

  // The matrix with the depth as its contiguous axis.
  std::vector<float> pack(const Operand& operand, const Layout& layout, int64_t batch,
                          bool depth_in_rows) const {
    const bool tf32 = problem.operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    std::vector<float> packed(layout.rows * layout.columns);
    for (int64_t column = 0; column < layout.columns; ++column) {
      for (int64_t row = 0; row < layout.rows; ++row) {
        const float value = operand.load(layout.offset(batch, row, column));
        packed[depth_in_rows ? column * layout.rows + row : row * layout.columns + column] =
            tf32 ? round_to_tf32(value) : value;
      }
    }
    return packed;
  }

  void multiply(int64_t batch) const {
    const auto left = pack(a, problem.a, batch, problem.operation.transpose_a);
    const auto right = pack(b, problem.b, batch, !problem.operation.transpose_b);
    const int64_t depth = problem.depth();
    for (int64_t column = 0; column < problem.d.columns; ++column) {
      for (int64_t row = 0; row < problem.d.rows; ++row) {
        float value = alpha * dot(&left[row * depth], &right[column * depth], depth);
        if (beta != 0) value += beta * c.load(problem.c.offset(batch, row, column));
        if (problem.has_bias()) value += bias.load(row);
        d.store(problem.d.offset(batch, row, column), value);
      }
    }
  }

  void operator()() const {
    a.open(Use::read);
    b.open(Use::read);
    if (beta != 0) c.open(Use::read);
    if (problem.has_bias()) bias.open(Use::read);
    d.open(Use::write);
    workspace.scribble();
    for (int64_t batch = 0; batch < problem.d.batches; ++batch) multiply(batch);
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
                operation.epilogue == CUBLASLT_EPILOGUE_BIAS,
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

}  // namespace standin
