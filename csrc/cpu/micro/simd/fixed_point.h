// Vectors of 16-bit integers that stand for floats. A word of 32 bits holds two terms.
#pragma once

#include "cpu/micro/simd/integers.h"

namespace ferrule::cpu::FERRULE_ISA {

// A sum is held as the float that has its bits. It wraps around.
struct Int16Terms {
  static constexpr int kPerWord = 2;

  [[gnu::always_inline]] static void add(Vec& sum, Vec a, Vec b) {
    Vec held = sum;  // see `accumulate`
#if defined(__AVX512VNNI__)
    asm("vpdpwssd %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
#elif defined(__AVXVNNI__)
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(held) : "x"(a), "x"(b));
#else
    asm("vpaddd %1, %0, %0" : "+x"(held) : "x"(multiply_pairs(to_bits(a), to_bits(b))));
#endif
    sum = held;
  }

  // Of floats that are in range, each rounded to the nearest integer.
  static Vec words(Vec even, Vec odd) {
    return from_bits((as<Bits>(nearest_integer(even)) & 0xffff) | as<Bits>(nearest_integer(odd))
                                                                      << 16);
  }

  static Vec value(Vec sum) { return __builtin_convertvector(as<Ints>(sum), Vec); }
};

// Two vectors of such floats, in order.
inline Bits to_shorts(Vec low, Vec high) {
  const Native packed =
      FERRULE_X86(packs_epi32)(as<Native>(nearest_integer(low)), as<Native>(nearest_integer(high)));
  // Packing works within each 16 bytes.
  return to_bits(shuffled(as<Vec>(packed), Vec{}, [](int lane) {
    return lane % (kLanes / 2) / 2 * 4 + lane / (kLanes / 2) * 2 + lane % 2;
  }));
}

}  // namespace ferrule::cpu::FERRULE_ISA
