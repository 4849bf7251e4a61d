// What gemm/error_bound.h needs to know of each column of weights. A lane is a column.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/bundle.h"

namespace ferrule::cpu::FERRULE_ISA {

// The value of the lowest bit that is set in a magnitude.
inline Vec lowest_bit(Vec size) {
  constexpr uint32_t kFraction = 0x007f'ffff;
  const Bits bits = to_bits(size);
  return (bits & kFraction) == 0 ? size : size - from_bits(bits & (bits - 1));
}

// A magnitude less one in its last place, so that 0 comes after every other.
inline Bits zero_last(Vec size) { return to_bits(size) - 1; }
inline Bits earlier(Bits a, Bits b) { return a < b ? a : b; }
inline Vec from_zero_last(Bits bits) { return from_bits(bits + 1); }

// An infinity or a NaN makes `mean_square` NaN.
inline void summarize_columns(const PanelPacking& panel, float share, ColumnSummary* columns) {
  const float depth = static_cast<float>(panel.depth);
  for (int64_t column = 0; column < panel.columns; column += kLanes) {
    const auto size_at = [&](int64_t k) {
      return absolute(load(floats(panel.panel) + k * panel.stride + column));
    };
    const auto sum_of_squares = [&](auto term) {
      Bundle sums = {};
      int64_t k = 0;
      for (; k + kBundled <= panel.depth; k += kBundled) {
        sums = each([](Vec sum, Vec x) { return multiply_add(x, x, sum); }, sums,
                    bundle_of([&](int i) { return term(size_at(k + i)); }));
      }
      Vec sum = {};
      for (; k < panel.depth; ++k) sum += term(size_at(k)) * term(size_at(k));
      unrolled<kBundled>([&](int i) { sum += sums.at[i]; });
      return sum;
    };
    Vec greatest = {};
    Bits least = zero_last(splat(kInfinity)), grid = least;
#pragma GCC unroll 2
    for (int64_t k = 0; k < panel.depth; ++k) {
      const Vec size = size_at(k);
      greatest = at_least(greatest, size);
      least = earlier(least, zero_last(size));
      grid = earlier(grid, zero_last(lowest_bit(size)));
    }
    const Vec unit = 1 / at_least(greatest, splat(0x1p-126f));
    const Vec squares = sum_of_squares([&](Vec size) { return size * unit; });
    const Vec threshold = square_root(squares / depth) * share;
    const Vec shortfalls =
        sum_of_squares([&](Vec size) { return at_least(threshold - size * unit, Vec{}); });
    for (int64_t i = 0; i < lesser(kLanes, panel.columns - column); ++i) {
      columns[column + i] = {greatest[i], from_zero_last(least)[i], from_zero_last(grid)[i],
                             squares[i] / depth, shortfalls[i] / depth};
    }
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
