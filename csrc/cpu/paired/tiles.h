// The microkernel of paired/gemm.h.
//
// For each row and each pair of steps, all of a tile's vectors but the last take two additions and
// a multiply-add, and the last takes two multiply-adds. With three vectors, that is as many of one
// as of the other, and so the adders and the multipliers are all busy.
#pragma once

#include "cpu/paired/balancing.h"
#include "cpu/vector/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

// Where the fetching of a Stream has got to, and how far it goes on at each pair of steps.
struct Cursor {
  uintptr_t address, pace;
};

template <int kRows, int kVectors, bool kWhole>
[[gnu::always_inline]] inline void finish_sums(Tile<kRows, kVectors, kWhole>& tile,
                                               const PairedProduct& product, auto scaled) {
  const Output& output = product.output;
  const float* const bias = product.resumes ? nullptr : output.bias;
  Vec starts[kVectors];
  for (int v = 0; v < kVectors; ++v) starts[v] = bias == nullptr ? Vec{} : tile.read(bias, v);
  tile.for_each([&](Vec& sum, int r, int v) { sum = scaled(sum, r, v, starts[v]); });
  if (product.resumes) tile.add(output.data, output.row_stride);
  tile.finish(output);
}

// Tiles of one height, from `row` to `end_row`, whose first `kPaired` vectors take pairs.
template <int kRows, int kVectors, int kPaired, bool kWhole>
void multiply_balanced_tiles(const PairedProduct& product, int64_t row, int64_t end_row,
                             Cursor (&cursors)[kStreams]) {
  const PanelEnd& end = *product.end;
  for (; row < end_row; row += kRows) {
    Tile<kRows, kVectors, kWhole> tile;
    tile.row = row, tile.column = 0;
    tile.last_lanes = product.output.columns - (kVectors - 1) * kLanes;
    const RowBalance* const balances = product.balances + row;
    tile.start(nullptr);
    if (!product.resumes) {
      tile.for_each([&](Vec& sum, int r, int v) {
        if (v < kPaired) sum = -balances[r].surplus - load(end.surpluses + v * kLanes);
      });
    }

    const float* left[kRows];
    for (int r = 0; r < kRows; ++r) left[r] = product.rows + (row + r) * product.row_stride;
    const float* panel = product.panel;
    Cursor own[kStreams] = {cursors[0], cursors[1]};
    for (int64_t k = 0; k < product.depth; k += 2, panel += 2 * kPairedWidth) {
      for (Cursor& cursor : own) {
        __builtin_prefetch(reinterpret_cast<const void*>(cursor.address), 0, 2);
        cursor.address += cursor.pace;
      }
      Vec upper[kVectors], lower[kVectors];
      for (int v = 0; v < kVectors; ++v)
        upper[v] = load(panel + v * kLanes), lower[v] = load(panel + kPairedWidth + v * kLanes);
      tile.for_each([&](Vec& sum, int r, int v) {
        const Vec first = splat(left[r][k]), second = splat(left[r][k + 1]);
        sum = v < kPaired ? multiply_add(first + lower[v], second + upper[v], sum)
                          : multiply_add(second, lower[v], multiply_add(first, upper[v], sum));
      });
    }
    for (int i = 0; i < kStreams; ++i) cursors[i] = own[i];
    finish_sums(tile, product, [&](Vec sum, int r, int v, Vec start) {
      return multiply_add(sum * balances[r].scale, load(end.scales + v * kLanes), start);
    });
  }
}

using BalancedTiles = void (*)(const PairedProduct&, int64_t, int64_t, Cursor (&)[kStreams]);

template <int kVectors, int kPaired, int kRows = kPairedRows>
BalancedTiles balanced_tiles(int64_t rows, int64_t columns) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return balanced_tiles<kVectors, kPaired, kRows - 1>(rows, columns);
  }
  constexpr bool kIsCommon = kPaired > 0;  // and so worth a version without masks
  return columns == kVectors * kLanes ? multiply_balanced_tiles<kRows, kVectors, kPaired, kIsCommon>
                                      : multiply_balanced_tiles<kRows, kVectors, kPaired, false>;
}

template <bool kPairs, int kVectors = kPairedVectors>
void multiply_balanced(const PairedProduct& product) {
  const int64_t columns = product.output.columns;
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return multiply_balanced<kPairs, kVectors - 1>(product);
  }
  const uint32_t rows = product.count, tiles = (rows + kPairedRows - 1) / kPairedRows;
  const uint32_t height = rows / tiles, middle = rows % tiles * (height + 1);
  const int64_t pairs = tiles * product.depth / 2;
  Cursor cursors[kStreams];
  for (int i = 0; i < kStreams; ++i) {
    const auto [start, floats] = product.ahead[i];
    cursors[i] = {
        reinterpret_cast<uintptr_t>(floats > 0 ? start : product.panel),
        static_cast<uintptr_t>(lesser((floats * sizeof(float) + pairs - 1) / pairs, sizeof(Vec)))};
  }
  constexpr int kPaired = kPairs ? kVectors - 1 : 0;
  constexpr auto tiles_of = balanced_tiles<kVectors, kPaired>;
  if (middle > 0) tiles_of(height + 1, columns)(product, 0, middle, cursors);
  tiles_of(height, columns)(product, middle, rows, cursors);
}

// Row by row, with the weights as they were.
inline void multiply_unbalanced(const PairedProduct& product, const float* depth_scales) {
  for (int64_t row = 0; row < product.count; ++row) {
    for_each_vector(product.output.columns, [&](int64_t column, int64_t lanes) {
      Tile<1, 1, false> tile;
      tile.row = row, tile.column = column, tile.last_lanes = lanes;
      const Vec scale = load(product.end->scales + column);
      Vec sum = {};
      for (int64_t k = 0; k < product.depth; ++k) {
        const Vec weight =
            load(product.panel + k * kPairedWidth + column) * depth_scales[k] * scale;
        sum = multiply_add(splat(product.rows[row * product.row_stride + k]), weight, sum);
      }
      tile.sums[0][0] = sum;
      finish_sums(tile, product, [](Vec total, int, int, Vec start) { return total + start; });
    });
  }
}

constexpr PairedRoutines kPairedRoutines = {
    .measure_panel = measure_panel,
    .set_depth_scales = set_depth_scales,
    .balance_panel = balance_panel,
    .balance_rows = balance_rows,
    .multiply_paired = multiply_balanced<true>,
    .multiply_singly = multiply_balanced<false>,
    .multiply_unbalanced = multiply_unbalanced,
};

}  // namespace ferrule::cpu::FERRULE_ISA
