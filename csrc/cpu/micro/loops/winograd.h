// Winograd's transforms, which turn a tile of a convolution into one product for each point.
//
// Along an axis, two outputs of a window of r taps take r + 1 points: 0, pairs of opposite sign,
// and infinity. Only the point 0 reads the first pixel and only infinity the last, and each of
// those serves one output. So no output is computed from a pixel outside its own window, which is
// not true of any larger tile. Those serve only where bfloat16's error is allowed.
//
// The two points of a pair share the even and the odd terms of their sums. The weights' transform
// may be made anew in every run, so all scaling is left to the image's.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/spread.h"

namespace ferrule::cpu::FERRULE_ISA {

// The sum of `factor(i) * term(i)` over every `step`-th i, without the work for factors of 0 or 1.
template <class Factor, class Term>
[[gnu::always_inline]] inline Vec weighted(int first, int end, int step, Factor factor, Term term) {
  Vec sum = {};
  bool started = false;
#pragma GCC unroll 8
  for (int i = first; i < end; i += step) {
    if (factor(i) == 0) continue;
    sum = started ? sum + factor(i) * term(i) : factor(i) * term(i);
    started = true;
  }
  return sum;
}

template <int kTaps, int kOutputs = 2>
struct Axis {
  static constexpr int kOut = kOutputs, kIn = kTaps + kOut - 1, kWindow = kTaps;
  static constexpr int kPairs = kIn / 2 - 1;

  // Row p is for point p: 0, then each pair's positive and negative, then infinity.
  struct Tables {
    float powers[kIn][kIn];
    float basis[kIn][kIn];  // the coefficients of the polynomial that is 1 there, 0 at the others
  };

  static constexpr Tables kTables = [] {
    // Points near 1 in size lose the fewest digits.
    constexpr double kSizes[3][3] = {{1}, {0.625, 1.5}, {0.5, 1, 2}};
    double points[kIn] = {};
    for (int p = 1; p < kIn - 1; ++p)
      points[p] = kSizes[kPairs - 1][(p - 1) / 2] * (p % 2 ? 1 : -1);
    Tables tables = {};
    for (int p = 0; p < kIn; ++p) {
      double product[kIn] = {1}, scale = 1, power = 1;
      for (int other = 0; other < kIn - 1; ++other) {
        if (other == p) continue;
        for (int i = kIn - 1; i >= 0; --i)
          product[i] = (i ? product[i - 1] : 0) - points[other] * product[i];
        if (p < kIn - 1) scale *= points[p] - points[other];
      }
      for (int i = 0; i < kIn; ++i, power *= points[p]) {
        tables.basis[p][i] = static_cast<float>(product[i] / scale);
        tables.powers[p][i] = static_cast<float>(power);
      }
    }
    return tables;
  }();

  // Each of these reads with `get(index)` and writes with `put(index, value)`.
  template <class Get, class Put>
  [[gnu::always_inline]] static void weights(Get get, Put put) {
    put(0, get(0));
    pairs(kTables.powers, kTaps, get, put);
    put(kIn - 1, get(kTaps - 1));
  }

  template <class Get, class Put>
  [[gnu::always_inline]] static void inputs(Get get, Put put) {
    put(0, weighted(0, kIn, 1, [](int i) { return kTables.basis[0][i]; }, get));
    pairs(kTables.basis, kIn, get, put);
    put(kIn - 1, weighted(0, kIn, 1, [](int i) { return kTables.basis[kIn - 1][i]; }, get));
  }

  template <class Get, class Put>
  [[gnu::always_inline]] static void outputs(Get get, Put put) {
    const auto sum = [&](int p) { return get(p) + get(p + 1); };
    const auto difference = [&](int p) { return get(p) - get(p + 1); };
    unrolled<kOut>([&](int i) {
      const Vec inner = weighted(
          1, kIn - 1, 2, [&](int p) { return kTables.powers[p][i]; },
          [&](int p) { return i % 2 == 0 ? sum(p) : difference(p); });
      put(i, i == 0 ? inner + get(0) : i == kOut - 1 ? inner + get(kIn - 1) : inner);
    });
  }

  // The sum over each output's window.
  template <class Get, class Put>
  [[gnu::always_inline]] static void windows(Get get, Put put) {
    for (int i = 0; i < kOut; i += 2) {
      const Vec shared = weighted(i + 1, i + kTaps, 1, [](int) { return 1.0f; }, get);
      put(i, shared + get(i));
      put(i + 1, shared + get(i + kTaps));
    }
  }

  template <class Get, class Put>
  [[gnu::always_inline]] static void pairs(const float (&table)[kIn][kIn], int count, Get get,
                                           Put put) {
#pragma GCC unroll 8
    for (int p = 1; p < kIn - 1; p += 2) {
      const auto factor = [&](int i) { return table[p][i]; };
      const Vec even = weighted(0, count, 2, factor, get), odd = weighted(1, count, 2, factor, get);
      put(p, even + odd);
      put(p + 1, even - odd);
    }
  }
};

// The other axis of a window that has only one.
template <int kOutputs>
struct Axis<1, kOutputs> {
  static constexpr int kIn = 1, kOut = 1, kWindow = 1;

