#include <cmath>
#include <concepts>
#include <limits>

#include "cpu/dispatch.h"
#include "cpu/functions.h"
#include "cpu/minifloat.h"
#include "cpu/scalar_loop.h"

namespace ferrule::cpu {
namespace {

using Half = Minifloat<5, 10, Specials::kIeee>;

template <class To, class From>
To convert(From x) {
  using Limits = std::numeric_limits<To>;
  if constexpr (!std::floating_point<From> || std::floating_point<To>) {
    return static_cast<To>(x);
  } else if constexpr (sizeof(To) < 4) {
    return static_cast<To>(convert<int32_t>(x));
  } else {
    if (x != x) return 0;
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    return x >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(x);
  }
}

// An inexact result gets an odd last bit, so that rounding it again is the same as rounding once.
float round_to_odd(double x) {
  const float nearest = static_cast<float>(x);
  if (nearest == x || x != x) return nearest;
  const uint32_t toward_zero = std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(x));
  return std::bit_cast<float>(toward_zero | 1);
}

template <class Format, class Bits = uint8_t>
ElementLoop float_codec(bool encodes) {
  return encodes ? loop_of<Bits, float>([](float x) { return Format::encode(x); })
                 : loop_of<float, Bits>([](Bits x) { return Format::decode(x); });
}

template <int kBits, bool kSigned>
ElementLoop integer_codec(bool encodes) {
  constexpr int kMask = (1 << kBits) - 1, kSign = kSigned << (kBits - 1);
  return encodes
             ? loop_of<uint8_t, int32_t>([](int32_t x) { return x & kMask; })
             : loop_of<int32_t, uint8_t>([](uint8_t x) { return ((x & kMask) ^ kSign) - kSign; });
}

// Between a narrow type and `wide`, or null if those are not a pair.
ElementLoop codec(DType narrow, DType wide, bool encodes) {
  using enum DType;
  using enum Specials;
  if (wide == kInt32) {
    if (narrow == kInt2) return integer_codec<2, true>(encodes);
    if (narrow == kInt4) return integer_codec<4, true>(encodes);
    if (narrow == kUInt2) return integer_codec<2, false>(encodes);
    if (narrow == kUInt4) return integer_codec<4, false>(encodes);
  } else if (wide == kFloat32) {
    if (narrow == kFloat16) return float_codec<Half, uint16_t>(encodes);
    if (narrow == kBFloat16) return float_codec<Minifloat<8, 7, kIeee>, uint16_t>(encodes);
    if (narrow == kFloat8E5M2) return float_codec<Minifloat<5, 2, kIeee>>(encodes);
    if (narrow == kFloat8E4M3) return float_codec<Minifloat<4, 3, kNanAtTop>>(encodes);
    if (narrow == kFloat8E5M2UZ) return float_codec<Minifloat<5, 2, kNanAtMinusZero>>(encodes);
    if (narrow == kFloat8E4M3UZ) return float_codec<Minifloat<4, 3, kNanAtMinusZero>>(encodes);
    if (narrow == kFloat6E3M2) return float_codec<Minifloat<3, 2, kNone>>(encodes);
    if (narrow == kFloat6E2M3) return float_codec<Minifloat<2, 3, kNone>>(encodes);
    if (narrow == kFloat4E2M1) return float_codec<Minifloat<2, 1, kNone>>(encodes);
    if (narrow == kFloat8E8M0) return float_codec<PowerOfTwo>(encodes);
  } else if (wide == kFloat64 && narrow == kFloat16 && encodes) {
    return loop_of<uint16_t, double>([](double x) { return Half::encode(round_to_odd(x)); });
  }
  return nullptr;
}

}  // namespace

ElementLoop cast_loop(DType from, DType to) {
  if (const ElementLoop decode = codec(from, to, false)) return decode;
  if (const ElementLoop encode = codec(to, from, true)) return encode;
  return with_native_type(from, [&]<class From>(From) {
    if (to == DType::kBool) return loop_of<uint8_t, From>([](From x) { return x != 0; });
    return with_native_type(
        to, []<class To>(To) { return loop_of<To, From>([](From x) { return convert<To>(x); }); });
  });
}

}  // namespace ferrule::cpu
