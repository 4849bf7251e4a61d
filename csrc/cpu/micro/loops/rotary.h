// Rotary embedding. Each element becomes `x * cos + partner * sin`, less for the first of a pair.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/vec.h"

namespace ferrule::cpu::FERRULE_ISA {

inline void rotate_halves(const Rotation& rotation, const float* x, const float* cos,
                          const float* sin, float* result) {
  const int64_t pairs = rotation.pairs, second = rotation.doubled ? pairs : 0;
  for_each_vector(pairs, [&](int64_t i, int64_t lanes) {
    const auto at = [&](const float* row) { return load_first(row + i, lanes); };
    const Vec a = at(x), b = at(x + pairs);
    store_first(result + i, multiply_add(a, at(cos), -b * at(sin)), lanes);
    store_first(result + pairs + i, multiply_add(b, at(cos + second), a * at(sin + second)), lanes);
  });
}

inline void rotate_neighbours(const Rotation& rotation, const float* x, const float* cos,
                              const float* sin, float* result) {
  const Vec signs = shuffled(splat(-1), splat(1), [](int lane) { return lane % 2 * kLanes; });
  for_each_vector(2 * rotation.pairs, [&](int64_t i, int64_t lanes) {
    const auto angles = [&](const float* table) {
      if (rotation.doubled) return load_first(table + i, lanes);
      const Vec single = load_first(table + i / 2, lanes / 2);
      return shuffled(single, single, [](int lane) { return lane / 2; });
    };
    const Vec own = load_first(x + i, lanes);
    const Vec partner = shuffled(own, own, [](int lane) { return lane ^ 1; }) * signs;
    store_first(result + i, multiply_add(own, angles(cos), partner * angles(sin)), lanes);
  });
}

[[gnu::flatten]] inline void rotate(const Rotation& given, const Strip* strips, int64_t rows) {
  const Rotation rotation = given;  // which no store can change
  const int64_t turned = 2 * rotation.pairs;
  for (int64_t r = 0; r < rows; ++r) {
    const auto row = [&](int i) { return floats(strips[i].data) + r * strips[i].row_stride; };
    float *const result = row(0), *const x = row(1);
    if (rotation.interleaved) {
      rotate_neighbours(rotation, x, row(2), row(3), result);
    } else {
      rotate_halves(rotation, x, row(2), row(3), result);
    }
    for_each_vector(rotation.width - turned, [&](int64_t i, int64_t lanes) {
      store_first(result + turned + i, load_first(x + turned + i, lanes), lanes);
    });
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
