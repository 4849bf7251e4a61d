// Matrix products: on the driver where there is a microkernel, and by a plain loop for wide
// integers.
#include "cpu/gemm/selector.h"
#include "cpu/kernels/kernels.h"
#include "cpu/tensor/block_copy.h"
#include "cpu/tensor/dispatch.h"
#include "scalar/arithmetic.h"

namespace ferrule::cpu {
namespace {

// A tensor [batch..., rows..., depth] whose last axis is dense.
class StridedRows final : public LeftMatrix {
 public:
  StridedRows(const Routines& routines, const Layout& layout, int batch_rank)
      : routines_(routines),
        batch_(layout, 0, batch_rank),
        rows_(layout, batch_rank, layout.rank() - 1),
        line_(rows_.innermost()),
        depth_(layout.shape.back()),
        size_(size_of(layout.dtype)),
        flip_(flip_to_unsigned(layout.dtype)) {}

  GemmShape shape(int64_t columns) const {
    return {batch_.count(), 1, rows_.count(), columns, 1, depth_};
  }

  void locate(const std::byte* data, RowBlock block, const void** pointers) const override {
    for_each_run(block, [&](int64_t offset, int64_t done, int64_t count) {
      for (int64_t i = 0; i < count; ++i)
        pointers[done + i] = data + (offset + i * line_.strides[0]) * size_;
    });
  }

  void gather(const uint8_t* data, RowBlock block, uint8_t, uint8_t* rows,
              int64_t stride) const override {
    for_each_run(block, [&](int64_t offset, int64_t done, int64_t count) {
      routines_.copy_bytes({data + offset, line_.strides[0], count}, depth_, flip_,
                           rows + done * stride, stride);
    });
  }

 private:
  // Calls `body(offset, done, count)` for each run of evenly spaced rows.
  template <class Body>
  void for_each_run(RowBlock block, Body body) const {
    const int64_t start = batch_.offsets(block.matrix)[0];
    for (int64_t done = 0, count; done < block.rows; done += count) {
      count = std::min(block.rows - done, line_.size - (block.row + done) % line_.size);
      body(start + rows_.offsets(block.row + done)[0], done, count);
    }
  }

  const Routines& routines_;
  StridedIterator batch_, rows_;
  StridedIterator::Axis line_;
  int64_t depth_, size_;
  uint8_t flip_;
};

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

Kernel make_matmul(Loader& loader, const Attributes& attributes) {
  return [&routines = loader.catalog.routines(),
          selector =
              std::make_shared<const Selector>(loader, attributes)](const Signature& signature) {
    const Layout& left = signature.operands[1];
    const int batch_rank = selector->right(signature).rank() - 3;
    auto rows = std::make_unique<const StridedRows>(routines, left, batch_rank);
    const GemmShape shape = rows->shape(signature.operands[0].shape.back());
    const auto problem = selector->pose(signature, shape, std::move(rows), left.shape);
    Selector::Choice choice = selector->by_rows(problem, signature, signature.threads);
    return Driver::launch(
        std::make_shared<const Driver>(std::move(choice.method), signature.threads));
  };
}

Kernel make_plain_matmul(Loader&, const Attributes&) {
  return [](const Signature& signature) {
    const Layout &result = signature.operands[0], &left = signature.operands[1];
    const int axis = result.rank() - 2;
    const StridedIterator groups(signature.operands, 0, axis);
    const int64_t rows = result.shape[axis], columns = result.shape[axis + 1],
                  depth = left.shape[axis + 1];
    const Steps steps = {left.strides[axis], left.strides[axis + 1]};
    const int64_t right_stride = signature.operands[2].strides[axis];
    return with_native_type(result.dtype, [&]<class T>(T) {
      return Launch{[=](const Frame& frame) {
        frame.for_ranges(groups.count() * rows, 10 + depth * columns,
                         [&](int64_t begin, int64_t end, int) {
                           for (int64_t row = begin; row < end; ++row) {
                             const StridedIterator::Offsets offsets = groups.offsets(row / rows);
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
