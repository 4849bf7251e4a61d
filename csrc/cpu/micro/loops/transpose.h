// Transposing a block of floats. Vectors are gathered from quads of several rows, so that every
// shuffle stays within a quad, where it is cheap on every CPU.
#pragma once

#include "cpu/micro/simd/vec.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kQuad = 4;

// Joins the first kCount / kQuad of the quads that lie `stride` apart.
template <int kCount = kLanes>
inline auto load_quads(const float* source, int64_t stride) {
  if constexpr (kCount == kQuad) {
    using Quad = float __attribute__((vector_size(16)));
    return read<Quad>(source);
  } else {
    const auto low = load_quads<kCount / 2>(source, stride);
    const auto high = load_quads<kCount / 2>(source + kCount / 2 / kQuad * stride, stride);
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(low, high, kLane...);
    }(std::make_integer_sequence<int, kCount>{});
  }
}

// Within each quad, elements kFirst and kFirst + 1 of `a` and `b` in turn.
template <int kFirst>
inline Vec interleave(Vec a, Vec b) {
  return shuffled(a, b, [](int lane) {
    return lane / kQuad * kQuad + kFirst + lane % kQuad / 2 + lane % 2 * kLanes;
  });
}

inline void transpose(const float* source, int64_t source_stride, int64_t rows, int64_t columns,
                      float* target, int64_t target_stride) {
  if (source_stride == 0) {
    for (int64_t column = 0; column < columns; ++column, target += target_stride) {
      const Vec x = splat(source[column]);
      for_each_vector(rows, [&](int64_t i, int64_t lanes) { store_first(target + i, x, lanes); });
    }
    return;
  }
  const int64_t whole_rows = rows - rows % kLanes, whole_columns = columns - columns % kQuad;
  for (int64_t row = 0; row < whole_rows; row += kLanes) {
    for (int64_t column = 0; column < whole_columns; column += kQuad) {
      const auto read = [&](int i) -> Vec {
        return load_quads(source + (row + i) * source_stride + column, kQuad * source_stride);
      };
      const Vec a = interleave<0>(read(0), read(2)), b = interleave<0>(read(1), read(3));
      const Vec c = interleave<2>(read(0), read(2)), d = interleave<2>(read(1), read(3));
      float* const corner = target + column * target_stride + row;
      store(corner, interleave<0>(a, b));
      store(corner + target_stride, interleave<2>(a, b));
      store(corner + 2 * target_stride, interleave<0>(c, d));
      store(corner + 3 * target_stride, interleave<2>(c, d));
    }
  }
  for (int64_t row = whole_columns < columns ? 0 : whole_rows; row < rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
      target[column * target_stride + row] = source[row * source_stride + column];
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
