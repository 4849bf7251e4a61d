// Vectors of float64, which have half as many lanes, and the functions that networks take of them.
#pragma once

#include "cpu/micro/simd/integers.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kDoubleLanes = kLanes / 2;

using Doubles = double __attribute__((vector_size(kVectorBytes)));
using DoubleBits = uint64_t __attribute__((vector_size(kVectorBytes)));

inline Doubles splat_double(double x) { return x - Doubles{}; }

inline Doubles load_first(const double* source, int64_t count) {
  return as<Doubles>(load_first(floats(source), 2 * count));
}

inline void store_first(double* target, Doubles x, int64_t count) {
  store_first(floats(target), as<Vec>(x), 2 * count);
}

inline Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_pd(a, b, c);
#elif FERRULE_LANES == 8
  return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

[[gnu::always_inline]] inline void accumulate(Doubles& sum, Doubles a, Doubles b) {
#if defined(__AVX512F__) || FERRULE_LANES == 8
  Doubles held = sum;  // as in vec.h
  asm("vfmadd231pd %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
  sum = held;
#else
  sum = multiply_add(a, b, sum);
#endif
}

inline Doubles unfused(Doubles x) { return as<Doubles>(unfused(as<Vec>(x))); }

namespace wide {

constexpr uint64_t kSign = uint64_t{1} << 63;
constexpr double kRounder = 0x1.8p52;  // as in math.h

inline Doubles absolute(Doubles x) { return as<Doubles>(as<DoubleBits>(x) & ~kSign); }

// 2^n for a whole n, where that is a normal number.
inline Doubles power_of_two(Doubles n) {
  return as<Doubles>(as<DoubleBits>(n + (kRounder + 1023)) << 52);
}

// exp(x) is 2^whole (1 + rest).
struct Power {
  Doubles whole, rest;

  explicit Power(Doubles x) : whole((x * 0x1.71547652b82fep0 + kRounder) - kRounder) {
    const Doubles r = x - whole * 0x1.62e42fee00000p-1 - whole * 0x1.a39ef35793c76p-33;
    const Doubles square = r * r;
    // The series from r^2 to r^13, in two halves so that the chain of each is short.
    Doubles even = {}, odd = {};
    double factorial = 6227020800;
    unrolled<6>([&](int i) {
      odd = multiply_add(odd, square, splat_double(1 / factorial)), factorial /= 13 - 2 * i;
      even = multiply_add(even, square, splat_double(1 / factorial)), factorial /= 12 - 2 * i;
    });
    rest = multiply_add(multiply_add(odd, r, even), square, r);
  }
};

inline Doubles exp(Doubles x) {
  const Power power(x < -746 ? splat_double(-746) : x > 710 ? splat_double(710) : x);
  // In two steps, 2^n reaches the subnormals and infinity.
  const Doubles half = (power.whole * 0.5 + kRounder) - kRounder;
  return (1 + power.rest) * power_of_two(half) * power_of_two(power.whole - half);
}

inline Doubles sigmoid(Doubles x) {
  const Doubles e = unfused(exp(-absolute(x)));
  return (x < 0 ? e : splat_double(1)) / (1 + e);
}

inline Doubles tanh(Doubles x) {
  const Power power(-2 * (absolute(x) > 20 ? splat_double(20) : absolute(x)));
  const Doubles scale = power_of_two(power.whole);
  const Doubles less_one = multiply_add(scale, power.rest, scale - 1);
  return as<Doubles>(as<DoubleBits>(absolute(less_one / (2 + less_one))) |
                     (as<DoubleBits>(x) & kSign));
}

}  // namespace wide
}  // namespace ferrule::cpu::FERRULE_ISA
