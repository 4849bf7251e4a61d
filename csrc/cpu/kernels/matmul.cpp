// Matrix products: float32 on packed panels, and a plain loop for the other types.
#include "cpu/dispatch.h"
#include "cpu/gemm.h"
#include "cpu/kernels.h"
#include "cpu/split/gemm.h"
#include "scalar/arithmetic.h"

namespace ferrule::cpu {
namespace {

// Adds multiples of the rows of `right` in turn, so that the inner loop runs along memory.
template <class T>
void multiply_row(T* __restrict result, const T* left, int64_t left_step, const T* right,
                  int64_t right_stride, int64_t depth, int64_t columns) {
  std::fill_n(result, columns, T{0});
  const auto add_rows = [&]<int kRows>(int64_t k) {
    T factors[kRows];
    for (int i = 0; i < kRows; ++i) factors[i] = left[(k + i) * left_step];
    for (int64_t column = 0; column < columns; ++column) {
      T sum = result[column];
      for (int i = 0; i < kRows; ++i)
        sum =
            scalar::add(sum, scalar::multiply(factors[i], right[(k + i) * right_stride + column]));
      result[column] = sum;
    }
  };
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) add_rows.template operator()<4>(k);
  for (; k < depth; ++k) add_rows.template operator()<1>(k);
}

}  // namespace

Kernel make_pack(const Routines&, const Attributes&) {
  return [](const Signature& signature) {
    const int64_t width = signature.operands[0].shape.back();
    const Layout& source = signature.operands[1];
    const int axis = source.rank() - 3;
    const Nest groups(source, 0, axis);
    const int64_t segments = source.shape[axis], depth = source.shape[axis + 1],
                  columns = source.shape[axis + 2];
    const int64_t panels = ceil_div(columns, width), segment_step = source.strides[axis];
    const Steps steps = {source.strides[axis + 1], source.strides[axis + 2]};
    return Launch{[=](const Frame& frame) {
      frame.for_ranges(groups.count() * panels, segments * depth * width / 2,
                       [&](int64_t begin, int64_t end, int) {
                         for (int64_t item = begin; item < end; ++item) {
                           const int64_t column = item % panels * width;
                           const float* matrix = frame.operand<float>(1) +
                                                 groups.offsets(item / panels)[0] +
                                                 column * steps.column;
                           for (int64_t segment = 0; segment < segments; ++segment) {
                             float* panel = frame.operand<float>(0) +
                                            (item * segments + segment) * depth * width;
                             pack_panel(panel, width, matrix + segment * segment_step, steps, depth,
                                        std::min(width, columns - column));
                           }
                         }
                       });
    }};
  };
}

Kernel make_matmul(const Routines& routines, const Attributes& attributes) {
  return [&routines, has_tiles = attributes.flag("tiles"), is_paired = attributes.flag("paired"),
          epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    const Layout& left = signature.operands[1];
    const int group_rank = signature.operands[2].rank() - 3;
    const Nest groups(std::span(signature.operands).subspan(1, 2), 0, group_rank),
        rows(left, group_rank, left.rank() - 1);
    const GemmShape shape = {groups.count(),
                             rows.count(),
                             signature.operands[0].shape.back(),
                             1,
                             left.shape.back(),
                             signature.operands[2].shape.back(),
                             false};
    const Epilogue::Planned planned = epilogue.plan(signature);
    const auto gemm = plan_product(routines, shape, planned, signature.threads, is_paired);
    const auto split = has_tiles && !is_paired
                           ? SplitGemm::plan(shape, planned, signature.threads, gemm->cost())
                           : std::nullopt;

    const auto run = [gemm, split, groups, rows, line = rows.innermost()](const Frame& frame) {
      const auto locate = [&](int64_t group, int64_t row, int64_t count, const float** pointers) {
        for (int64_t i = 0, along = row % line.size; i < count; ++i, ++along) {
          if (along == line.size) along = 0;
          pointers[i] = i == 0 || along == 0 ? frame.operand<float>(1) + rows.offsets(row + i)[0]
                                             : pointers[i - 1] + line.strides[0];
        }
        return groups.offsets(group)[0];
      };
      const auto panels = [&](int64_t group) -> const float* {
        return frame.operand<float>(2) + groups.offsets(group)[1];
      };
      if (!split || !split->run(frame, {locate, panels})) gemm->run(frame, {locate, panels});
    };
    return Launch{run, std::max(gemm->scratch_bytes(), split ? split->scratch_bytes() : 0)};
  };
}

Kernel make_plain_matmul(const Routines&, const Attributes&) {
  return [](const Signature& signature) {
    const Layout &result = signature.operands[0], &left = signature.operands[1];
    const int axis = result.rank() - 2;
    const Nest groups(signature.operands, 0, axis);
    const int64_t rows = result.shape[axis], columns = result.shape[axis + 1],
                  depth = left.shape[axis + 1];
    const Steps steps = {left.strides[axis], left.strides[axis + 1]};
    const int64_t right_stride = signature.operands[2].strides[axis];
    return with_native_type(result.dtype, [&]<class T>(T) {
      return Launch{[=](const Frame& frame) {
        frame.for_ranges(groups.count() * rows, 10 + depth * columns,
                         [&](int64_t begin, int64_t end, int) {
                           for (int64_t row = begin; row < end; ++row) {
                             const Nest::Offsets offsets = groups.offsets(row / rows);
                             multiply_row(frame.operand<T>(0) + row * columns,
                                          frame.operand<T>(1) + offsets[1] + row % rows * steps.row,
                                          steps.column, frame.operand<T>(2) + offsets[2],
                                          right_stride, depth, columns);
                           }
                         });
      }};
    });
  };
}

}  // namespace ferrule::cpu
