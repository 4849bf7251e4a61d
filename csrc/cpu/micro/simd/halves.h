// Floats of 16 bits, one for each lane.
#pragma once

#include "cpu/micro/simd/vec.h"

namespace ferrule::cpu::FERRULE_ISA {

using Halves = uint16_t __attribute__((vector_size(kVectorBytes / 2)));

inline const uint16_t* halves(const void* data) { return static_cast<const uint16_t*>(data); }
inline uint16_t* halves(void* data) { return static_cast<uint16_t*>(data); }

// As for floats, these touch only the first `count`.
inline Halves load_first(const uint16_t* source, int64_t count) {
  if (count == kLanes) return read<Halves>(source);
#if defined(__AVX512BW__)
  const auto mask = static_cast<__mmask16>((1u << count) - 1);
  return __builtin_bit_cast(Halves, _mm256_maskz_loadu_epi16(mask, source));
#else
  Halves x = {};
  for (int lane = 0; lane < count; ++lane) x[lane] = source[lane];
  return x;
#endif
}

inline void store_first(uint16_t* target, Halves x, int64_t count) {
  if (count == kLanes) return write(target, x);
#if defined(__AVX512BW__)
  const auto mask = static_cast<__mmask16>((1u << count) - 1);
  _mm256_mask_storeu_epi16(target, mask, __builtin_bit_cast(__m256i, x));
#else
  for (int lane = 0; lane < count; ++lane) target[lane] = x[lane];
#endif
}

// GCC would widen each half of the vector on its own.
inline Bits zero_extended(Halves x) {
#if defined(__AVX512F__)
  return __builtin_bit_cast(Bits,
                            _mm512_maskz_cvtepu16_epi32(0xffff, __builtin_bit_cast(__m256i, x)));
#elif FERRULE_LANES == 8
  return __builtin_bit_cast(Bits, _mm256_cvtepu16_epi32(__builtin_bit_cast(__m128i, x)));
#else
  return __builtin_convertvector(x, Bits);
#endif
}

inline Vec from_bfloat16(Halves x) { return from_bits(zero_extended(x) << 16); }

// To the nearest, and ties to even. The instructions that do so take subnormal numbers for 0, so
// only the microkernels are built with them, whose products would do that anyway.
inline Halves to_bfloat16(Vec x) {
#if defined(__AVX512BF16__)
  return __builtin_bit_cast(Halves, _mm512_cvtneps_pbh(x));
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
  return __builtin_bit_cast(Halves, vcvt_bf16_f32(x));
#else
  constexpr uint32_t kQuiet = 0x0040'0000;
  const Bits bits = to_bits(x), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector((x == x ? rounded : bits | kQuiet) >> 16, Halves);
#endif
}

inline Vec from_float16(Halves x) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, __builtin_bit_cast(__m256i, x));
#elif FERRULE_LANES == 8
  return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, x));
#elif defined(__aarch64__)
  return vcvt_f32_f16(__builtin_bit_cast(float16x4_t, x));
#else
  constexpr uint32_t kLeastNormal = 0x0400, kInfinite = 0x7c00, kRebias = (127 - 15) << 23;
  const Bits bits = zero_extended(x), size = bits & 0x7fff, normal = (size << 13) + kRebias;
  const Vec subnormal = from_bits(normal + (1 << 23)) - 0x1p-14f;
  const Bits wide = size < kLeastNormal ? to_bits(subnormal)
                    : size < kInfinite  ? normal
                                        : normal + kRebias;
  return from_bits(wide | (bits << 16 & kSignBit));
#endif
}

#if defined(__AVX512F__) || FERRULE_LANES == 8 || defined(__aarch64__)
#define FERRULE_ROUNDS_TO_FLOAT16
inline Halves to_float16(Vec x) {
#if defined(__AVX512F__)
  return __builtin_bit_cast(Halves, _mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
#elif FERRULE_LANES == 8
  return __builtin_bit_cast(Halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#else
  return __builtin_bit_cast(Halves, vcvt_f16_f32(x));
#endif
}
#endif

}  // namespace ferrule::cpu::FERRULE_ISA
