// The types that C++ lacks, and conversion between all types as the IR's cast defines it.
#pragma once

#include "scalar/minifloat.h"

namespace ferrule::scalar {

template <int kBits, bool kSigned>
struct SmallInteger {
  static constexpr int kMask = (1 << kBits) - 1, kSign = kSigned << (kBits - 1);

  static int32_t decode(uint32_t bits) {
    return static_cast<int32_t>((bits & kMask) ^ kSign) - kSign;
  }
  static uint32_t encode(int32_t value) { return value & kMask; }
};

// An element that is stored in some format, and computed on as a float or an int32_t.
template <class Encoding, class Storage = uint8_t>
struct Narrow {
  using Format = Encoding;

  Storage bits;
};

using Int2 = Narrow<SmallInteger<2, true>>;
using Int4 = Narrow<SmallInteger<4, true>>;
using UInt2 = Narrow<SmallInteger<2, false>>;
using UInt4 = Narrow<SmallInteger<4, false>>;
using Float4E2M1 = Narrow<Minifloat<2, 1, Specials::kNone>>;
using Float6E2M3 = Narrow<Minifloat<2, 3, Specials::kNone>>;
using Float6E3M2 = Narrow<Minifloat<3, 2, Specials::kNone>>;
using Float8E4M3 = Narrow<Minifloat<4, 3, Specials::kNanAtTop>>;
using Float8E4M3UZ = Narrow<Minifloat<4, 3, Specials::kNanAtMinusZero>>;
using Float8E5M2 = Narrow<Minifloat<5, 2, Specials::kIeee>>;
using Float8E5M2UZ = Narrow<Minifloat<5, 2, Specials::kNanAtMinusZero>>;
using Float8E8M0 = Narrow<PowerOfTwo>;
using BFloat16 = Narrow<Minifloat<8, 7, Specials::kIeee>, uint16_t>;
using Float16 = Narrow<Minifloat<5, 10, Specials::kIeee>, uint16_t>;

template <class T>
concept narrow = requires { typename T::Format; };

template <class T>
auto widen(T x) {
  if constexpr (narrow<T>) {
    return T::Format::decode(x.bits);
  } else {
    return x;
  }
}

template <class T>
using Wide = decltype(widen(T{}));

// An inexact result gets an odd last bit, so that rounding it again is the same as rounding once.
inline float round_to_odd(double x) {
  const float nearest = static_cast<float>(x);
  if (nearest == x || x != x) return nearest;
  const uint32_t toward_zero =
      std::bit_cast<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(x));
  return std::bit_cast<float>(toward_zero | 1);
}

// To any type but bool.
template <class To, class From>
To convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (narrow<From>) {
    return convert<To>(widen(x));
  } else if constexpr (std::is_same_v<To, Float16> && std::is_same_v<From, double>) {
    return convert<To>(round_to_odd(x));
  } else if constexpr (narrow<To>) {
    return {static_cast<decltype(To::bits)>(To::Format::encode(convert<Wide<To>>(x)))};
  } else if constexpr (!std::floating_point<From> || std::floating_point<To>) {
    return static_cast<To>(x);
  } else if constexpr (sizeof(To) < 4) {
    return static_cast<To>(convert<int32_t>(x));
  } else {
    using Limits = std::numeric_limits<To>;
    if (x != x) return 0;
    if (x <= static_cast<From>(Limits::lowest())) return Limits::lowest();
    return x >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(x);
  }
}

}  // namespace ferrule::scalar
