// The LightProducts of x86 CPUs without VNNI.
//
// One instruction sums two terms in 16 bits. The sums of a run of several quads can stay that
// narrow, if the bytes that go to each add up to at most `kHeaviest`. After a ReLU most do,
// and others once a base has been subtracted.
#pragma once

#include "cpu/micro/gemm/int8/quads.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

#if defined(FERRULE_SMALL_WEIGHTS)
constexpr int16_t kHeaviest = INT16_MAX / kSmallWeight;
constexpr float kPlainCycles = 1.05f;
#else
constexpr int16_t kHeaviest = INT16_MIN / INT8_MIN;
constexpr float kPlainCycles = 1.35f;
#endif

// Keeps the compiler from regrouping a tile's sums, for which there are no registers.
template <class Vector>
[[gnu::always_inline]] inline Vector held(Vector x) {
  asm volatile("" : "+v"(x));
  return x;
}

template <int kDistance>
inline Shorts of_neighbours(Shorts x) {
  return as<Shorts>(shuffled(as<Vec>(x), Vec{}, [](int lane) { return lane ^ kDistance; }));
}

// Combines the quads of each run, half by half, and leaves the result in all of them.
template <int kQuads>
inline Shorts over_runs(Shorts x, auto combine) {
  if constexpr (kQuads > 2) x = over_runs<kQuads / 2>(x, combine);
  return combine(x, of_neighbours<kQuads / 2>(x));
}

template <int kQuads>
inline Shorts run_sums(Shorts pairs) {
  return over_runs<kQuads>(pairs, [](Shorts a, Shorts b) { return a + b; });
}

