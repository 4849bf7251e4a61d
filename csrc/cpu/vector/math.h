// Transcendental functions. Each keeps NaN and is right at the infinities. The polynomials are
// minimax fits on the stated ranges; tests/runtime/test_accuracy.py holds the error bounds.
#pragma once

#include "cpu/vector/vec.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr float kLog2E = 1.44269504f;

// Adding this to a small float rounds it to a whole number, and leaves that in its low bits.
constexpr float kRounder = 0x1.8p23f;

// Coefficients go from the highest power down.
template <class... Floats>
inline Vec polynomial(Vec x, float leading, Floats... rest) {
  Vec sum = splat(leading);
  ((sum = sum * x + rest), ...);
  return sum;
}

// 2^n for -127 <= n <= 127, where 2^-127 counts as 0, given n + kRounder.
inline Vec power_of_two(Vec rounded) { return from_bits((to_bits(rounded) + 127) << 23); }

// 2^x for x <= 0. Results that would be subnormal, which are slow to compute with, become 0.
inline Vec exp2_nonpositive(Vec x) {
  x = at_least(x, splat(-127));
  const Vec rounded = x + kRounder, fraction = x - (rounded - kRounder);
  return power_of_two(rounded) * polynomial(fraction, 0.00132644549f, 0.00967172533f, 0.0555073619f,
                                            0.240222394f, 0.693147004f, 1.0f);
}

inline Vec exp(Vec x) {
  constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;  // n * kLn2High is exact
  x = at_most(at_least(x, splat(-105)), splat(89));
  const Vec n = (x * kLog2E + kRounder) - kRounder;
  const Vec r = x - n * kLn2High - n * kLn2Low;
  const Vec e = polynomial(r, 0.00138144672f, 0.00836878084f, 0.0416683927f, 0.166665196f,
                           0.49999994f, 1.0f, 1.0f);
  // In two steps, 2^n reaches the subnormals and infinity.
  const Vec half = n * 0.5f + kRounder;
  return e * power_of_two(half) * power_of_two(n - (half - kRounder) + kRounder);
}

inline Vec sigmoid(Vec x) {
  const Vec e = exp2_nonpositive(absolute(x) * -kLog2E);
  return (x < 0 ? e : splat(1)) / (1 + e);
}

inline Vec tanh(Vec x) {
  const Vec size = absolute(x), square = x * x;
  const Vec near = size + size * square *
                              polynomial(square, -0.005704985f, 0.0206390861f, -0.0537397154f,
                                         0.133314416f, -0.333332807f);
  const Vec e = exp2_nonpositive(size * (-2 * kLog2E));
  return with_sign_of(size < 0.625f ? near : (1 - e) / (1 + e), x);
}

// The share of the normal distribution above x >= 0. Its logarithm is fitted on [0, 6], and falls
// to -inf beyond.
inline Vec normal_tail(Vec x) {
  return exp2_nonpositive(polynomial(x, -1.89049206e-06f, 2.85596234e-05f, -0.000137626994f,
                                     -0.000245942181f, 0.00719289947f, -0.0525751337f,
                                     -0.459186345f, -1.15110719f, -1.0f));
}

inline Vec erf(Vec x) {
  const Vec size = absolute(x);
  const Vec near = size * polynomial(x * x, 7.85388911e-05f, -0.000801020302f, 0.00518832868f,
                                     -0.0268538129f, 0.112835854f, -0.37612626f, 1.12837911f);
  return with_sign_of(size < 1 ? near : 1 - 2 * normal_tail(size * 1.41421356f), x);
}

inline Vec gelu(Vec x) {
  const Vec tail = normal_tail(absolute(x));
  return x * (x < 0 ? tail : 1 - tail);
}

inline Vec gelu_tanh(Vec x) {
  constexpr float kSlope = 1.59576912f;  // 2 * sqrt(2 / pi)
  return x * sigmoid(x * (kSlope + kSlope * 0.044715f * x * x));
}

}  // namespace ferrule::cpu::FERRULE_ISA
