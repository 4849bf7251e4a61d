// Dequantising weights.
#pragma once

#include "cpu/micro/routines.h"
#include "cpu/micro/simd/quantized.h"

namespace ferrule::cpu::FERRULE_ISA {

// One block of a panel.
template <int kBits>
class QuantizedBlock {
 public:
  static constexpr int kPerWord = 32 / kBits;

  QuantizedBlock(const QuantizedPanel& panel, int64_t block)
      : scales_(panel.scales), block_(block) {
    unrolled<kTileVectors>([&](int v) {
      zeros_[v] = kBase + (panel.zeros.data ? load_parameter(panel.zeros, block, v * kLanes)
                                            : splat(static_cast<float>(panel.zero)));
    });
  }

  Vec scale(int v) const { return load_parameter(scales_, block_, v * kLanes); }

  // `value - zero`. At the top of the mantissa of kBase, a value needs no conversion.
  [[gnu::always_inline]] Vec centered(Bits words, int field, int v) const {
    constexpr int kPlace = 23 - kBits;
    const int shift = kPlace - field * kBits;
    const Bits moved = shift >= 0 ? words << shift : words >> -shift;
    return from_bits((moved & (((1u << kBits) - 1) << kPlace)) | as<uint32_t>(kBase)) - zeros_[v];
  }

 private:
  static constexpr float kBase = 1 << kBits;

  const QuantizedPanel::Parameter& scales_;
  int64_t block_;
  Vec zeros_[kTileVectors];
};

template <int kBits>
void dequantize_words(const QuantizedPanel& panel, int64_t first, int64_t count, float* target) {
  constexpr int kPerWord = QuantizedBlock<kBits>::kPerWord;
  const uint32_t* words = panel.words + first / kPerWord * kPanelWidth;
  for (int64_t k = first, end = first + count, index = first / panel.block; k < end; ++index) {
    const QuantizedBlock<kBits> block(panel, index);
    for (const int64_t stop = lesser((index + 1) * panel.block, end); k < stop; k += kPerWord) {
      prefetch_ahead(words, kPanelWidth * sizeof *words);
      for (int v = 0; v < kTileVectors; ++v) {
        const Bits values = read<Bits>(words + v * kLanes);
        const Vec scale = block.scale(v);
        unrolled<kPerWord>([&](int field) {
          store(target + field * kPanelWidth + v * kLanes,
                block.centered(values, field, v) * scale);
        });
      }
      words += kPanelWidth, target += kPerWord * kPanelWidth;
    }
  }
}

// A block's sums are scaled once. A single row has two sets of them, to hide their latency.
template <int kBits, int kRows>
[[gnu::flatten]] void multiply_words(const RowTable& left, int64_t depth,
                                     const QuantizedPanel& panel, float* totals) {
  constexpr int kPerWord = QuantizedBlock<kBits>::kPerWord, kSets = kRows == 1 ? 2 : 1;
  const float* rows[kRows];
  unrolled<kRows>([&](int r) { rows[r] = row_of(left, 0, lesser(r, left.rows - 1)); });
  const uint32_t* words = panel.words;
  for (int64_t k = 0, index = 0; k < depth; ++index) {
    const QuantizedBlock<kBits> block(panel, index);
    Vec sums[kSets][kRows][kTileVectors] = {};
    const auto add = [&](int field, int set) {
      unrolled<kTileVectors>([&](int v) {
        const Vec weights = block.centered(read<Bits>(words + v * kLanes), field, v);
        unrolled<kRows>([&](int r) {
          sums[set][r][v] = multiply_add(splat(rows[r][k + field]), weights, sums[set][r][v]);
        });
      });
    };
    const int64_t stop = lesser(k + panel.block, depth);
    for (; k + kPerWord <= stop; k += kPerWord, words += kPanelWidth) {
      prefetch_ahead(words, kPanelWidth * sizeof *words);
      unrolled<kPerWord>([&](int field) { add(field, field % kSets); });
    }
    for (int field = 0; field < stop - k; ++field) add(field, 0);
    k = stop;
    unrolled<kRows * kTileVectors>([&](int i) {
      const int r = i / kTileVectors, v = i % kTileVectors;
      const Vec sum = kSets == 1 ? sums[0][r][v] : sums[0][r][v] + sums[kSets - 1][r][v];
      store(totals + i * kLanes, load(totals + i * kLanes) + sum * block.scale(v));
    });
  }
}

inline void dequantize_panel(const QuantizedPanel& panel, int64_t first, int64_t count,
                             float* target) {
  const auto dequantize = panel.bits == 2   ? dequantize_words<2>
                          : panel.bits == 4 ? dequantize_words<4>
                                            : dequantize_words<8>;
  dequantize(panel, first, count, target);
}

template <int kRows>
auto word_multiplier(int64_t bits) {
  return bits == 2   ? multiply_words<2, kRows>
         : bits == 4 ? multiply_words<4, kRows>
                     : multiply_words<8, kRows>;
}

inline void multiply_quantized(const RowTable& left, int64_t depth, const QuantizedPanel& panel,
                               const Output& output) {
  alignas(Vec) float totals[kMaxQuantizedRows * kPanelWidth] = {};
  const auto multiply = left.rows == 1 ? word_multiplier<1>(panel.bits)
                                       : word_multiplier<kMaxQuantizedRows>(panel.bits);
  multiply(left, depth, panel, totals);
  finish_sums(totals, kPanelWidth, 0, left.rows, output);
}

}  // namespace ferrule::cpu::FERRULE_ISA
