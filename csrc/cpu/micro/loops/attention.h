// One step of attention: a panel of queries against a block of keys.
//
// Everything is transposed, so that each lane belongs to one query. The softmax then needs no sum
// across lanes and no masks, and its result is already the panel that the second product takes.
#pragma once

#include "cpu/micro/loops/scoring.h"
#include "cpu/micro/simd/tile.h"

namespace ferrule::cpu::FERRULE_ISA {

// Calls `body(tile)` for tiles that cover `rows`, with as few short ones as can be.
template <int kVectors, class Body>
[[gnu::always_inline]] inline void cover_rows(int64_t rows, Body body) {
  constexpr int kTall = tile_height(kVectors), kShort = 4;
  int64_t row = 0;
  const auto take = [&]<int kRows>(int64_t end) {
    for (; row + kRows <= end; row += kRows) {
      Tile<kRows, kVectors, true> tile;
      tile.row = row, tile.column = 0;
      body(tile);
    }
  };
  const bool two_short_fit = rows % kTall + kTall == 2 * kShort && kTall < 2 * kShort;
  take.template operator()<kTall>(two_short_fit ? rows - 2 * kShort : rows);
  take.template operator()<kShort>(rows);
  take.template operator()<1>(rows);
}

// Adds `left[row][k] * panel[k]` over `k`.
template <class Terms>
[[gnu::always_inline]] inline void add_products(auto& tile, const float* left, int64_t row_step,
                                                int64_t depth_step, const float* panel,
                                                int64_t depth) {
  left += tile.row * row_step;
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k, left += depth_step, panel += kPanelWidth) {
    tile.template add_products<Terms>([&](int r) { return read<float>(left + r * row_step); },
                                      panel);
  }
}

template <class Terms, int kVectors>
class Attending {
 public:
  explicit Attending(const AttentionStep& step) : step_(step) {}

  [[gnu::flatten]] void run() {
    for (int v = 0; v < kVectors; ++v) greatest_[v] = load(step_.greatest + v * kLanes);
    score();
    for (int v = 0; !is_plain_ && v < kVectors; ++v) cap_and_hide(v);
    for (int v = 0; v < kVectors; ++v) exponentiate(v);
    weigh();
  }

 private:
  static auto* at(auto* panel, int64_t row, int v) {
    return panel + row * kPanelWidth + v * kLanes;
  }

  // Each tile takes its share, by how much of the work it is.
  void prefetch(int64_t depth) {
    const int64_t end = lesser(prefetched_ + depth * pace_ / kPaceUnit + 1, step_.ahead_count);
    for (; prefetched_ < lesser(end, step_.written_count); ++prefetched_)
      claim(step_.ahead[prefetched_]);
    for (; prefetched_ < end; ++prefetched_) __builtin_prefetch(step_.ahead[prefetched_], 0, 2);
  }

  // A NaN is passed over here, and spoils its query's total.
  void score() {
    const float scale = step_.scoring.scale;
    cover_rows<kVectors>(step_.count, [&](auto& tile) {
      prefetch(step_.depth);
      tile.clear();
      add_products<Terms>(tile, step_.keys, step_.key_stride, 1, step_.queries, step_.depth);
      float* const scores = at(is_plain_ ? step_.scores : step_.products, tile.row, 0);
      if (is_plain_ && step_.has_bias) {
        tile.for_each([&](Vec& sum, int r, int v) { sum = sum * scale + load(at(scores, r, v)); });
      } else {
        tile.for_each([&](Vec& sum, int, int) { sum *= scale; });
      }
      tile.for_each([&](Vec sum, int r, int v) { store(at(scores, r, v), sum); });
      if (is_plain_)
        tile.for_each([&](Vec sum, int, int v) { greatest_[v] = at_least(greatest_[v], sum); });
    });
  }

