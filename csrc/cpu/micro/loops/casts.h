// Between floats and the types that they are stored in. Each rounds just as the IR's ops would.
#pragma once

#include "cpu/micro/loops/elementwise.h"
#include "cpu/micro/simd/doubles.h"
#include "cpu/micro/simd/halves.h"

namespace ferrule::cpu::FERRULE_ISA {

inline Vec to_float(Ints x) { return __builtin_convertvector(x, Vec); }
inline Ints wrapping_add(Ints a, Ints b) { return as<Ints>(as<Bits>(a) + as<Bits>(b)); }
inline Ints wrapping_subtract(Ints a, Ints b) { return as<Ints>(as<Bits>(a) - as<Bits>(b)); }

inline Ints low_signed_byte(Ints x) { return as<Ints>(as<Bits>(x) << 24) >> 24; }

// NaN gives 0, and any other float saturates.
inline Ints to_integer(Vec x) {
  const auto fits = absolute(x) < 0x1p31f;
  const Ints beyond = x > 0 ? Ints{} + INT32_MAX : x < 0 ? Ints{} + INT32_MIN : Ints{};
  return fits ? __builtin_convertvector(fits ? x : Vec{}, Ints) : beyond;
}

// The low bits of that.
template <class Byte>
Ints to_byte(Vec x) {
  return std::is_signed_v<Byte> ? low_signed_byte(to_integer(x)) : to_integer(x) & 0xff;
}

constexpr auto divide = [](Vec a, Vec b) { return a / b; };

// A division takes as long as twenty other instructions. A product with the reciprocal, corrected
// once by its exact remainder, is the same quotient unless something overflows or underflows
// (Brisebarre, Muller and Raina, 2004). With a moderate divisor that happens only to quotients so
// large that they are clamped, or so small that they round to 0.
constexpr float kModerate = 0x1p60f;

inline Vec divide_to_quantize(Vec x, Vec divisor, [[maybe_unused]] Vec reciprocal) {
#if defined(FERRULE_X86) && defined(__FMA__)
  const Vec guess = at_most(at_least(x * reciprocal, splat(-kModerate)), splat(kModerate));
  return multiply_add(multiply_add(-guess, divisor, x), reciprocal, guess);
#else
  return x / divisor;
#endif
}

template <class Byte>
Ints clamp_to_byte(Vec x, Vec zero, Vec low, Vec high) {
  return to_byte<Byte>(minimum(maximum(round(x) + zero, low), high));
}

// For parameters of any shape and value: a part of a row at a time, through a buffer.
template <class Byte>
[[gnu::noinline]] void quantize_in_steps(ElementLoop front, int operands, const Strip* strips,
                                         Strip zero, int64_t rows, int64_t columns) {
  constexpr int64_t kPart = 256;
  float buffer[kPart];
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kPart) {
      const auto part = [&](Strip strip, int64_t bytes = sizeof(float)) {
        strip.data += (row * strip.row_stride + column * strip.step) * bytes;
        return strip;
      };
      Strip first[kMaxArguments] = {{reinterpret_cast<std::byte*>(buffer), 0, 1}};
      for (int i = 0; i < operands; ++i) first[1 + i] = part(strips[3 + i]);
      front(first, 1, lesser(kPart, columns - column));
      const Strip second[] = {part(strips[0], 1), first[0], part(zero), part(strips[1]),
                              part(strips[2])};
      loop<clamp_to_byte<Byte>, Byte, float, float, float, float>(second, 1,
                                                                  lesser(kPart, columns - column));
    }
  }
}

