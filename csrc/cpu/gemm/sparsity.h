// Finds the zeros in the rows of a product that `skips_zeros`, and says when leaving them out pays.
// A thread marks each pass of its block once, and keeps the masks for all the panels.
#pragma once

#include "cpu/gemm/problem.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {

class Sparsity {
 public:
  // For tables of up to so many rows.
  Sparsity(const Problem& problem, const Passes& passes, int64_t rows, ScratchLayout& layout);

  // The share of a row that is not 0, up to which leaving out its zeros is quicker than a method
  // that takes `cost` times as long as the plain microkernel.
  double break_even(double cost) const {
    return (cost * unpadded_ - fixed_cost_) / form_.nonzero_cost;
  }

  // Before the passes of another table.
  void forget(std::byte* scratch) const;

  // Those of the table's terms in a pass, or null if the plain microkernel is quicker.
  const uint64_t* masks(std::byte* scratch, int64_t pass, const RowTable& terms) const;

  float* held_sums(std::byte* scratch) const { return held_.in(scratch); }

 private:
  const SparseForm& form_;
  const Passes passes_;
  double unpadded_, fixed_cost_;
  int64_t masks_in_pass_;
  ScratchArray<int64_t> nonzeros_;  // in each pass
  ScratchArray<uint64_t> masks_;
  ScratchArray<float> held_;
};

}  // namespace ferrule::cpu
