// The microkernel for bytes in vector registers. A lane is a column, and each step adds four terms
// to it. Instruction sets differ only in their form of that step.
#pragma once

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
  static constexpr int kRows = 6, kLeftBytes = 4;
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

#elif defined(__aarch64__)

// Both sides in 16 bits, with each term a multiply-add by one lane of the left.
struct Widened {
  static constexpr int kRows = 4, kLeftBytes = 8;
  static void widen(const uint8_t* codes, int64_t count, uint8_t* wide) {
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
  static constexpr int kRows = 4, kLeftBytes = 8;
  struct Halves {
    Bits even, odd;
  };
  static void widen(const uint8_t* codes, int64_t count, uint8_t* wide) {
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
  static constexpr int kRows = 4, kLeftBytes = 4;
  static Bits left(const uint8_t* codes) { return repeated_word(codes); }
  static Bits right(Bits codes) { return codes; }
  static Bits add(Bits sums, Bits left, Bits right) {
    const Native pairs = FERRULE_X86(maddubs_epi16)(as<Native>(left), as<Native>(right));
    return sums + multiply_pairs(as<Bits>(pairs), Bits{} + 0x0001'0001);
  }
};

#endif

// Each step fetches `pace` bytes more from `ahead`.
template <class Form, int kRows>
[[gnu::flatten]] void multiply_tile(const CodeProduct& product, int64_t row, const int8_t* ahead,
                                    int64_t pace) {
  Bits sums[kRows * kDotVectors];
  unrolled<kRows * kDotVectors>(
      [&](int i) { sums[i] = read<Bits>(product.start + i % kDotVectors * kLanes); });
  const int64_t stride = product.left.stride;
  const uint8_t* codes = product.left.data + row * stride;
  const int8_t *panel = product.panel, *end = panel + product.depth * kDotWidth;
  for (; panel != end; panel += kQuad * kDotWidth, codes += Form::kLeftBytes, ahead += pace) {
    __builtin_prefetch(ahead, 0, 2);
    decltype(Form::right(Bits{})) right[kDotVectors];
    unrolled<kDotVectors>(
        [&](int v) { right[v] = Form::right(read<Bits>(panel + v * kVectorBytes)); });
    unrolled<kRows>([&](int r) {
      const auto left = Form::left(codes + r * stride);
      unrolled<kDotVectors>([&](int v) {
        sums[r * kDotVectors + v] = Form::add(sums[r * kDotVectors + v], left, right[v]);
      });
    });
  }
  const int64_t sums_stride = product.sums_stride;
  uint32_t* const corner = product.sums + row * sums_stride;
  unrolled<kRows * kDotVectors>([&](int i) {
    write(corner + i / kDotVectors * sums_stride + i % kDotVectors * kLanes, sums[i]);
  });
}

template <class Form>
void multiply_codes(const CodeProduct& product) {
  const int64_t rows = product.left.rows, steps = product.depth / kQuad;
  const int64_t tiles = (rows + Form::kRows - 1) / Form::kRows;
  const int64_t pace = lesser(product.ahead_bytes / (tiles * steps + 1) + 1, kLineBytes);
  const int8_t* ahead = product.ahead;
  for (int64_t row = 0; row < rows; ahead += pace * steps) {
    const bool is_single = 2 * (rows - row) < Form::kRows;
    (is_single ? multiply_tile<Form, 1> : multiply_tile<Form, Form::kRows>)(product, row, ahead,
                                                                            pace);
    row += is_single ? 1 : Form::kRows;
  }
}

template <class Form>
constexpr Multiplier::Method method_of() {
  if constexpr (Form::kLeftBytes > kQuad) {
    return {Form::widen, multiply_codes<Form>};
  } else {
    return {nullptr, multiply_codes<Form>};
  }
}

template <class Any, class Small = Any>
constexpr Multiplier multiplier_of(const char* name) {
  static_assert(Any::kRows == Small::kRows);
  constexpr auto kNothing = [] {};
  return {name,     Any::kRows, kDotWidth, kQuad, method_of<Any>(), method_of<Small>(),
          kNothing, kNothing};
}

}  // namespace ferrule::cpu::FERRULE_ISA
