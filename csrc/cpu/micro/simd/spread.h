// The check of gemm/error_bound.h, on the inputs of one output.
#pragma once

#include "cpu/micro/microkernel.h"
#include "cpu/micro/simd/vec.h"

namespace ferrule::cpu::FERRULE_ISA {

struct Spread {
  Vec magnitudes = {}, squares = {};  // their sums, lane by lane

  [[gnu::always_inline]] void add(Vec x, const WeightSummary& weights) {
    magnitudes = (to_bits(x) & weights.long_digits) != 0 ? magnitudes + absolute(x) : magnitudes;
    squares = multiply_add(x, x, squares);
  }

  // Where the weights have all their digits, as trained ones do, no input is too short.
  [[gnu::always_inline]] void add_any(Vec x) {
    magnitudes += absolute(x), squares = multiply_add(x, x, squares);
  }

  // Within the range, the sum of squares is accurate and no transform overflows. A NaN fails.
  [[gnu::always_inline]] bool is_in_range() const {
    const float power = sum_lanes(squares);
    return (power >= 0x1p-100f) & (power <= 0x1p100f);
  }

  [[gnu::always_inline]] bool suffices(const WeightSummary& weights) const {
    const float sum = sum_lanes(magnitudes), power = sum_lanes(squares);
    return is_in_range() & (sum * sum >= weights.min_spread * weights.min_spread * power);
  }
};

}  // namespace ferrule::cpu::FERRULE_ISA
