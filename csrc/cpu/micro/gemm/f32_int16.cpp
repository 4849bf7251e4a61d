// Float32 products in 16-bit integers, which stand in for bfloat16 on a CPU that lacks it.
//
// Each row and each column is scaled to at most a fixed Euclidean length, and rounded. By the
// Cauchy-Schwarz inequality, no sum can then overflow 32 bits. If rounding moves the scaled row x
// by the vector d, and each weight by at most 1/2, the sum with a scaled column w errs by at most
//
//     |d| |w| + Σ |x[k] + d[k]| / 2.
//
// Rounding both to bfloat16 errs by up to 2^-7 Σ |x[k]| |w[k]|. A row is admitted only if the first
// is no more than the second for every column. The first grows with the root of the depth beside
// the second, so passes are short.
//
// Trained nets have outliers on both sides, which would make the grid coarse and the lower bound of
// gemm/error_bound.h useless. So a few in each row and column are set aside, and their terms are
// computed in float32. The bound is also applied to a row with its magnitudes clipped.
#include "cpu/micro/simd/fixed_point.h"
#include "cpu/micro/simd/quantized.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// Without VNNI, a multiplication and its addition are two instructions, and the multipliers limit
// their rate. Winograd's identity for inner products makes half of the multiplications additions:
//
//     a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//
// It is exact, so long as a + b fits in 16 bits. The last two products are the surplus.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
constexpr bool kPairs = false;
#else
constexpr bool kPairs = true;
#endif
constexpr float kGreatestWeight = kPairs ? 14000 : 32767, kGreatestInput = kPairs ? 18767 : 32767;
constexpr int64_t kStepDepth = 4, kMaxRows = kPairs ? 4 : kTileRows;

// Rounding adds at most half the root of a pass's depth to either length.
constexpr int64_t kPassDepth = 512;
constexpr float kRowLength = 46600, kColumnLength = 46000;
static_assert((kRowLength + 16.0) * (kColumnLength + 16.0) < 0x1p31 && kPassDepth <= 1024);

constexpr float kAllowedError = 0.99f * 0x1p-7f;  // the rest is for the roundings of float32
constexpr float kThreshold = 0.4f;                // of a column's root mean square
constexpr float kWidestWeight = 0x1p30f;          // of a column, on average
constexpr float kFaintestColumn = 0x1p-110f;

// An outlier has over so many times the mean magnitude.
constexpr float kOutlyingWeight = 10, kOutlyingInput = 6;
constexpr int kMaxOutliers = 15;

// Where a row has them, or any column of a panel.
struct Outliers {
  uint16_t count, places[kMaxOutliers];
};

float threshold_for(int64_t depth) {
  return kThreshold * kColumnLength / __builtin_sqrtf(static_cast<float>(depth));
}

// What a packed row has in the cache line before its elements.
struct RowHeader {
  const float* source;
  float scale;
  uint32_t surplus;
  Outliers outliers;
};

// One pass of a panel. After it come [depth / 2] rows of words, and then a row of floats for each
// place that has outliers.
struct alignas(kLineBytes) RoundedPanel {
  Vec scales[kTileVectors];
  Bits surplus[kTileVectors];
  Outliers outliers;
};

constexpr int64_t words_in(int64_t depth) { return parts(depth, kStepDepth) * kStepDepth / 2; }

int64_t rounded_bytes(int64_t depth) {
  return sizeof(RoundedPanel) + (words_in(depth) + kMaxOutliers) * kPanelWidth * sizeof(float);
}

// In this order, the instructions keep all the pipes busy. In the compiler's they are 5% slower.
[[gnu::always_inline]] inline void add_paired(Vec& sum, Vec a0, Vec a1, Vec b0, Vec b1) {
  Vec held = sum, first, second;
  asm volatile("vpaddw %3, %6, %1; vpaddw %4, %5, %2; vpmaddwd %1, %2, %1; vpaddd %1, %0, %0"
               : "+x"(held), "=&x"(first), "=&x"(second)
               : "x"(a0), "x"(a1), "x"(b0), "x"(b1));
  sum = held;
}