  static void weights(auto get, auto put) { put(0, get(0)); }
  static void inputs(auto get, auto put) { put(0, get(0)); }
  static void outputs(auto get, auto put) { put(0, get(0)); }
  static void windows(auto get, auto put) { put(0, get(0)); }
};

// Applies `down` to each of the kColumns columns of a row-major grid, and `across` to each of the
// kRows rows that this gives. A row of the result has kWidth elements.
template <int kHeight, int kColumns, int kRows, int kWidth>
[[gnu::always_inline]] inline void transform(auto down, auto across, auto get, auto put) {
  Vec middle[kRows][kColumns];
#pragma GCC unroll 8
  for (int x = 0; x < kColumns; ++x) {
    Vec column[kHeight];
#pragma GCC unroll 8
    for (int y = 0; y < kHeight; ++y) column[y] = get(y * kColumns + x);
    down([&](int y) { return column[y]; }, [&](int y, Vec value) { middle[y][x] = value; });
  }
#pragma GCC unroll 8
  for (int y = 0; y < kRows; ++y) {
    across([&](int x) { return middle[y][x]; },
           [&](int x, Vec value) { put(y * kWidth + x, value); });
  }
}

// In a larger tile an output errs by the length of all the pixels, which may be so many times that
// of its own.
constexpr float kLongestTile = 16;

template <class Y, class X>
[[gnu::flatten]] uint32_t admit(const void* const* pixels, int64_t channels,
                                const WeightSummary& weights) {
  Spread of_pixels[Y::kIn * X::kIn], of_windows[Y::kOut * X::kOut];
  for (int pixel = 0; pixel < Y::kIn * X::kIn; ++pixel) {
    Spread spread;
    for_each_vector(channels, [&](int64_t i, int64_t lanes) {
      spread.add(load_first(floats(pixels[pixel]) + i, lanes), weights);
    });
    of_pixels[pixel] = spread;
  }
  const auto sum_windows = [&](Vec Spread::* part) {
    transform<Y::kIn, X::kIn, Y::kOut, X::kOut>(
        [](auto get, auto put) { Y::windows(get, put); },
        [](auto get, auto put) { X::windows(get, put); },
        [&](int pixel) { return of_pixels[pixel].*part; },
        [&](int output, Vec sum) { of_windows[output].*part = sum; });
  };
  sum_windows(&Spread::magnitudes), sum_windows(&Spread::squares);
  uint32_t admitted = 0;
  unrolled<Y::kOut * X::kOut>([&](int i) { admitted |= of_windows[i].suffices(weights) << i; });
  if constexpr (X::kOut > 2) {
    Vec squares = {};
    for (const Spread& pixel : of_pixels) squares += pixel.squares;
    const float least = sum_lanes(squares) / (kLongestTile * kLongestTile);
    unrolled<Y::kOut * X::kOut>(
        [&](int i) { admitted &= ~(uint32_t{!(sum_lanes(of_windows[i].squares) >= least)} << i); });
  }
  return admitted;
}

template <class Y, class X>
[[gnu::flatten]] void transform_weights(const float* taps, int64_t tap_stride, int64_t count,
                                        float* points, int64_t point_stride) {
  for (int64_t i = 0; i < count; i += kLanes) {
    transform<Y::kWindow, X::kWindow, Y::kIn, X::kIn>(
        [](auto get, auto put) { Y::weights(get, put); },
        [](auto get, auto put) { X::weights(get, put); },
        [&](int tap) { return load(taps + tap * tap_stride + i); },
        [&](int point, Vec value) { store(points + point * point_stride + i, value); });
  }
}

template <class Y, class X>
[[gnu::flatten]] void transform_inputs(const void* const* pixels, int64_t first, int64_t count,
                                       float* points, int64_t point_stride) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    transform<Y::kIn, X::kIn, Y::kIn, X::kIn>(
        [](auto get, auto put) { Y::inputs(get, put); },
        [](auto get, auto put) { X::inputs(get, put); },
        [&](int pixel) { return load_first(floats(pixels[pixel]) + first + i, lanes); },
        [&](int point, Vec value) { store(points + point * point_stride + i, value); });
  });
}

template <class Y, class X>
[[gnu::flatten]] void transform_outputs(const float* points, int64_t point_stride,
                                        const int64_t* places, const Output& given) {
  const Output output = given;  // which no store can change
  const Vec low = splat(output.clamps ? output.low : -kInfinity);
  const Vec high = splat(output.clamps ? output.high : kInfinity);
  for_each_vector(output.columns, [&](int64_t i, int64_t lanes) {
    const Vec bias = output.bias ? load_first(floats(output.bias) + i, lanes) : Vec{};
    transform<Y::kIn, X::kIn, Y::kOut, X::kOut>(
        [](auto get, auto put) { Y::outputs(get, put); },
        [](auto get, auto put) { X::outputs(get, put); },
        [&](int point) { return load(points + point * point_stride + i); },
        [&](int index, Vec sum) {
          if (places[index] < 0) return;
          const int64_t place = places[index];
          sum += bias;
          if (output.addend)
            sum += load_first(floats(output.addend) + place * output.addend_stride + i, lanes);
          if (output.slopes) sum = leaky(sum, load_first(output.slopes + i, lanes));
          if (const Gate* const gate = output.gate) {
            sum = gated_by(sum, *gate);
            sum = gate->divides ? sum / gate->scale : sum * gate->scale;
          }
          store_first(floats(output.data) + place * output.row_stride + i,
                      at_most(at_least(sum, low), high), lanes);
        });
  });
}

template <int kHeight, int kWidth, int kOutputs = 2>
constexpr WinogradForm form(float max_condition) {
  using Y = Axis<kHeight, kOutputs>;
  using X = Axis<kWidth, kOutputs>;
  return {{kHeight, kWidth},       {Y::kOut, X::kOut},     max_condition,          admit<Y, X>,
          transform_weights<Y, X>, transform_inputs<Y, X>, transform_outputs<Y, X>};
}

// A form whose transforms lose more digits is allowed less.
constexpr WinogradForm kWinogradForms[] = {
    form<3, 3>(256), form<5, 5>(128),    form<1, 3>(192),    form<1, 5>(128),
    form<1, 7>(20),  form<3, 3, 4>(256), form<1, 3, 4>(256),
};

}  // namespace ferrule::cpu::FERRULE_ISA
