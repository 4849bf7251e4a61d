// How terms are paired where there are 32 vector registers.
//
// All the vectors of a tile take a pair, and then a plain term. That makes as many additions as
// multiply-adds, and saves a third of those.
#pragma once

#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

// The largest tile that leaves registers for two rows of a panel and for the sums of a pair.
constexpr int kMaxRows = 7, kMaxVectors = 3;
constexpr int kPeriod = 6, kPhases = 1, kInterleavedRows = 1, kTermsPerPrefetch = 1;
constexpr double kProductCost = 0.76, kLeftCost = 20, kRightCost = 2, kSumCost = 4;

[[gnu::always_inline]] inline void add_period(auto& tile, const float* const* left, int64_t first,
                                              const float* panel, PrefetchCursor& cursor) {
  constexpr int64_t kStride = kMaxVectors * kLanes;
  unrolled<2>([&](int way) {
    const int64_t k = first + way * kPeriod / 2;
    const float* const b = panel + way * kPeriod / 2 * kStride;
    tile.for_each([&](Vec& sum, int r, int v) {
      const Vec a0 = splat(left[r][k]), a1 = splat(left[r][k + 1]);
      const Vec b0 = load(b + v * kLanes), b1 = load(b + kStride + v * kLanes);
      way == 0 ? accumulate(sum, a0 + b1, a1 + b0) : accumulate(sum, b1 - a0, a1 - b0);
    });
    cursor.advance(1), cursor.advance(1);
    tile.add_products([&](int r) { return left[r][k + 2]; }, b + 2 * kStride);
    cursor.advance(1);
  });
}

// Adds the terms up to `depth`, which is one period or several.
[[gnu::always_inline]] inline void add_periods(auto& tile, const float* const* left, int64_t depth,
                                               const float* panel, PrefetchCursor& cursor) {
  for (int64_t k = 0; k < depth; k += kPeriod, panel += kPeriod * kMaxVectors * kLanes)
    add_period(tile, left, k, panel, cursor);
}

}  // namespace ferrule::cpu::FERRULE_ISA
