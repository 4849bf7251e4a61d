// The steps of gemm/integer_winograd.h. One instruction multiplies two terms of 16 bits.
#pragma once

#include "cpu/micro/gemm/int8/light.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int64_t kShortLanes = 2 * kLanes;
constexpr int kSide = IntegerTiles::kSide, kPoints = IntegerTiles::kPoints;

inline Shorts widened_bytes(const uint8_t* bytes) {
#if FERRULE_LANES == 8
  return as<Shorts>(_mm256_cvtepu8_epi16(read<__m128i>(bytes)));
#else
  return as<Shorts>(_mm512_cvtepu8_epi16(read<__m256i>(bytes)));
#endif
}

// GCC would add into the other register, and copy the sums back.
[[gnu::always_inline]] inline void add_in_place(Bits& sums, Bits terms) {
  Bits total = sums;
  asm volatile("vpaddd %1, %0, %0" : "+v"(total) : "v"(terms));
  sums = total;
}

// The last vector may overlap another.
[[gnu::flatten]] inline void transform_bytes(const IntegerTiles::Inputs& given, int16_t* row) {
  const IntegerTiles::Inputs inputs = given;  // which no store can change
  const auto mix = [](Shorts& a, Shorts& b, Shorts& c, Shorts& d) {
    const Shorts difference = c - b;
    a -= c, d = b - d, b += c, c = difference;
  };
  for (int64_t next = 0; next < inputs.channels; next += kShortLanes) {
    const int64_t k = lesser(next, inputs.channels - kShortLanes);
    Shorts x[kSide][kSide];
    unrolled<kPoints>([&](int i) {
      x[i / kSide][i % kSide] = widened_bytes(static_cast<const uint8_t*>(inputs.pixels[i]) + k) ^
                                int16_t { inputs.flip };
    });
    unrolled<kSide>([&](int i) { mix(x[i][0], x[i][1], x[i][2], x[i][3]); });
    unrolled<kSide>([&](int i) { mix(x[0][i], x[1][i], x[2][i], x[3][i]); });
    x[1][1] -= static_cast<int16_t>(4 * inputs.zero);  // in the other points it cancels
    unrolled<kPoints>(
        [&](int i) { write(row + i * inputs.point_stride + k, x[i / kSide][i % kSide]); });
  }
}

template <int kRows>
[[gnu::flatten, gnu::noinline]] void multiply_point(const int16_t* rows, int64_t depth,
                                                    int64_t stride, const int16_t* weights,
                                                    Bits (*products)[kDotVectors]) {
  Bits sums[kRows][kDotVectors] = {};
#pragma GCC unroll 1
  for (int64_t k = 0; k < depth; k += 2, weights += 2 * kDotWidth) {
    Bits right[kDotVectors], terms[kDotVectors];
    unrolled<kDotVectors>([&](int v) { right[v] = held(read<Bits>(weights + v * kShortLanes)); });
    unrolled<kRows>([&](int r) {
      const Bits left = held(Bits{} + read<uint32_t>(rows + r * stride + k));
      unrolled<kDotVectors>([&](int v) { terms[v] = held(multiply_pairs(left, right[v])); });
      unrolled<kDotVectors>([&](int v) { add_in_place(sums[r][v], terms[v]); });
    });
  }
  unrolled<kRows>(
      [&](int r) { unrolled<kDotVectors>([&](int v) { products[r][v] = sums[r][v]; }); });
}

[[gnu::flatten]] inline void multiply_tiles(const IntegerTiles::Product& given) {
  constexpr int kTall = IntegerTiles::kTogether, kShort = 4;
  const IntegerTiles::Product product = given;
  for (int64_t first = 0, count; first < product.tiles; first += count) {
    const int64_t rest = product.tiles - first;
    const bool is_short = rest <= kShort || (rest > kTall && rest <= 2 * kShort);
    count = lesser(rest, is_short ? kShort : kTall);
    Bits m[kPoints][kTall][kDotVectors];
    for (int point = 0; point < kPoints; ++point) {
      (is_short ? multiply_point<kShort>
                : multiply_point<kTall>)(product.rows + point * product.point_stride +
                                             first * product.row_stride,
                                         product.depth, product.row_stride,
                                         product.weights + point * product.depth * kDotWidth,
                                         m[point]);
    }
    for (int64_t tile = 0; tile < count; ++tile) {
      const int64_t* const places = product.places + (first + tile) * 4;
      unrolled<kDotVectors>([&](int v) {
        const auto mix = [](int output, auto at) {
          return output == 0 ? at(0) + at(1) + at(2) : at(1) - at(2) - at(3);
        };
        unrolled<4>([&](int i) {
          const Bits fourfold = mix(i / 2, [&](int y) {
            return mix(i % 2, [&](int x) { return m[y * kSide + x][tile][v]; });
          });
          write(product.sums + places[i] * product.sums_stride + v * kLanes,
                as<Ints>(fourfold) >> 2);
        });
      });
    }
  }
}

constexpr IntegerTiles kIntegerTiles = {transform_bytes, multiply_tiles};

}  // namespace ferrule::cpu::FERRULE_ISA
