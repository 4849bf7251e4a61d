// Scalar arithmetic as the IR defines it, with nothing left undefined: integers wrap around, and
// minimum and maximum keep a NaN.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string_view>
#include <type_traits>

#include "cpu/routines.h"

namespace ferrule::cpu {

// The type in which arithmetic on T wraps around instead of overflowing.
template <class T>
using Wrapping = std::conditional_t<std::floating_point<T>, T,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
bool is_nan(T x) {
  return x != x;
}

template <class T>
T minimum(T a, T b) {
  return b < a || is_nan(b) ? b : a;
}

template <class T>
T maximum(T a, T b) {
  return b > a || is_nan(b) ? b : a;
}

inline Reduction reduction_named(std::string_view name) {
  if (name == "sum" || name == "add") return Reduction::kSum;
  if (name == "prod" || name == "multiply") return Reduction::kProduct;
  if (name == "min" || name == "minimum") return Reduction::kMin;
  if (name == "max" || name == "maximum") return Reduction::kMax;
  throw std::invalid_argument("unknown reduction");
}

template <class T>
T identity_of(Reduction reduction) {
  using Limits = std::numeric_limits<T>;
  switch (reduction) {
    case Reduction::kSum:
      return 0;
    case Reduction::kProduct:
      return 1;
    case Reduction::kMin:
      return Limits::has_infinity ? Limits::infinity() : Limits::max();
    default:
      return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  }
}

// Calls `body(combine)` with a function object for the reduction, so that its loops inline it.
template <class T, class Body>
void with_combiner(Reduction reduction, Body&& body) {
  switch (reduction) {
    case Reduction::kSum:
      return body([](T a, T b) { return add(a, b); });
    case Reduction::kProduct:
      return body([](T a, T b) { return multiply(a, b); });
    case Reduction::kMin:
      return body([](T a, T b) { return minimum(a, b); });
    case Reduction::kMax:
      return body([](T a, T b) { return maximum(a, b); });
  }
}

}  // namespace ferrule::cpu
