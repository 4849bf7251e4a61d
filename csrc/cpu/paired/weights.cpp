#include "cpu/paired/weights.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>

#include "cpu/gemm.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kWeightsPerZero = 1 << 14;  // weights that were once float16 have a few by chance

// Whether two columns that are not 0 have the same magnitudes. Such columns have the same surplus.
bool has_twins(const PairedLayout& layout, const float* packed) {
  std::vector<std::pair<float, const float*>> columns;
  for (int64_t panel = 0; panel < layout.panels(); ++panel) {
    const auto& end = *reinterpret_cast<const PanelEnd*>(packed + layout.end_of(panel));
    for (int64_t i = 0; i < kPairedWidth; ++i) {
      if (end.scales[i] != 0)
        columns.emplace_back(end.surpluses[i], packed + layout.start_of(panel) + i);
    }
  }
  const auto precedes = [&](const auto& a, const auto& b) {
    if (a.first != b.first) return a.first < b.first;
    for (int64_t at = 0; at < layout.depth() * kPairedWidth; at += kPairedWidth) {
      const float left = std::abs(a.second[at]), right = std::abs(b.second[at]);
      if (left != right) return left < right;
    }
    return false;
  };
  std::ranges::sort(columns, precedes);
  return std::ranges::adjacent_find(columns, std::not_fn(precedes)) != columns.end();
}

}  // namespace

bool pack_paired(const PairedRoutines& routines, const StridedMatrix& matrix, float* packed,
                 int threads) {
  const int64_t steps = matrix.segments * matrix.depth;
  const PairedLayout layout(steps, matrix.columns);
  const int64_t depth = layout.depth();
  const auto end_of = [&](int64_t panel) -> PanelEnd& {
    return *reinterpret_cast<PanelEnd*>(packed + layout.end_of(panel));
  };

  std::vector<float> row_sums(layout.panels() * depth);
  parallel_for(threads, layout.panels(), [&](int64_t index, int) {
    float* const panel = packed + layout.start_of(index);
    const int64_t column = index * kPairedWidth;
    for (int64_t segment = 0; segment < matrix.segments; ++segment) {
      pack_panel(panel + segment * matrix.depth * kPairedWidth, kPairedWidth,
                 matrix.data + segment * matrix.segment_step + column * matrix.steps.column,
                 matrix.steps, matrix.depth, std::min(kPairedWidth, matrix.columns - column));
    }
    std::fill(panel + steps * kPairedWidth, panel + depth * kPairedWidth, 0.0f);
    routines.measure_panel(panel, depth, end_of(index), &row_sums[index * depth]);
  });

  float* const depth_scales = packed;
  std::fill_n(depth_scales, layout.start_of(0), 0.0f);
  const float share = 1 / static_cast<float>(matrix.columns);
  for (int64_t panel = 0; panel < layout.panels(); ++panel) {
    for (int64_t k = 0; k < depth; ++k) depth_scales[k] += row_sums[panel * depth + k] * share;
  }
  routines.set_depth_scales(depth_scales, depth);

  std::atomic<bool> is_suitable = true;
  std::atomic<int64_t> zeros = 0;
  parallel_for(threads, layout.panels(), [&](int64_t index, int) {
    if (!is_suitable) return;
    const PanelCensus census =
        routines.balance_panel(packed + layout.start_of(index), depth, end_of(index), depth_scales);
    zeros += census.zeros;
    if (!census.is_suitable) is_suitable = false;
  });
  return is_suitable && zeros <= steps * matrix.columns / kWeightsPerZero &&
         !has_twins(layout, packed);
}

}  // namespace ferrule::cpu
