// A small elementwise program, as a kernel of its own or as the epilogue of another.
//
// It is interpreted, one function at a time, over blocks that stay in the L1 cache. The cost of
// dispatch is spread over a thousand elements, and no compiler is needed where the model runs.
#pragma once

#include <memory>
#include <vector>

#include "cpu/nest.h"
#include "cpu/routines.h"
#include "runtime/kernel.h"

namespace ferrule::cpu {

// Values are numbered: first the operands, of which 0 is the result's memory as it was before, then
// the result of each instruction. The last instruction writes operand 0. The attributes are
//   functions  each instruction's function: one of the IR's, "where" or "cast"
//   arguments  three value numbers for each instruction, with -1 for those it does not take
//   dtypes     the type of each value
class FusedProgram {
 public:
  FusedProgram(const Routines& routines, const Attributes& attributes);

  bool empty() const { return instructions_.empty(); }

 private:
  friend class FusedLoop;

  struct Instruction {
    ElementLoop loop;  // null if a later instruction does its work
    std::vector<int> arguments;
    int slot;  // the block of scratch memory that takes its result
  };

  std::vector<Instruction> instructions_;
  int operands_, slots_ = 0;
};

// A program on operands of known layouts, seen as a matrix whose columns the result has densely.
class FusedLoop {
 public:
  // With `columns_are_last_axis`, the rows are all the other axes. Otherwise the columns are as
  // long as the layouts allow.
  FusedLoop(std::shared_ptr<const FusedProgram> program, std::span<const Layout> operands,
            bool columns_are_last_axis);

  int64_t rows() const { return rows_.count(); }
  int64_t columns() const { return columns_.size; }
  int64_t scratch_bytes() const;

  struct Region {
    int64_t row, rows, column, columns;
  };

  // `operands` are the first elements of those that the constructor was given.
  void run(std::span<std::byte* const> operands, std::byte* scratch, Region region) const;

  static constexpr int64_t kBlock = 1024;  // elements

 private:
  void run_block(std::span<std::byte* const> operands, std::byte* scratch, Region block) const;

  std::shared_ptr<const FusedProgram> program_;
  Nest rows_;
  Nest::Axis columns_, inner_rows_;
  Nest::Offsets element_sizes_ = {};
};

}  // namespace ferrule::cpu
