// The IR's elementwise functions under the IR's names, apart from those in arithmetic.h.
#pragma once

#include "scalar/arithmetic.h"

namespace ferrule::scalar {

using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil,
    std::cos, std::cosh, std::erf, std::erfc, std::exp, std::expm1, std::floor, std::log,
    std::log1p, std::sin, std::sinh, std::sqrt, std::tan, std::tanh;

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_unsigned_v<T>) {
    return false;
  } else {
    return x < 0;
  }
}

template <class T>
T negative(T x) {
  if constexpr (std::floating_point<T>) {
    return -x;
  } else {
    return subtract(T{0}, x);
  }
}

template <class T>
T abs(T x) {
  if constexpr (std::floating_point<T>) {
    return std::fabs(x);
  } else {
    return is_negative(x) ? negative(x) : x;
  }
}

template <class T>
T sign(T x) {
  return is_nan(x) ? x : static_cast<T>((x > 0) - is_negative(x));
}

template <std::floating_point T>
T round(T x) {
  return std::rint(x);
}

template <std::floating_point T>
T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

template <std::floating_point T>
T gelu(T x) {
  constexpr T kHalfRoot = 0.70710678118654752440;  // of 2
  return x / 2 * std::erfc(-x * kHalfRoot);
}

template <std::floating_point T>
T gelu_tanh(T x) {
  constexpr T kSlope = 1.59576912160573071176, kCubic = 0.044715;  // the first is sqrt(8 / pi)
  return x * sigmoid(kSlope * (x + kCubic * x * x * x));
}

// This and the three functions after it need an integer divisor that is not zero.
template <class T>
T divide(T a, T b) {
  if constexpr (std::integral<T>) {
    if (is_negative(b) && negative(b) == 1) return negative(a);  // lowest / -1 would trap
  }
  return static_cast<T>(a / b);
}

template <class T>
T fmod(T a, T b) {
  if constexpr (std::floating_point<T>) {
    return std::fmod(a, b);
  } else {
    return subtract(a, multiply(divide(a, b), b));
  }
}

template <class T>
T mod(T a, T b) {
  const T remainder = scalar::fmod(a, b);
  if (remainder == 0) return is_negative(b) ? negative(T{0}) : T{0};
  return is_negative(remainder) != is_negative(b) ? add(remainder, b) : remainder;
}

template <class T>
T floor_divide(T a, T b) {
  if constexpr (std::integral<T>) {
    return subtract<T>(divide(a, b), mod(a, b) != scalar::fmod(a, b));
  } else {
    // From the remainder: the rounded quotient a / b may be a whole number that the true one is
    // not.
    if (b == 0) return a / b;
    const T remainder = std::fmod(a, b);
    const T quotient = (a - remainder) / b - (remainder != 0 && (remainder < 0) != (b < 0));
    if (quotient == 0) return std::copysign(T{0}, a / b);
    return std::floor(quotient) + (quotient - std::floor(quotient) > T{0.5});
  }
}

template <std::floating_point T>
T power(T base, T exponent) {
  return std::pow(base, exponent);
}

template <std::integral T>
T power(T base, T exponent) {
  if (is_negative(exponent)) {
    return base == 1 || negative(base) == 1 ? (exponent & 1 ? base : 1) : 0;
  }
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base = multiply(base, base)) {
    if (exponent & 1) result = multiply(result, base);
  }
  return result;
}

template <std::integral T>
bool shifts_all_out(T distance) {
  return static_cast<uint64_t>(distance) >= 8 * sizeof(T);
}

template <std::integral T>
T shift_left(T a, T b) {
  return shifts_all_out(b) ? T{0} : static_cast<T>(static_cast<Wrapping<T>>(a) << b);
}

template <std::integral T>
T shift_right(T a, T b) {
  return shifts_all_out(b) ? negative<T>(is_negative(a)) : static_cast<T>(a >> b);
}

}  // namespace ferrule::scalar
