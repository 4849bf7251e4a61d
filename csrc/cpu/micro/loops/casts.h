// Between floats and the types that they are stored in. Each rounds just as the IR's ops would.
#pragma once

#include "cpu/micro/loops/elementwise.h"

namespace ferrule::cpu::FERRULE_ISA {

inline Vec to_float(Ints x) { return __builtin_convertvector(x, Vec); }
inline Ints wrapping_add(Ints a, Ints b) { return as<Ints>(as<Bits>(a) + as<Bits>(b)); }
inline Ints wrapping_subtract(Ints a, Ints b) { return as<Ints>(as<Bits>(a) - as<Bits>(b)); }

// NaN gives 0. Any other float saturates as an int32, whose low bits are the byte.
template <class Byte>
Ints to_byte(Vec x) {
  const Vec fitting = absolute(x) < 0x1p31f ? x : x > 0 ? splat(-1) : Vec{};
  const Bits top = as<Bits>(__builtin_convertvector(fitting, Ints)) << 24;
  return std::is_signed_v<Byte> ? as<Ints>(top) >> 24 : as<Ints>(top >> 24);
}

// A division takes as long as twenty other instructions. A product with the reciprocal, corrected
// once by its exact remainder, is the same quotient unless something overflows or underflows
// (Brisebarre, Muller and Raina, 2004). With a moderate divisor that happens only to quotients so
// large that they are clamped, or so small that they round to 0.
constexpr float kModerate = 0x1p60f;

inline Vec divide_to_quantize(Vec x, Vec divisor, [[maybe_unused]] Vec reciprocal) {
#if defined(FERRULE_X86) && defined(__FMA__)
  const Vec guess = at_most(at_least(x * reciprocal, splat(-kModerate)), splat(kModerate));
  return multiply_add(multiply_add(-guess, divisor, x), reciprocal, guess);
#else
  return x / divisor;
#endif
}

// `minimum(maximum(round(x / scale) + zero, low), high)` as a byte, perhaps without scale or zero.
template <class Byte, bool kDivides, bool kShifts, class... Parameters>
[[gnu::flatten]] void quantize(const Strip* strips, int64_t rows, int64_t columns) {
  constexpr int kScale = 0, kZero = kDivides, kLow = kZero + kShifts, kHigh = kLow + 1;
  constexpr float kMin = std::is_signed_v<Byte> ? -128 : 0;
  const auto number = [&](int i) {
    return is_number(strips[2 + i]) ? read<float>(strips[2 + i].data) : __builtin_nanf("");
  };
  const auto is_byte = [](float x) {
    return x >= kMin && x <= kMin + 255 && x == static_cast<int>(x);
  };
  const float scale = kDivides ? number(kScale) : 1, zero = kShifts ? number(kZero) : 0;
  const float low = number(kLow), high = number(kHigh);
  if (!(scale > 1 / kModerate && scale < kModerate && is_byte(zero) && is_byte(low) &&
        is_byte(high))) {
    return map<Byte, float, Parameters...>(strips, rows, columns, [](Vec x, auto... others) {
      const Vec given[] = {others...};
      x = round(kDivides ? x / given[kScale] : x);
      return to_byte<Byte>(
          minimum(maximum(kShifts ? x + given[kZero] : x, given[kLow]), given[kHigh]));
    });
  }
  // As the zero point and the ends are whole, clamping may come before rounding.
  const Vec divisor = splat(scale), reciprocal = splat(1 / scale);
  const Vec least = splat(low - zero), greatest = splat(high - zero);
  map<Byte, float>(strips, rows, columns, [&](Vec x) {
    if (kDivides) x = divide_to_quantize(x, divisor, reciprocal);
    const Ints steps = nearest_integer(at_most(at_least(x, least), greatest));
    return x == x ? wrapping_add(steps, Ints{} + static_cast<int>(zero)) : Ints{};
  });
}

#if defined(__F16C__)
template <class Result, class Operand>
void convert_halves(const Strip* strips, int64_t rows, int64_t columns) {
  constexpr bool kWidens = sizeof(Result) == sizeof(float);
  for (int64_t row = 0; row < rows; ++row) {
    Result* to = reinterpret_cast<Result*>(strips[0].data) + row * strips[0].row_stride;
    const Operand* from =
        reinterpret_cast<const Operand*>(strips[1].data) + row * strips[1].row_stride;
    int64_t i = 0;
    for (; strips[1].step == 1 && i + 8 <= columns; i += 8) {
      if constexpr (kWidens) {
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(read<__m128i>(from + i)));
      } else {
        write(to + i, _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
      }
    }
    for (; i < columns; ++i) {
      if constexpr (kWidens) {
        to[i] = _cvtsh_ss(from[i * strips[1].step]);
      } else {
        to[i] = _cvtss_sh(from[i * strips[1].step], _MM_FROUND_TO_NEAREST_INT);
      }
    }
  }
}
#endif

}  // namespace ferrule::cpu::FERRULE_ISA
