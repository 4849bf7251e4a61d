// Several layers as one kernel, where each is the only reader of the one before.
//
// A wide image between two cheap layers takes longer to write and read again than to compute. So a
// thread takes a range of the last layer's lines, and pulls them through the chain a band at a
// time. The images in between exist only as a few lines in its scratch memory. Where ranges meet,
// both threads compute the lines that a window shares. If that would cost more than it saves, as on
// small images, the layers run one after the other.
#pragma once

#include <string>
#include <vector>

#include "cpu/routines.h"
#include "runtime/kernel.h"

namespace ferrule::cpu {

// A call of "conv", "depthwise" or "elementwise", with how many operands and parameters it has.
struct Link {
  std::string kernel;
  Attributes attributes;
  size_t operands, parameters;  // without the result
};

// The operands are each link's result, which is dense float32, and then each link's others. The
// parameters are each link's in turn.
Kernel make_bands(const Routines& routines, const std::vector<Link>& links);

}  // namespace ferrule::cpu
