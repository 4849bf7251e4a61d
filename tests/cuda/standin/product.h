// What cuBLASLt computes: D = relu(alpha * op(A) op(B) + beta * C + bias), in column-major order.
#pragma once

#include <cublasLt.h>

#include <array>

#include "operands.h"

namespace standin::cublaslt {

constexpr int invalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr int unsupported = CUBLAS_STATUS_NOT_SUPPORTED;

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
  bool has_bias() const { return operation.epilogue & CUBLASLT_EPILOGUE_BIAS; }
  bool has_relu() const { return operation.epilogue & CUBLASLT_EPILOGUE_RELU; }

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

inline void check_layout(const char* name, const Layout& matrix, const Layout& result) {
  require(matrix.rows >= 1 && matrix.columns >= 1 && matrix.batches >= 1, invalid, "%s is empty",
          name);
  require(matrix.leading >= matrix.rows, invalid, "%s has %ld rows but a leading dimension of %ld",
          name, matrix.rows, matrix.leading);
  require(std::max({matrix.leading, matrix.columns}) <= INT32_MAX && matrix.batch_stride >= 0,
          unsupported, "%s is too large, or has a negative batch stride", name);
  require(matrix.batches == result.batches, invalid, "%s and D differ in batch count", name);
}

inline Problem checked(const Problem& problem) {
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
        d.store(problem.d.offset(batch, row, column), problem.has_relu() ? relu(value) : value);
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

}  // namespace standin::cublaslt
