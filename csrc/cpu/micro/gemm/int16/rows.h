// Rounding the rows of the left matrix, and judging each by the bound.
#pragma once

#include "cpu/micro/gemm/int16/format.h"

namespace ferrule::cpu::FERRULE_ISA {

// Calls `body(k, low, high)` for each two vectors of a row, with zeros past its end.
[[gnu::always_inline]] inline void for_each_two(const float* row, int64_t depth, auto body) {
  for_each_vector<2 * kLanes>(depth, [&](int64_t k, int64_t lanes) {
    body(k, load_first(row + k, lesser(lanes, kLanes)),
         lanes > kLanes ? load_first(row + k + kLanes, lanes - kLanes) : Vec{});
  });
}

// For a row whose magnitudes have at least this sum and length, in units of its grid.
inline float allowed_error(int64_t depth, float total, float length, const WeightSummary& weights) {
  return kAllowedError * threshold_for(depth) * (total - weights.min_spread * length);
}

// The closer test, with the row's magnitudes clipped and its true rounding errors.
[[gnu::flatten, gnu::noinline]] inline bool is_within_bound(const float* row, int64_t depth,
                                                            float factor, float total,
                                                            const WeightSummary& weights) {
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
inline bool is_in_range(const RowSizes& sizes) {
  return sizes.power >= 0x1p-100f && sizes.power <= 0x1p100f;
}

// Rounds a row into the memory after its header, if it is within the bound.
[[gnu::flatten, gnu::noinline]] inline bool round_row(const float* row, int64_t depth,
                                                      const RowSizes& sizes,
                                                      const WeightSummary& weights,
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

inline bool pack_row(const float* row, int64_t depth, const WeightSummary& weights,
                     RowHeader* header) {
  header->source = row, header->outliers.count = 0;
  const RowSizes sizes = measure(row, depth);
  if (round_row(row, depth, sizes, weights, header)) return true;
  if (!weights.sets_aside || !is_in_range(sizes)) return false;
  alignas(Vec) float bulk[kPassDepth];
  for (float limit = kOutlyingInput * sizes.total / depth; limit < sizes.greatest; limit *= 1.5f) {
    if (header->outliers.set_aside(row, depth, limit, bulk))
      return round_row(bulk, depth, measure(bulk, depth), weights, header);
  }
  return false;
}

[[gnu::flatten]] inline void pack_left(const LeftPacking& given) {
  const LeftPacking left = given;  // which no store can change
  const WeightSummary weights = *left.weights;
  uint8_t* packed = left.packed + kLineBytes;
  for (int64_t r = 0; r < left.count; ++r) {
    left.admitted[r] = pack_row(floats(left.rows[r]), left.depth, weights,
                                reinterpret_cast<RowHeader*>(packed) - 1);
    if (left.admitted[r]) packed += left.stride;
  }
}

}  // namespace ferrule::cpu::FERRULE_ISA
