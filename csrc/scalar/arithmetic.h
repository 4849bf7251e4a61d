// Arithmetic as the IR defines it, with nothing left undefined: integers wrap around, and minimum
// and maximum keep a NaN.
#pragma once

#include "scalar/standard.h"

namespace ferrule::scalar {

// The type in which arithmetic on T wraps around instead of overflowing.
template <class T>
using Wrapping = std::conditional_t<std::floating_point<T>, T,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

// The type of a long sum or product, whose error should not grow with its length.
template <class T>
using Total = std::conditional_t<std::floating_point<T>, double, T>;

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

// The ends of a type, which are infinite if it has such values.
template <class T>
T highest() {
  if constexpr (std::floating_point<T>) {
    return std::numeric_limits<T>::infinity();
  } else {
    return std::numeric_limits<T>::max();
  }
}

template <class T>
T lowest() {
  if constexpr (std::floating_point<T>) {
    return -highest<T>();
  } else {
    return std::numeric_limits<T>::lowest();
  }
}

}  // namespace ferrule::scalar
