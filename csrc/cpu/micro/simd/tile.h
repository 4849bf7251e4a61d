// A register tile of float32 sums.
#pragma once

#include "cpu/micro/microkernel.h"
#include "cpu/micro/simd/halves.h"

namespace ferrule::cpu::FERRULE_ISA {

// The largest tile fills the vector registers: 6 x 2 of 16, and 6 x 4 or 8 x 3 of 32.
#if FERRULE_LANES == 16
constexpr int kTileRows = 6, kTileVectors = 4;
#elif defined(__aarch64__)
constexpr int kTileRows = 8, kTileVectors = 3;
#else
constexpr int kTileRows = 6, kTileVectors = 2;
#endif
constexpr int kPanelWidth = kTileVectors * kLanes;

// A narrower tile is taller, as far as there are registers for its rows' pointers.
constexpr int64_t tile_height(int64_t vectors) {
  return lesser(kTileRows * kTileVectors / vectors, 8);
}

inline const float* row_of(const RowTable& table, int64_t segment, int64_t row) {
  return floats(table.pointers[segment * table.stride + row]) + table.offset;
}

inline Vec leaky(Vec x, Vec slope) { return x < 0 ? x * slope : x; }

// All but the scale.
inline Vec gated_by(Vec x, const Gate& gate) {
  const Vec ramp = unfused(x * gate.slope) + gate.offset;
  return x * at_most(at_least(ramp, splat(gate.low)), splat(gate.high));
}

// What a word of 32 bits holds, and how the products of two vectors of words are added to sums.
struct FloatTerms {
  static constexpr int kPerWord = 1;

  [[gnu::always_inline]] static void add(Vec& sum, Vec a, Vec b) { accumulate(sum, a, b); }
};

// kRows by kVectors sums, which the compiler keeps in registers once every loop over them is
// unrolled. Unless kWhole, the last vector of each row has fewer than kLanes columns. Only a tile
// that kScatters heeds `Output::rows`, and only one that kRounds takes tensors in bfloat16.
template <int kRows, int kVectors, bool kWhole, bool kScatters = false, bool kRounds = false>
struct Tile {
  Vec sums[kRows][kVectors];
  int64_t row, column, last_lanes;

  template <class Body>
  [[gnu::always_inline]] void for_each(Body body) {
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) body(sums[r][v], r, v);
    }
  }

  [[gnu::always_inline]] int64_t lanes(int v) const {
    return kWhole || v + 1 < kVectors ? kLanes : last_lanes;
  }

  // Vector `v` of the tile's columns, from a row that starts at `source`.
  [[gnu::always_inline]] Vec read(const void* source, int v) const {
    return load_first(floats(source) + column + v * kLanes, lanes(v));
  }

  [[gnu::always_inline]] void clear() {
    for_each([](Vec& sum, int, int) { sum = Vec{}; });
  }

  // One step of the sums: `left(r)` times a row of a panel.
  template <class Terms = FloatTerms>
  [[gnu::always_inline]] void add_products(auto left, const float* row_of_panel) {
    Vec right[kVectors];
    for (int v = 0; v < kVectors; ++v) right[v] = load(row_of_panel + v * kLanes);
    for_each([&](Vec& sum, int r, int v) { Terms::add(sum, splat(left(r)), right[v]); });
  }

  // Brings what `finish` will touch into the cache. GCC drops a call that only prefetches, unless
  // it is inlined at once, so there is no lambda here.
  [[gnu::always_inline]] void prefetch(const Output& output) {
    prefetch_rows<true>(output, output.data, output.row_stride, output.rounds);
    if (output.addend != nullptr)
      prefetch_rows(output, output.addend, output.addend_stride, output.addend_is_rounded);
  }

  template <bool kWrites = false>
  [[gnu::always_inline]] void prefetch_rows(const Output& output, const void* matrix,
                                            int64_t stride, bool is_rounded) {
    const int64_t size = kRounds && is_rounded ? sizeof(uint16_t) : sizeof(float);
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
      const char* start =
          static_cast<const char*>(matrix) + (place(output, r) * stride + column) * size;
      // From the end, as a first line that is shared with the panel before is in the cache.
      for (int64_t i = kVectors * kLanes * size - 1; i >= 0; i -= kLineBytes)
        kWrites ? claim(start + i) : __builtin_prefetch(start + i);
    }
  }

  // The bias comes after the sum, since a large one would swallow the low digits of each term.
  [[gnu::always_inline]] void finish(const Output& output, bool resumes = false) {
    int64_t places[kRows];
    unrolled<kRows>([&](int r) { places[r] = place(output, r); });
    const auto for_each_in = [&](auto* matrix, int64_t stride, auto body) {
      for_each([&](Vec& sum, int r, int v) {
        body(sum, matrix + places[r] * stride + column + v * kLanes, lanes(v));
      });
    };
    const auto add = [](Vec& sum, const float* at, int64_t count) { sum += load_first(at, count); };
    if (resumes) for_each_in(floats(output.data), output.row_stride, add);
    if (output.bias != nullptr)
      for_each([&](Vec& sum, int, int v) { sum += read(output.bias, v); });
    if (kRounds && output.addend_is_rounded) {
      for_each_in(halves(output.addend), output.addend_stride,
                  [](Vec& sum, const uint16_t* at, int64_t count) {
                    sum += from_bfloat16(load_first(at, count));
                  });
    } else if (output.addend != nullptr) {
      for_each_in(floats(output.addend), output.addend_stride, add);
    }
    if (output.slopes != nullptr)
      for_each([&](Vec& sum, int, int v) { sum = leaky(sum, read(output.slopes, v)); });
    if (const Gate* const gate = output.gate) {
      for_each([&](Vec& sum, int, int) { sum = gated_by(sum, *gate); });
      if (gate->divides) {
        for_each([&](Vec& sum, int, int) { sum /= gate->scale; });
      } else {
        for_each([&](Vec& sum, int, int) { sum *= gate->scale; });
      }
    }
    if (output.clamps) {
      const Vec low = splat(output.low), high = splat(output.high);
      for_each([&](Vec& sum, int, int) { sum = at_most(at_least(sum, low), high); });
    }
    if (kRounds && output.rounds) {
      for_each_in(halves(output.data), output.row_stride, [](Vec sum, uint16_t* at, int64_t count) {
        store_first(at, to_bfloat16(sum), count);
      });
    } else {
      for_each_in(floats(output.data), output.row_stride,
                  [](Vec sum, float* at, int64_t count) { store_first(at, sum, count); });
    }
  }

  // Which row of the output one of the tile's is.
  [[gnu::always_inline]] int64_t place(const Output& output, int r) const {
    return kScatters && output.rows != nullptr ? output.rows[row + r] : row + r;
  }
};

