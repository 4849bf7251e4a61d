// Floats that are rounded to signed bytes, times weights of 4 or 8 bits that have scales by blocks.
//
// A row is packed as runs of 32 terms, each with its own scale. A run's products are summed exactly
// in integer registers, four terms to an instruction, and then scaled and added to float totals.
// So a tile holds two registers for each sum. A row's sums are the same in a tile of any height.
#include "cpu/micro/gemm/int8/quads.h"
#include "cpu/micro/simd/quantized.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// The codes are in the order of the weights' fields: for 4 bits, each 8 have their even ones first.
struct Run {
  int8_t codes[kRoundedRun];
  float scale, sum;
  int32_t start;  // of its sums, which so allow for the zero point that all weights share
  int32_t unused;
};
static_assert(sizeof(Run) == kRoundedRunBytes);

// Instruction sets differ in how they add four products to each lane: `kShift` is what they take
// from each weight, and `total` makes 32-bit sums of what they have added up.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

constexpr int kRows = FERRULE_LANES == 16 ? 3 : 4;

template <int kBits>
struct Form {
  static constexpr int kShift = 0;
  static Bits start(Bits sums) { return sums; }
  static Bits add(Bits sums, Bits weights, Bits codes) { return add_quads(sums, weights, codes); }
  static Bits total(Bits sums, Bits) { return sums; }
};

#elif defined(__ARM_FEATURE_DOTPROD)

constexpr int kRows = 3;

