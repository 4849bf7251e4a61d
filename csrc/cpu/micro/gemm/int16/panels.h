// Rounding the weights, when a model is loaded.
#pragma once

#include "cpu/micro/gemm/int16/format.h"

namespace ferrule::cpu::FERRULE_ISA {

// Rounds one pass of a panel. A lane is a column.
class PanelRounding {
 public:
  explicit PanelRounding(const PanelPacking& panel)
      : weights_(floats(panel.panel)),
        depth_(panel.depth),
        rounded_(*static_cast<RoundedPanel*>(panel.packed)) {}

  [[gnu::flatten]] float run(bool sets_aside) {
    rounded_ = {};
    Ints is_wide = {};
    for (int v = 0; v < kTileVectors; ++v) {
      for (int64_t k = 0; k < depth_; ++k) totals_[v] += absolute(weight(k, v));
      is_wide |= ~(totals_[v] <= kWidestWeight * depth_);
    }
    if (any(is_wide)) return kInfinity;
    for (int64_t k = 0; k < depth_; ++k)
      split(k, sets_aside && rounded_.outliers.count < kMaxOutliers);
    for (int v = 0; v < kTileVectors; ++v) round_columns(v);
    return shortfall() / threshold_for(depth_);
  }

 private:
  Vec weight(int64_t k, int v) const { return load(weights_ + k * kPanelWidth + v * kLanes); }
  float* row(int64_t index) const { return floats(&rounded_ + 1) + index * kPanelWidth; }

  void split(int64_t k, bool has_room) {
    Ints is_outlier[kTileVectors], found = {};
    for (int v = 0; v < kTileVectors; ++v) {
      bulk_[k][v] = weight(k, v);
      found |= is_outlier[v] = absolute(weight(k, v)) > totals_[v] * (kOutlyingWeight / depth_);
    }
    if (!has_room || !any(found)) return;
    for (int v = 0; v < kTileVectors; ++v) {
      store(row(words_in(depth_) + rounded_.outliers.count) + v * kLanes,
            is_outlier[v] ? weight(k, v) : Vec{});
      bulk_[k][v] = is_outlier[v] ? Vec{} : weight(k, v);
    }
    rounded_.outliers.places[rounded_.outliers.count++] = static_cast<uint16_t>(k);
  }

  void round_columns(int v) {
    Vec greatest = splat(kFaintestColumn), squares = {};
    for (int64_t k = 0; k < depth_; ++k) greatest = at_least(greatest, absolute(bulk_[k][v]));
    const Vec unit = 1 / greatest;
    for (int64_t k = 0; k < depth_; ++k) squares += (bulk_[k][v] * unit) * (bulk_[k][v] * unit);
    rounded_.scales[v] =
        greatest * at_least(square_root(squares) / kColumnLength, splat(1 / kGreatestWeight));
    factors_[v] = 1 / rounded_.scales[v];
    const auto scaled = [&](int64_t k) { return k < depth_ ? bulk_[k][v] * factors_[v] : Vec{}; };
    for (int64_t k = 0; k < depth_; k += kStepDepth) {
      const Vec b0 = Int16Terms::words(scaled(k), scaled(k + 1)),
                b1 = Int16Terms::words(scaled(k + 2), scaled(k + 3));
      store(row(k / 2) + v * kLanes, b0), store(row(k / 2 + 1) + v * kLanes, b1);
      rounded_.surplus[v] += multiply_pairs(to_bits(b0), to_bits(b1));
    }
  }

  // The greatest of the columns'. One of zeros is exact, and has none.
  float shortfall() const {
    const float threshold = threshold_for(depth_);
    Vec greatest = {};
    for (int v = 0; v < kTileVectors; ++v) {
      Vec squares = {};
      for (int64_t k = 0; k < depth_; ++k) {
        const Vec gap = at_least(threshold - absolute(weight(k, v)) * factors_[v], Vec{});
        squares += gap * gap;
      }
      greatest = totals_[v] > 0 ? at_least(greatest, squares) : greatest;
    }
    return __builtin_sqrtf(fold_lanes(greatest, at_least));
  }

  const float* const weights_;
  const int64_t depth_;
  RoundedPanel& rounded_;
  Vec totals_[kTileVectors] = {}, factors_[kTileVectors];
  Vec bulk_[kPassDepth][kTileVectors];  // the weights without their outliers
};

inline float round_right(const PanelPacking& panel, bool sets_aside) {
  return PanelRounding(panel).run(sets_aside);
}

}  // namespace ferrule::cpu::FERRULE_ISA
