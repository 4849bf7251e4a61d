// Transcendental functions. Each keeps NaN and is right at the infinities. The polynomials are
// series, or minimax fits on the stated ranges; tests/runtime/test_accuracy.py holds the error
// bounds.
#pragma once

#include "cpu/micro/simd/bundle.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr float kLog2E = 1.44269504f;
constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;  // n * kLn2High is exact

// Adding this to a small float rounds it to a whole number, and leaves that in its low bits.
constexpr float kRounder = 0x1.8p23f;
constexpr float kBiasedRounder = kRounder + 127;  // leaves it as the exponent of a float

// Coefficients go from the highest power down. V is a Vec or a Bundle, here and below.
template <class V, class... Floats>
inline V polynomial(V x, float leading, Floats... rest) {
  V sum = each([&](Vec) { return splat(leading); }, x);
  const auto step = [&](float next) {
    sum = each([&](Vec s, Vec y) { return s * y + next; }, sum, x);
  };
  (step(rest), ...);
  return sum;
}

// 2^n for -127 <= n <= 128, where the ends count as 0 and infinity, given n + kBiasedRounder.
inline Vec power_of_two(Vec rounded) { return from_bits(to_bits(rounded) << 23); }

// 2^(x * scale), for exponents up to 128. Results that would be subnormal, which are slow to
// compute with, become 0. With kRough the relative error is up to 1.1e-4, a fortieth of bfloat16's.
template <bool kRough = false, class V>
[[gnu::always_inline]] inline V exp2_bounded(V x, float scale = 1) {
  const Vec bound = splat(-127 / scale);
  x = each([&](Vec y) { return scale > 0 ? at_least(y, bound) : at_most(y, bound); }, x);
  const V rounded = each([&](Vec y) { return y * scale + kBiasedRounder; }, x);
  const V fraction =
      each([&](Vec y, Vec whole) { return y * scale - (whole - kBiasedRounder); }, x, rounded);
  const V rest = kRough ? polynomial(fraction, 0.0550089302f, 0.242210959f, 0.693282926f, 1.0f)
                        : polynomial(fraction, 0.00132644549f, 0.00967172533f, 0.0555073619f,
                                     0.240222394f, 0.693147004f, 1.0f);
  return each([](Vec whole, Vec factor) { return power_of_two(whole) * factor; }, rounded, rest);
}

inline Vec exp(Vec x) {
  x = at_most(at_least(x, splat(-105)), splat(89));
  const Vec n = (x * kLog2E + kRounder) - kRounder;
  const Vec r = x - n * kLn2High - n * kLn2Low;
  const Vec e = polynomial(r, 0.00138144672f, 0.00836878084f, 0.0416683927f, 0.166665196f,
                           0.49999994f, 1.0f, 1.0f);
  // In two steps, 2^n reaches the subnormals and infinity.
  const Vec half = n * 0.5f + kBiasedRounder;
  return e * power_of_two(half) * power_of_two(n - (half - kBiasedRounder) + kBiasedRounder);
}

inline Vec expm1(Vec x) {
  const Vec series = polynomial(x, 1 / 362880.f, 1 / 40320.f, 1 / 5040.f, 1 / 720.f, 1 / 120.f,
                                1 / 24.f, 1 / 6.f, 0.5f);
  return absolute(x) < 0.7f ? with_sign_of(absolute(x + x * x * series), x) : exp(x) - 1;
}

// With x = m * 2^n and m within a factor of sqrt(2) of 1, log(m) is 2 * atanh((m - 1) / (m + 1)).
inline Vec log(Vec x) {
  constexpr uint32_t kOne = 0x3f80'0000, kRootHalf = 0x3f35'04f3, kMantissa = 0x007f'ffff;
  const auto subnormal = x < 0x1p-126f;
  const Bits bits = to_bits(subnormal ? x * 0x1p23f : x) + (kOne - kRootHalf);
  const Vec m = from_bits((bits & kMantissa) + kRootHalf);
  const Vec biased = from_bits(to_bits(splat(kRounder)) + (bits >> 23)) - kRounder;
  const Vec n = biased - (subnormal ? splat(127 + 23) : splat(127));
  const Vec s = (m - 1) / (m + 1),
            rest = s * s * s * polynomial(s * s, 2 / 9.f, 2 / 7.f, 2 / 5.f, 2 / 3.f);
  const Vec finite = n * kLn2High + (2 * s + (rest + n * kLn2Low));
  const Vec positive = x < kInfinity ? finite : x;
  return x == 0 ? splat(-kInfinity) : x < 0 ? splat(__builtin_nanf("")) : positive;
}

