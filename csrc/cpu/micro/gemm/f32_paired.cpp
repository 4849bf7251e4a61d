// Float32 products with a third fewer multiplications, for CPUs whose adders would otherwise idle.
//
// By Winograd's identity for inner products, two terms take one multiplication, in either way:
//
//     a0 b0 + a1 b1 =  (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
//                   = -(a0 - b1) (a1 - b0) + a0 a1 + b0 b1
//
// The last two products are the surplus. One depends on the row alone and the other on the column,
// so each is summed ahead of time. The two ways take turns, so that surplus terms cancel even where
// all the numbers are positive. A plain term follows each pair: that makes as many additions as
// multiply-adds, and keeps both kinds of unit busy.
//
// Adding a to b loses the digits of the smaller, so each row is first scaled, by a power of two, to
// the size of the weights. The error is then relative to the lengths of the row and the column.
#include "cpu/micro/simd/spread.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {
namespace {

// The largest tile that leaves registers for two rows of a panel and for the sums of a pair.
constexpr int kMaxRows = 7, kMaxVectors = 3;
constexpr int kPeriod = 6;  // a pair, a plain term, a pair the other way, and a plain term

// What a packed row has in the cache line before its elements.
struct RowHeader {
  float surplus, scale;
};

// The sign in the surplus of each element times the next.
constexpr struct Signs {
  float at[kMaxVectors * kLanes] = {};

  constexpr Signs() {
    for (int k = 0; k < kMaxVectors * kLanes; k += kPeriod) at[k] = 1, at[k + kPeriod / 2] = -1;
  }
} kSigns;

struct Tiles {
  static constexpr int64_t kMaxPace = kLineBytes;
  static constexpr int64_t height(int) { return kMaxRows; }

