// What a kernel can find wrong with its data, in the same words on every device.
#pragma once

#include <string>

#include "runtime/sizes.h"

namespace ferrule {

inline RunError index_out_of_range(int64_t index, int64_t size) {
  return RunError("index " + std::to_string(index) + " is out of range for an axis of size " +
                  std::to_string(size));
}

inline RunError division_by_zero() { return RunError("an integer is divided by zero"); }

}  // namespace ferrule
