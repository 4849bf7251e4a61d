// Float32 products on AMX, whose tiles multiply only bfloat16 but do so sixteen times as fast.
//
// A float is exactly the sum of three bfloat16 pieces. Of the nine products of two floats' pieces,
// three are together no more than 2^-23 of the whole, and are left out. The other six are exact and
// are summed in float32, so the result is as accurate as that of the vector kernel.
//
// It reads the same packed weights as that kernel. A task splits a block of rows for one pass over
// the depth, and keeps it in the L2 cache. Strips of 32 columns then go by: while the tiles
// multiply one, the vector units split the next, and the one after that is fetched.
#pragma once

#include <optional>

#include "cpu/product.h"
#include "cpu/split/routines.h"

namespace ferrule::cpu {

class SplitGemm {
 public:
  // If the tiles, which the process must be allowed to use, would take less time than `rival`
  // multiply-adds on its vectors.
  static std::optional<SplitGemm> plan(const Routines& routines, const GemmShape& shape,
                                       const Epilogue::Planned& epilogue, int threads,
                                       double rival);

  double cost() const;  // in the same measure
  int64_t scratch_bytes() const { return carve(nullptr).bytes; }

  // False if an operand's greatest magnitude is infinite, or so large or small that it matters that
  // tiles take subnormal numbers for 0. Another method must then write the result again.
  bool run(const Frame& frame, const GemmOperands& operands) const;

 private:
  SplitGemm(const Routines& routines, const GemmShape& shape, const Epilogue::Planned& epilogue,
            int threads);

  struct Task {
    int64_t group, row, rows, first_strip, strips;
  };

  struct Scratch {
    const float** table;
    uint32_t *left, *right[2];
    std::byte* epilogue;
    int64_t bytes;
  };

  struct Magnitudes {
    float left = 0, right = 0;
  };

  void plan_tasks(int threads);
  Scratch carve(std::byte* start) const;
  Task task_at(int64_t index) const;
  Pass pass_at(int64_t index) const;
  StripSplit split_at(const float* panels, const Task& task, int64_t step,
                      const Scratch& scratch) const;
  void run_task(const Frame& frame, const GemmOperands& operands, const Task& task,
                const Scratch& scratch, Magnitudes& greatest) const;

  const SplitRoutines* routines_;
  GemmShape shape_;
  Epilogue::Planned epilogue_;
  std::vector<Span> spans_;
  int64_t panel_width_, chunks_, passes_, strips_, row_tiles_;
  int64_t row_blocks_ = 0, strip_ranges_ = 0;
};

}  // namespace ferrule::cpu
