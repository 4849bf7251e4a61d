// A few large elements can keep a row from a guarded microkernel. Their terms are summed apart.
#pragma once

#include "cpu/micro/simd/integers.h"

namespace ferrule::cpu::FERRULE_ISA {

template <int kMost>
struct OutlierPlaces {
  uint16_t count, places[kMost];

  // Copies a row, in whole vectors, without the elements above a limit, and adds their places to
  // the list. It fails if there is no room for them.
  bool set_aside(const float* row, int64_t depth, float limit, float* bulk) {
    int found = count;
    for (int64_t k = 0; k < depth; k += kLanes) {
      const Vec x = load_first(row + k, lesser(kLanes, depth - k));
      const Ints is_outlier = absolute(x) > limit;
      store(bulk + k, is_outlier ? Vec{} : x);
      for (uint32_t bits = lane_bits(is_outlier); bits != 0; bits &= bits - 1) {
        if (found == kMost) return false;
        places[found++] = static_cast<uint16_t>(k + __builtin_ctz(bits));
      }
    }
    count = static_cast<uint16_t>(found);
    return true;
  }
};

}  // namespace ferrule::cpu::FERRULE_ISA
