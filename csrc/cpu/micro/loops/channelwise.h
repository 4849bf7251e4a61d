// Depthwise convolution and pooling. Channels are last, so a vector holds neighbouring channels of
// one pixel. A tile of 4 pixels by 2 vectors has enough independent sums to hide their latency.
#pragma once

#include "cpu/micro/loops/reductions.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

// Covers kRows rows of the output with tiles, whose sums `fill(tile)` computes.
template <int kRows, bool kRounds, class Fill>
[[gnu::always_inline]] inline void tile_row(int64_t row, const Output& output, Fill fill) {
  const auto compute = [&](auto tile, int64_t column) {
    tile.row = row, tile.column = column, tile.last_lanes = output.columns - column;
    fill(tile);
    tile.finish(output);
  };
  int64_t column = 0;
  for (; column + 2 * kLanes <= output.columns; column += 2 * kLanes)
    compute(Tile<kRows, 2, true, false, kRounds>{}, column);
  for (; column + kLanes <= output.columns; column += kLanes)
    compute(Tile<kRows, 1, true, false, kRounds>{}, column);
  if (column < output.columns) compute(Tile<kRows, 1, false, false, kRounds>{}, column);
}

template <bool kRounds = false, class Fill>
[[gnu::always_inline]] inline void for_each_tile(int64_t rows, const Output& output, Fill fill) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) tile_row<4, kRounds>(row, output, fill);
  for (; row < rows; ++row) tile_row<1, kRounds>(row, output, fill);
}

[[gnu::flatten]] inline void depthwise(const RowTable& taps, const float* weights,
                                       const Output& output) {
  for_each_tile(taps.rows, output, [&](auto& tile) {
    tile.clear();
    for (int64_t tap = 0; tap < taps.segments; ++tap) {
      const void* const* pixels = taps.pointers + tap * taps.stride + tile.row;
      const float* weight = weights + tap * output.columns;
      tile.for_each([&](Vec& sum, int r, int v) {
        sum = multiply_add(tile.read(pixels[r], v), tile.read(weight, v), sum);
      });
    }
  });
}

// Neighbouring places see mostly the same pixels, so each is loaded once for all of a tile's sums.
template <int kWidth, int kStride>
[[gnu::flatten]] void depthwise_along(const RowTable& pixels, const float* weights,
                                      const Output& given) {
  const Output output = given;  // which no store can change
  const int64_t next_tile = kMinRun * kStride * output.columns;
  const auto compute = [&](auto tile, int64_t row, int64_t column) {
    tile.row = row, tile.column = column, tile.last_lanes = output.columns - column;
    tile.clear();
    for (int64_t line = 0; line < pixels.segments; ++line) {
      const void* const* seen = pixels.pointers + line * pixels.stride + row * kStride;
      const bool is_new = line + kStride >= pixels.segments;  // no earlier run has read it
      Vec taps[kWidth];
      for (int i = 0; i < kWidth; ++i)
        taps[i] = tile.read(weights + (line * kWidth + i) * output.columns, 0);
#pragma GCC unroll 32
      for (int x = 0; x < (kMinRun - 1) * kStride + kWidth; ++x) {
        const Vec pixel = tile.read(seen[x], 0);
        if (is_new && x < kMinRun * kStride)
          __builtin_prefetch(floats(seen[x]) + column + next_tile);
        tile.for_each([&](Vec& sum, int r, int) {
          if (const int tap = x - r * kStride; 0 <= tap && tap < kWidth)
            sum = multiply_add(pixel, taps[tap], sum);
        });
      }
    }
    tile.finish(output);
  };
  for (int64_t next = 0; next < pixels.rows; next += kMinRun) {
    const int64_t row = lesser(next, pixels.rows - kMinRun);  // the last tile may overlap
    int64_t column = 0;
    for (; column + kLanes <= output.columns; column += kLanes)
      compute(Tile<kMinRun, 1, true>{}, row, column);
    if (column < output.columns) compute(Tile<kMinRun, 1, false>{}, row, column);
  }
}

inline DepthwiseRun depthwise_run(int64_t width, int64_t stride) {
  if (stride > 2) return nullptr;
  if (width == 3) return stride == 1 ? depthwise_along<3, 1> : depthwise_along<3, 2>;
  if (width == 5) return stride == 1 ? depthwise_along<5, 1> : depthwise_along<5, 2>;
  return width == 7 && stride == 1 ? depthwise_along<7, 1> : nullptr;
}

[[gnu::flatten]] inline void pool(Reduction reduction, const RowTable& taps, const Output& output) {
  with_reduction(reduction, [&](auto combine) {
    for_each_tile<true>(taps.rows, output, [&](auto& tile) {
      tile.for_each([&](Vec& sum, int, int) { sum = splat(combine.kIdentity); });
      for (int64_t tap = 0; tap < taps.segments; ++tap) {
        const void* const* pixels = taps.pointers + tap * taps.stride + tile.row;
        tile.for_each([&](Vec& sum, int r, int v) { sum = combine(sum, tile.read(pixels[r], v)); });
      }
    });
  });
}

}  // namespace ferrule::cpu::FERRULE_ISA