// The terms of a row's outliers, less those that the panel has set aside too. They are the only
// ones that read the plain weights.
[[gnu::noinline]] void sum_outliers(const RowHeader& row, const PanelProduct& product,
                                    const float* aside, Vec* sums) {
  const Outliers& of_panel = static_cast<const RoundedPanel*>(product.kept)->outliers;
  Vec totals[kTileVectors] = {};
  for (int i = 0, j = 0; i < row.outliers.count; ++i) {
    const int64_t k = row.outliers.places[i];
    while (j < of_panel.count && of_panel.places[j] < k) ++j;
    const bool is_shared = j < of_panel.count && of_panel.places[j] == k;
    unrolled<kTileVectors>([&](int v) {
      Vec weights = load_stored(product.panel, product.panel_type, k * kPanelWidth + v * kLanes);
      if (is_shared) weights -= load(aside + j * kPanelWidth + v * kLanes);
      accumulate(totals[v], splat(row.source[k]), weights);
    });
  }
  unrolled<kTileVectors>([&](int v) { sums[v] = totals[v]; });
}

struct Tiles {
  static constexpr int64_t kMaxPace = kLineBytes;
  static constexpr int64_t height(int vectors) { return kPairs ? kMaxRows : tile_height(vectors); }

  // Two words of each row.
  template <int kVectors>
  [[gnu::always_inline]] static void step(auto& tile, const float* left, int64_t stride,
                                          const float* panel) {
    if constexpr (kPairs) {
      Vec b0[kVectors], b1[kVectors];
      for (int v = 0; v < kVectors; ++v)
        b0[v] = load(panel + v * kLanes), b1[v] = load(panel + kPanelWidth + v * kLanes);
      tile.for_each([&](Vec& sum, int r, int v) {
        const Vec a0 = splat(read<float>(left + r * stride)),
                  a1 = splat(read<float>(left + r * stride + 1));
        add_paired(sum, a0, a1, b0[v], b1[v]);
      });
    } else {
      unrolled<2>([&](int k) {
        tile.template add_products<Int16Terms>(
            [&](int r) { return read<float>(left + r * stride + k); }, panel + k * kPanelWidth);
      });
    }
  }

  template <int kRows, int kVectors, bool kWhole>
  [[gnu::flatten]] static void multiply(const PanelProduct& product, int64_t row, int64_t end_row,
                                        PrefetchCursor& shared_cursor) {
    const auto& rounded = *static_cast<const RoundedPanel*>(product.kept);
    const int64_t words = words_in(product.depth), stride = product.packed.stride / sizeof(float);
    const int64_t row_bytes = kPanelWidth * (product.panel_type == DType::kFloat32 ? 4 : 2);
    PrefetchCursor cursor = shared_cursor;
    for (; row < end_row; row += kRows) {
      Tile<kRows, kVectors, kWhole, true> tile;
      tile.row = row, tile.column = 0;
      tile.last_lanes = product.output.columns - (kVectors - 1) * kLanes;
      tile.prefetch(product.output);
      const float* const left = floats(product.packed.data + kLineBytes) + row * stride;
      const auto header = [&](int r) {
        return reinterpret_cast<const RowHeader*>(left + r * stride) - 1;
      };
      tile.for_each([&](Vec& sum, int r, int v) {
        sum = kPairs ? from_bits(-rounded.surplus[v] - header(r)->surplus) : Vec{};
      });
      bool has_outliers = false;
      for (int r = 0; r < kRows; ++r) {
        const Outliers& outliers = header(r)->outliers;
        for (int i = 0; i < outliers.count; ++i, has_outliers = true) {
          for (int64_t at = 0; at < row_bytes; at += kLineBytes)
            __builtin_prefetch(static_cast<const char*>(product.panel) +
                               outliers.places[i] * row_bytes + at);
        }
      }
      const float* panel = floats(&rounded + 1);
#pragma GCC unroll 1
      for (int64_t k = 0; k < words; k += 2, panel += 2 * kPanelWidth)
        cursor.advance(1), step<kVectors>(tile, left + k, stride, panel);
      tile.for_each([&](Vec& sum, int r, int v) {
        sum = unfused(Int16Terms::value(sum) * header(r)->scale * rounded.scales[v]);
      });
      for (int i = 0; i < rounded.outliers.count; ++i) {
        tile.add_products([&](int r) { return header(r)->source[rounded.outliers.places[i]]; },
                          panel + i * kPanelWidth);
      }
      if (has_outliers) {
        Vec others[kRows][kTileVectors];
        for (int r = 0; r < kRows; ++r) sum_outliers(*header(r), product, panel, others[r]);
        tile.for_each([&](Vec& sum, int r, int v) { sum += others[r][v]; });
      }
      tile.finish(product.output, product.resumes);
    }
    shared_cursor = cursor;
  }
};

