// Vectors of integers, and the conversions between them that compilers do not find themselves.
#pragma once

#include "cpu/micro/simd/vec.h"

// The x86 intrinsic of this name for whole vectors, if there is one.
#if defined(__AVX512BW__)
#define FERRULE_X86(name) _mm512_##name
#elif defined(__AVX2__) && FERRULE_LANES == 8
#define FERRULE_X86(name) _mm256_##name
#elif defined(__SSE2__) && FERRULE_LANES == 4
#define FERRULE_X86(name) _mm_##name
#endif

namespace ferrule::cpu::FERRULE_ISA {

using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using Shorts = int16_t __attribute__((vector_size(kVectorBytes)));
using Bytes = uint8_t __attribute__((vector_size(kVectorBytes)));
using Native = long long __attribute__((vector_size(kVectorBytes)));  // what x86 intrinsics take

template <class To, class From>
[[gnu::always_inline]] inline To as(From x) {
  return __builtin_bit_cast(To, x);
}

// A bit for each lane in which a comparison has held.
inline uint32_t lane_bits(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(as<Native>(mask), as<Native>(mask));
#elif defined(FERRULE_X86)
  return FERRULE_X86(movemask_ps)(as<Vec>(mask));
#elif defined(__aarch64__)
  return vaddvq_u32(as<uint32x4_t>(mask) & uint32x4_t{1, 2, 4, 8});
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= mask[lane] & 1u << lane;
  return bits;
#endif
}

inline bool any(Ints mask) { return lane_bits(mask) != 0; }

// Touches only the first `count` bytes, which are no more than the lanes.
[[gnu::always_inline]] inline void copy_first(void* target, const void* source, int64_t count) {
  if (count == kLanes) return static_cast<void>(__builtin_memcpy(target, source, kLanes));
#if defined(__AVX512BW__)
  const auto mask = static_cast<__mmask16>((1u << count) - 1);
  _mm_mask_storeu_epi8(target, mask, _mm_maskz_loadu_epi8(mask, source));
#else
  for (int i = 0; i < kLanes - 1; ++i) {
    if (i < count) static_cast<uint8_t*>(target)[i] = static_cast<const uint8_t*>(source)[i];
  }
#endif
}

// Of a float that is not NaN and is in range.
inline Ints nearest_integer(Vec x) {
#if defined(__AVX512F__)
  return as<Ints>(_mm512_maskz_cvtps_epi32(0xffff, x));
#elif defined(FERRULE_X86)
  return as<Ints>(FERRULE_X86(cvtps_epi32)(x));
#else
  return __builtin_convertvector(round(x == x ? x : Vec{}), Ints);
#endif
}

// A byte for each lane.
template <bool kSigned>
inline Bits load_bytes(const void* source) {
#if defined(__AVX512BW__)
  const auto bytes = read<__m128i>(source);
  return as<Bits>(kSigned ? _mm512_maskz_cvtepi8_epi32(0xffff, bytes)
                          : _mm512_maskz_cvtepu8_epi32(0xffff, bytes));
#elif FERRULE_LANES == 8
  const __m128i bytes = _mm_loadl_epi64(static_cast<const __m128i*>(source));
  return as<Bits>(kSigned ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
  Bits tops;  // each byte in the highest byte of its lane
#if FERRULE_LANES == 4
  const Bytes bytes = as<Bytes>(Bits{read<uint32_t>(source)});
  const Shorts pairs = as<Shorts>(Bytes{bytes[0], bytes[0], bytes[1], bytes[1], bytes[2], bytes[2],
                                        bytes[3], bytes[3], bytes[4], bytes[4], bytes[5], bytes[5],
                                        bytes[6], bytes[6], bytes[7], bytes[7]});
  tops = as<Bits>(
      Shorts{pairs[0], pairs[0], pairs[1], pairs[1], pairs[2], pairs[2], pairs[3], pairs[3]});
#else
  for (int i = 0; i < kLanes; ++i) tops[i] = uint32_t{static_cast<const uint8_t*>(source)[i]} << 24;
#endif
  return kSigned ? as<Bits>(as<Ints>(tops) >> 24) : tops >> 24;
#endif
}

// The lanes of four vectors, which are in the range of a byte, in order.
template <bool kSigned>
inline Bytes narrow(Bits a, Bits b, Bits c, Bits d) {
#if defined(FERRULE_X86)
  const Native low = FERRULE_X86(packs_epi32)(as<Native>(a), as<Native>(b)),
               high = FERRULE_X86(packs_epi32)(as<Native>(c), as<Native>(d));
  const Native packed =
      kSigned ? FERRULE_X86(packs_epi16)(low, high) : FERRULE_X86(packus_epi16)(low, high);
  // Packing works within each 16 bytes.
#if FERRULE_LANES == 16
  constexpr Ints kOrder = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return as<Bytes>(_mm512_maskz_permutexvar_epi32(0xffff, as<Native>(kOrder), packed));
#elif FERRULE_LANES == 8
  return as<Bytes>(_mm256_permutevar8x32_epi32(packed, as<Native>(Ints{0, 4, 1, 5, 2, 6, 3, 7})));
#else
  return as<Bytes>(packed);
#endif
#elif defined(__aarch64__)
  const auto halves = [](Bits x, Bits y) {
    return as<uint8x16_t>(vuzp1q_u16(as<uint16x8_t>(x), as<uint16x8_t>(y)));
  };
  return as<Bytes>(vuzp1q_u8(halves(a, b), halves(c, d)));
#else
  const Bits all[] = {a, b, c, d};
  Bytes bytes;
  for (int i = 0; i < 4 * kLanes; ++i) bytes[i] = static_cast<uint8_t>(all[i / kLanes][i % kLanes]);
  return bytes;
#endif
}

// The sum of the products of each lane's two signed halves.
inline Bits multiply_pairs(Bits a, Bits b) {
#if defined(FERRULE_X86)
  return as<Bits>(FERRULE_X86(madd_epi16)(as<Native>(a), as<Native>(b)));
#else
  const auto high = [](Bits x) { return as<Bits>(as<Ints>(x) >> 16); };
  return high(a << 16) * high(b << 16) + high(a) * high(b);
#endif
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
// Adds to each lane the products of its four bytes. With the intrinsic, GCC copies each sum to
// another register and back.
[[gnu::always_inline]] inline Bits add_quads(Bits sums, Bits unsigned_bytes, Bits signed_bytes) {
#if defined(__AVX512VNNI__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(unsigned_bytes), "x"(signed_bytes));
#endif
  return sums;
}
#endif

// A byte, which is not negative, times a number of up to 16 bits.
inline Bits multiply_byte(Bits byte, Bits factor) {
#if defined(FERRULE_X86)
  return multiply_pairs(byte, factor);
#else
  return byte * factor;
#endif
}

}  // namespace ferrule::cpu::FERRULE_ISA
