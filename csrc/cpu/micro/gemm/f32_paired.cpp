// Float32 products with fewer multiplications, for CPUs whose adders would otherwise idle.
//
// By Winograd's identity for inner products, two terms take one multiplication, in either way:
//
//     a0 b0 + a1 b1 =  (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//                   = -(a0 - b1) (a1 - b0) + a0 a1 + b0 b1
//
// The last two products are the surplus. One depends on the row alone and the other on the column,
// so each is summed ahead of time. The two ways take turns, so that surplus terms cancel even where
// all the numbers are positive. Only some terms are paired, which keeps both kinds of unit busy.
// A row or a column that repeats with the turns can defeat that. Its sums would be rounded at the
// size of its surplus, so that must stay about as small as chance makes it.
//
// Adding a to b loses the digits of the smaller, so each row is first scaled, by a power of two, to
// the size of the weights. The error is then relative to the lengths of the row and the column.
//
// A header in paired/ gives the tile and its inner loop. In each `kPeriod` terms, vector `v` of a
// panel has a pair from term `2 * (v % kPhases)`, and half a period later a pair the other way.
#include "cpu/micro/gemm/outliers.h"
#include "cpu/micro/simd/spread.h"

#if FERRULE_LANES == 8
#include "cpu/micro/gemm/paired/in_turn.h"
#else
#include "cpu/micro/gemm/paired/together.h"
#endif

namespace ferrule::cpu::FERRULE_ISA {
namespace {

constexpr int kPanelRow = kMaxVectors * kLanes;

constexpr int kMaxOutliers = 8;

struct RowHeader {
  float surplus[kPhases], scale;
  int32_t outliers;
};

struct OutlyingTerms {
  float values[kMaxOutliers];
  uint16_t places[kMaxOutliers];
};

// Rows are packed in groups of `kInterleavedRows`. A group has their headers, their outliers, and
// then a vector of each row in turn.
struct PackedRow {
  RowHeader* header;
  OutlyingTerms* outlying;
  float* terms;

  PackedRow(const uint8_t* rows, int64_t stride, int64_t row) {
    static_assert(sizeof(RowHeader) + sizeof(OutlyingTerms) <= kLineBytes);
    const int64_t within = row % kInterleavedRows;
    uint8_t* const group = const_cast<uint8_t*>(rows) + (row - within) * stride;
    header = reinterpret_cast<RowHeader*>(group) + within;
    outlying = reinterpret_cast<OutlyingTerms*>(group + kInterleavedRows * sizeof *header) + within;
    terms = floats(group + kInterleavedRows * kLineBytes) + within * kLanes;
  }

  static int64_t offset(uint64_t term) {
    return term + term / kLanes * kLanes * (kInterleavedRows - 1);
  }
};

struct Tiles {
  static constexpr int64_t kMaxPace = kLineBytes / kTermsPerPrefetch;
  static constexpr int64_t height(int) { return kMaxRows; }

  template <int kRows, int kVectors, bool kWhole>
  [[gnu::flatten]] static void multiply(const PanelProduct& product, int64_t row, int64_t end_row,
                                        PrefetchCursor& shared_cursor) {
    const int64_t depth = product.depth;
    PrefetchCursor cursor = shared_cursor;
    for (; row < end_row; row += kRows) {
      Tile<kRows, kVectors, kWhole, true> tile;
      tile.row = row, tile.column = 0;
      tile.last_lanes = product.output.columns - (kVectors - 1) * kLanes;
      tile.prefetch(product.output);
      const uint8_t* const rows = product.packed.data + row * product.packed.stride;
      const auto packed = [&](int r) { return PackedRow(rows, product.packed.stride, r); };
      const float* left[kRows];
      unrolled<kRows>([&](int r) { left[r] = packed(r).terms; });
      tile.for_each([&](Vec& sum, int r, int v) {
        sum = -packed(r).header->surplus[v % kPhases] - load(floats(product.kept) + v * kLanes);
      });

      int64_t k = depth - depth % kPeriod;
      if (k > 0) add_periods(tile, left, k, floats(product.panel), cursor);
      const float* panel = floats(product.panel) + k * kPanelRow;
#pragma GCC unroll 1
      for (; k < depth; ++k, panel += kPanelRow, cursor.advance(1))
        tile.add_products([&](int r) { return left[r][PackedRow::offset(k)]; }, panel);
      tile.for_each([&](Vec& sum, int r, int) { sum = unfused(sum * packed(r).header->scale); });
      unrolled<kRows>([&](int r) {
        const PackedRow own = packed(r);
#pragma GCC unroll 1
        for (int i = 0; i < own.header->outliers; ++i) {
          const float* const weights = floats(product.panel) + own.outlying->places[i] * kPanelRow;
          unrolled<kVectors>([&](int v) {
            accumulate(tile.sums[r][v], splat(own.outlying->values[i]), load(weights + v * kLanes));
          });
        }
      });
      if (product.scales != nullptr)
        tile.for_each(
            [&](Vec& sum, int, int v) { sum = unfused(sum * load(product.scales + v * kLanes)); });
      tile.finish(product.output, product.resumes);
    }
    shared_cursor = cursor;
  }
};

void multiply(const PanelProduct& product) {
  Tiler<Tiles, kMaxVectors, kInterleavedRows == 1>::cover(product, product.packed.rows,
                                                          product.depth);
}

// By ratio.
float nearest_power_of_two(float x) {
  constexpr uint32_t kExponent = 0x7f80'0000, kRootTwoToTwo = 0x004a'fb0d;
  return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, x) + kRootTwoToTwo) & kExponent);
}

