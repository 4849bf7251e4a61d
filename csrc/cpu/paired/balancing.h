// The vector loops that bring both operands of a paired product to magnitudes near 1.
#pragma once

#include "cpu/paired/routines.h"
#include "cpu/vector/vec.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kPairedVectors = kPairedWidth / kLanes;

// Between these, a row's sum of squares is accurate and no product with the scales overflows.
constexpr float kLeastSquares = 0x1p-100f, kGreatestSquares = 0x1p100f, kGreatestScale = 0x1p24f;

// A column is refused if more than a share of its weights are faint, or if its surplus terms have
// this many times the power of the weights themselves.
constexpr float kFaint = 0x1p-5f, kMostFaint = 0.25f, kMostSurplusPower = 64;

// Chance leaves a column only so many weights that are nearly 0, and it is refused if it has more.
// A row is paired only if it is spread over more elements than that, so that they cannot all meet
// such weights. Weights that are merely small still cost some digits; see docs/limits.md.
constexpr float kNearlyZero = 0x1p-12f, kSpreadPerZero = 1.5f;
constexpr float most_near_zeros(int64_t depth) { return 6 + static_cast<float>(depth / 512); }

// The usual mean square of weights whose mean magnitude is 1. Rows are scaled to match it.
constexpr float kWeightPower = 2;

// By ratio, and 0 for most subnormal numbers.
inline Vec nearest_power_of_two(Vec x) {
  constexpr uint32_t kExponent = 0x7f80'0000, kRootTwoToTwo = 0x004a'fb0d;
  return from_bits((to_bits(x) + kRootTwoToTwo) & kExponent);
}

