#include "cpu/gemm/guarded_weights.h"

#include <cmath>

#include "cpu/gemm/error_bound.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kShortestOwnPass = 128;  // a segment that long is not worth joining to another
constexpr int64_t kMostLeveledWeights = 320 << 10;  // in one matrix, as they are held twice
constexpr int64_t kColumnsWorthASearch = 320;       // of a row, for its outliers

// Calls `body(part, index)` for each pass of each panel, with a place to keep it in.
void keep_parts(Loader& loader, const PanelPacking& matrix, const Passes& passes,
                GuardedWeights& loaded, const auto& body) {
  const int64_t parts = ceil_div(matrix.columns, matrix.stride) * passes.count();
  loaded.kept_bytes = round_up(loaded.kernel->kept_bytes(passes[0].total_depth()), kAlignment);
  loaded.kept = loader.store.allocate(parts * loaded.kept_bytes);
  parallel_for(loader.threads, parts, [&](int64_t index, int) {
    PanelPacking part = part_of(matrix, index / passes.count(), passes[index % passes.count()]);
    part.packed = loaded.kept.get() + index * loaded.kept_bytes;
    body(part, index);
  });
}

// Rows that are joined from several segments do not stay where they were packed from.
void round_parts(Loader& loader, const PanelPacking& matrix, const Passes& passes,
                 GuardedWeights& loaded) {
  loaded.summaries.resize(passes.count());
  for (int64_t pass = 0; pass < passes.count(); ++pass)
    loaded.summaries[pass].sets_aside = passes[pass].segments == 1;
  std::vector<float> spreads(ceil_div(matrix.columns, matrix.stride) * passes.count());
  const auto summary_of = [&](int64_t index) { return &loaded.summaries[index % passes.count()]; };
  keep_parts(loader, matrix, passes, loaded, [&](const PanelPacking& part, int64_t index) {
    spreads[index] = loaded.kernel->round_right(part, summary_of(index)->sets_aside);
  });
  for (int64_t index = 0; index < std::ssize(spreads); ++index)
    summary_of(index)->min_spread = std::max(summary_of(index)->min_spread, spreads[index]);
}

void find_column_terms(Loader& loader, const PanelPacking& matrix, const Passes& passes,
                       GuardedWeights& loaded) {
  std::vector<uint8_t> are_of_use(ceil_div(matrix.columns, matrix.stride) * passes.count());
  keep_parts(loader, matrix, passes, loaded, [&](const PanelPacking& part, int64_t index) {
    are_of_use[index] = loaded.kernel->find_column_terms(part);
  });
  for (int64_t index = 0; index < std::ssize(are_of_use); ++index) {
    if (!are_of_use[index]) loaded.summaries[index % passes.count()].min_spread = INFINITY;
  }
}

// The matrix that the microkernel is to read.
PanelPacking level(Loader& loader, PanelPacking matrix, GuardedWeights& loaded) {
  const int64_t width = matrix.stride, panels = ceil_div(matrix.columns, width);
  const int64_t count = panels * matrix.depth * width;
  if (count > kMostLeveledWeights) return matrix;
  loaded.scales = leveling_factors(loader.catalog.routines(), matrix, loader.threads);
  if (loaded.scales.empty()) return matrix;
  loaded.leveled = allocate(count * sizeof(float));
  const auto* source = static_cast<const float*>(std::exchange(matrix.panel, loaded.leveled.get()));
  auto* target = reinterpret_cast<float*>(loaded.leveled.get());
  for (const float* factors = loaded.scales.data(); factors < loaded.scales.data() + panels * width;
       factors += width) {
    for (int64_t k = 0; k < matrix.depth; ++k, source += width, target += width)
      std::transform(source, source + width, factors, target, std::multiplies());
  }
  for (float& scale : loaded.scales) scale = 1 / scale;
  return matrix;
}

}  // namespace

Passes guarded_passes(int64_t segments, int64_t depth, const Microkernel& kernel) {
  const int64_t longest = kernel.guard->longest_pass;
  const bool is_own_pass = kernel.round_right && depth >= kShortestOwnPass;
  return {segments, depth, is_own_pass ? std::min(depth, longest) : longest};
}

std::shared_ptr<const GuardedWeights> GuardedWeights::load(Loader& loader,
                                                           const Microkernel& kernel,
                                                           PanelPacking matrix, int64_t segments) {
  const Passes passes = guarded_passes(segments, matrix.depth / segments, kernel);
  const auto loaded = std::make_shared<GuardedWeights>(GuardedWeights{&kernel, {}});
  if (kernel.round_right) {
    round_parts(loader, matrix, passes, *loaded);
    for (int64_t pass = 0; pass < passes.count(); ++pass) {
      if (loaded->summaries[pass].min_spread <
          kNormalSpread * std::sqrt(passes[pass].total_depth()))
        return loaded;
    }
    return nullptr;
  }
  if (kernel.guard->adds_operands) matrix = level(loader, matrix, *loaded);
  const ErrorBound bound = {kernel.guard->max_condition, kernel.guard->adds_operands,
                            kernel.guard->varies_by_column};
  loaded->summaries = summarize(loader.catalog.routines(), matrix, passes, bound, loader.threads);
  if (loaded->summaries.empty()) return nullptr;
  for (WeightSummary& summary : loaded->summaries)
    summary.sets_aside = matrix.columns >= kColumnsWorthASearch;
  if (kernel.find_column_terms) find_column_terms(loader, matrix, passes, *loaded);
  const auto is_of_use = [](const WeightSummary& pass) { return std::isfinite(pass.min_spread); };
  return std::ranges::any_of(loaded->summaries, is_of_use) ? loaded : nullptr;
}

}  // namespace ferrule::cpu
