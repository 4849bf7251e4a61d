// Floats times weights that stay quantised in memory.
//
// A few rows, as in decoding, are bound by reading the weights, which are dequantised in registers.
// For more rows, a pass of a panel is dequantised into the cache, for the float microkernel.
#pragma once

#include "cpu/gemm/direct.h"

namespace ferrule::cpu {

class Dequantizing final : public Direct {
 public:
  // The problem's right matrix is the words of a QuantizedPanel. The parameters are in panels too.
  struct Loaded {
    struct Parameter {
      Memory panels;
      int64_t blocks;  // or 1, if all have the same
    };

    int64_t bits, block;
    Parameter scales, zeros;
  };

  Dequantizing(std::shared_ptr<const Problem> problem, const Loaded& loaded);

  std::string_view name() const override { return "dequantizing"; }
  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override;

 private:
  const Loaded& loaded_;
  ScratchArray<float> floats_;
};

}  // namespace ferrule::cpu