// Of a power of two. That of 0 is finite, so that zeros stay zeros.
inline Vec inverse(Vec power) { return from_bits(0x7f00'0000 - to_bits(power)); }

inline bool any_lane(auto condition) { return sum_lanes(condition ? splat(1) : Vec{}) > 0; }

inline void measure_panel(const float* panel, int64_t depth, PanelEnd& end, float* row_sums) {
  Vec units[kPairedVectors] = {};
  for (int64_t k = 0; k < depth; ++k) {
    for (int v = 0; v < kPairedVectors; ++v)
      units[v] += absolute(load(panel + k * kPairedWidth + v * kLanes));
  }
  for (int v = 0; v < kPairedVectors; ++v) {
    const Vec scale = nearest_power_of_two(units[v] / static_cast<float>(depth));
    store(end.scales + v * kLanes, scale);
    units[v] = inverse(scale);
  }
  for (int64_t k = 0; k < depth; ++k) {
    Vec sum = {};
    for (int v = 0; v < kPairedVectors; ++v)
      sum += absolute(load(panel + k * kPairedWidth + v * kLanes)) * units[v];
    row_sums[k] = sum_lanes(sum);
  }
}

// The signs have no pattern, so that surplus terms cancel even where all the numbers are positive.
inline void set_depth_scales(float* scales, int64_t depth) {
  uint32_t random = 1;
  for (int64_t k = 0; k < depth; ++k) {
    random = random * 747'796'405 + 2'891'336'453;
    const float scale = nearest_power_of_two(splat(scales[k]))[0];
    scales[k] = (random & kSignBit) != 0 && scale != 0 ? -scale : scale;
  }
}

inline PanelCensus balance_panel(float* panel, int64_t depth, PanelEnd& end,
                                 const float* depth_scales) {
  PanelCensus census = {true, 0};
  for (int64_t column = 0; column < kPairedWidth; column += kLanes) {
    const Vec scale = load(end.scales + column), one = splat(1);
    Vec surplus = {}, surplus_power = {}, power = {}, changed = {};
    Vec faint = {}, near_zeros = {}, zeros = {};
    const auto balance = [&](int64_t k) {
      float* const place = panel + k * kPairedWidth + column;
      const Vec weight = load(place), depth_scale = splat(depth_scales[k]);
      const Vec balanced = weight * inverse(scale) * inverse(depth_scale);
      store(place, balanced);
      changed = balanced * depth_scale * scale != weight ? one : changed;
      if (depth_scales[k] != 0) {
        faint = absolute(balanced) < kFaint ? faint + 1 : faint;
        near_zeros = absolute(balanced) < kNearlyZero ? near_zeros + 1 : near_zeros;
        zeros = weight == 0 ? zeros + 1 : zeros;
      }
      power += balanced * balanced;
      return balanced;
    };
    for (int64_t k = 0; k < depth; k += 2) {
      const Vec term = balance(k) * balance(k + 1);
      surplus += term, surplus_power += term * term;
    }
    store(end.surpluses + column, surplus);
    const auto is_even = faint <= kMostFaint * static_cast<float>(depth) &&
                         near_zeros <= most_near_zeros(depth) &&
                         surplus_power <= kMostSurplusPower * power;
    if (any_lane(changed != 0 || !(scale == 0 || (scale <= kGreatestScale && is_even))))
      census.is_suitable = false;
    census.zeros += static_cast<int64_t>(sum_lanes(scale != 0 ? zeros : Vec{}));
  }
  return census;
}

// Writes `change(x, k)` for each vector of a row of the table, and returns the row's length.
[[gnu::always_inline]] inline int64_t gather_row(const RowTable& table, int64_t index,
                                                 int64_t depth, float* row, auto change) {
  const int64_t length = table.segments * depth, padded = (length + kLanes - 1) / kLanes * kLanes;
  if (length < padded) store(row + padded - kLanes, Vec{});
  for (int64_t segment = 0; segment < table.segments; ++segment) {
    const float* source = table.pointers[segment * table.stride + index] + table.offset;
    for_each_vector(depth, [&](int64_t i, int64_t lanes) {
      const int64_t k = segment * depth + i;
      store_first(row + k, change(load_first(source + i, lanes), k, lanes), lanes);
    });
  }
  return padded;
}

// A NaN needs no care: it makes every sum of its row NaN, as it should.
inline bool balance_rows(const RowTable& table, int64_t depth, const float* depth_scales,
                         float* rows, int64_t row_stride, RowBalance* balances) {
  const float share = 1 / (kWeightPower * static_cast<float>(table.segments * depth));
  const float least_spread = kSpreadPerZero * most_near_zeros(table.segments * depth + 1);
  bool are_paired = true;
  int64_t length = 0;
  // In two sweeps, so that one row's loads need not wait for the sum of the row before.
  for (int64_t r = 0; r < table.rows; ++r) {
    Vec squares = {}, magnitudes = {};
    length =
        gather_row(table, r, depth, rows + r * row_stride, [&](Vec x, int64_t k, int64_t lanes) {
          x *= load_first(depth_scales + k, lanes);
          squares += unfused(x * x), magnitudes += absolute(x);
          return x;
        });
    balances[r] = {sum_lanes(squares), sum_lanes(magnitudes), 1, 0, Terms::kPaired};
  }
  for (int64_t r = 0; r < table.rows; ++r) {
    float* const row = rows + r * row_stride;
    auto& [squares, magnitudes, scale, surplus, terms] = balances[r];
    if (squares > kGreatestSquares || (squares < kLeastSquares && magnitudes > 0)) {
      gather_row(table, r, depth, row, [](Vec x, int64_t, int64_t) { return x; });
      terms = Terms::kUnbalanced, are_paired = false;
      continue;
    }
    if (magnitudes * magnitudes < least_spread * squares)
      terms = Terms::kSingle, are_paired = false;
    const Vec unit = nearest_power_of_two(splat(__builtin_sqrtf(squares * share)));
    Vec twice_surplus = {};
    for (int64_t k = 0; k < length; k += kLanes) {
      const Vec x = load(row + k) * inverse(unit);
      store(row + k, x);
      twice_surplus += unfused(x * shuffled(x, x, [](int lane) { return lane ^ 1; }));
    }
    scale = unit[0], surplus = sum_lanes(twice_surplus) / 2;
  }
  return are_paired;
}

}  // namespace ferrule::cpu::FERRULE_ISA
