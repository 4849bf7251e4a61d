// The microkernel for bytes in vector registers. A lane is a column, and each step adds four terms
// to it. Instruction sets differ only in their form of that step: how many rows a tile has, what
// the two sides are made into, and how those are added.
#pragma once

#include <utility>

#include "cpu/integer/routines.h"
#include "cpu/integer/vector/integers.h"

namespace ferrule::cpu::FERRULE_ISA {

#if FERRULE_LANES == 16 || defined(__aarch64__)
constexpr int kDotVectors = 4;
#else
constexpr int kDotVectors = 2;
#endif
constexpr int64_t kDotWidth = kDotVectors * kLanes, kQuad = 4;

inline Bits repeated_word(const uint8_t* source) { return Bits{} + read<uint32_t>(source); }

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

// One instruction.
struct Fused {
  static constexpr int kRows = 6, kSize = 1, kOffset = 0;
  static Bits left(const uint8_t* codes) { return repeated_word(codes); }
  static Bits right(Bits codes) { return codes; }
  static Bits add(Bits sums, Bits left, Bits right) {
    // With the intrinsic, GCC copies each sum to another register and back.
#if defined(__AVX512VNNI__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(left), "x"(right));
#endif
    return sums;
  }
};

#elif defined(__ARM_FEATURE_DOTPROD)

// One instruction, which takes both sides signed.
struct Fused {
  static constexpr int kRows = 6, kSize = 1, kOffset = 128;
  static void prepare(const uint8_t* codes, int64_t count, uint8_t* prepared) {
    for (int64_t i = 0; i < count; i += kVectorBytes)
      write<Bytes>(prepared + i, read<Bytes>(codes + i) ^ kOffset);
  }
  static int8x8_t left(const uint8_t* codes) {
    return as<int8x8_t>(uint32x2_t{read<uint32_t>(codes), 0});
  }
  static Bits right(Bits codes) { return codes; }
  static Bits add(Bits sums, int8x8_t left, Bits right) {
    return as<Bits>(vdotq_lane_s32(as<int32x4_t>(sums), as<int8x16_t>(right), left, 0));
  }
};

#elif defined(__aarch64__)

// Both sides in 16 bits, with each term a multiply-add by one lane of the left.
struct Widened {
  static constexpr int kRows = 4, kSize = 2, kOffset = 0;
  static void prepare(const uint8_t* codes, int64_t count, uint8_t* wide) {
    for (int64_t i = 0; i < count; i += 8) write(wide + 2 * i, vmovl_u8(vld1_u8(codes + i)));
  }
  static int16x4_t left(const uint8_t* codes) { return read<int16x4_t>(codes); }
  static int16x8x2_t right(Bits codes) {
    constexpr uint8x16_t kByTerm = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const int8x16_t terms = vqtbl1q_s8(as<int8x16_t>(codes), kByTerm);
    return {{vmovl_s8(vget_low_s8(terms)), vmovl_high_s8(terms)}};
  }
  static Bits add(Bits sums, int16x4_t left, int16x8x2_t right) {
    int32x4_t total = vmlal_lane_s16(as<int32x4_t>(sums), vget_low_s16(right.val[0]), left, 0);
    total = vmlal_high_lane_s16(total, right.val[0], left, 1);
    total = vmlal_lane_s16(total, vget_low_s16(right.val[1]), left, 2);
    return as<Bits>(vmlal_high_lane_s16(total, right.val[1], left, 3));
  }
};

#else

// Both sides in 16 bits: the even terms in one vector, and the odd in another.
struct Widened {
  static constexpr int kRows = 4, kSize = 2, kOffset = 0;
  struct Halves {
    Bits even, odd;
  };
  static void prepare(const uint8_t* codes, int64_t count, uint8_t* wide) {
    for (int64_t i = 0; i < count; i += kQuad) {
      const uint32_t quad = read<uint32_t>(codes + i);
      write(wide + 2 * i, quad & 0x00ff'00ff);
      write(wide + 2 * i + kQuad, quad >> 8 & 0x00ff'00ff);
    }
  }
  static Halves left(const uint8_t* codes) {
    return {repeated_word(codes), repeated_word(codes + kQuad)};
  }
  static Halves right(Bits codes) {
    return {as<Bits>(as<Shorts>(codes << 8) >> 8), as<Bits>(as<Shorts>(codes) >> 8)};
  }
  static Bits add(Bits sums, Halves left, Halves right) {
    return sums + multiply_pairs(left.even, right.even) + multiply_pairs(left.odd, right.odd);
  }
};

#endif

#if defined(__AVX2__)

// Pairs of terms are summed in 16 bits, which saturate unless the weights are small.
struct Saturating {
  static_assert(2 * 255 * kSmallWeight <= INT16_MAX);
  static constexpr int kRows = 4, kSize = 1, kOffset = 0;
  static Bits left(const uint8_t* codes) { return repeated_word(codes); }
  static Bits right(Bits codes) { return codes; }
  static Bits add(Bits sums, Bits left, Bits right) {
    const Native pairs = FERRULE_X86(maddubs_epi16)(as<Native>(left), as<Native>(right));
    return sums + multiply_pairs(as<Bits>(pairs), Bits{} + 0x0001'0001);
  }
};

#endif

// A tile whose sums are numbered row by row. Each step fetches `pace` bytes more from `ahead`.
template <class Form, int... kSums>
[[gnu::flatten, gnu::noinline]] void multiply_tile(std::integer_sequence<int, kSums...>,
                                                   const CodeProduct& product, int64_t row,
                                                   const int8_t* ahead, int64_t pace) {
  constexpr int kEach = kDotVectors;
  Bits sums[] = {read<Bits>(product.start + kSums % kEach * kLanes)...};
  const int64_t stride = product.left.stride, sums_stride = product.sums_stride;
  const uint8_t* codes = product.left.data + row * stride;
  const int8_t *panel = product.panel, *end = panel + product.depth * kDotWidth;
  for (; panel != end; panel += kQuad * kDotWidth, codes += kQuad * Form::kSize, ahead += pace) {
    __builtin_prefetch(ahead, 0, 2);
    // The compiler makes each operand once.
    ((sums[kSums] = Form::add(sums[kSums], Form::left(codes + kSums / kEach * stride),
                              Form::right(read<Bits>(panel + kSums % kEach * kVectorBytes)))),
     ...);
  }
  uint32_t* const corner = product.sums + row * sums_stride;
  (write(corner + kSums / kEach * sums_stride + kSums % kEach * kLanes, sums[kSums]), ...);
}

template <int kRows>
using SumsOf = std::make_integer_sequence<int, kRows * kDotVectors>;

template <class Form>
void multiply_codes(const CodeProduct& product) {
  const int64_t rows = product.left.rows, steps = product.depth / kQuad;
  const int64_t tiles = (rows + Form::kRows - 1) / Form::kRows;
  const int64_t pace = lesser(product.ahead_bytes / (tiles * steps + 1) + 1, kLineBytes);
  const int8_t* ahead = product.ahead;
  for (int64_t row = 0; row < rows; ahead += pace * steps) {
    if (2 * (rows - row) < Form::kRows) {
      multiply_tile<Form>(SumsOf<1>(), product, row++, ahead, pace);
    } else {
      multiply_tile<Form>(SumsOf<Form::kRows>(), product, row, ahead, pace);
      row += Form::kRows;
    }
  }
}

template <class Form>
constexpr Multiplier::Method method_of() {
  Multiplier::Method method = {multiply_codes<Form>, nullptr, Form::kSize, Form::kOffset};
  if constexpr (Form::kSize > 1 || Form::kOffset != 0) method.prepare = Form::prepare;
  return method;
}

template <class Any, class Small = Any>
constexpr Multiplier multiplier_of(const char* name) {
  static_assert(Any::kRows == Small::kRows);
  constexpr auto kNothing = [] {};
  return {name,     Any::kRows, kDotWidth, kQuad, method_of<Any>(), method_of<Small>(),
          kNothing, kNothing};
}

}  // namespace ferrule::cpu::FERRULE_ISA
