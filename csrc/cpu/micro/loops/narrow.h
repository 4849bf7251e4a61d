// Convolutions whose filters are too few, in a group or in all, to fill a vector. The lanes hold
// the image's channels instead, so there is a vector of sums for each filter, folded at the end.
#pragma once

#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

constexpr int kNarrowSums = kLanes == 16 ? 16 : 8;

// In each group of kWidth lanes, lane `i` gets the total of that group in `sums[i]`.
template <int kWidth>
[[gnu::always_inline]] inline Vec fold_groups(const Vec* sums) {
  if constexpr (kWidth == 1) {
    return sums[0];
  } else {
    constexpr int kHalf = kWidth / 2;
    const Vec low = fold_groups<kHalf>(sums), high = fold_groups<kHalf>(sums + kHalf);
    return shuffled(low, high, [](int lane) { return lane + (lane & kHalf ? kLanes : 0); }) +
           shuffled(low, high,
                    [](int lane) { return (lane ^ kHalf) + (lane & kHalf ? kLanes : 0); });
  }
}

// A last tile that is short repeats the last row.
template <int kRows>
[[gnu::always_inline]] inline void find_pixels(const RowTable& taps, int64_t tap, int64_t row,
                                               const float* (&pixels)[kRows]) {
  for (int r = 0; r < kRows; ++r) pixels[r] = row_of(taps, tap, lesser(row + r, taps.rows - 1));
}

[[gnu::always_inline]] inline void finish_vector(Vec sums, int64_t row, int64_t column,
                                                 int64_t lanes, const Output& output) {
  Tile<1, 1, false> tile;
  tile.row = row, tile.column = column, tile.last_lanes = lanes;
  tile.sums[0][0] = sums;
  tile.finish(output);
}

template <int kWidth>
[[gnu::flatten]] void narrow_groups(const RowTable& taps, int64_t channels, const float* weights,
                                    const Output& given) {
  constexpr int kRows = kNarrowSums * 3 / 2 / kWidth;
  const Output output = given;  // which no store can change
  for (int64_t row = 0; row < taps.rows; row += kRows) {
    for_each_vector(channels, [&](int64_t channel, int64_t lanes) {
      Tile<kRows, kWidth, true> tile;
      tile.clear();
      for (int64_t tap = 0; tap < taps.segments; ++tap) {
        const float* pixels[kRows];
        find_pixels(taps, tap, row, pixels);
        const float* const filters = weights + tap * kWidth * channels + channel;
        tile.for_each([&](Vec& sum, int r, int filter) {
          sum = multiply_add(load_first(pixels[r] + channel, lanes),
                             load_first(filters + filter * channels, lanes), sum);
        });
      }
#pragma GCC unroll 16
      for (int r = 0; r < kRows; ++r) {
        if (row + r < taps.rows)
          finish_vector(fold_groups<kWidth>(tile.sums[r]), row + r, channel, lanes, output);
      }
    });
  }
}

template <int kFilters>
[[gnu::flatten]] void few_filters(const RowTable& taps, int64_t channels, const float* weights,
                                  const Output& given) {
  constexpr int kRows = lesser(kNarrowSums / kFilters, 8);
  const Output output = given;
  for (int64_t row = 0; row < taps.rows; row += kRows) {
    Tile<kRows, kFilters, true> tile;
    tile.clear();
    for (int64_t tap = 0; tap < taps.segments; ++tap) {
      const float* pixels[kRows];
      find_pixels(taps, tap, row, pixels);
      const float* const filters = weights + tap * kFilters * channels;
      for_each_vector(channels, [&](int64_t channel, int64_t lanes) {
        tile.for_each([&](Vec& sum, int r, int filter) {
          sum = multiply_add(load_first(pixels[r] + channel, lanes),
                             load_first(filters + filter * channels + channel, lanes), sum);
        });
      });
    }
    Vec totals[kRows] = {};
    tile.for_each([&](Vec& sum, int r, int filter) { totals[r][filter] = sum_lanes(sum); });
    for (int r = 0; r < lesser(kRows, taps.rows - row); ++r)
      finish_vector(totals[r], row + r, 0, kFilters, output);
  }
}

inline NarrowConv narrow_conv(int64_t filters, bool is_grouped) {
  if (!is_grouped) {
    constexpr NarrowConv kByFilters[] = {few_filters<1>, few_filters<2>, few_filters<3>};
    return filters <= 3 ? kByFilters[filters - 1] : nullptr;
  }
  if constexpr (kLanes > 8) {
    if (filters == 8) return narrow_groups<lesser(8, kLanes)>;
  }
  return filters == 2 ? narrow_groups<2> : filters == 4 ? narrow_groups<4> : nullptr;
}

}  // namespace ferrule::cpu::FERRULE_ISA
