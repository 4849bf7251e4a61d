// Floats times weights that stay quantised in memory, by integer dot products. Loading a block
// rounds its rows to 8 bits, in runs that each have a scale; see micro/gemm/blocks.cpp.
#pragma once

#include "cpu/gemm/direct.h"
#include "cpu/gemm/quantized.h"

namespace ferrule::cpu {

class Blockwise final : public Direct {
 public:
  // Whether the microkernels take such weights.
  static bool takes(int64_t bits, int64_t block) { return bits >= 4 && block % kRoundedRun == 0; }

  Blockwise(std::shared_ptr<const Problem> problem, const QuantizedWeights& weights);

  void load(const Worker& worker, RowBlock block, int64_t pass) const override;
  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override;

 private:
  const QuantizedWeights& weights_;
  const int64_t row_bytes_;
  ScratchArray<uint8_t> packed_;
};

}  // namespace ferrule::cpu
