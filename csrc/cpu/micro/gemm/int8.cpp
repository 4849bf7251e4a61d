// Unsigned bytes times signed ones, in vector registers. A lane is a column, and each step adds
// four terms to it. Instruction sets differ only in their form of that step: how many rows a tile
// has, what the two sides are made into, and how those are added.
#include <utility>

#include "cpu/micro/gemm/int8/quads.h"

#if defined(__AVX2__) && !defined(__AVX512VNNI__) && !defined(__AVXVNNI__)
#define FERRULE_LIGHT_PRODUCTS
#include "cpu/micro/gemm/int8/light.h"
#include "cpu/micro/gemm/int8/winograd.h"
#endif

namespace ferrule::cpu::FERRULE_ISA {
namespace {

#if defined(FERRULE_SMALL_WEIGHTS)

// Pairs of terms are summed in 16 bits, which saturate unless the weights are small.
struct Form {
  static constexpr int kRows = 4, kSize = 1, kOffset = 0, kMaxWeight = kSmallWeight;
  static_assert(2 * 255 * kMaxWeight <= INT16_MAX);
  static Bits left(const uint8_t* bytes) { return repeated_word(bytes); }
  static Bits right(Bits bytes) { return bytes; }
  static Bits add(Bits sums, Bits left, Bits right) {
    return sums + sum_halves(sum_pairs(left, right));
  }
};

#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__)

// One instruction.
struct Form {
  static constexpr int kRows = 6, kSize = 1, kOffset = 0;
  static Bits left(const uint8_t* bytes) { return repeated_word(bytes); }
  static Bits right(Bits bytes) { return bytes; }
  static Bits add(Bits sums, Bits left, Bits right) { return add_quads(sums, left, right); }
};

#elif defined(__ARM_FEATURE_DOTPROD)

// One instruction, which takes both sides signed.
struct Form {
  static constexpr int kRows = 6, kSize = 1, kOffset = 128;
  static void prepare(const uint8_t* bytes, int64_t count, uint8_t* prepared) {
    for (int64_t i = 0; i < count; i += kVectorBytes)
      write<Bytes>(prepared + i, read<Bytes>(bytes + i) ^ kOffset);
  }
  static int8x8_t left(const uint8_t* bytes) {
    return as<int8x8_t>(uint32x2_t{read<uint32_t>(bytes), 0});
  }
  static Bits right(Bits bytes) { return bytes; }
  static Bits add(Bits sums, int8x8_t left, Bits right) {
    return as<Bits>(vdotq_lane_s32(as<int32x4_t>(sums), as<int8x16_t>(right), left, 0));
  }
};

#elif defined(__aarch64__)

// Both sides in 16 bits, with each term a multiply-add by one lane of the left.
struct Form {
  static constexpr int kRows = 4, kSize = 2, kOffset = 0;
  static void prepare(const uint8_t* bytes, int64_t count, uint8_t* wide) {
    for (int64_t i = 0; i < count; i += 8) write(wide + 2 * i, vmovl_u8(vld1_u8(bytes + i)));
  }
  static int16x4_t left(const uint8_t* bytes) { return read<int16x4_t>(bytes); }
  static int16x8x2_t right(Bits bytes) {
    constexpr uint8x16_t kByTerm = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const int8x16_t terms = vqtbl1q_s8(as<int8x16_t>(bytes), kByTerm);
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
struct Form {
  static constexpr int kRows = 4, kSize = 2, kOffset = 0;
  struct Halves {
    Bits even, odd;
  };
  static void prepare(const uint8_t* bytes, int64_t count, uint8_t* wide) {
    for (int64_t i = 0; i < count; i += kVectorBytes) {
      const Bits quads = read<Bits>(bytes + i);
      const Vec even = from_bits(quads & 0x00ff'00ff), odd = from_bits(quads >> 8 & 0x00ff'00ff);
      write(wide + 2 * i,
            shuffled(even, odd, [](int lane) { return lane / 2 + lane % 2 * kLanes; }));
      write(wide + 2 * i + kVectorBytes,
            shuffled(even, odd, [](int lane) { return (kLanes + lane) / 2 + lane % 2 * kLanes; }));
    }
  }
  static Halves left(const uint8_t* bytes) {
    return {repeated_word(bytes), repeated_word(bytes + kQuad)};
  }
  static Halves right(Bits bytes) {
    return {as<Bits>(as<Shorts>(bytes << 8) >> 8), as<Bits>(as<Shorts>(bytes) >> 8)};
  }
  static Bits add(Bits sums, Halves left, Halves right) {
    return sums + multiply_pairs(left.even, right.even) + multiply_pairs(left.odd, right.odd);
  }
};

#endif

// A tile whose sums are numbered row by row. Each step prefetches `pace` bytes more from `ahead`.
template <class F, int... kSums>
[[gnu::flatten, gnu::noinline]] void multiply_tile(std::integer_sequence<int, kSums...>,
                                                   const PanelProduct& product, int64_t row,
                                                   uintptr_t ahead, int64_t pace) {
  constexpr int kEach = kDotVectors;
  const auto* const bias = static_cast<const uint32_t*>(product.output.bias);
  Bits sums[] = {read<Bits>(bias + kSums % kEach * kLanes)...};
  const int64_t stride = product.packed.stride, sums_stride = product.output.row_stride;
  const uint8_t* bytes = product.packed.data + row * stride;
  const auto *panel = static_cast<const int8_t*>(product.panel),
             *end = panel + product.depth * kDotWidth;
  const auto right = [&](int v) { return F::right(read<Bits>(panel + v * kVectorBytes)); };
  for (; panel != end; panel += kQuad * kDotWidth, bytes += kQuad * F::kSize, ahead += pace) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    // The compiler makes each operand once.
    ((sums[kSums] =
          F::add(sums[kSums], F::left(bytes + kSums / kEach * stride), right(kSums % kEach))),
     ...);
  }
  uint32_t* const corner = static_cast<uint32_t*>(product.output.data) + row * sums_stride;
  (write(corner + kSums / kEach * sums_stride + kSums % kEach * kLanes, sums[kSums]), ...);
}

template <int kRows>
using SumsOf = std::make_integer_sequence<int, kRows * kDotVectors>;

// It needs a bias, and writes whole tiles.
template <class F>
void multiply(const PanelProduct& product) {
  const int64_t rows = product.packed.rows, steps = product.depth / kQuad;
  const int64_t pace =
      lesser(product.prefetch.bytes / (parts(rows, F::kRows) * steps + 1) + 1, kLineBytes);
  auto ahead = reinterpret_cast<uintptr_t>(product.prefetch.start);
  for (int64_t row = 0; row < rows; ahead += pace * steps) {
    if (2 * (rows - row) < F::kRows) {
      multiply_tile<F>(SumsOf<1>(), product, row++, ahead, pace);
    } else {
      multiply_tile<F>(SumsOf<F::kRows>(), product, row, ahead, pace);
      row += F::kRows;
    }
  }
}

template <class F>
constexpr Microkernel describe() {
  Microkernel kernel = {.name = FERRULE_ISA_NAME,
                        .needs = FERRULE_NEEDS,
                        .left = DType::kUInt8,
                        .right = DType::kInt8,
                        .sums = DType::kInt32,
                        .tile_rows = F::kRows,
                        .panel_width = kDotWidth,
                        .interleave = kQuad,
                        .depth_unit = kQuad,
                        .multiply = multiply<F>,
                        .left_bytes = F::kSize,
                        .left_offset = F::kOffset};
#if defined(FERRULE_LIGHT_PRODUCTS)
  kernel.light = &kLight, kernel.tiles = &kIntegerTiles;
#endif
  if constexpr (requires { F::kMaxWeight; }) kernel.max_weight = F::kMaxWeight;
  if constexpr (requires { F::prepare; }) {
    kernel.pack_left = [](const LeftPacking& left) {
      for (int64_t r = 0; r < left.count; ++r) {
        F::prepare(static_cast<const uint8_t*>(left.rows[r]), left.depth,
                   left.packed + r * left.stride);
      }
    };
  }
  return kernel;
}

}  // namespace

extern constinit const Microkernel kMicrokernel = describe<Form>();

}  // namespace ferrule::cpu::FERRULE_ISA