template <int kBits>
struct Form {
  static constexpr int kShift = kBits == 8 ? 128 : 0;
  static Bits start(Bits sums) { return sums; }
  static Bits add(Bits sums, Bits weights, Bits codes) {
    const auto both = as<int8x16_t>(weights ^ kShift * 0x0101'0101u);
    return as<Bits>(vdotq_s32(as<int32x4_t>(sums), both, as<int8x16_t>(codes)));
  }
  static Bits total(Bits sums, Bits) { return sums; }
};

#else

constexpr int kRows = 4;

// A whole run of small weights can be summed in 16 bits.
template <int kBits>
struct Form {
  static_assert(kRoundedRun / 2 * ((1 << kBits) - 1) * 127 <= INT16_MAX);
  static constexpr int kShift = 0;
  static Bits start(Bits) { return Bits{}; }
  static Bits add(Bits sums, Bits weights, Bits codes) {
    return as<Bits>(as<Shorts>(sums) + sum_pairs(weights, codes));
  }
  static Bits total(Bits sums, Bits start) { return sum_halves(as<Shorts>(sums)) + start; }
};

// Each pair of products is summed in 16 bits. That cannot saturate if the sum of the two codes is
// within 128, so a run's scale sees to that. It costs the codes about a third of a bit.
template <>
struct Form<8> {
  static constexpr int kShift = 0;
  static constexpr int kMostInPair = 126;  // even, so that equal terms stay exact
  static Bits start(Bits sums) { return sums; }
  static Bits add(Bits sums, Bits weights, Bits codes) {
    return sums + sum_halves(sum_pairs(weights, codes));
  }
  static Bits total(Bits sums, Bits) { return sums; }
};

#endif

// A NaN or an infinity makes the scale so too, and with it every sum of the row.
template <int kBits>
[[gnu::always_inline]] inline void round_run(const float* terms, int64_t count, int32_t zero,
                                             Run& run) {
  constexpr int kEach = kRoundedRun / kLanes;
  Vec x[kEach], steps = {};
  unrolled<kEach>([&](int v) {
    const int64_t lanes = lesser(count - v * kLanes, kLanes);
    x[v] = lanes > 0 ? load_first(terms + v * kLanes, lanes) : Vec{};
    steps = maximum(steps, absolute(x[v]) * (1.0f / 127));
    if constexpr (requires { Form<kBits>::kMostInPair; }) {
      const Vec part = unfused(x[v] * (1.0f / Form<kBits>::kMostInPair));
      steps = at_least(steps, absolute(part + shuffled(part, part, [](int i) { return i ^ 1; })));
    }
  });
  run.scale = fold_lanes(at_least(steps, splat(0x1p-126f)), maximum);
  const float factor = 1 / run.scale;
  Bits codes[parts(kEach, kQuad) * kQuad] = {};
  Vec sums = {};
  unrolled<kEach>([&](int v) {
    Vec scaled = x[v] * factor;
    if (kBits == 4) {
      const Vec low = x[kLanes == 4 ? v & ~1 : v] * factor, high = x[v | 1] * factor;
      constexpr auto kEvensFirst = [](int i) { return i / 8 * 8 + i % 4 * 2 + i / 4 % 2; };
      constexpr auto kOdds = [](int i) { return 2 * i + 1; };
      scaled = kLanes == 4 && v % 2 ? shuffled(low, high, kOdds) : shuffled(low, high, kEvensFirst);
    }
    codes[v] = as<Bits>(nearest_integer(scaled));
    sums += __builtin_convertvector(as<Ints>(codes[v]), Vec);
  });
  for (int v = 0; v < kEach; v += kQuad) {
    const Bytes bytes = narrow<true>(codes[v], codes[v + 1], codes[v + 2], codes[v + 3]);
    __builtin_memcpy(run.codes + v * kLanes, &bytes, lesser(sizeof bytes, kRoundedRun));
  }
  run.sum = run.scale < kInfinity ? sum_lanes(sums) : 0;
  run.start = static_cast<int32_t>(run.sum) * (Form<kBits>::kShift - zero);
}

template <int kBits>
[[gnu::flatten]] void round_rows(const LeftPacking& left) {
  const int32_t zero = left.quantized->zero;
  for (int64_t r = 0; r < left.count; ++r) {
    const float* terms = floats(left.rows[r]);
    Run* run = reinterpret_cast<Run*>(left.packed + r * left.stride);
    int64_t rest = left.depth;
    for (; rest >= kRoundedRun; rest -= kRoundedRun, terms += kRoundedRun)
      round_run<kBits>(terms, kRoundedRun, zero, *run++);
    if (rest > 0) round_run<kBits>(terms, rest, zero, *run);
  }
}

// Has the compiler finish a sum here. It would otherwise regroup them, and run out of registers.
[[gnu::always_inline]] inline Bits pinned(Bits x) {
#if defined(__aarch64__)
  asm volatile("" : "+w"(x));
#else
  asm volatile("" : "+v"(x));
#endif
  return x;
}

// Each run prefetches `ahead.bytes` more from `ahead.start`.
template <int kBits, int kHeight>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const PanelProduct& product, int64_t row,
                                                   Prefetch ahead, float* totals) {
  using F = Form<kBits>;
  constexpr int kFields = 8 / kBits, kWords = kRoundedRun / kQuad / kFields;
  constexpr uint32_t kMask = ((1u << kBits) - 1) * 0x0101'0101u;
  const QuantizedPanel panel = *product.quantized;
  const int64_t stride = product.packed.stride, runs_in_block = panel.block / kRoundedRun;
  const uint8_t* first = product.packed.data + row * stride;
  const uint32_t* words = panel.words;
  auto* coming = static_cast<const char*>(ahead.start);
  const auto run_of = [&](int r) { return reinterpret_cast<const Run*>(first + r * stride); };
  Vec held[kHeight][kDotVectors] = {};
  for (int64_t runs = parts(product.depth, kRoundedRun), block = 0, within = 0; runs > 0; --runs) {
    for (const char* end = coming + ahead.bytes; coming < end; coming += kLineBytes)
      __builtin_prefetch(coming, 0, 2);
    Bits sums[kHeight][kDotVectors];
    const auto for_each = [&](auto body) {
      unrolled<kHeight * kDotVectors>([&](int i) { body(i / kDotVectors, i % kDotVectors); });
    };
    for_each([&](int r, int v) { sums[r][v] = F::start(Bits{} + run_of(r)->start); });
    unrolled<kRoundedRun / kQuad>([&](int step) {
      asm volatile("" : "+r"(words));  // or GCC holds the words for their next field, and spills
      const uint32_t* const word = words + step / kFields * kDotWidth;
      if (kHeight < kRows && step % kFields == 0) prefetch_ahead(word, kDotWidth * sizeof *word);
      Bits weights[kDotVectors];
      unrolled<kDotVectors>([&](int v) {
        weights[v] = read<Bits>(word + v * kLanes) >> step % kFields * kBits & kMask;
      });
      for_each([&](int r, int v) {
        const Bits codes = Bits{} + read<uint32_t>(run_of(r)->codes + step * kQuad);
        sums[r][v] = pinned(F::add(sums[r][v], weights[v], codes));
      });
    });
    words += kWords * kDotWidth;
    unrolled<kDotVectors>([&](int v) {
      const Vec scales = load_parameter(panel.scales, block, v * kLanes);
      unrolled<kHeight>([&](int r) {
        const Bits whole = F::total(sums[r][v], Bits{} + run_of(r)->start);
        const Vec sum = __builtin_convertvector(as<Ints>(whole), Vec) * run_of(r)->scale;
        accumulate(held[r][v], sum, scales);
      });
    });
    first += sizeof(Run);
    if (++within == runs_in_block) within = 0, ++block;
  }
  unrolled<kHeight * kDotVectors>(
      [&](int i) { store(totals + i * kLanes, held[i / kDotVectors][i % kDotVectors]); });
}

