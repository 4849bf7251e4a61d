// The circular functions and their inverses. The polynomials are series; see math.h.
#pragma once

#include "cpu/micro/simd/integers.h"
#include "cpu/micro/simd/math.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr float kQuarterTurn = 1.57079633f;

// An angle as a number of quarter turns, and the sine and cosine of what is left. That is found in
// float64, with the leading 33 bits of π / 2 apart so that their multiples are exact.
struct Angle {
  static constexpr float kGreatest = 0x1p20f;

  Bits quarters;
  Vec sine, cosine;

  explicit Angle(Vec x) {
    using Wide = double __attribute__((vector_size(kLanes * sizeof(double))));
    const Vec rounded = x * (1 / kQuarterTurn) + kRounder;
    const Wide n = __builtin_convertvector(rounded - kRounder, Wide);
    const Vec r = __builtin_convertvector(
        __builtin_convertvector(x, Wide) - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34, Vec);
    const Vec square = r * r;
    quarters = to_bits(rounded);
    sine = r * polynomial(square, 1 / 362880.f, -1 / 5040.f, 1 / 120.f, -1 / 6.f, 1.0f);
    cosine = polynomial(square, -1 / 3628800.f, 1 / 40320.f, -1 / 720.f, 1 / 24.f, -0.5f, 1.0f);
  }

  Vec sine_after(uint32_t more_quarters) const {
    const Bits all = quarters + more_quarters;
    return from_bits(to_bits((all & 1) != 0 ? cosine : sine) ^ (all >> 1 << 31));
  }
};

// Puts the C library's results in the lanes whose angles are too large for an Angle.
[[gnu::always_inline]] inline Vec mended(Vec result, Vec x, float (*function)(float)) {
  if (!any(absolute(x) > Angle::kGreatest)) [[likely]]
    return result;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (__builtin_fabsf(x[lane]) > Angle::kGreatest) result[lane] = function(x[lane]);
  }
  return result;
}

inline Vec sin(Vec x) {
  return mended(Angle(x).sine_after(0), x, [](float y) { return __builtin_sinf(y); });
}

inline Vec cos(Vec x) {
  return mended(Angle(x).sine_after(1), x, [](float y) { return __builtin_cosf(y); });
}

inline Vec tan(Vec x) {
  const Angle angle(x);
  return mended(angle.sine_after(0) / angle.sine_after(1), x,
                [](float y) { return __builtin_tanf(y); });
}

// The angle of a point that has no negative coordinate, from the nearest of 0, π / 4 and π / 2.
inline Vec angle_of(Vec x, Vec y) {
  constexpr float kEdge = 0.41421356f;
  const auto is_flat = y < x * kEdge, is_steep = x < y * kEdge;
  const Vec t = (is_flat ? y : is_steep ? -x : y - x) / (is_flat ? x : is_steep ? y : y + x);
  const Vec start = is_flat ? Vec{} : is_steep ? splat(kQuarterTurn) : splat(kQuarterTurn / 2);
  return multiply_add(t,
                      polynomial(t * t, 1 / 17.f, -1 / 15.f, 1 / 13.f, -1 / 11.f, 1 / 9.f, -1 / 7.f,
                                 1 / 5.f, -1 / 3.f, 1.0f),
                      start);
}

inline Vec atan(Vec x) { return with_sign_of(angle_of(splat(1), absolute(x)), x); }

inline Vec asin(Vec x) {
  return with_sign_of(absolute(angle_of(square_root((1 - x) * (1 + x)), absolute(x))), x);
}

inline Vec acos(Vec x) { return 2 * angle_of(square_root(1 + x), square_root(1 - x)); }

}  // namespace ferrule::cpu::FERRULE_ISA
