// The scales and zero points of weights that stay quantised in memory. They are in panels too.
#pragma once

#include "cpu/gemm/packing.h"

namespace ferrule::cpu {

// Attributes: `bits` and `block`, as in QuantizedPanel; `scales`, and either `zeros` or one integer
// `zero`. The arrays are [matrices..., 1, blocks or 1, columns], in floats of 32 or 16 bits.
class QuantizedWeights {
 public:
  QuantizedWeights(Loader& loader, const Attributes& attributes, int64_t panel_width);

  // `words` is the right matrix of a product with these weights.
  QuantizedPanel panel(const Panels& words, const Frame& frame, int64_t matrix,
                       int64_t panel) const;

 private:
  struct Parameter {
    Memory panels;
    int64_t panel_bytes = 0;
    QuantizedPanel::Parameter first = {};

    QuantizedPanel::Parameter at(int64_t panel) const;
  };

  static Parameter load(Loader& loader, Weights& weights, int64_t panel_width);

  int64_t bits_, block_;
  int32_t zero_ = 0;
  Parameter scales_, zeros_;
};

}  // namespace ferrule::cpu