  void cap_and_hide(int v) {
    const Vec start = step_.bounds ? load(at(step_.bounds, 0, v)) : Vec{};
    const Vec end = step_.bounds ? load(at(step_.bounds, 1, v)) : splat(kInfinity);
    Vec place = {};
    for (int64_t key = 0; key < step_.count; ++key, place += 1) {
      auto seen = (start <= place) & (place < end);
      if (step_.mask) seen &= load(at(step_.mask, key, v)) != 0;
      const Vec bias = step_.has_bias ? load(at(step_.scores, key, v)) : Vec{};
      const Vec score = score_of(step_.scoring, load(at(step_.products, key, v)), bias, seen);
      store(at(step_.scores, key, v), score);
      greatest_[v] = at_least(greatest_[v], score);
    }
  }

  // A word of weights, from this key on, takes the place of scores that have been read.
  void keep(int64_t key, int v, const Vec* weights) const {
    if constexpr (Terms::kPerWord == 1) {
      store(at(step_.scores, key, v), weights[0]);
    } else {
      store(at(step_.scores, key / 2, v), Terms::words(weights[0], weights[1]));
    }
  }

  void exponentiate(int v) {
    const Vec shift = shift_for(greatest_[v]);
    const auto exponent = [&](int64_t key) { return load(at(step_.scores, key, v)) - shift; };
    Vec total = {};
    int64_t key = 0;
    for (; key + kBundled <= step_.count; key += kBundled) {
      const Bundle e =
          exp2_bounded<kRough>(bundle_of([&](int i) { return exponent(key + i); }), kLog2E);
      for (int i = 0; i < kBundled; i += Terms::kPerWord) keep(key + i, v, e.at + i);
      total += (e.at[0] + e.at[1]) + (e.at[2] + e.at[3]);
    }
    for (; key < step_.count; key += Terms::kPerWord) {
      Vec e[Terms::kPerWord] = {};
      for (int i = 0; i < lesser(Terms::kPerWord, step_.count - key); ++i)
        total += e[i] = exp2_bounded<kRough>(exponent(key + i), kLog2E);
      keep(key, v, e);
    }
    decay_[v] = exp2_bounded(load(step_.greatest + v * kLanes) - shift, kLog2E);
    total += load(step_.totals + v * kLanes) * decay_[v];
    store(step_.greatest + v * kLanes, greatest_[v]);
    store(step_.totals + v * kLanes, total);
    factor_[v] = 1 / (total == 0 ? splat(step_.total_of_nothing) : total);
  }

  // Each block is summed on its own, so that rounding errors grow slowly with the number of keys.
  void weigh() {
    cover_rows<kVectors>(step_.features, [&](auto& tile) {
      prefetch(words_);
      tile.clear();
      add_products<Terms>(tile, step_.values, 1, step_.value_stride, step_.scores, words_);
      float* const held = at(step_.sums, tile.row, 0);
      if (!step_.is_first)
        tile.for_each([&](Vec& sum, int r, int v) { sum += load(at(held, r, v)) * decay_[v]; });
      if (step_.is_last) tile.for_each([&](Vec& sum, int, int v) { sum *= factor_[v]; });
      tile.for_each([&](Vec sum, int r, int v) { store(at(held, r, v), sum); });
    });
  }

  static constexpr bool kRough = Terms::kPerWord > 1;  // the weights are rounded anyway
  static constexpr int64_t kPaceUnit = 256;

  const AttentionStep step_;
  const bool is_plain_ = step_.scoring.softcap == 0 && !step_.mask && !step_.bounds;
  const int64_t words_ = parts(step_.count, Terms::kPerWord);  // of each query's weights
  const int64_t pace_ = step_.ahead_count * tile_height(kVectors) * kPaceUnit /
                        (step_.count * step_.depth + words_ * step_.features + 1);
  int64_t prefetched_ = 0;
  Vec greatest_[kVectors];
  Vec decay_[kVectors] = {};  // what brings earlier blocks to this one's shift
  Vec factor_[kVectors];      // for the sums after the last block
};

template <class Terms, int kVectors = kTileVectors>
void attend(const AttentionStep& step) {
  if constexpr (kVectors > 1) {
    if (step.columns <= (kVectors - 1) * kLanes) return attend<Terms, kVectors - 1>(step);
  }
  Attending<Terms, kVectors>(step).run();
}

}  // namespace ferrule::cpu::FERRULE_ISA