// Where the prefetching has got to, and how many bytes it goes on at each step of a tile's sum.
struct PrefetchCursor {
  uintptr_t address, pace;

  // Over `steps` steps. With nothing to prefetch it stays at `idle`, which is in the cache.
  PrefetchCursor(const Prefetch& prefetch, const void* idle, uint32_t steps, int64_t max_pace)
      : address(reinterpret_cast<uintptr_t>(prefetch.bytes > 0 ? prefetch.start : idle)),
        pace(lesser((static_cast<uint32_t>(prefetch.bytes) + steps) / (steps + 1), max_pace)) {}

  [[gnu::always_inline]] void advance(int steps) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += steps * pace;
  }
};

// Covers a product's `rows` with tiles of up to kVectors by Tiles::height(kVectors). They are even
// if they can be: a last one of a row or two would wait on the latency of its few sums.
template <class Tiles, int kVectors, bool kAreEven = true>
struct Tiler {
  static constexpr uint32_t kTallest = Tiles::height(kVectors);

  static void cover(const PanelProduct& product, uint32_t rows, uint32_t steps) {
    const int64_t columns = product.output.columns;
    if constexpr (kVectors > 1) {
      if (columns <= (kVectors - 1) * kLanes)
        return Tiler<Tiles, kVectors - 1, kAreEven>::cover(product, rows, steps);
    }
    const uint32_t tiles = (rows + kTallest - 1) / kTallest;
    const uint32_t height = kAreEven ? rows / tiles : rows - (tiles - 1) * kTallest;
    const uint32_t taller = kAreEven ? height + 1 : kTallest;
    const uint32_t middle = (kAreEven ? rows % tiles : tiles - 1) * taller;
    PrefetchCursor cursor(product.prefetch, product.panel, tiles * steps, Tiles::kMaxPace);
    if (middle > 0) of_height(taller, columns)(product, 0, middle, cursor);
    of_height(height, columns)(product, middle, rows, cursor);
  }

  template <int kRows = kTallest>
  static auto of_height(int64_t rows, int64_t columns) {
    if constexpr (kRows > 1) {
      if (rows < kRows) return of_height<kRows - 1>(rows, columns);
    }
    return columns == kVectors * kLanes ? &Tiles::template multiply<kRows, kVectors, true>
                                        : &Tiles::template multiply<kRows, kVectors, false>;
  }
};

}  // namespace ferrule::cpu::FERRULE_ISA