// The second term makes up for what rounding took from the sum.
inline Vec log1p(Vec x) {
  const Vec sum = 1 + x, lost = (x - (sum - 1)) / sum;
  return sum == 1 ? x : log(sum) + (lost == lost ? lost : Vec{});
}

inline Vec sigmoid(Vec x) {
  const Vec e = exp2_bounded(absolute(x), -kLog2E);
  return (x < 0 ? e : splat(1)) / (1 + e);
}

inline Vec tanh(Vec x) {
  const Vec size = absolute(x), square = x * x;
  const Vec near = size + size * square *
                              polynomial(square, -0.005704985f, 0.0206390861f, -0.0537397154f,
                                         0.133314416f, -0.333332807f);
  const Vec e = exp2_bounded(size, -2 * kLog2E);
  return with_sign_of(size < 0.625f ? near : (1 - e) / (1 + e), x);
}

// x / y for y >= 1/2. AVX-512 divides slowly, but has a close guess at a reciprocal.
template <class V>
[[gnu::always_inline]] inline V quotient(V x, V y) {
#if defined(__AVX512F__)
  const V guess = each([](Vec z) -> Vec { return _mm512_maskz_rcp14_ps(0xffff, z); }, y);
  // The bound stands in for the NaN that an infinite y gives, whose guess is right.
  const V error = each([](Vec z, Vec g) { return at_most(splat(1), 1 - g * z); }, y, guess);
  return each([](Vec z, Vec g, Vec e) { return z * (g + g * e); }, x, guess, error);
#else
  return each([](Vec a, Vec b) { return a / b; }, x, y);
#endif
}

// The square root of the normal distribution's share above x >= 0. It is 0 from a little over 6 on.
// The two polynomials are short and side by side, so they take half the time of an exponential.
// The fit is closest near 0, where GELU's absolute error would otherwise be a large relative one.
template <class V>
[[gnu::always_inline]] inline V root_of_normal_tail(V x) {
  const V above = polynomial(x, -0.00360301835f, 0.0616753586f, -0.358345568f, 0.707106769f);
  const V below = polynomial(x, 6.56073171e-05f, -0.000140932141f, 0.00137608626f, 0.0031165306f,
                             0.00103698915f, 0.123764783f, -0.107834138f, 1.0f);
  return quotient(each([](Vec y) { return at_least(y, Vec{}); }, above), below);
}

inline Vec erf(Vec x) {
  const Vec size = absolute(x);
  const Vec near = size * polynomial(x * x, 7.85388911e-05f, -0.000801020302f, 0.00518832868f,
                                     -0.0268538129f, 0.112835854f, -0.37612626f, 1.12837911f);
  const Vec root = root_of_normal_tail(size * 1.41421356f);
  return with_sign_of(size < 1 ? near : 1 - 2 * root * root, x);
}

// 0 where the sign bit is set, and 1 elsewhere.
inline Vec unit_step(Vec x) { return from_bits(((to_bits(x) >> 31) - 1) & to_bits(splat(1))); }

constexpr auto gelu = [](auto x) {
  const auto root = root_of_normal_tail(each([](Vec y) { return absolute(y); }, x));
  return each([](Vec y, Vec r) { return absolute(y) * (unit_step(y) - r * r); }, x, root);
};

// x * sigmoid(gate)
template <class V>
[[gnu::always_inline]] inline V gated(V x, V gate) {
  const V power =
      exp2_bounded(each([](Vec y) { return at_least(y, splat(-128 / kLog2E)); }, gate), -kLog2E);
  return quotient(x, each([](Vec e) { return 1 + e; }, power));
}

constexpr auto silu = [](auto x) { return gated(x, x); };

constexpr auto gelu_tanh = [](auto x) {
  constexpr float kSlope = 1.59576912f;  // 2 * sqrt(2 / pi)
  return gated(x, each([](Vec y) { return y * (kSlope + kSlope * 0.044715f * y * y); }, x));
};

}  // namespace ferrule::cpu::FERRULE_ISA
