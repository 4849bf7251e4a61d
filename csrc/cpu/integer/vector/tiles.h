// The microkernel for AMX, whose eight registers each hold 16 rows of 64 bytes. Four hold 32 x 32
// sums, two hold the left rows and two the panel, so that each load serves two multiplications.
#pragma once

#include "cpu/integer/routines.h"
#include "cpu/integer/vector/integers.h"
#include "cpu/vector/amx.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int64_t kTileSide = 16, kTileDepth = 64, kTilePanelWidth = 2 * kTileSide;

template <bool kBothHalves>
void multiply_square(const CodeProduct& product, int64_t row, const int8_t*& ahead, int64_t lines) {
  constexpr int64_t kPanelStride = 4 * kTilePanelWidth;
  const int64_t stride = product.left.stride, sums_stride = product.sums_stride * sizeof(uint32_t);
  const uint8_t *upper = product.left.data + row * stride, *lower = upper + kTileSide * stride;
  const int8_t* panel = product.panel;
  _tile_loadd(0, product.start, 0);
  _tile_loadd(1, product.start + kTileSide, 0);
  if constexpr (kBothHalves) {
    _tile_loadd(2, product.start, 0);
    _tile_loadd(3, product.start + kTileSide, 0);
  }
  for (int64_t k = 0; k < product.depth; k += kTileDepth, panel += kTileDepth * kTilePanelWidth) {
    _tile_loadd(4, upper + k, stride);
    _tile_loadd(6, panel, kPanelStride);
    _tile_dpbusd(0, 4, 6);
    _tile_loadd(7, panel + kLineBytes, kPanelStride);
    _tile_dpbusd(1, 4, 7);
    if constexpr (kBothHalves) {
      _tile_loadd(5, lower + k, stride);
      _tile_dpbusd(2, 5, 6);
      _tile_dpbusd(3, 5, 7);
    }
    for (int64_t i = 0; i < lines; ++i, ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
  }
  uint32_t* sums = product.sums + row * product.sums_stride;
  _tile_stored(0, sums, sums_stride);
  _tile_stored(1, sums + kTileSide, sums_stride);
  if constexpr (kBothHalves) {
    sums += kTileSide * product.sums_stride;
    _tile_stored(2, sums, sums_stride);
    _tile_stored(3, sums + kTileSide, sums_stride);
  }
}

inline void multiply_in_tiles(const CodeProduct& product) {
  const int64_t rows = product.left.rows;
  const int64_t steps = (rows + 2 * kTileSide - 1) / (2 * kTileSide) * product.depth / kTileDepth;
  const int64_t lines = steps == 0 ? 0 : (product.ahead_bytes / kLineBytes + steps - 1) / steps;
  const int8_t* ahead = product.ahead;
  for (int64_t row = 0; row < rows; row += 2 * kTileSide) {
    rows - row > kTileSide ? multiply_square<true>(product, row, ahead, lines)
                           : multiply_square<false>(product, row, ahead, lines);
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
