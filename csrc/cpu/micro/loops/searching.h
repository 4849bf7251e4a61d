// Searches that pass over most of what they look at.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/integers.h"

namespace ferrule::cpu::FERRULE_ISA {

inline int64_t find_beyond(const float* row, int64_t count, float sign, float bound) {
  int64_t at = 0;
  while (at + kLanes <= count && !any(~(load(row + at) * sign <= bound))) at += kLanes;
  while (at < count && row[at] * sign <= bound) ++at;
  return at;
}

// It rounds as scalar::Box does.
[[gnu::flatten]] inline bool overlaps_any(const float* box, const float* others, int64_t stride,
                                          int64_t count, float most) {
  const Vec top = splat(box[0]), left = splat(box[1]), bottom = splat(box[2]),
            right = splat(box[3]), area = unfused((bottom - top) * (right - left));
  Ints found = {};
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    const auto side = [&](int64_t which) { return load_first(others + which * stride + i, lanes); };
    const Vec height = at_most(bottom, side(2)) - at_least(top, side(0)),
              width = at_most(right, side(3)) - at_least(left, side(1));
    const Vec shared = unfused(at_least(height, Vec{}) * at_least(width, Vec{}));
    const Vec both = area + unfused((side(2) - side(0)) * (side(3) - side(1)));
    found |= (shared / (both - shared) > most) & first_lanes(lanes);
  });
  return any(found);
}

}  // namespace ferrule::cpu::FERRULE_ISA