void multiply(const PanelProduct& product) {
  Tiler<Tiles, kTileVectors>::cover(product, product.packed.rows, words_in(product.depth) / 2);
}

// Calls `body(k, low, high)` for each two vectors of a row, with zeros past its end.
[[gnu::always_inline]] inline void for_each_two(const float* row, int64_t depth, auto body) {
  for_each_vector<2 * kLanes>(depth, [&](int64_t k, int64_t lanes) {
    body(k, load_first(row + k, lesser(lanes, kLanes)),
         lanes > kLanes ? load_first(row + k + kLanes, lanes - kLanes) : Vec{});
  });
}

// For a row whose magnitudes have at least this sum and length, in units of its grid.
float allowed_error(int64_t depth, float total, float length, const WeightSummary& weights) {
  return kAllowedError * threshold_for(depth) * (total - weights.min_spread * length);
}

// The closer test, with the row's magnitudes clipped and its true rounding errors.
[[gnu::flatten, gnu::noinline]] bool is_within_bound(const float* row, int64_t depth, float factor,
                                                     float total, const WeightSummary& weights) {
  Vec moves = {}, magnitudes = {}, squares = {};
  const Vec mean = splat(total / depth);
  for_each_vector(depth, [&](int64_t k, int64_t lanes) {
    const Vec size = unfused(absolute(load_first(row + k, lanes)) * factor);
    const Vec move = round(size) - size, clipped = at_most(size, mean);
    moves += move * move, magnitudes += clipped, squares += clipped * clipped;
  });
  return __builtin_sqrtf(sum_lanes(moves)) * kColumnLength + (total + depth) / 2 <=
         allowed_error(depth, sum_lanes(magnitudes), __builtin_sqrtf(sum_lanes(squares)), weights);
}

struct RowSizes {
  float total, power, greatest;  // of the magnitudes, and of their squares
};

[[gnu::always_inline]] inline RowSizes measure(const float* row, int64_t depth) {
  Vec magnitudes = {}, squares = {}, greatest = {};
  for_each_two(row, depth, [&](int64_t, Vec low, Vec high) {
    magnitudes += absolute(low) + absolute(high), squares += low * low + high * high;
    greatest = at_least(greatest, at_least(absolute(low), absolute(high)));
  });
  return {sum_lanes(magnitudes), sum_lanes(squares), fold_lanes(greatest, at_least)};
}

// Within it, the sum of squares is accurate and no scale overflows. A NaN is not.
bool is_in_range(const RowSizes& sizes) {
  return sizes.power >= 0x1p-100f && sizes.power <= 0x1p100f;
}

