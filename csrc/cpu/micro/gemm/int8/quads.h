// What the ways to multiply bytes in vector registers share. A lane holds four terms of a column.
#pragma once

#include "cpu/micro/microkernel.h"
#include "cpu/micro/simd/integers.h"

namespace ferrule::cpu::FERRULE_ISA {

#if FERRULE_LANES == 16 || defined(__aarch64__)
constexpr int kDotVectors = 4;
#else
constexpr int kDotVectors = 2;
#endif
constexpr int64_t kDotWidth = kDotVectors * kLanes, kQuad = 4;
constexpr int kSmallWeight = 64;  // the greatest magnitude under FERRULE_SMALL_WEIGHTS

inline Bits repeated_word(const uint8_t* source) { return Bits{} + read<uint32_t>(source); }

#if defined(FERRULE_X86) && FERRULE_LANES >= 8
// Each two neighbouring terms, summed in 16 bits, which saturate; and each two of those in 32.
inline Shorts sum_pairs(Bits unsigned_bytes, Bits signed_bytes) {
  return as<Shorts>(
      FERRULE_X86(maddubs_epi16)(as<Native>(unsigned_bytes), as<Native>(signed_bytes)));
}
inline Bits sum_halves(Shorts pairs) {
  return multiply_pairs(as<Bits>(pairs), Bits{} + 0x0001'0001);
}
#endif

}  // namespace ferrule::cpu::FERRULE_ISA
