// Floats times weights that stay quantised in memory.
//
// A few rows, as in decoding, are bound by reading the weights, which are dequantised in registers.
// For more rows, a pass of a panel is dequantised into the cache, for the float microkernel.
#pragma once

#include "cpu/gemm/direct.h"
#include "cpu/gemm/quantized.h"

namespace ferrule::cpu {

class Dequantizing final : public Direct {
 public:
  Dequantizing(std::shared_ptr<const Problem> problem, const QuantizedWeights& weights);

  std::string_view name() const override { return "dequantizing"; }
  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override;

 private:
  const QuantizedWeights& weights_;
  ScratchArray<float> floats_;
};

}  // namespace ferrule::cpu