// For weights whose zero points differ.
void subtract_zeros(const PanelProduct& product, int64_t row, int64_t rows, float* totals) {
  const QuantizedPanel& panel = *product.quantized;
  for (int64_t k = 0; k < product.depth; k += kRoundedRun) {
    Vec offsets[kDotVectors];
    unrolled<kDotVectors>([&](int v) {
      offsets[v] = load_parameter(panel.zeros, k / panel.block, v * kLanes) *
                   load_parameter(panel.scales, k / panel.block, v * kLanes);
    });
    for (int64_t r = 0; r < rows; ++r) {
      const Run& run = reinterpret_cast<const Run*>(
          product.packed.data + (row + r) * product.packed.stride)[k / kRoundedRun];
      unrolled<kDotVectors>([&](int v) {
        float* const total = totals + r * kDotWidth + v * kLanes;
        store(total, multiply_add(offsets[v], splat(-run.sum * run.scale), load(total)));
      });
    }
  }
}

template <int kBits, int kHeight = kRows>
auto tile_of(int64_t rows) {
  if constexpr (kHeight > 1) {
    if (rows < kHeight) return tile_of<kBits, kHeight - 1>(rows);
  }
  return &multiply_tile<kBits, kHeight>;
}

void multiply(const PanelProduct& product) {
  const int64_t rows = product.packed.rows, tiles = parts(rows, kRows);
  const int64_t runs = parts(product.depth, kRoundedRun);
  // Short tiles prefetch their own weights.
  const int64_t lines = rows < kRows ? 0 : parts(product.prefetch.bytes, tiles * runs * kLineBytes);
  const auto* const coming = static_cast<const char*>(product.prefetch.start);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    alignas(Vec) float totals[kRows * kDotWidth];
    const int64_t row = rows * tile / tiles, height = rows * (tile + 1) / tiles - row;
    const Prefetch ahead = {coming + tile * runs * lines * kLineBytes, lines * kLineBytes};
    (product.quantized->bits == 4 ? tile_of<4>(height) : tile_of<8>(height))(product, row, ahead,
                                                                             totals);
    if (product.quantized->zeros.data) subtract_zeros(product, row, height, totals);
    finish_sums(totals, kDotWidth, row, height, product.output);
  }
}

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kInt8,
    .right = DType::kUInt8,
    .sums = DType::kFloat32,
    .tile_rows = kRows,
    .panel_width = kDotWidth,
    .multiply = multiply,
    .pack_left =
        [](const LeftPacking& left) {
          left.quantized->bits == 4 ? round_rows<4>(left) : round_rows<8>(left);
        },
};

}  // namespace ferrule::cpu::FERRULE_ISA
