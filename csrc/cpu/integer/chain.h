// The elementwise arithmetic around integer products: rescaling, quantising and dequantising.
//
// These are long runs of cheap operations, which a FusedProgram would each take through memory. A
// chain is a program for a machine with one accumulator, which stays in registers. Every step
// rounds as its op does, so the results are those of the reference.
#pragma once

#include <vector>

#include "cpu/integer/routines.h"
#include "cpu/nest.h"

namespace ferrule::cpu {

// Operands are float32, int32, uint8 or int8, and have the result's shape. The accumulator holds
// any integer as an int32, and is the result at the end. The attributes are
//   steps    each a ChainOp, spelt as in "to_float", or any function of the IR on one float32;
//            "load" goes by its source's type, and "quantize" reads a whole scalar, or none for 0
//   sources  what each step reads, or "keep" writes: 0 for a product's sums, then the operands from
//            1 on, and after them slots for values that are needed again; -1 for none
//   ranges   the least code and the greatest, for each "quantize"
class Chain {
 public:
  Chain(const Routines& routines, const Attributes& attributes);

  struct Region {
    int64_t row, rows, column, columns;
  };

  // A chain on operands of known layouts, seen as a matrix whose columns the result has densely.
  class Planned {
   public:
    int64_t rows() const { return rows_.count(); }
    int64_t columns() const { return columns_.size; }

    // `sums` are those of the region's first row and column.
    void run(const Frame& frame, Region region, uint32_t* sums = nullptr,
             int64_t sums_stride = 0) const;

   private:
    friend class Chain;

    Planned(const Loops& loops, std::span<const Layout> tensors, bool has_sums);

    const Loops* loops_;
    std::vector<ChainStep> steps_;
    std::vector<size_t> tensors_, scalars_;  // which of the kernel's operands they are
    Nest rows_;
    Nest::Axis columns_, inner_rows_;
    Nest::Offsets sizes_ = {};
    int slots_ = 0;
    bool has_sums_, result_is_signed_;
  };

  // The chain's operands are the kernel's from `first` on. With sums, the columns are the result's
  // last axis; otherwise they are as long as the layouts allow.
  Planned plan(const Signature& signature, size_t first, bool has_sums) const;

 private:
  const Loops& loops_;
  std::vector<ChainStep> steps_;  // with the sources that the attribute gives
};

}  // namespace ferrule::cpu
