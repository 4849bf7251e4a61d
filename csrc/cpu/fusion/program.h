// A small elementwise program, as a kernel of its own or as the epilogue of another.
//
// It is interpreted, one loop at a time, over blocks that stay in the L1 cache. The cost of
// dispatch is spread over thousands of elements, and no compiler is needed where the model runs.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cpu/micro/routines.h"
#include "cpu/tensor/strided_iterator.h"
#include "runtime/kernel.h"

namespace ferrule::cpu {

// Values are numbered: first the operands, of which 0 is a product's sums, then the result of each
// function. The last function writes the result. The attributes are
//   functions  each one of the IR's, "where" or "cast"
//   arguments  three value numbers for each function, with -1 for those it does not take
//   dtypes     the type of each value
// A float32 operand or result may be stored as bfloat16, which its layout then says.
class FusedProgram {
 public:
  FusedProgram(const Routines& routines, const Attributes& attributes);

  bool empty() const { return steps_.empty(); }
  int operands() const { return operands_; }

 private:
  friend class FusedLoop;

  // Here the values after the operands are blocks of scratch memory, which are reused.
  struct Step {
    ElementLoop loop;
    std::vector<int> arguments;
    int result;
  };

  const Routines& routines_;
  std::vector<DType> dtypes_;
  std::vector<Step> steps_;
  int operands_, slots_ = 0;
};

// Part of a result that is seen as a matrix.
struct Region {
  int64_t row, rows, column, columns;
};

// A program on operands of known layouts, seen as a matrix whose columns the result has densely.
class FusedLoop {
 public:
  // `operands` has the result in place of the sums. With `columns_are_last_axis`, the rows are all
  // the other axes. Otherwise the columns are as long as the layouts allow.
  FusedLoop(std::shared_ptr<const FusedProgram> program, std::span<const Layout> operands,
            bool columns_are_last_axis);

  int64_t rows() const { return rows_.count(); }
  int64_t columns() const { return columns_.size; }
  int64_t scratch_bytes() const;

  // The first elements of the result and of the other operands. The sums are the result's memory as
  // it was before, unless 32-bit ones are given, from the region's first row and column on.
  struct Data {
    std::byte* result;
    std::span<std::byte* const> others;
    const Strip* sums = nullptr;
  };

  void run(const Data& data, std::byte* scratch, Region region) const;

  static constexpr int64_t kBlock = 2048;  // elements

 private:
  // The result is the first. Operands that are one number are not among them.
  struct Tensor {
    int value;
    int64_t element_size;
    bool is_rounded;  // it is stored as bfloat16, and computed with as float32
  };

  std::shared_ptr<const FusedProgram> program_;
  std::vector<Tensor> tensors_;
  StridedIterator rows_;
  StridedIterator::Axis columns_, inner_rows_;
};

// A program that goes on from a kernel's result, with the operands from `first` on. Its columns are
// the result's last axis. There is none if the program is absent or empty.
std::optional<FusedLoop> plan_after(const std::shared_ptr<const FusedProgram>& program,
                                    const Signature& signature, size_t first);

}  // namespace ferrule::cpu
