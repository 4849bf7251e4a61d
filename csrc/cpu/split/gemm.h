// Float32 products on AMX, whose tiles multiply only bfloat16 but do so sixteen times as fast.
//
// A float is exactly the sum of three bfloat16 pieces. Of the nine products of two floats' pieces,
// three are together about 2^-23 of the whole at most, and are left out. The other six are exact
// and are summed in float32, so the result is as accurate as that of the vector kernel, but for
// terms that are near the subnormals.
//
// It reads the same packed weights as that kernel, in passes over the depth. A thread splits a
// block of rows, and keeps it in the L2 cache from task to task. Strips of 32 columns then go by:
// while the tiles multiply one, the vector units split the one that is likely to come next, and the
// one after that is fetched. Tasks are small because tiles slow to a third while their core's other
// thread is busy, so that equal shares would seldom end together.
#pragma once

#include <optional>

#include "cpu/product.h"
#include "cpu/split/routines.h"

namespace ferrule::cpu {

class SplitGemm {
 public:
  // If the tiles, which the process must be allowed to use, would take less time than `rival`
  // multiply-adds on its vectors.
  static std::optional<SplitGemm> plan(const GemmShape& shape, const Epilogue::Planned& epilogue,
                                       int threads, double rival);

  double cost() const;  // in the same measure
  int64_t scratch_bytes() const { return carve(nullptr).bytes; }

  // False if an operand's greatest magnitude is infinite, or so large or small that it matters that
  // tiles take subnormal numbers for 0. Another method must then write the result again.
  bool run(const Frame& frame, const GemmOperands& operands) const;

 private:
  class Worker;

  struct Scratch {
    const float** table;
    uint32_t *left, *right[2];
    std::byte* epilogue;
    int64_t bytes;
  };

  SplitGemm(const GemmShape& shape, const Epilogue::Planned& epilogue, int threads);

  int64_t count_blocks(int threads) const;
  Scratch carve(std::byte* start) const;

  const SplitRoutines* routines_;
  GemmShape shape_;
  Epilogue::Planned epilogue_;
  std::vector<Span> spans_;
  int64_t chunks_, passes_, strips_, squares_;
  int64_t blocks_;  // of rows, in a group
  int64_t stripe_;  // the strips of a task
};

}  // namespace ferrule::cpu
