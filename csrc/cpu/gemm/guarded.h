// A float32 product on a microkernel that is quicker than the plain one, but as accurate only for
// some rows, or for those only as accurate as bfloat16.
//
// For each pass over a block, the microkernel packs the rows that it admits, and the others are
// listed for the plain one. Both then write their sums to the rows' own places. Whether a row is
// admitted depends on nothing but that row and the weights, so no row ever affects another.
#pragma once

#include "cpu/gemm/direct.h"
#include "cpu/gemm/guarded_weights.h"

namespace ferrule::cpu {

class Guarded final : public Direct {
 public:
  // In plain multiply-adds, if every row is admitted.
  static double cost(const GemmShape& shape, const Microkernel& kernel);

  Guarded(std::shared_ptr<const Problem> problem, const GuardedWeights& loaded);

  std::string_view name() const override { return kernel_.name; }
  std::span<const std::byte> weights() const override;
  void load(const Worker& worker, RowBlock block, int64_t pass) const override;
  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override;

 private:
  // What is loaded of one pass over a block.
  struct Sorted {
    ScratchArray<int64_t> admitted;  // their number
    ScratchArray<int64_t> places;    // of the admitted rows, and then of the others
    ScratchArray<const void*> rejected;
    ScratchArray<uint8_t> packed;
  };

  struct State {
    const void* packed_panel;  // the weights whose packed form is in one of the two buffers
    int buffer;
  };

  const Sorted& sorted(int64_t pass) const { return sorted_[pass % sorted_.size()]; }
  int64_t offer_rows(const Worker& worker, RowTable table, int64_t index) const;
  void load_pass(const Worker& worker, RowBlock block, int64_t index) const;
  void multiply_panel(const Worker& worker, const GemmStep& step, const GemmStep& next,
                      RowTable left) const;
  void multiply_rounded(const Worker& worker, const GemmStep& step, const GemmStep& next,
                        PanelProduct product) const;
  Prefetch kept_for(const GemmStep& step) const;
  Prefetch leveled_for(const GemmStep& step) const;
  PanelPacking packing_of(const Worker& worker, const GemmStep& step, int buffer) const;

  const GuardedWeights& loaded_;
  const Microkernel& kernel_;
  int64_t row_bytes_;
  double sparse_below_ = 0;  // the density under which a row is left to the plain sums
  ScratchArray<State> state_;
  ScratchArray<float> joined_;  // the rows of a pass that has several segments
  ScratchArray<const void*> rows_;
  ScratchArray<bool> is_offered_, is_admitted_;  // of all the rows, and of those offered
  std::vector<Sorted> sorted_;                   // for one pass at a time, or for all
  ScratchArray<uint8_t> packed_panels_[2];
};

}  // namespace ferrule::cpu