// Of a power of two.
float inverse(float power) {
  return __builtin_bit_cast(float, 0x7f00'0000 - __builtin_bit_cast(uint32_t, power));
}

constexpr int kSums = 3, kRun = kSums * kLanes;  // of a row's, at once, to hide their latency
constexpr int kStretch = 192;                    // of a row, after which its surplus is looked at
static_assert(kRun % kPeriod == 0 && kStretch % kRun == 0);

// The sign in the surplus of each element times the next.
constexpr struct Signs {
  float at[kPhases][kRun] = {};

  constexpr Signs() {
    for (int v = 0; v < kPhases; ++v) {
      for (int k = 2 * v; k < kRun; k += kPeriod) at[v][k] = 1, at[v][k + kPeriod / 2] = -1;
    }
  }
} kSigns;

// The surplus of normal numbers has a deviation of half their squares over the root of the depth.
// One column spoils a pass for every row, so it may be further out.
constexpr float kMaxRowSurplus = 2.25f, kMaxColumnSurplus = 3;

struct RowSums {
  Spread spread;
  float surplus[kPhases];
  float drift;  // the greatest magnitude that a surplus was seen to have on the way

  bool suffices(const WeightSummary& weights, int64_t depth) const {
    const float most = kMaxRowSurplus * sum_lanes(spread.squares);
    return spread.suffices(weights) & (drift * __builtin_sqrtf(static_cast<float>(depth)) <= most);
  }
};

// It prefetches the row that is `coming`.
template <bool kCountsAll = false>
[[gnu::always_inline]] inline RowSums measure(const float* row, int64_t depth,
                                              const WeightSummary& weights, const float* coming) {
  Spread spreads[kSums];
  Vec neighbours[kSums] = {};  // each element times the next
  int64_t k = 0;
  const auto add = [&](int v, int64_t lanes, int64_t paired) {
    const float* const at = row + k + v * kLanes;
    if (lanes > 0 && kCountsAll) spreads[v].add_any(load_first(at, lanes));
    if (lanes > 0 && !kCountsAll) spreads[v].add(load_first(at, lanes), weights);
    if (paired > 0) accumulate(neighbours[v], load_first(at, paired), load_first(at + 1, paired));
  };
  RowSums sums = {};
  const auto total_surplus = [&] {
    unrolled<kPhases>([&](int i) {
      Vec surplus = {};
      unrolled<kSums>(
          [&](int v) { accumulate(surplus, neighbours[v], load(kSigns.at[i] + v * kLanes)); });
      sums.surplus[i] = sum_lanes(surplus);
      const float size = __builtin_fabsf(sums.surplus[i]);
      sums.drift = size > sums.drift ? size : sums.drift;
    });
  };
  for (int64_t stop = kStretch;; stop += kStretch, total_surplus()) {
    for (const int64_t end = lesser(stop, depth - kRun); k < end; k += kRun) {
      for (int i = 0; i < kRun; i += kLineBytes / sizeof(float)) __builtin_prefetch(coming + k + i);
      unrolled<kSums>([&](int v) { add(v, kLanes, kLanes); });
    }
    if (k + kRun >= depth) break;
  }
  unrolled<kSums>([&](int v) {
    const int64_t rest = depth - k - v * kLanes;
    add(v, lesser(rest, kLanes), lesser(rest - depth % kPeriod - 1, kLanes));
  });
  total_surplus();
  unrolled<kSums>([&](int v) {
    sums.spread.magnitudes += spreads[v].magnitudes, sums.spread.squares += spreads[v].squares;
  });
  return sums;
}

// `unit` is the scale of a row of length 1.
RowHeader header_for(const RowSums& sums, float unit) {
  RowHeader header = {};
  header.scale = nearest_power_of_two(__builtin_sqrtf(sum_lanes(sums.spread.squares)) * unit);
  const float factor = inverse(header.scale);
  for (int v = 0; v < kPhases; ++v) header.surplus[v] = sums.surplus[v] * factor * factor;
  return header;
}

void pack_row(const float* row, int64_t depth, const RowHeader& header, PackedRow packed) {
  const float factor = inverse(header.scale);
  *packed.header = header;
  for_each_vector(depth, [&](int64_t k, int64_t lanes) {
    store(packed.terms + k * kInterleavedRows, load_first(row + k, lanes) * factor);
  });
}

// For a row that has failed the bound: it loses the elements that are much of its length, until the
// rest pass.
[[gnu::flatten, gnu::noinline]] bool pack_without_outliers(const float* row, int64_t depth,
                                                           Spread spread,
                                                           const WeightSummary& weights, float unit,
                                                           PackedRow packed) {
  constexpr float kShareOfLength = 1 / 6.0f;
  alignas(Vec) float bulk[kLongestPass];
  OutlierPlaces<kMaxOutliers> outliers = {};
  for (const float* rest = row; spread.is_in_range(); rest = bulk) {
    const int before = outliers.count;
    const float limit = kShareOfLength * __builtin_sqrtf(sum_lanes(spread.squares));
    if (!outliers.set_aside(rest, depth, limit, bulk) || outliers.count == before) break;
    const RowSums sums = measure(bulk, depth, weights, bulk);
    if (spread = sums.spread; !sums.suffices(weights, depth)) continue;
    pack_row(bulk, depth, header_for(sums, unit), packed);
    packed.header->outliers = outliers.count;
    for (int i = 0; i < outliers.count; ++i)
      packed.outlying->values[i] = row[packed.outlying->places[i] = outliers.places[i]];
    return true;
  }
  return false;
}

// A few rows at a time are measured and then scaled, so that no loads wait for a row's totals.
template <bool kCountsAll>
[[gnu::flatten, gnu::noinline]] void pack_rows(const LeftPacking& left) {
  constexpr int64_t kTogether = 4;
  const WeightSummary weights = *left.weights;
  const int64_t depth = left.depth;
  const float unit = 1 / (weights.typical * __builtin_sqrtf(static_cast<float>(depth)));
  for (int64_t first = 0, admitted = 0; first < left.count; first += kTogether) {
    const int64_t count = lesser(kTogether, left.count - first);
    RowHeader headers[kTogether];
    Spread spreads[kTogether];
    for (int64_t i = 0; i < count; ++i) {
      const void* const coming = left.rows[lesser(first + i + 1, left.count - 1)];
      const RowSums sums =
          measure<kCountsAll>(floats(left.rows[first + i]), depth, weights, floats(coming));
      left.admitted[first + i] = sums.suffices(weights, depth);
      headers[i] = header_for(sums, unit), spreads[i] = sums.spread;
    }
    for (int64_t i = 0; i < count; ++i) {
      const float* const row = floats(left.rows[first + i]);
      const PackedRow packed(left.packed, left.stride, admitted);
      bool& is_admitted = left.admitted[first + i];
      if (is_admitted) {
        pack_row(row, depth, headers[i], packed);
      } else if (weights.sets_aside) {
        is_admitted = pack_without_outliers(row, depth, spreads[i], weights, unit, packed);
      }
      admitted += is_admitted;
    }
  }
}

void pack_left(const LeftPacking& left) {
  left.weights->long_digits == ~0u ? pack_rows<true>(left) : pack_rows<false>(left);
}

bool find_column_terms(const PanelPacking& panel) {
  bool cancel = true;
  for (int v = 0; v < kMaxVectors; ++v) {
    Vec surplus = {}, drift = {}, squares = {};
    for (int64_t first = 0; first + kPeriod <= panel.depth; first += kPeriod) {
      const auto weight = [&](int64_t k) {
        return load(floats(panel.panel) + (first + k) * kPanelRow + v * kLanes);
      };
      const int64_t one = v % kPhases * 2, other = one + kPeriod / 2;
      surplus += weight(one) * weight(one + 1) - weight(other) * weight(other + 1);
      drift = at_least(drift, absolute(surplus));
      Vec own = {};
      unrolled<kPeriod>([&](int k) { accumulate(own, weight(k), weight(k)); });
      squares += own;
    }
    store(floats(panel.packed) + v * kLanes, surplus);
    const float root = __builtin_sqrtf(static_cast<float>(panel.depth));
    cancel &= !any(drift * root > kMaxColumnSurplus * squares);
  }
  return cancel;
}

constexpr Microkernel::Guard kGuard = {.max_condition = 64,
                                       .adds_operands = true,
                                       .varies_by_column = kPhases > 1,
                                       .product_cost = kProductCost,
                                       .left_cost = kLeftCost,
                                       .right_cost = kRightCost,
                                       .sum_cost = kSumCost,
                                       .pass_cost = 0,
                                       .row_unit = kInterleavedRows};

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kFloat32,
    .right = DType::kFloat32,
    .sums = DType::kFloat32,
    .tile_rows = kMaxRows,
    .panel_width = kPanelRow,
    .multiply = multiply,
    .pack_left = pack_left,
    .left_bytes = sizeof(float),
    .kept_bytes = [](int64_t) { return kMaxVectors * kVectorBytes; },
    .find_column_terms = find_column_terms,
    .guard = &kGuard,
};

}  // namespace ferrule::cpu::FERRULE_ISA
