// Kernels on images that can also compute a few lines of their result at a time; see
// depth_first.cpp.
#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/tensor/window.h"

namespace ferrule::cpu {

// Operand 0 is the result and operand 1 the image, both [batch, lines, ..., channels]. The places
// of a result are its elements along all axes but the last.
struct Layer {
  Launch quickest;  // by whichever method that is
  Launch plain;     // by that of `part`, and so with the same rounding

  // The places of whole lines, on the calling thread, with the scratch memory of `plain`.
  std::function<void(const Frame& frame, int64_t place, int64_t count, std::byte* scratch)> part;

  double cost = 0, quickest_cost = 0;  // in multiply-adds on one thread

  Reach reach;
};

using LayerPlanner = std::function<Layer(const Signature&)>;
using LayerMaker = LayerPlanner(Loader& loader, const Attributes& attributes);

// For the kernels of these names in kernels.h.
LayerMaker conv_layer, depthwise_layer, elementwise_layer, pool_layer;

// For a "conv" whose filters would leave most of a vector unused, and otherwise empty.
LayerMaker narrow_conv_layer;

inline Kernel whole(LayerPlanner planner) {
  return [planner = std::move(planner)](const Signature& signature) {
    return planner(signature).quickest;
  };
}

}  // namespace ferrule::cpu
