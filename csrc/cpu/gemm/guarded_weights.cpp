#include "cpu/gemm/guarded_weights.h"

#include <cmath>

#include "cpu/gemm/error_bound.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kShortestOwnPass = 128;  // a segment that long is not worth joining to another
constexpr int64_t kColumnsWorthASearch = 320;  // of a row, for its outliers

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

}  // namespace

Passes guarded_passes(int64_t segments, int64_t depth, const Microkernel& kernel) {
  const int64_t longest = kernel.guard->longest_pass;
  const bool is_own_pass = kernel.round_right && depth >= kShortestOwnPass;
  return {segments, depth, is_own_pass ? std::min(depth, longest) : longest};
}

std::shared_ptr<const GuardedWeights> GuardedWeights::load(Loader& loader,
                                                           const Microkernel& kernel,
                                                           const PanelPacking& matrix,
                                                           int64_t segments) {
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
  const ErrorBound bound = {kernel.guard->max_condition, kernel.guard->adds_operands,
                            kernel.guard->varies_by_column};
  loaded->summaries = summarize(loader.catalog.routines(), matrix, passes, bound, loader.threads);
  if (loaded->summaries.empty()) return nullptr;
  for (WeightSummary& summary : loaded->summaries)
    summary.sets_aside = matrix.columns >= kColumnsWorthASearch;
  if (kernel.find_column_terms) {
    keep_parts(loader, matrix, passes, *loaded,
               [&](const PanelPacking& part, int64_t) { kernel.find_column_terms(part); });
  }
  return loaded;
}

}  // namespace ferrule::cpu
