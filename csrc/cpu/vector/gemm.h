// The microkernel under matmul, convolution and attention.
//
// A tile of sums fills the vector registers: 6 x 2 of 16, or 8 x 3 of 32. Each step loads one row
// of the packed panel and broadcasts one number from each row of the left matrix, which is read
// where it lies and never packed. A panel stays in the cache while all the rows pass by it, and the
// next is fetched meanwhile, because in a real model the weights are cold.
#pragma once

#include "cpu/vector/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

#if FERRULE_LANES == 16 || defined(__aarch64__)
constexpr int kTileRows = 8, kTileVectors = 3;
#else
constexpr int kTileRows = 6, kTileVectors = 2;
#endif
constexpr int kPanelWidth = kTileVectors * kLanes;

// `ahead` moves on by `pace` floats at each step of the sum.
template <int kRows, int kVectors, bool kWhole>
void multiply_tile(const PanelProduct& product, int64_t row, const float* ahead, int64_t pace) {
  const Output& output = product.output;
  Tile<kRows, kVectors, kWhole> tile;
  tile.row = row, tile.column = 0, tile.last_lanes = output.columns - (kVectors - 1) * kLanes;
  tile.start(product.resumes ? nullptr : output.bias);

  const float* panel = product.panel;
  const float* const* pointers = product.left.pointers + row;
  const int64_t begin = product.left.offset, end = begin + product.depth;
  for (int64_t segment = product.left.segments; segment > 0;
       --segment, pointers += product.left.stride) {
    const float* left[kRows];
    for (int r = 0; r < kRows; ++r) left[r] = pointers[r];
#pragma GCC unroll 2
    for (int64_t k = begin; k < end; ++k, panel += kPanelWidth, ahead += pace) {
      __builtin_prefetch(ahead, 0, 2);
      Vec right[kVectors];
      for (int v = 0; v < kVectors; ++v) right[v] = load(panel + v * kLanes);
      tile.for_each([&](Vec& sum, int r, int v) { sum += splat(left[r][k]) * right[v]; });
    }
  }
  if (product.resumes) tile.add(output.data, output.row_stride);
  tile.finish(output);
}

using TileFunction = void (*)(const PanelProduct&, int64_t, const float*, int64_t);

template <int kRows = kTileRows, int kVectors = kTileVectors>
TileFunction tile_function(int64_t rows, int64_t columns) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_function<kRows - 1, kVectors>(rows, columns);
  }
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes)
      return tile_function<kRows, kVectors - 1>(rows, columns);
  }
  return columns == kVectors * kLanes ? multiply_tile<kRows, kVectors, true>
                                      : multiply_tile<kRows, kVectors, false>;
}

inline void multiply_panel(const PanelProduct& product) {
  constexpr int64_t kFloatsPerLine = 16;
  const int64_t rows = product.left.rows, steps = product.left.segments * product.depth;
  // Even tiles: a last one of a row or two would wait on the latency of its few sums.
  const int64_t tiles = (rows + kTileRows - 1) / kTileRows, height = rows / tiles,
                taller = rows % tiles;
  const TileFunction tall = tile_function(height + 1, product.output.columns);
  const TileFunction plain = tile_function(height, product.output.columns);
  const int64_t pace = lesser((kPanelWidth + tiles - 1) / tiles, kFloatsPerLine);
  for (int64_t tile = 0, row = 0; tile < tiles; row += height + (tile < taller), ++tile) {
    const bool fetches = tile * pace < kPanelWidth;
    const float* ahead = fetches ? product.next_panel + tile * pace * steps : product.panel;
    (tile < taller ? tall : plain)(product, row, ahead, fetches ? pace : 0);
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
