// What a guarded microkernel finds out about one constant matrix, and keeps of it, when it is
// loaded.
#pragma once

#include <vector>

#include "cpu/gemm/problem.h"

namespace ferrule::cpu {

Passes guarded_passes(int64_t segments, int64_t depth, const Microkernel& kernel);

struct GuardedWeights {
  // Null if hardly any row would be admitted.
  static std::shared_ptr<const GuardedWeights> load(Loader& loader, const Microkernel& kernel,
                                                    PanelPacking matrix, int64_t segments);

  const Microkernel* kernel;
  std::vector<WeightSummary> summaries;  // for each pass
  Memory kept = {};                      // [panel][pass]
  int64_t kept_bytes = 0;                // of each of those

  // A batch norm leaves columns of very different sizes, which do not suit a microkernel that adds
  // operands. It is then given a copy with level ones, and the scales that undo that.
  Memory leveled = {};
  std::vector<float> scales = {};
};

}  // namespace ferrule::cpu
