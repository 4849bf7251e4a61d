// From the product of a query and a key to their score.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/math.h"

namespace ferrule::cpu::FERRULE_ISA {

// `product` has been scaled, and `seen` has all ones in the lanes whose keys are not hidden.
[[gnu::always_inline]] inline Vec score_of(const Scoring& scoring, Vec product, Vec bias,
                                           auto seen) {
  if (scoring.softcap != 0) product = tanh(product / scoring.softcap) * scoring.softcap;
  return seen ? product + bias : (scoring.replaces ? Vec{} : product) + scoring.fill;
}

// What is subtracted from scores, whose greatest is given, before their exponential.
inline Vec shift_for(Vec greatest) { return greatest == -kInfinity ? Vec{} : greatest; }

}  // namespace ferrule::cpu::FERRULE_ISA