// Rounds a row into the memory after its header, if it is within the bound.
[[gnu::flatten, gnu::noinline]] bool round_row(const float* row, int64_t depth,
                                               const RowSizes& sizes, const WeightSummary& weights,
                                               RowHeader* header) {
  if (!is_in_range(sizes)) return false;
  const float length = __builtin_sqrtf(sizes.power);
  const float by_length = length * (1 / kRowLength),
              by_peak = sizes.greatest * (1 / kGreatestInput);
  const float scale = by_length > by_peak ? by_length : by_peak, factor = 1 / scale;

  // Most rows pass without clipping, and as if each element were moved as far as can be.
  const float total = sizes.total * factor;
  const float worst =
      (__builtin_sqrtf(static_cast<float>(depth)) * kColumnLength + total + depth) / 2;
  if (!(worst <= allowed_error(depth, total, length * factor, weights)) &&
      !is_within_bound(row, depth, factor, total, weights)) {
    return false;
  }
  using Steps = uint64_t __attribute__((vector_size(kVectorBytes)));
  Bits surplus = {};
  for_each_two(row, depth, [&](int64_t k, Vec low, Vec high) {
    const Bits words = to_shorts(low * factor, high * factor);
    if (kPairs) surplus += multiply_pairs(words, as<Bits>(as<Steps>(words) >> 32));
    write(halves(header + 1) + k, words);
  });
  header->scale = scale, header->surplus = 0;
  for (int lane = 0; lane < kLanes; lane += 2) header->surplus += surplus[lane];
  return true;
}

// Copies a row without the elements above a limit, if there is room to list those.
bool set_aside(const float* row, int64_t depth, float limit, float* bulk, Outliers& outliers) {
  int count = 0;
  for (int64_t k = 0; k < depth; k += kLanes) {
    const Vec x = load_first(row + k, lesser(kLanes, depth - k));
    const Ints is_outlier = absolute(x) > limit;
    store(bulk + k, is_outlier ? Vec{} : x);
    for (uint32_t bits = lane_bits(is_outlier); bits != 0; bits &= bits - 1) {
      if (count == kMaxOutliers) return false;
      outliers.places[count++] = static_cast<uint16_t>(k + __builtin_ctz(bits));
    }
  }
  outliers.count = static_cast<uint16_t>(count);
  return true;
}

bool pack_row(const float* row, int64_t depth, const WeightSummary& weights, RowHeader* header) {
  header->source = row, header->outliers.count = 0;
  const RowSizes sizes = measure(row, depth);
  if (round_row(row, depth, sizes, weights, header)) return true;
  if (!weights.sets_aside || !is_in_range(sizes)) return false;
  alignas(Vec) float bulk[kPassDepth];
  for (float limit = kOutlyingInput * sizes.total / depth; limit < sizes.greatest; limit *= 1.5f) {
    if (set_aside(row, depth, limit, bulk, header->outliers))
      return round_row(bulk, depth, measure(bulk, depth), weights, header);
  }
  return false;
}

[[gnu::flatten]] void pack_left(const LeftPacking& given) {
  const LeftPacking left = given;  // which no store can change
  const WeightSummary weights = *left.weights;
  uint8_t* packed = left.packed + kLineBytes;
  for (int64_t r = 0; r < left.count; ++r) {
    left.admitted[r] = pack_row(floats(left.rows[r]), left.depth, weights,
                                reinterpret_cast<RowHeader*>(packed) - 1);
    if (left.admitted[r]) packed += left.stride;
  }
}

// Rounds one pass of a panel. A lane is a column.
class PanelRounding {
 public:
  explicit PanelRounding(const PanelPacking& panel)
      : weights_(floats(panel.panel)),
        depth_(panel.depth),
        rounded_(*static_cast<RoundedPanel*>(panel.packed)) {}

  [[gnu::flatten]] float run(bool sets_aside) {
    rounded_ = {};
    Ints is_wide = {};
    for (int v = 0; v < kTileVectors; ++v) {
      for (int64_t k = 0; k < depth_; ++k) totals_[v] += absolute(weight(k, v));
      is_wide |= ~(totals_[v] <= kWidestWeight * depth_);
    }
    if (any(is_wide)) return kInfinity;
    for (int64_t k = 0; k < depth_; ++k)
      split(k, sets_aside && rounded_.outliers.count < kMaxOutliers);
    for (int v = 0; v < kTileVectors; ++v) round_columns(v);
    return shortfall() / threshold_for(depth_);
  }

