#include "cpu/gemm/error_bound.h"

#include <bit>
#include <cmath>
#include <optional>

namespace ferrule::cpu {
namespace {

constexpr int kDigits = std::numeric_limits<float>::digits;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr double kWidestWeight = 0x1p30;      // up to which no method overflows on an admitted row
constexpr double kFaintestColumn = 0x1p-110;  // down to which no transform of weights underflows
constexpr int kFewestDigits = 9;      // weights with fewer are designed, and often give exact terms
constexpr double kLoneSpread = 1.25;  // more than that of a single input, whose sum is one term

// Times the root of the depth. Where operands are added, the errors of large inputs must be many
// enough to average out.
constexpr double kLeastAddedSpread = 0.25;

constexpr WeightSummary kAdmitsNothing = {
    .min_spread = kInfinity, .long_digits = 0, .typical = 1, .least = 0};

double size_of(const ColumnSummary& column) {
  return column.greatest * std::sqrt(double{column.mean_square});
}

// [pass][column]
std::vector<ColumnSummary> summarize_columns(const Routines& routines, const PanelPacking& matrix,
                                             const Passes& passes, float share, int threads) {
  const int64_t panels = ceil_div(matrix.columns, matrix.stride);
  std::vector<ColumnSummary> columns(passes.count() * matrix.columns);
  parallel_for(threads, panels * passes.count(), [&](int64_t task, int) {
    const int64_t panel = task / passes.count(), pass = task % passes.count();
    routines.summarize_columns(part_of(matrix, panel, passes[pass]), share,
                               &columns[pass * matrix.columns + panel * matrix.stride]);
  });
  return columns;
}

// Equal columns have equal summaries, and others hardly ever do.
bool may_repeat(std::span<const ColumnSummary> columns) {
  const auto key_of = [](const ColumnSummary& c) {
    return std::tuple(c.mean_square, c.mean_shortfall, c.greatest, c.least);
  };
  std::vector<const ColumnSummary*> table(std::bit_ceil(2 * columns.size()));
  for (const ColumnSummary& column : columns) {
    size_t slot = std::hash<float>()(column.mean_square) ^ std::hash<float>()(column.least);
    for (; table[slot &= table.size() - 1] != nullptr; ++slot) {
      if (key_of(*table[slot]) == key_of(column)) return true;
    }
    table[slot] = &column;
  }
  return false;
}

std::optional<WeightSummary> combine(std::span<const ColumnSummary> columns, int64_t depth,
                                     ErrorBound bound, double share) {
  double least = kInfinity, smallest_size = kInfinity, largest_size = 0;
  int digits = kDigits;
  for (const ColumnSummary& column : columns) {
    if (!(column.greatest <= kWidestWeight && column.mean_square >= 0)) return std::nullopt;
    smallest_size = std::min(smallest_size, size_of(column));
    largest_size = std::max(largest_size, size_of(column));
    if (column.greatest == 0) continue;
    if (column.greatest < kFaintestColumn) return std::nullopt;
    least = std::min<double>(least, column.least);
    digits = std::min(digits, std::ilogb(column.greatest) - std::ilogb(column.grid) + 1);
  }
  if (digits < kFewestDigits) return std::nullopt;
  const double typical = std::sqrt(smallest_size * largest_size);
  if (bound.adds_operands && typical < 1 / kWidestWeight) return std::nullopt;

  double spread = bound.adds_operands ? kLeastAddedSpread : 0;
  for (const ColumnSummary& column : columns) {
    if (bound.max_condition == 0 || column.greatest == 0) continue;
    const double ratio = bound.adds_operands ? size_of(column) / typical : 1;
    const double shortfall = std::sqrt(double{column.mean_shortfall} / column.mean_square);
    spread = std::max(spread, (shortfall + (ratio + 1 / ratio) / 2 / bound.max_condition) / share);
  }
  if (spread > kNormalSpread || (bound.varies_by_column && may_repeat(columns)))
    return std::nullopt;
  const double min_spread = std::max(spread * std::sqrt(depth), kLoneSpread);
  return WeightSummary{.min_spread = static_cast<float>(min_spread),
                       .long_digits = digits < kDigits ? (1u << digits) - 1 : ~0u,
                       .typical = static_cast<float>(typical),
                       .least = static_cast<float>(least)};
}

}  // namespace

PanelPacking part_of(const PanelPacking& matrix, int64_t panel, const Passes::Pass& pass) {
  const int64_t width = matrix.stride;
  return {static_cast<const float*>(matrix.panel) + (panel * matrix.depth + pass.panel_row) * width,
          width, pass.total_depth(), std::min(width, matrix.columns - panel * width)};
}

std::vector<float> leveling_factors(const Routines& routines, const PanelPacking& matrix,
                                    int threads) {
  constexpr float kLevelEnough = 8;
  std::vector<float> factors;
  for (const ColumnSummary& column :
       summarize_columns(routines, matrix, {1, matrix.depth, matrix.depth}, 0, threads)) {
    if (!(size_of(column) >= kFaintestColumn && column.greatest <= kWidestWeight)) return {};
    factors.push_back(std::ldexp(1.0f, -std::ilogb(size_of(column))));
  }
  const auto [least, greatest] = std::ranges::minmax(factors);
  factors.resize(greatest > kLevelEnough * least ? round_up(matrix.columns, matrix.stride) : 0, 1);
  return factors;
}

std::vector<WeightSummary> summarize(const Routines& routines, const PanelPacking& matrix,
                                     const Passes& passes, ErrorBound bound, int threads) {
  // The threshold, as a share of the root mean square, that asks least of normal weights' inputs.
  const float share = bound.max_condition == 0 ? 0 : std::pow(4 / bound.max_condition, 2.0f / 3);
  const auto columns = summarize_columns(routines, matrix, passes, share, threads);
  std::vector<WeightSummary> summaries;
  bool is_of_use = false;
  for (int64_t pass = 0; pass < passes.count(); ++pass) {
    const auto summary = combine(std::span(columns).subspan(pass * matrix.columns, matrix.columns),
                                 passes[pass].total_depth(), bound, share);
    is_of_use |= summary.has_value();
    summaries.push_back(summary.value_or(kAdmitsNothing));
  }
  if (!is_of_use) summaries.clear();
  return summaries;
}

}  // namespace ferrule::cpu
