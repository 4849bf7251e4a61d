// What the bfloat16 microkernels share. They multiply words that hold two neighbouring terms each,
// and take subnormal numbers for 0.
#pragma once

#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

// A word is held as the float that has its bits.
struct BFloat16Terms {
  static constexpr int kPerWord = 2;

  [[gnu::always_inline]] static void add(Vec& sum, Vec a, Vec b) {
#if defined(__AVX512BF16__)
    Vec held = sum;  // see `accumulate`
    asm("vdpbf16ps %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
    sum = held;
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    sum = vbfdotq_f32(sum, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
#else
    const auto even = [](Vec x) { return from_bits(to_bits(x) << 16); };
    const auto odd = [](Vec x) { return from_bits(to_bits(x) >> 16 << 16); };
    sum = multiply_add(even(a), even(b), multiply_add(odd(a), odd(b), sum));
#endif
  }

  // Rounds the two terms of each word.
  [[gnu::always_inline]] static Vec words(Vec even, Vec odd) {
#if defined(__AVX512BF16__)
    const __m512i in_turn =
        _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,  //
                         23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    const auto both = __builtin_bit_cast(__m512i, _mm512_cvtne2ps_pbh(odd, even));
    return __builtin_bit_cast(Vec, _mm512_maskz_permutexvar_epi16(~0u, in_turn, both));
#else
    return from_bits(zero_extended(to_bfloat16(even)) | zero_extended(to_bfloat16(odd)) << 16);
#endif
  }
};

// It writes whole vectors, with zeros after the row.
[[gnu::always_inline]] inline void round_row(const float* row, int64_t count, uint16_t* rounded) {
  int64_t done = 0;
#if defined(__AVX512BF16__)
  for (; done + 2 * kLanes <= count; done += 2 * kLanes)
    write(rounded + done, _mm512_cvtne2ps_pbh(load(row + done + kLanes), load(row + done)));
#endif
  for_each_vector(count - done, [&](int64_t k, int64_t lanes) {
    write(rounded + done + k, to_bfloat16(load_first(row + done + k, lanes)));
  });
}

[[gnu::flatten]] inline void round_rows(const LeftPacking& given) {
  const LeftPacking left = given;  // which no store can change
  for (int64_t r = 0; r < left.count; ++r)
    round_row(floats(left.rows[r]), left.depth, halves(left.packed + r * left.stride));
}

}  // namespace ferrule::cpu::FERRULE_ISA
