// Random numbers, each computed from its index alone, so that threads need no shared state.
#pragma once

#include "scalar/standard.h"

namespace ferrule::scalar {

// SplitMix64: the n-th number of the stream that `key` names.
inline uint64_t random_bits(uint64_t key, uint64_t n) {
  uint64_t x = key + (n + 1) * 0x9e37'79b9'7f4a'7c15;
  x = (x ^ x >> 30) * 0xbf58'476d'1ce4'e5b9;
  x = (x ^ x >> 27) * 0x94d0'49bb'1331'11eb;
  return x ^ x >> 31;
}

template <class T>
T unit_interval(uint64_t bits) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  return static_cast<T>(bits >> (64 - kDigits)) / static_cast<T>(uint64_t{1} << kDigits);
}

template <class T>
T uniform(uint64_t key, int64_t index) {
  return unit_interval<T>(random_bits(key, 2 * index));
}

// By the Box-Muller transform.
template <class T>
T normal(uint64_t key, int64_t index) {
  constexpr T kTurn = 6.28318530717958647693;
  const double radius =
      std::sqrt(-2 * std::log(1 - unit_interval<double>(random_bits(key, 2 * index + 1))));
  return static_cast<T>(radius) * std::cos(kTurn * uniform<T>(key, index));
}

}  // namespace ferrule::scalar
