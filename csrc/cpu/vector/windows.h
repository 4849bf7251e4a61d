// Depthwise convolution and pooling. Channels are last, so a vector holds neighbouring channels of
// one pixel. A tile of 4 pixels by 2 vectors has enough independent sums to hide their latency.
#pragma once

#include "cpu/vector/reductions.h"
#include "cpu/vector/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

// Covers kRows rows of the output with tiles, whose sums `fill(tile)` computes.
template <int kRows, class Fill>
[[gnu::always_inline]] inline void tile_row(int64_t row, const Output& output, Fill fill) {
  const auto compute = [&](auto tile, int64_t column) {
    tile.row = row, tile.column = column, tile.last_lanes = output.columns - column;
    fill(tile);
    tile.finish(output);
  };
  int64_t column = 0;
  for (; column + 2 * kLanes <= output.columns; column += 2 * kLanes)
    compute(Tile<kRows, 2, true>{}, column);
  for (; column + kLanes <= output.columns; column += kLanes)
    compute(Tile<kRows, 1, true>{}, column);
  if (column < output.columns) compute(Tile<kRows, 1, false>{}, column);
}

template <class Fill>
[[gnu::always_inline]] inline void for_each_tile(int64_t rows, const Output& output, Fill fill) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) tile_row<4>(row, output, fill);
  for (; row < rows; ++row) tile_row<1>(row, output, fill);
}

[[gnu::flatten]] inline void depthwise(const RowTable& taps, const float* weights,
                                       const Output& output) {
  for_each_tile(taps.rows, output, [&](auto& tile) {
    tile.start(output.bias);
    for (int64_t tap = 0; tap < taps.segments; ++tap) {
      const float* const* pixels = taps.pointers + tap * taps.stride + tile.row;
      const float* weight = weights + tap * output.columns;
      tile.for_each(
          [&](Vec& sum, int r, int v) { sum += tile.read(pixels[r], v) * tile.read(weight, v); });
    }
  });
}

[[gnu::flatten]] inline void pool(Reduction reduction, const RowTable& taps, const Output& output) {
  with_reduction(reduction, [&](auto combine) {
    for_each_tile(taps.rows, output, [&](auto& tile) {
      tile.for_each([&](Vec& sum, int, int) { sum = splat(combine.kIdentity); });
      for (int64_t tap = 0; tap < taps.segments; ++tap) {
        const float* const* pixels = taps.pointers + tap * taps.stride + tile.row;
        tile.for_each([&](Vec& sum, int r, int v) { sum = combine(sum, tile.read(pixels[r], v)); });
      }
    });
  });
}

}  // namespace ferrule::cpu::FERRULE_ISA