// `clamp_to_byte(kFront(operands...), zero, low, high)`. The strips are low, high and the operands.
template <class Byte, auto kFront, class... Operands>
[[gnu::flatten, gnu::noinline]] void quantize_with(const Strip* strips, Strip zero_strip,
                                                   int64_t rows, int64_t columns) {
  constexpr float kMin = std::is_signed_v<Byte> ? -128 : 0;
  const auto number = [](const Strip& strip) {
    return is_number(strip) ? read<float>(strip.data) : __builtin_nanf("");
  };
  const auto is_byte = [](float x) {
    return x >= kMin && x <= kMin + 255 && x == static_cast<int>(x);
  };
  const float low = number(strips[1]), high = number(strips[2]), zero = number(zero_strip);
  if (!is_byte(low) || !is_byte(high) || !is_byte(zero)) {
    return quantize_in_steps<Byte>(loop<kFront, float, Operands...>, sizeof...(Operands), strips,
                                   zero_strip, rows, columns);
  }
  // As the zero point and the ends are whole, clamping may come before rounding.
  const Vec least = splat(low - zero), greatest = splat(high - zero);
  const Ints shift = Ints{} + static_cast<int>(zero);
  const auto map_to = [&](auto to_steps) {
    if constexpr (std::is_same_v<const decltype(kFront), decltype(divide)>) {
      if (const float scale = number(strips[4]); scale > 1 / kModerate && scale < kModerate) {
        const Vec divisor = splat(scale), reciprocal = splat(1 / scale);
        return map<Byte, float>(strips[0], strips + 3, rows, columns, [&](Vec x) {
          return to_steps(divide_to_quantize(x, divisor, reciprocal));
        });
      }
    }
    map<Byte, Operands...>(
        strips[0], strips + 3, rows, columns,
        [&](decltype(load_lanes<Operands>(nullptr, 0))... x) { return to_steps(kFront(x...)); });
  };
  if (kMin == 0 && low == 0) {  // a NaN, which must give 0, can then go to the low end
    return map_to(
        [&](Vec x) { return nearest_integer(at_most(at_least(least, x), greatest)) + shift; });
  }
  map_to([&](Vec x) {
    const Ints steps = nearest_integer(at_most(at_least(x, least), greatest));
    return x == x ? wrapping_add(steps, shift) : Ints{};
  });
}

// With kShifts, a zero point follows the other strips.
template <class Byte, bool kShifts, auto kFront, class... Operands>
void quantize(const Strip* strips, int64_t rows, int64_t columns) {
  float nothing = 0;
  const Strip zero = kShifts ? strips[3 + sizeof...(Operands)]
                             : Strip{reinterpret_cast<std::byte*>(&nothing), 0, 0};
  quantize_with<Byte, kFront, Operands...>(strips, zero, rows, columns);
}

template <class Result, class Operand, int kWidth = kLanes>
[[gnu::always_inline]] inline void convert(const Strip* strips, int64_t rows, int64_t columns,
                                           auto function) {
  const Strip result = strips[0], operand = strips[1];
  for (int64_t row = 0; row < rows; ++row) {
    Result* const to = reinterpret_cast<Result*>(result.data) + row * result.row_stride;
    const Operand* const from = reinterpret_cast<Operand*>(operand.data) + row * operand.row_stride;
    if (operand.step == 0) {
      const Result element = function(load_first(from, 1))[0];
      for (int64_t i = 0; i < columns; ++i) to[i] = element;
      continue;
    }
    for_each_vector<kWidth>(columns, [&](int64_t i, int64_t lanes) {
      store_first(to + i, function(load_first(from + i, lanes)), lanes);
    });
  }
}

template <Vec (*kWiden)(Halves)>
[[gnu::flatten]] void widen_halves(const Strip* strips, int64_t rows, int64_t columns) {
  convert<float, uint16_t>(strips, rows, columns, [](Halves x) { return kWiden(x); });
}

template <Halves (*kRound)(Vec)>
[[gnu::flatten]] void round_to_halves(const Strip* strips, int64_t rows, int64_t columns) {
  convert<uint16_t, float>(strips, rows, columns, [](Vec x) { return kRound(x); });
}

}  // namespace ferrule::cpu::FERRULE_ISA
