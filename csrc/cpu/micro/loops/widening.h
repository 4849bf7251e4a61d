// A few rows of floats times weights of 16 bits, which are widened in registers. Each sum is made
// as the plain microkernel would make it.
#pragma once

#include "cpu/micro/simd/quantized.h"

namespace ferrule::cpu::FERRULE_ISA {

template <Vec kWiden(Halves), int kRows>
[[gnu::flatten]] void widen_and_multiply(const PanelProduct& product, int64_t row) {
  const RowTable& table = product.table;
  const uint16_t* panel = halves(product.panel);
  Tile<kRows, kTileVectors, true> tile;
  tile.clear();
  for (int64_t segment = 0; segment < table.segments; ++segment) {
    const float* left[kRows];
    unrolled<kRows>([&](int r) { left[r] = row_of(table, segment, row + r); });
    for (int64_t k = 0; k < product.depth; ++k, panel += kPanelWidth) {
      prefetch_ahead(panel, kPanelWidth * sizeof *panel);
      Vec right[kTileVectors];
      unrolled<kTileVectors>([&](int v) { right[v] = kWiden(read<Halves>(panel + v * kLanes)); });
      tile.for_each([&](Vec& sum, int r, int v) { accumulate(sum, splat(left[r][k]), right[v]); });
    }
  }
  alignas(Vec) float sums[kRows * kPanelWidth];
  tile.for_each([&](Vec& sum, int r, int v) { store(sums + r * kPanelWidth + v * kLanes, sum); });
  finish_sums(sums, kPanelWidth, row, kRows, product.output, product.resumes);
}

template <Vec kWiden(Halves), int kRows = kTileRows>
void widening_tile(const PanelProduct& product, int64_t row, int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return widening_tile<kWiden, kRows - 1>(product, row, rows);
  }
  widen_and_multiply<kWiden, kRows>(product, row);
}

inline void multiply_halves(DType dtype, const PanelProduct& product) {
  const auto multiply =
      dtype == DType::kFloat16 ? widening_tile<from_float16> : widening_tile<from_bfloat16>;
  const int64_t rows = product.table.rows, tiles = parts(rows, kTileRows);
  for (int64_t tile = 0, row = 0, end; tile < tiles; ++tile, row = end) {
    end = rows * (tile + 1) / tiles;
    multiply(product, row, end - row);
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
