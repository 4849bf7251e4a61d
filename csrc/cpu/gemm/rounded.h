// A product whose operands are rounded to bfloat16, and whose sums are float32.
//
// The weights are rounded when they are packed. A left matrix that is stored in bfloat16 is read
// where it lies, if the microkernel can take its segments. Otherwise, loading a block rounds or
// copies its rows into scratch memory, with their segments joined.
//
// A result that is stored in bfloat16 is rounded once. If it takes one pass and no program, that is
// done in registers. Otherwise a stripe's sums stay in scratch memory until they are finished.
#pragma once

#include "cpu/gemm/direct.h"

namespace ferrule::cpu {

class Rounded final : public Direct {
 public:
  Rounded(std::shared_ptr<const Problem> problem, DType left);

  static double cost(const Problem& problem);  // in float32 multiply-adds

  void load(const Worker& worker, RowBlock block, int64_t pass) const override;
  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override;
  void finish(const Worker& worker, RowBlock block, int64_t first, int64_t end) const override;

 private:
  Prefetch coming_rows(const Frame& frame, const GemmStep& step) const;
  float* held_sums(const Worker& worker, int64_t panel) const;

  const Microkernel& kernel_;
  const DType left_;
  const bool packs_, holds_sums_;
  bool streams_left_;  // the weights stay in the cache, and it is the left matrix that is largest
  int64_t group_depth_, row_bytes_;  // of a packed row, which has each group's depth in turn
  int64_t sums_stride_;
  ScratchArray<uint8_t> packed_;
  ScratchArray<const void*> rows_, sources_;
  ScratchArray<float> sums_;
};

}  // namespace ferrule::cpu
