// The microkernel under matmul, convolution and attention.
//
// A tile of sums fills the vector registers: 6 x 2 of 16, and 6 x 4 or 8 x 3 of 32. Each step loads
// one row of the packed panel and broadcasts one number from each row of the left matrix, which is
// read where it lies and never packed. A panel stays in the cache while all the rows pass by it,
// and the next is fetched meanwhile, because in a real model the weights are cold.
#pragma once

#include "cpu/vector/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

#if FERRULE_LANES == 16
constexpr int kTileRows = 6, kTileVectors = 4;
#elif defined(__aarch64__)
constexpr int kTileRows = 8, kTileVectors = 3;
#else
constexpr int kTileRows = 6, kTileVectors = 2;
#endif
constexpr int kPanelWidth = kTileVectors * kLanes;

// A narrower tile is taller, as far as there are registers for its rows' pointers.
constexpr int64_t tile_height(int64_t vectors) {
  return lesser(kTileRows * kTileVectors / vectors, 8);
}

constexpr int kStepsPerFetch = kLanes == 16 ? 1 : 2, kFloatsPerFetch = 16;  // one cache line
// AVX2's steps are so short that the loop's own instructions count.
constexpr int kUnrolledSteps = kLanes == 8 ? 4 : kStepsPerFetch;
constexpr int kStepsWorthAFetch = 64;  // of a tile's own part of the result

// Tiles of one height, from `row` to `end`. Each fetches the next part of what is to be fetched,
// `pace` floats at each step of its sum.
template <int kRows, int kVectors, bool kWhole>
void multiply_tiles(const PanelProduct& product, int64_t row, int64_t end_row, Lookahead& fetching,
                    int64_t most_pace) {
  const Output& output = product.output;
  const int64_t begin = product.left.offset, end = begin + product.depth;
  const int64_t stride = kVectors == kTileVectors ? kPanelWidth : product.panel_stride;
  const bool is_long = product.depth * product.left.segments >= kStepsWorthAFetch;
  for (; row < end_row; row += kRows) {
    Tile<kRows, kVectors, kWhole> tile;
    tile.row = row, tile.column = 0, tile.last_lanes = output.columns - (kVectors - 1) * kLanes;
    tile.start(product.resumes ? nullptr : output.bias);

    if (is_long) tile.fetch(output);
    const int64_t pace = lesser(fetching.width, most_pace);
    const float *panel = product.panel, *ahead = pace > 0 ? fetching.start : panel;
    const float* const* pointers = product.left.pointers + row;
    for (int64_t segment = product.left.segments; segment > 0;
         --segment, pointers += product.left.stride) {
      const float* left[kRows];
      for (int r = 0; r < kRows; ++r) left[r] = pointers[r];
      const auto step = [&](int64_t k) {
        tile.add_products([&](int r) { return left[r][k]; }, panel);
        panel += stride;
      };
      int64_t k = begin;
      for (; k + kUnrolledSteps <= end; k += kUnrolledSteps, ahead += kUnrolledSteps * pace) {
#pragma GCC unroll 4
        for (int i = 0; i < kUnrolledSteps; ++i) {
          if (i % kStepsPerFetch == 0)
            __builtin_prefetch(ahead + i / kStepsPerFetch * kFloatsPerFetch, 0, 2);
          step(k + i);
        }
      }
#pragma GCC unroll 1
      for (; k < end; ++k, ahead += pace) step(k);
    }
    fetching = {ahead, fetching.width - pace};
    if (product.resumes) tile.add(output.data, output.row_stride);
    tile.finish(output);
  }
}

using TileFunction = void (*)(const PanelProduct&, int64_t, int64_t, Lookahead&, int64_t);

template <int kVectors, int kRows = tile_height(kVectors)>
TileFunction tile_function(int64_t rows, int64_t columns) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_function<kVectors, kRows - 1>(rows, columns);
  }
  return columns == kVectors * kLanes ? multiply_tiles<kRows, kVectors, true>
                                      : multiply_tiles<kRows, kVectors, false>;
}

template <int kVectors = kTileVectors>
void multiply_panel(const PanelProduct& product) {
  const int64_t columns = product.output.columns;
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return multiply_panel<kVectors - 1>(product);
  }
  constexpr uint32_t kTallest = tile_height(kVectors);
  const uint32_t rows = product.left.rows, tiles = (rows + kTallest - 1) / kTallest;
  // Even tiles: a last one of a row or two would wait on the latency of its few sums.
  const uint32_t height = rows / tiles, middle = rows % tiles * (height + 1);
  Lookahead fetching = product.ahead;
  const int64_t pace = lesser((static_cast<uint32_t>(fetching.width) + tiles - 1) / tiles,
                              kFloatsPerFetch / kStepsPerFetch);
  if (middle > 0) tile_function<kVectors>(height + 1, columns)(product, 0, middle, fetching, pace);
  tile_function<kVectors>(height, columns)(product, middle, rows, fetching, pace);
}

}  // namespace ferrule::cpu::FERRULE_ISA
