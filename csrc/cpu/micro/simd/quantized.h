// What the loops over weights that stay compressed share. A lane is a column, so no value ever
// crosses lanes.
#pragma once

#include "cpu/micro/simd/integers.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

// Few rows are bound by reading the weights, which they prefetch this far ahead.
constexpr int64_t kBytesAhead = 2048;

[[gnu::always_inline]] inline void prefetch_ahead(const void* start, int64_t bytes) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < bytes; i += kLineBytes)
    __builtin_prefetch(static_cast<const char*>(start) + kBytesAhead + i, 0, 2);
}

// Of float32, float16 or bfloat16.
[[gnu::always_inline]] inline Vec load_stored(const void* data, DType dtype, int64_t at) {
  if (dtype == DType::kFloat32) return load(floats(data) + at);
  const auto numbers = read<Halves>(halves(data) + at);
  return dtype == DType::kBFloat16 ? from_bfloat16(numbers) : from_float16(numbers);
}

// One block's numbers for the columns from `column` on.
[[gnu::always_inline]] inline Vec load_parameter(const QuantizedPanel::Parameter& parameter,
                                                 int64_t block, int64_t column) {
  return load_stored(parameter.data, parameter.dtype, block * parameter.stride + column);
}

// Takes sums that are in memory, `width` to a row, to the rows of `output` from `first` on.
inline void finish_sums(const float* sums, int64_t width, int64_t first, int64_t rows,
                        const Output& output, bool resumes = false) {
  for (int64_t r = 0; r < rows; ++r) {
    for_each_vector(output.columns, [&](int64_t column, int64_t lanes) {
      Tile<1, 1, false> tile = {{{load(sums + r * width + column)}}, first + r, column, lanes};
      tile.finish(output, resumes);
    });
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
