// Vectors of integers, and the conversions between them that compilers do not find themselves.
#pragma once

#include "cpu/vector/vec.h"

// The x86 intrinsic of this name for whole vectors, if there is one.
#if defined(__AVX512BW__)
#define FERRULE_X86(name) _mm512_##name
#elif defined(__AVX2__) && FERRULE_LANES == 8
#define FERRULE_X86(name) _mm256_##name
#elif defined(__SSE2__) && FERRULE_LANES == 4
#define FERRULE_X86(name) _mm_##name
#endif

namespace ferrule::cpu::FERRULE_ISA {

constexpr int64_t kVectorBytes = sizeof(Vec), kLineBytes = 64;

using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using Shorts = int16_t __attribute__((vector_size(kVectorBytes)));
using Bytes = uint8_t __attribute__((vector_size(kVectorBytes)));
using Native = long long __attribute__((vector_size(kVectorBytes)));  // what x86 intrinsics take

template <class To, class From>
[[gnu::always_inline]] inline To as(From x) {
  return __builtin_bit_cast(To, x);
}

// Through memcpy, GCC would take a vector of 16 bytes for one integer, and keep it in memory.
template <class T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  T value;
};

template <class T>
[[gnu::always_inline]] inline T read(const void* source) {
  return static_cast<const Unaligned<T>*>(source)->value;
}

template <class T>
[[gnu::always_inline]] inline void write(void* target, T x) {
  static_cast<Unaligned<T>*>(target)->value = x;
}

// Calls `body(i)` for each `i` below kCount, unrolled, so that what it indexes can be in registers.
template <int kCount, class Body>
[[gnu::always_inline]] inline void unrolled(Body body) {
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) body(i);
}

// A byte for each lane.
template <bool kSigned>
inline Bits load_codes(const void* source) {
#if defined(__AVX512BW__)
  const auto codes = read<__m128i>(source);
  return as<Bits>(kSigned ? _mm512_maskz_cvtepi8_epi32(0xffff, codes)
                          : _mm512_maskz_cvtepu8_epi32(0xffff, codes));
#elif FERRULE_LANES == 8
  const __m128i codes = _mm_loadl_epi64(static_cast<const __m128i*>(source));
  return as<Bits>(kSigned ? _mm256_cvtepi8_epi32(codes) : _mm256_cvtepu8_epi32(codes));
#else
  Bits tops;  // each code in the highest byte of its lane
#if FERRULE_LANES == 4
  const Bytes codes = as<Bytes>(Bits{read<uint32_t>(source)});
  const Shorts pairs = as<Shorts>(Bytes{codes[0], codes[0], codes[1], codes[1], codes[2], codes[2],
                                        codes[3], codes[3], codes[4], codes[4], codes[5], codes[5],
                                        codes[6], codes[6], codes[7], codes[7]});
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

// A code, which is not negative, times a number of up to 16 bits.
inline Bits multiply_code(Bits code, Bits factor) {
#if defined(FERRULE_X86)
  return multiply_pairs(code, factor);
#else
  return code * factor;
#endif
}

}  // namespace ferrule::cpu::FERRULE_ISA
