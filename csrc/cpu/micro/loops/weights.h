// What gemm/error_bound.h needs to know of each column of weights. A lane is a column.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/vec.h"

namespace ferrule::cpu::FERRULE_ISA {

// The value of the lowest bit that is set in a magnitude.
inline Vec lowest_bit(Vec size) {
  constexpr uint32_t kFraction = 0x007f'ffff;
  const Bits bits = to_bits(size);
  return (bits & kFraction) == 0 ? size : size - from_bits(bits & (bits - 1));
}

// An infinity or a NaN makes `mean_square` NaN.
inline void summarize_columns(const PanelPacking& panel, float share, ColumnSummary* columns) {
  const float depth = static_cast<float>(panel.depth);
  for (int64_t column = 0; column < panel.columns; column += kLanes) {
    const auto for_each_size = [&](auto body) {
#pragma GCC unroll 2
      for (int64_t k = 0; k < panel.depth; ++k)
        body(absolute(load(floats(panel.panel) + k * panel.stride + column)));
    };
    Vec greatest = {}, least = splat(kInfinity), grid = least;
    for_each_size([&](Vec size) {
      greatest = at_least(greatest, size);
      least = size > 0 ? at_most(least, size) : least;
      grid = size > 0 ? at_most(grid, lowest_bit(size)) : grid;
    });
    const Vec unit = 1 / at_least(greatest, splat(0x1p-126f));
    Vec squares = {}, shortfalls = {};
    for_each_size([&](Vec size) { squares += (size * unit) * (size * unit); });
    const Vec threshold = square_root(squares / depth) * share;
    for_each_size([&](Vec size) {
      const Vec shortfall = at_least(threshold - size * unit, Vec{});
      shortfalls += shortfall * shortfall;
    });
    for (int64_t i = 0; i < lesser(kLanes, panel.columns - column); ++i)
      columns[column + i] = {greatest[i], least[i], grid[i], squares[i] / depth,
                             shortfalls[i] / depth};
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