  template <int kRows, int kVectors, bool kWhole>
  [[gnu::flatten]] static void multiply(const PanelProduct& product, int64_t row, int64_t end_row,
                                        PrefetchCursor& shared_cursor) {
    constexpr int64_t kStride = kMaxVectors * kLanes;
    const int64_t depth = product.depth;
    PrefetchCursor cursor = shared_cursor;
    for (; row < end_row; row += kRows) {
      Tile<kRows, kVectors, kWhole, true> tile;
      tile.row = row, tile.column = 0;
      tile.last_lanes = product.output.columns - (kVectors - 1) * kLanes;
      const float* left[kRows];
      for (int r = 0; r < kRows; ++r)
        left[r] = floats(product.packed.data + (row + r) * product.packed.stride + kLineBytes);
      const auto header = [&](int r) { return reinterpret_cast<const RowHeader*>(left[r])[-1]; };
      tile.for_each([&](Vec& sum, int r, int v) {
        sum = -header(r).surplus - load(floats(product.kept) + v * kLanes);
      });

      const float* panel = floats(product.panel);
      const auto add_term = [&](int64_t k) {
        tile.add_products([&](int r) { return left[r][k]; }, panel);
        panel += kStride, cursor.advance(1);
      };
      const auto add_pair = [&](int64_t k, bool is_first_way) {
        Vec b0[kVectors], b1[kVectors];
        for (int v = 0; v < kVectors; ++v)
          b0[v] = load(panel + v * kLanes), b1[v] = load(panel + kStride + v * kLanes);
        tile.for_each([&](Vec& sum, int r, int v) {
          const Vec a0 = splat(left[r][k]), a1 = splat(left[r][k + 1]);
          is_first_way ? accumulate(sum, a0 + b1[v], a1 + b0[v])
                       : accumulate(sum, b1[v] - a0, a1 - b0[v]);
        });
        panel += 2 * kStride, cursor.advance(1), cursor.advance(1);
      };
      int64_t k = 0;
      for (; k + kPeriod <= depth; k += kPeriod)
        add_pair(k, true), add_term(k + 2), add_pair(k + 3, false), add_term(k + 5);
#pragma GCC unroll 1
      for (; k < depth; ++k) add_term(k);
      tile.for_each([&](Vec& sum, int r, int) { sum = unfused(sum * header(r).scale); });
      tile.finish(product.output, product.resumes);
    }
    shared_cursor = cursor;
  }
};

void multiply(const PanelProduct& product) {
  Tiler<Tiles, kMaxVectors>::cover(product, product.packed.rows, product.depth);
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

struct RowSums {
  Spread spread;
  Vec surplus;
};

// In several sums at once, to hide their latency.
RowSums measure(const float* row, int64_t depth, const WeightSummary& weights) {
  Spread spreads[kMaxVectors];
  Vec neighbours[kMaxVectors] = {};  // each element times the next
  int64_t k = 0;
  const auto add = [&](int v, int64_t lanes, int64_t paired) {
    const float* const at = row + k + v * kLanes;
    if (lanes > 0) spreads[v].add(load_first(at, lanes), weights);
    if (paired > 0) accumulate(neighbours[v], load_first(at, paired), load_first(at + 1, paired));
  };
  for (; k + kMaxVectors * kLanes < depth; k += kMaxVectors * kLanes)
    unrolled<kMaxVectors>([&](int v) { add(v, kLanes, kLanes); });
  unrolled<kMaxVectors>([&](int v) {
    const int64_t rest = depth - k - v * kLanes;
    add(v, lesser(rest, kLanes), lesser(rest - depth % kPeriod - 1, kLanes));
  });
  RowSums sums = {};
  unrolled<kMaxVectors>([&](int v) {
    sums.spread.magnitudes += spreads[v].magnitudes, sums.spread.squares += spreads[v].squares;
    accumulate(sums.surplus, neighbours[v], load(kSigns.at + v * kLanes));
  });
  return sums;
}

// A few rows at a time are measured and then scaled, so that no loads wait for a row's totals.
[[gnu::flatten]] void pack_left(const LeftPacking& left) {
  constexpr int64_t kTogether = 4;
  const WeightSummary weights = *left.weights;
  const int64_t depth = left.depth;
  const float unit = 1 / (weights.typical * __builtin_sqrtf(static_cast<float>(depth)));
  uint8_t* packed = left.packed + kLineBytes;
  for (int64_t first = 0; first < left.count; first += kTogether) {
    const int64_t count = lesser(kTogether, left.count - first);
    RowHeader headers[kTogether];
    for (int64_t i = 0; i < count; ++i) {
      const RowSums sums = measure(floats(left.rows[first + i]), depth, weights);
      const float scale =
          nearest_power_of_two(__builtin_sqrtf(sum_lanes(sums.spread.squares)) * unit);
      left.admitted[first + i] = sums.spread.suffices(weights);
      headers[i] = {sum_lanes(sums.surplus) * inverse(scale) * inverse(scale), scale};
    }
    for (int64_t i = 0; i < count; ++i) {
      if (!left.admitted[first + i]) continue;
      const float* const row = floats(left.rows[first + i]);
      const float factor = inverse(headers[i].scale);
      reinterpret_cast<RowHeader*>(packed)[-1] = headers[i];
      for_each_vector(depth, [&](int64_t k, int64_t lanes) {
        store(floats(packed) + k, load_first(row + k, lanes) * factor);
      });
      packed += left.stride;
    }
  }
}

void find_column_terms(const PanelPacking& panel) {
  for (int64_t column = 0; column < panel.columns; column += kLanes) {
    const auto weight = [&](int64_t k) {
      return load(floats(panel.panel) + k * panel.stride + column);
    };
    Vec surplus = {};
    for (int64_t k = 0; k + kPeriod <= panel.depth; k += kPeriod)
      surplus += weight(k) * weight(k + 1) - weight(k + 3) * weight(k + 4);
    store(floats(panel.packed) + column, surplus);
  }
}

constexpr Microkernel::Guard kGuard = {.max_condition = 64,
                                       .adds_operands = true,
                                       .product_cost = 0.76,
                                       .left_cost = 20,
                                       .right_cost = 2,
                                       .sum_cost = 4,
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
    .panel_width = kMaxVectors * kLanes,
    .multiply = multiply,
    .pack_left = pack_left,
    .left_bytes = sizeof(float),
    .kept_bytes = [](int64_t) { return kMaxVectors * kVectorBytes; },
    .find_column_terms = find_column_terms,
    .guard = &kGuard,
};

}  // namespace ferrule::cpu::FERRULE_ISA
