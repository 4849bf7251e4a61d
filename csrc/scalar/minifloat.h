// Floats of fewer than 32 bits, to and from float32, rounding to nearest even.
#pragma once

#include "scalar/standard.h"

namespace ferrule::scalar {

enum class Specials {
  kIeee,            // the top exponent is for infinity and NaN
  kNanAtTop,        // no infinity; all ones is NaN, and so is whatever overflows
  kNanAtMinusZero,  // the same, but NaN takes the place of -0, and the bias is one more
  kNone,            // whatever overflows saturates, and NaN becomes a zero
};

template <int kExponentBits, int kMantissaBits, Specials kSpecials>
class Minifloat {
 public:
  static float decode(uint32_t bits) {
    const uint32_t magnitude = bits & (kSign - 1);
    float value;
    if (is_nan(bits)) {
      value = std::numeric_limits<float>::quiet_NaN();
    } else if (magnitude > kLargest) {
      value = std::numeric_limits<float>::infinity();
    } else if (magnitude >> kMantissaBits == 0) {
      value = std::bit_cast<float>(kSubnormalAnchor + magnitude) -
              std::bit_cast<float>(kSubnormalAnchor);
    } else {
      value = std::bit_cast<float>((magnitude << kDropped) + kRebias);
    }
    return bits & kSign ? -value : value;
  }

  static uint32_t encode(float value) {
    const uint32_t bits = std::bit_cast<uint32_t>(value), magnitude = bits & 0x7fff'ffff;
    const uint32_t sign = bits == magnitude ? 0 : kSign;
    if (value != value) return kSpecials == Specials::kNone ? sign ^ kSign : sign | kNan;
    uint32_t rounded;
    if (magnitude < kRebias + (1u << 23)) {
      rounded = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) +
                                        std::bit_cast<float>(kSubnormalAnchor)) -
                kSubnormalAnchor;
    } else {
      const uint32_t is_odd = magnitude >> kDropped & 1;
      rounded = (magnitude - kRebias + (1u << (kDropped - 1)) - 1 + is_odd) >> kDropped;
    }
    if (rounded > kLargest) return sign | (kSpecials == Specials::kNone ? kLargest : kLargest + 1);
    return kSpecials == Specials::kNanAtMinusZero && rounded == 0 ? 0 : sign | rounded;
  }

 private:
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr int kBias =
      (1 << (kExponentBits - 1)) - (kSpecials != Specials::kNanAtMinusZero);
  static constexpr uint32_t kSign = 1u << (kExponentBits + kMantissaBits);
  static constexpr uint32_t kRebias = static_cast<uint32_t>(127 - kBias) << 23;
  static constexpr uint32_t kLargest =
      kSign - 1 -
      (kSpecials == Specials::kIeee ? 1u << kMantissaBits : kSpecials == Specials::kNanAtTop);
  static constexpr uint32_t kNan =
      kLargest + 1 + (kSpecials == Specials::kIeee ? 1u << (kMantissaBits - 1) : 0);

  // The float32 whose last place is worth this format's least subnormal. Adding it does the
  // rounding.
  static constexpr uint32_t kSubnormalAnchor = kRebias + ((kDropped + 1u) << 23);

  static bool is_nan(uint32_t bits) {
    if (kSpecials == Specials::kNanAtMinusZero) return bits == kSign;
    return (bits & (kSign - 1)) > kLargest + (kSpecials == Specials::kIeee);
  }
};

// A GPU converts the 16-bit formats in one instruction.
#ifdef __CUDACC_RTC__

template <>
inline float Minifloat<5, 10, Specials::kIeee>::decode(uint32_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}

template <>
inline uint32_t Minifloat<5, 10, Specials::kIeee>::encode(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

template <>
inline float Minifloat<8, 7, Specials::kIeee>::decode(uint32_t bits) {
  return std::bit_cast<float>(bits << 16);
}

#if __CUDA_ARCH__ >= 800
template <>
inline uint32_t Minifloat<8, 7, Specials::kIeee>::encode(float value) {
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

#endif

// A bare exponent: no sign, no zero, and all ones for NaN. Ties round up.
struct PowerOfTwo {
  static float decode(uint32_t bits) {
    if (bits == 0xff) return std::numeric_limits<float>::quiet_NaN();
    return bits == 0 ? 0x1p-127f : std::bit_cast<float>(bits << 23);
  }

  static uint32_t encode(float value) {
    if (!(value > 0) || value > std::numeric_limits<float>::max()) return 0xff;
    return value < 0x1.8p-127f ? 0 : (std::bit_cast<uint32_t>(value) + (1u << 22)) >> 23;
  }
};

}  // namespace ferrule::scalar
