// The interpreter of a chain's steps, on one tile.
#pragma once

#include <type_traits>

#include "cpu/integer/routines.h"
#include "cpu/integer/vector/accumulator.h"

namespace ferrule::cpu::FERRULE_ISA {

inline Vec nearest_even(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_roundscale_ps(0xffff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif FERRULE_LANES == 8
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__aarch64__)
  return vrndnq_f32(x);
#else
  constexpr float kWhole = 0x1p23f;  // every float from here up is
  const Vec size = absolute(x);
  return with_sign_of(size < kWhole ? (size + kWhole) - kWhole : size, x);
#endif
}

// Of a float that is not NaN and is in range.
inline Bits nearest_integer(Vec x) {
#if defined(__AVX512F__)
  return as<Bits>(_mm512_maskz_cvtps_epi32(0xffff, x));
#elif defined(FERRULE_X86)
  return as<Bits>(FERRULE_X86(cvtps_epi32)(x));
#else
  return as<Bits>(__builtin_convertvector(nearest_even(x == x ? x : Vec{}), Ints));
#endif
}

// As the zero point and the ends are whole, clamping may come before rounding.
template <class Tile>
[[gnu::always_inline]] inline void quantize_step(Tile& tile, const ChainStep& step, float zero) {
  constexpr auto kAny = [](Vec x, Vec low, Vec high, Bits added) {
    const Bits code = nearest_integer(at_most(at_least(x, low), high)) + added;
    return from_bits(x == x ? code : Bits{});
  };
  constexpr auto kFromZero = [](Vec x, Vec high) {  // NaN needs no care of its own
    return from_bits(nearest_integer(at_most(x > 0 ? x : Vec{}, high)));
  };
  if (step.low == 0 && zero == 0) return tile.apply(kFromZero, splat(step.high));
  tile.apply(kAny, splat(step.low - zero), splat(step.high - zero),
             as<Bits>(Ints{} + static_cast<int32_t>(zero)));
}

// A division takes as long as twenty other instructions. A product with the reciprocal, corrected
// once by its exact remainder, is the same quotient unless something overflows or underflows
// (Brisebarre, Muller and Raina, 2004). With a moderate divisor that happens only to quotients so
// large that they are clamped, or so small that they round to 0. False if this does not apply.
template <class Tile>
[[gnu::always_inline]] inline bool divide_by_reciprocal([[maybe_unused]] Tile& tile,
                                                        [[maybe_unused]] float divisor) {
#if defined(FERRULE_X86) && defined(__FMA__)
  constexpr float kLarge = 0x1p60f;
  constexpr auto kQuotient = [](Vec x, Vec y, Vec reciprocal, Vec low, Vec high) {
    const Vec guess = at_most(at_least(x * reciprocal, low), high);  // lest infinities cancel
    return Vec(FERRULE_X86(fmadd_ps)(FERRULE_X86(fnmadd_ps)(guess, y, x), reciprocal, guess));
  };
  if (divisor > 1 / kLarge && divisor < kLarge) {
    tile.apply(kQuotient, splat(divisor), splat(1 / divisor), splat(-kLarge), splat(kLarge));
    return true;
  }
#endif
  return false;
}

// One of the steps that have two operands. `with_number` may take it that the second is not NaN.
template <class Tile, class Function, class WithNumber>
[[gnu::always_inline]] inline void binary_step(Tile& tile, const ChainStep& step,
                                               const uint32_t* scalars, const Place* places,
                                               Function function, WithNumber with_number) {
  if (!step.is_scalar) return tile.combine(function, places[step.source]);
  const Vec y = from_bits(Bits{} + scalars[step.source]);
  tile.apply(with_number, y);
  if constexpr (!std::is_same_v<Function, WithNumber>) {
    if (y[0] != y[0]) [[unlikely]]
      tile.apply([](Vec, Vec nan) { return nan; }, y);
  }
}

template <int kVectors>
[[gnu::flatten, gnu::noinline]] void run_tile(const ChainBlock& block, const Place* places) {
  constexpr auto kSecond = [](Vec, Vec y) { return y; };
  constexpr auto kAdd = [](Vec x, Vec y) { return x + y; };
  constexpr auto kSubtract = [](Vec x, Vec y) { return x - y; };
  constexpr auto kMultiply = [](Vec x, Vec y) { return x * y; };
  constexpr auto kDivide = [](Vec x, Vec y) { return x / y; };
  constexpr auto kAddBits = [](Vec x, Vec y) { return from_bits(to_bits(x) + to_bits(y)); };
  constexpr auto kSubtractBits = [](Vec x, Vec y) { return from_bits(to_bits(x) - to_bits(y)); };

  Accumulator<kVectors> tile;
  const uint32_t* const scalars = block.scalars;
  for (const ChainStep *step = block.steps, *end = block.end; step != end; ++step) {
    switch (step->op) {
      case ChainOp::kLoad:
        binary_step(tile, *step, scalars, places, kSecond, kSecond);
        break;
      case ChainOp::kLoadUnsigned:
        tile.template load_bytes<false>(places[step->source]);
        break;
      case ChainOp::kLoadSigned:
        tile.template load_bytes<true>(places[step->source]);
        break;
      case ChainOp::kKeep:
        tile.store(places[step->source]);
        break;
      case ChainOp::kAdd:
        binary_step(tile, *step, scalars, places, kAdd, kAdd);
        break;
      case ChainOp::kSubtract:
        binary_step(tile, *step, scalars, places, kSubtract, kSubtract);
        break;
      case ChainOp::kMultiply:
        binary_step(tile, *step, scalars, places, kMultiply, kMultiply);
        break;
      case ChainOp::kDivideForCodes:
        if (step->is_scalar && divide_by_reciprocal(tile, as<float>(scalars[step->source]))) break;
        [[fallthrough]];
      case ChainOp::kDivide:
        binary_step(tile, *step, scalars, places, kDivide, kDivide);
        break;
      case ChainOp::kMinimum:
        binary_step(
            tile, *step, scalars, places, [](Vec x, Vec y) { return minimum(x, y); },
            [](Vec x, Vec y) { return at_most(x, y); });
        break;
      case ChainOp::kMaximum:
        binary_step(
            tile, *step, scalars, places, [](Vec x, Vec y) { return maximum(x, y); },
            [](Vec x, Vec y) { return at_least(x, y); });
        break;
      case ChainOp::kAddInteger:
        binary_step(tile, *step, scalars, places, kAddBits, kAddBits);
        break;
      case ChainOp::kSubtractInteger:
        binary_step(tile, *step, scalars, places, kSubtractBits, kSubtractBits);
        break;
      case ChainOp::kRound:
        tile.apply([](Vec x) { return nearest_even(x); });
        break;
      case ChainOp::kToFloat:
        tile.apply([](Vec x) { return __builtin_convertvector(as<Ints>(x), Vec); });
        break;
      case ChainOp::kToInteger:
        tile.apply(
            [](Vec x) { return as<Vec>(__builtin_convertvector(x == x ? x : Vec{}, Ints)); });
        break;
      case ChainOp::kQuantize:
        quantize_step(tile, *step, step->is_scalar ? as<float>(scalars[step->source]) : 0);
        break;
      case ChainOp::kCall:
        tile.call(step->loop);
        break;
      default:
        __builtin_unreachable();
    }
  }
  if (block.tensors[0].element_size == 4) return tile.store(places[0]);
  block.result_is_signed ? tile.template store_bytes<true>(places[0])
                         : tile.template store_bytes<false>(places[0]);
}

}  // namespace ferrule::cpu::FERRULE_ISA