inline Shorts pair_sums(Bits bytes) { return sum_pairs(bytes, Bits{} + 0x0101'0101); }

// Calls `body(start, bytes, bases)` for each vector of a row. Both have zeros past its end.
[[gnu::always_inline]] inline void for_each_of_row(const uint8_t* row, int64_t depth, uint8_t base,
                                                   auto body) {
  const Bits bases = as<Bits>(Bytes{} + base);
  for_each_vector(depth / kQuad, [&](int64_t quad, int64_t lanes) {
    body(quad * kQuad, to_bits(load_first(floats(row) + quad, lanes)),
         lanes == kLanes ? bases : bases & as<Bits>(first_lanes(lanes)));
  });
}

// What each byte has more than the other's, or 0.
inline Bits surplus(Bits bytes, Bits others) {
  return as<Bits>(FERRULE_X86(subs_epu8)(as<Native>(bytes), as<Native>(others)));
}

// The lower quartile of the lanes' minima, which a channel of outliers does not move.
inline uint8_t find_base(const uint8_t* rows, int64_t stride, int64_t count, int64_t depth) {
  constexpr int kLeastUseful = 8;
  if (depth < kVectorBytes) return 0;
  Bytes least = read<Bytes>(rows);
  const auto is_low_enough = [&](int base) {
    const Bits below = as<Bits>(least < static_cast<uint8_t>(base)) & 0x0101'0101;
    const Ints counts = as<Ints>(sum_halves(pair_sums(below)));
    return sum_lanes(__builtin_convertvector(counts, Vec)) <= kVectorBytes / 4;
  };
  for (; count > 0; --count, rows += stride) {
    for (int64_t k = 0; k + kVectorBytes <= depth; k += kVectorBytes)
      least = least < read<Bytes>(rows + k) ? least : read<Bytes>(rows + k);
    if (!is_low_enough(kLeastUseful)) return 0;
  }
  int base = 0;
  for (int bit = 128; bit > 0; bit /= 2) base += is_low_enough(base + bit) ? bit : 0;
  return static_cast<uint8_t>(base);
}

// Each pair that is moved is taken to weigh 128.
template <int kQuads>
[[gnu::flatten]] int64_t guess_excess(const uint8_t* row, int64_t depth, uint8_t base) {
  Ints total = {};
  for_each_of_row(row, depth, base, [&](int64_t, Bits bytes, Bits bases) {
    if (base > 0) total += (surplus(bases, bytes) != 0) & kQuads, bytes = surplus(bytes, bases);
    const Shorts over = run_sums<kQuads>(pair_sums(bytes)) - (kHeaviest - 127);
    total += as<Ints>(sum_halves((over > 0 ? over : Shorts{}) >> 7));
  });
  return static_cast<int64_t>(sum_lanes(__builtin_convertvector(total, Vec))) / kQuads;
}

// A heavy run loses its heaviest pair, until it is light. A pair that is too heavy by itself loses
// one byte at a time, and what bytes lack of the base is always listed so.
template <int kQuads>
[[gnu::flatten]] int64_t lighten(uint8_t* rows, int64_t stride, int64_t count, int64_t depth,
                                 uint8_t base, ExcessQuad* excess, int64_t most) {
  Bits places;  // which tell equal pairs apart
  for (int lane = 0; lane < kLanes; ++lane) places[lane] = lane % kQuads * 0x0001'0001;
  int64_t found = 0;
  for (int32_t row = 0; row < count && found <= most; ++row, rows += stride) {
    for_each_of_row(rows, depth, base, [&](int64_t start, Bits bytes, Bits bases) {
      const auto move = [&](Bits moved, bool is_negative) {
        for (uint32_t lanes = lane_bits(moved != 0); lanes != 0; lanes &= lanes - 1) {
          const int lane = __builtin_ctz(lanes);
          if (found <= most)
            excess[found++] = {row, static_cast<int32_t>(start + lane * kQuad), moved[lane],
                               is_negative};
        }
      };
      if (base > 0) {
        const Bits lacking = surplus(bases, bytes);
        if (any(lacking != 0)) move(lacking & 0x00ff'00ff, true), move(lacking & 0xff00'ff00, true);
        write(rows + start, bytes = surplus(bytes, bases));
      }
      for (;;) {
        const Shorts pairs = pair_sums(bytes), is_heavy = run_sums<kQuads>(pairs) > kHeaviest;
        if (!any(as<Ints>(is_heavy) != 0) || found > most) return;
        const Shorts keys = pairs * int16_t{kQuads} + as<Shorts>(places);
        const Shorts greatest =
            over_runs<kQuads>(keys, [](Shorts a, Shorts b) { return a > b ? a : b; });
        const Shorts movable = (pairs <= kHeaviest) | 0x00ff;
        const Bits moved = bytes & as<Bits>(is_heavy & (keys == greatest) & movable);
        write(rows + start, bytes ^= moved);
        move(moved, false);
      }
    });
  }
  return found;
}

// `sums += sum_halves(pairs)`, in place and without a register for the constant.
[[gnu::always_inline]] inline void add_widened(Bits& sums, Shorts pairs) {
  static constexpr Bits kOnes = Bits{} + 0x0001'0001;
  Bits total = sums;
  asm("vpmaddwd %2, %1, %1; vpaddd %1, %0, %0" : "+v"(total), "+v"(pairs) : "m"(kOnes));
  sums = total;
}

template <int kRows>
struct LightTile {
  const uint8_t* bytes;
  int64_t stride;
  const int8_t* panel;

  [[gnu::always_inline]] static void for_each(auto body) {
    unrolled<kRows>([&](int r) { unrolled<kDotVectors>([&](int v) { body(r, v); }); });
  }
  [[gnu::always_inline]] Bits left(int r, int quad) const {
    return held(repeated_word(bytes + r * stride + quad * kQuad));
  }
  [[gnu::always_inline]] Bits right(int v, int quad) const {
    return held(read<Bits>(panel + quad * kQuad * kDotWidth + v * kVectorBytes));
  }

  // Calls `add(r, v, sums)` with the narrow sums of the next run. The weights of a short one stay
  // in registers, and the sums of a long one. Products and additions come in twos, which Zen 3
  // takes 7% sooner than one of each in turn.
  template <int kQuads>
  [[gnu::always_inline]] void take_run(PrefetchCursor& cursor, auto add) {
    Bits weights[2][kDotVectors];
    if constexpr (kQuads == 2) {
      unrolled<kDotVectors>(
          [&](int v) { weights[0][v] = right(v, 0), weights[1][v] = right(v, 1); });
      unrolled<kRows>([&](int r) {
        const Bits first = left(r, 0), second = left(r, 1);
        unrolled<kDotVectors>([&](int v) {
          add(r, v, sum_pairs(first, weights[0][v]) + sum_pairs(second, weights[1][v]));
        });
      });
      cursor.advance(2);
    } else {
      Shorts narrow[kRows][kDotVectors];
      unrolled<kQuads>([&](int quad) {
        unrolled<kDotVectors>([&](int v) { weights[0][v] = right(v, quad); });
        unrolled<kRows>([&](int r) {
          const Bits terms = left(r, quad);
          Shorts pairs[kDotVectors];
          unrolled<kDotVectors>([&](int v) { pairs[v] = held(sum_pairs(terms, weights[0][v])); });
          unrolled<kDotVectors>(
              [&](int v) { narrow[r][v] = quad == 0 ? pairs[v] : held(narrow[r][v] + pairs[v]); });
        });
        if (quad % 2 == 0) cursor.advance(2);
      });
      for_each([&](int r, int v) { add(r, v, narrow[r][v]); });
    }
    bytes += kQuads * kQuad, panel += kQuads * kQuad * kDotWidth;
  }
};

template <int kQuads>
struct LightTiles {
  static constexpr int64_t kMaxPace = kLineBytes / 2;
  static constexpr int64_t height(int) { return 4; }

  // With long runs, the wide sums leave the registers to the narrow ones.
  template <int kRows, int, bool>
  [[gnu::flatten]] static void multiply(const PanelProduct& product, int64_t row, int64_t end_row,
                                        PrefetchCursor& shared_cursor) {
    const int64_t stride = product.packed.stride, sums_stride = product.output.row_stride;
    const auto* const bias = static_cast<const uint32_t*>(product.output.bias);
    PrefetchCursor cursor = shared_cursor;
    for (; row < end_row; row += kRows) {
      LightTile<kRows> tile = {product.packed.data + row * stride, stride,
                               static_cast<const int8_t*>(product.panel)};
      const uint8_t* const end = tile.bytes + product.depth;
      uint32_t* const corner = static_cast<uint32_t*>(product.output.data) + row * sums_stride;
      const auto at = [&](int r, int v) { return corner + r * sums_stride + v * kLanes; };
      const auto add = [&](int r, int v, Shorts x) {
        write(at(r, v), read<Bits>(at(r, v)) + sum_halves(x));
      };
      Bits sums[kRows][kDotVectors];
      tile.for_each([&](int r, int v) { sums[r][v] = read<Bits>(bias + v * kLanes); });
      while (kQuads == 2 && tile.bytes + 2 * kQuad <= end) {
        tile.template take_run<2>(cursor,
                                  [&](int r, int v, Shorts x) { add_widened(sums[r][v], x); });
      }
      tile.for_each([&](int r, int v) { write(at(r, v), sums[r][v]); });
      while (kQuads > 2 && tile.bytes + kQuads * kQuad <= end)
        tile.template take_run<kQuads>(cursor, add);
      while (tile.bytes < end) {
        tile.template take_run<1>(cursor, [&](int r, int v, Shorts x) {
          Bits sum = read<Bits>(at(r, v));
          add_widened(sum, x), write(at(r, v), sum);
        });
      }
    }
    shared_cursor = cursor;
  }
};

template <int kQuads>
constexpr LightProducts::Form light_form(float cycles) {
  return {cycles, guess_excess<kQuads>, lighten<kQuads>, [](const PanelProduct& product) {
            Tiler<LightTiles<kQuads>, 1>::cover(product, product.packed.rows,
                                                product.depth / kQuad);
          }};
}

[[gnu::flatten]] inline void add_excess(const PanelProduct& product, int64_t panel_bytes,
                                        const ExcessQuad* excess, int64_t count, int64_t first) {
  const int64_t stride = product.output.row_stride, columns = product.output.columns;
  const auto* const panels = static_cast<const int8_t*>(product.panel);
  auto* const corner = static_cast<uint32_t*>(product.output.data);
  for (const ExcessQuad* quad = excess; quad != excess + count; ++quad) {
    const Bits left = Bits{} + quad->bytes;
    const Bits signs = Bits{} + (quad->is_negative ? 0xffff'ffff : 0x0001'0001);
    const int8_t* panel = panels + quad->start * kDotWidth;
    uint32_t *sums = corner + (quad->row - first) * stride, *const end = sums + columns;
    for (; sums < end; sums += kDotWidth, panel += panel_bytes) {
      unrolled<kDotVectors>([&](int v) {
        const Shorts pairs = sum_pairs(left, read<Bits>(panel + v * kVectorBytes));
        const Bits terms = multiply_pairs(as<Bits>(pairs), signs);
        write(sums + v * kLanes, read<Bits>(sums + v * kLanes) + terms);
      });
    }
  }
}

constexpr LightProducts kLight = {
    .lanes = kLanes,
    .plain_cycles = kPlainCycles,
    .forms = {light_form<2>(0.83f), light_form<4>(0.72f), light_form<8>(0.66f)},
    .find_base = find_base,
    .add_excess = add_excess};

}  // namespace ferrule::cpu::FERRULE_ISA
