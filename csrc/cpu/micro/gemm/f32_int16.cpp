// Float32 products in 16-bit integers, which stand in for bfloat16 on a CPU that lacks it. Each
// step adds two terms to a lane.
//
// Each row and each column is scaled to a fixed Euclidean length, and rounded. By the
// Cauchy-Schwarz inequality, no sum can then overflow 32 bits. If rounding moves the scaled row x
// by the vector d, and each weight by at most 1/2, the sum with a scaled column w errs by at most
//
//     |d| |w| + Σ |x[k] + d[k]| / 2.
//
// Rounding both to bfloat16 errs by up to 2^-7 Σ |x[k]| |w[k]|. A row is admitted only if the first
// is no more than the second for every column, by the lower bound of gemm/error_bound.h. The first
// grows with the root of the depth beside the second, so passes are short.
#include "cpu/micro/simd/integers.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// Rounding adds at most half the root of a pass's depth to either length.
constexpr int64_t kPassDepth = 256;
constexpr float kRowLength = 65400, kColumnLength = 32700, kGreatest = 32767;
static_assert((kRowLength + 16.0) * (kColumnLength + 16.0) < 0x1p31 && kPassDepth <= 1024);

constexpr float kAllowedError = 0.99f * 0x1p-7f;  // the rest is for the roundings of float32

// A sum is held as the float that has its bits.
struct Int16Terms {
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
};

// A packed row has its scale in the cache line before its elements. A packed panel is
// [depth / 2][kPanelWidth] words, and the column terms are its scales.
struct Tiles {
  static constexpr int64_t kStepsPerPrefetch = kLanes == 8 ? 2 : 1;
  static constexpr int64_t kMaxPace = kLineBytes / kStepsPerPrefetch;
  static constexpr int64_t height(int vectors) { return tile_height(vectors); }

  template <int kRows, int kVectors, bool kWhole>
  [[gnu::flatten]] static void multiply(const PanelProduct& product, int64_t row, int64_t end_row,
                                        PrefetchCursor& shared_cursor) {
    const int64_t words = parts(product.depth, 2);
    PrefetchCursor cursor = shared_cursor;
    for (; row < end_row; row += kRows) {
      Tile<kRows, kVectors, kWhole, true> tile;
      tile.row = row, tile.column = 0;
      tile.last_lanes = product.output.columns - (kVectors - 1) * kLanes;
      tile.clear();
      tile.prefetch(product.output);
      const float* left[kRows];
      for (int r = 0; r < kRows; ++r)
        left[r] = floats(product.packed.data + (row + r) * product.packed.stride + kLineBytes);
      const float* panel = floats(product.panel);
      const auto step = [&](int64_t k) {
        tile.template add_products<Int16Terms>([&](int r) { return read<float>(left[r] + k); },
                                               panel);
        panel += kPanelWidth;
      };
      int64_t k = 0;
      for (; k + kStepsPerPrefetch <= words; k += kStepsPerPrefetch) {
        cursor.advance(kStepsPerPrefetch);
        unrolled<kStepsPerPrefetch>([&](int i) { step(k + i); });
      }
#pragma GCC unroll 1
      for (; k < words; ++k) step(k);
      tile.for_each([&](Vec& sum, int r, int v) {
        sum = unfused(__builtin_convertvector(as<Ints>(sum), Vec) * left[r][-1] *
                      load(product.column_terms + v * kLanes));
      });
      tile.finish(product.output, product.resumes);
    }
    shared_cursor = cursor;
  }
};

void multiply(const PanelProduct& product) {
  Tiler<Tiles, kTileVectors>::cover(product, product.packed.rows, parts(product.depth, 2));
}