 private:
  Vec weight(int64_t k, int v) const { return load(weights_ + k * kPanelWidth + v * kLanes); }
  float* row(int64_t index) const { return floats(&rounded_ + 1) + index * kPanelWidth; }

  void split(int64_t k, bool has_room) {
    Ints is_outlier[kTileVectors], found = {};
    for (int v = 0; v < kTileVectors; ++v) {
      bulk_[k][v] = weight(k, v);
      found |= is_outlier[v] = absolute(weight(k, v)) > totals_[v] * (kOutlyingWeight / depth_);
    }
    if (!has_room || !any(found)) return;
    for (int v = 0; v < kTileVectors; ++v) {
      store(row(words_in(depth_) + rounded_.outliers.count) + v * kLanes,
            is_outlier[v] ? weight(k, v) : Vec{});
      bulk_[k][v] = is_outlier[v] ? Vec{} : weight(k, v);
    }
    rounded_.outliers.places[rounded_.outliers.count++] = static_cast<uint16_t>(k);
  }

  void round_columns(int v) {
    Vec greatest = splat(kFaintestColumn), squares = {};
    for (int64_t k = 0; k < depth_; ++k) greatest = at_least(greatest, absolute(bulk_[k][v]));
    const Vec unit = 1 / greatest;
    for (int64_t k = 0; k < depth_; ++k) squares += (bulk_[k][v] * unit) * (bulk_[k][v] * unit);
    rounded_.scales[v] =
        greatest * at_least(square_root(squares) / kColumnLength, splat(1 / kGreatestWeight));
    factors_[v] = 1 / rounded_.scales[v];
    const auto scaled = [&](int64_t k) { return k < depth_ ? bulk_[k][v] * factors_[v] : Vec{}; };
    for (int64_t k = 0; k < depth_; k += kStepDepth) {
      const Vec b0 = Int16Terms::words(scaled(k), scaled(k + 1)),
                b1 = Int16Terms::words(scaled(k + 2), scaled(k + 3));
      store(row(k / 2) + v * kLanes, b0), store(row(k / 2 + 1) + v * kLanes, b1);
      rounded_.surplus[v] += multiply_pairs(to_bits(b0), to_bits(b1));
    }
  }

  // The greatest of the columns'. One of zeros is exact, and has none.
  float shortfall() const {
    const float threshold = threshold_for(depth_);
    Vec greatest = {};
    for (int v = 0; v < kTileVectors; ++v) {
      Vec squares = {};
      for (int64_t k = 0; k < depth_; ++k) {
        const Vec gap = at_least(threshold - absolute(weight(k, v)) * factors_[v], Vec{});
        squares += gap * gap;
      }
      greatest = totals_[v] > 0 ? at_least(greatest, squares) : greatest;
    }
    return __builtin_sqrtf(fold_lanes(greatest, at_least));
  }

  const float* const weights_;
  const int64_t depth_;
  RoundedPanel& rounded_;
  Vec totals_[kTileVectors] = {}, factors_[kTileVectors];
  Vec bulk_[kPassDepth][kTileVectors];  // the weights without their outliers
};

float round_right(const PanelPacking& panel, bool sets_aside) {
  return PanelRounding(panel).run(sets_aside);
}

constexpr Microkernel::Guard kGuard = {.max_condition = 0,
                                       .longest_pass = kPassDepth,
                                       .product_cost = kPairs ? 0.58 : 0.55,
                                       .left_cost = 14,
                                       .right_cost = 0,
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
    .tile_rows = kMaxRows,
    .panel_width = kPanelWidth,
    .depth_unit = 2 * kLanes,
    .multiply = multiply,
    .pack_left = pack_left,
    .left_bytes = sizeof(int16_t),
    .kept_bytes = rounded_bytes,
    .round_right = round_right,
    .guard = &kGuard,
};

}  // namespace ferrule::cpu::FERRULE_ISA
