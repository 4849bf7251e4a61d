// The first and last steps of a register tile of sums.
#pragma once

#include "cpu/routines.h"
#include "cpu/vector/vec.h"

namespace ferrule::cpu::FERRULE_ISA {

// kRows by kVectors sums, which the compiler keeps in registers once every loop over them is
// unrolled. Unless kWhole, the last vector of each row has fewer than kLanes columns.
template <int kRows, int kVectors, bool kWhole>
struct Tile {
  Vec sums[kRows][kVectors];
  int64_t row, column, last_lanes;

  template <class Body>
  [[gnu::always_inline]] void for_each(Body body) {
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) body(sums[r][v], r, v);
    }
  }

  [[gnu::always_inline]] int64_t lanes(int v) const {
    return kWhole || v + 1 < kVectors ? kLanes : last_lanes;
  }

  // Vector `v` of the tile's columns, from a row that starts at `source`.
  [[gnu::always_inline]] Vec read(const float* source, int v) const {
    return load_first(source + column + v * kLanes, lanes(v));
  }

  [[gnu::always_inline]] void start(const float* bias) {
    if (bias == nullptr) return for_each([](Vec& sum, int, int) { sum = Vec{}; });
    for_each([&](Vec& sum, int, int v) { sum = read(bias, v); });
  }

  // One step of the sums: `left(r)` times a row of a panel.
  [[gnu::always_inline]] void add_products(auto left, const float* row_of_panel) {
    Vec right[kVectors];
    for (int v = 0; v < kVectors; ++v) right[v] = load(row_of_panel + v * kLanes);
    for_each([&](Vec& sum, int r, int v) {
      const Vec factor = splat(left(r));
      sum = multiply_add(factor, right[v], sum);
      if (v + 1 == kVectors) hold(factor);
    });
    for (int v = 0; v < kVectors; ++v) hold(right[v]);
  }

  // Brings what `finish` will touch into the cache.
  [[gnu::always_inline]] void fetch(const Output& output) {
    for_each([&](Vec&, int r, int v) {
      if (v * sizeof(Vec) % 64 != 0) return;
      const int64_t at = (row + r) * output.row_stride + column + v * kLanes;
      __builtin_prefetch(output.data + at, 1);
      if (output.addend != nullptr) __builtin_prefetch(output.addend + at);
    });
  }

  [[gnu::always_inline]] void add(const float* matrix, int64_t stride) {
    for_each([&](Vec& sum, int r, int v) { sum += read(matrix + (row + r) * stride, v); });
  }

  [[gnu::always_inline]] void finish(const Output& output) {
    const int64_t stride = output.row_stride;
    if (output.addend != nullptr) add(output.addend, stride);
    if (output.clamps) {
      const Vec low = splat(output.low), high = splat(output.high);
      for_each([&](Vec& sum, int, int) { sum = at_most(at_least(sum, low), high); });
    }
    float* const corner = output.data + row * stride + column;
    for_each([&](Vec& sum, int r, int v) {
      store_first(corner + r * stride + v * kLanes, sum, lanes(v));
    });
  }
};

}  // namespace ferrule::cpu::FERRULE_ISA