// Rounds a row, and says whether it is admitted. Within the range that is asked of its squares,
// their sum is accurate and no scale overflows. A NaN fails.
[[gnu::always_inline]] inline bool round_row(const float* row, int64_t depth,
                                             const WeightSummary& weights, uint8_t* packed) {
  Vec magnitudes = {}, squares = {}, greatest = {};
  for_each_vector(depth, [&](int64_t k, int64_t lanes) {
    const Vec size = absolute(load_first(row + k, lanes));
    magnitudes += size, squares = multiply_add(size, size, squares);
    greatest = at_least(greatest, size);
  });
  const float power = sum_lanes(squares), length = __builtin_sqrtf(power);
  if (!(power >= 0x1p-100f && power <= 0x1p100f)) return false;
  const float by_length = length / kRowLength, by_peak = fold_lanes(greatest, at_least) / kGreatest;
  const float scale = by_length > by_peak ? by_length : by_peak, factor = 1 / scale;

  // Both errors are in units of the scaled column's length. Rounding at most doubles a magnitude.
  const float total = sum_lanes(magnitudes) * factor;
  const float rounded_total = total + (total < depth / 2.0f ? total : depth / 2.0f);
  const float left_for_row =
      kAllowedError * (weights.threshold * total - weights.shortfall * length * factor) -
      rounded_total / (2 * kColumnLength);
  if (!(left_for_row >= 0)) return false;

  Vec moves = {};
  for_each_vector(depth, [&](int64_t k, int64_t lanes) {
    const Vec x = load_first(row + k, lanes) * factor;
    const Ints whole = nearest_integer(x);
    const Vec move = __builtin_convertvector(whole, Vec) - x;
    moves = multiply_add(move, move, moves);
    write(halves(packed) + k, __builtin_convertvector(whole, Halves));
  });
  floats(packed)[-1] = scale;
  return __builtin_sqrtf(sum_lanes(moves)) <= left_for_row;
}

[[gnu::flatten]] void pack_left(const LeftPacking& given) {
  const LeftPacking left = given;  // which no store can change
  const WeightSummary weights = *left.weights;
  uint8_t* packed = left.packed + kLineBytes;
  for (int64_t r = 0; r < left.count; ++r) {
    left.admitted[r] = round_row(floats(left.rows[r]), left.depth, weights, packed);
    if (left.admitted[r]) packed += left.stride;
  }
}

void find_scales(const PanelPacking& panel) {
  for (int64_t column = 0; column < panel.columns; column += kLanes) {
    const auto size = [&](int64_t k) {
      return absolute(load(floats(panel.panel) + k * panel.stride + column));
    };
    Vec greatest = splat(0x1p-110f), squares = {};  // no column that is used is fainter, but zeros
    for (int64_t k = 0; k < panel.depth; ++k) greatest = at_least(greatest, size(k));
    const Vec unit = 1 / greatest;
    for (int64_t k = 0; k < panel.depth; ++k) squares += (size(k) * unit) * (size(k) * unit);
    store(floats(panel.packed) + column,
          square_root(at_least(squares, splat(1))) * greatest / kColumnLength);
  }
}

[[gnu::flatten]] void round_panel(const PanelPacking& given) {
  const PanelPacking panel = given;
  Vec factors[kTileVectors];
  for (int v = 0; v < kTileVectors; ++v) factors[v] = 1 / load(panel.column_terms + v * kLanes);
  const float* weights = floats(panel.panel);
  float* words = floats(panel.packed);
  const auto pair = [&](bool has_odd) {
    unrolled<kTileVectors>([&](int v) {
      const auto whole = [&](int k) {
        return as<Bits>(nearest_integer(load(weights + k * kPanelWidth + v * kLanes) * factors[v]));
      };
      write(words + v * kLanes, (whole(0) & 0xffff) | (has_odd ? whole(1) << 16 : Bits{}));
    });
  };
  for (int64_t k = panel.depth / 2; k > 0; --k, weights += 2 * kPanelWidth, words += kPanelWidth)
    pair(true);
  if (panel.depth % 2 == 1) pair(false);
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
constexpr double kProductCost = 0.55;
#else
constexpr double kProductCost = 0.7;
#endif

// The condition is that of a typical row at the limit, and only chooses the weights' threshold.
constexpr Microkernel::Guard kGuard = {.max_condition = 40,
                                       .rounds = true,
                                       .longest_pass = kPassDepth,
                                       .product_cost = kProductCost,
                                       .left_cost = 20,
                                       .right_cost = 10,
                                       .sum_cost = 6,
                                       .pass_cost = 0,
                                       .row_unit = 1};

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kFloat32,
    .right = DType::kFloat32,
    .sums = DType::kFloat32,
    .tile_rows = kTileRows,
    .panel_width = kPanelWidth,
    .depth_unit = kLanes,
    .multiply = multiply,
    .pack_left = pack_left,
    .left_bytes = sizeof(int16_t),
    .pack_right = round_panel,
    .right_bytes = sizeof(int16_t),
    .find_column_terms = find_scales,
    .guard = &kGuard,
};

}  // namespace ferrule::cpu::FERRULE_ISA
