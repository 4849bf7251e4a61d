// The weighted sum of a few rows, a bundle of vectors at a time.
#pragma once

#include "cpu/micro/loops/casts.h"

namespace ferrule::cpu::FERRULE_ISA {

template <class T>
[[gnu::flatten]] void blend_rows(const WeightedRows& given, int64_t columns, float* result) {
  const WeightedRows rows = given;  // which no store can change
  const auto add = [&](Vec sum, int64_t row, int64_t column, int64_t lanes) {
    const auto x = load_lanes(static_cast<const T*>(rows.data) + rows.offsets[row] + column, lanes);
    return multiply_add(__builtin_convertvector(x, Vec), splat(rows.weights[row]), sum);
  };
  int64_t column = 0;
  for (; column + kBundleLanes <= columns; column += kBundleLanes) {
    Bundle sums = {};
    for (int64_t row = 0; row < rows.count; ++row)
      sums = bundle_of([&](int i) { return add(sums.at[i], row, column + i * kLanes, kLanes); });
    store_bundle(result + column, sums);
  }
  for_each_vector(columns - column, [&](int64_t i, int64_t lanes) {
    Vec sum = {};
    for (int64_t row = 0; row < rows.count; ++row) sum = add(sum, row, column + i, lanes);
    store_first(result + column + i, sum, lanes);
  });
}

inline void blend(const WeightedRows& rows, int64_t columns, float* result) {
  (rows.type == DType::kFloat32 ? blend_rows<float>
   : rows.type == DType::kUInt8 ? blend_rows<uint8_t>
                                : blend_rows<int8_t>)(rows, columns, result);
}

}  // namespace ferrule::cpu::FERRULE_ISA
