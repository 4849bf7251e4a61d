// Convolution by Winograd's method, for windows of stride 1 along one axis or two.
//
// It reads the same packed weights as the direct kernel, and transforms each part just before its
// use. That costs as much as two or three more tiles, and in return a model holds and streams a
// quarter of the memory, and the method can be chosen for each size of input.
//
// A thread transforms a block of tiles, into [pass][point][tile][channel], and keeps it from task
// to task. A task is a stripe of panels: for each, and each pass over the channels, it transforms
// the weights and multiplies at every point. Where the weights are few and the image is large, a
// stripe is all the panels, so that the result is written in order, and it is the image that is
// fetched.
#pragma once

#include <optional>

#include "cpu/epilogue.h"
#include "cpu/fetcher.h"
#include "cpu/tiling.h"

namespace ferrule::cpu {

class Winograd {
 public:
  // For the operands of a `conv` in one group, if some form would be quicker than the direct
  // kernel.
  static std::optional<Winograd> plan(const Routines& routines, const Window& window,
                                      const Signature& signature,
                                      const Epilogue::Planned& epilogue);

  double cost() const;
  int64_t scratch_bytes() const;

  // False if a sum is not finite. The transforms would spread that over its tile, so the direct
  // kernel must then write the result again.
  bool run(const Frame& frame) const;

 private:
  Winograd(const Routines& routines, const WinogradForm& form, Tiling tiling,
           const Signature& signature, const Epilogue::Planned& epilogue);

  struct Panel {
    const float *weights, *next;
    int64_t columns;  // in whole vectors
  };

  struct Scratch {
    float *inputs, *weights, *sums;
    const float **pixels, **rows;
    int64_t* places;
    int64_t bytes;
  };

  Scratch carve(std::byte* start) const;
  void transform_block(const float* image, int64_t first, int64_t tiles,
                       const Scratch& scratch) const;
  Fetcher plan_fetches(const Frame& frame, int64_t tiles, const Scratch& scratch) const;
  void multiply(const Panel& panel, Fetcher* fetcher, int64_t tiles, float* sums,
                const Scratch& scratch) const;
  bool run_stripe(const Frame& frame, int64_t start, int64_t tiles, const Scratch& scratch) const;

  const Routines* routines_;
  const WinogradForm* form_;
  Tiling tiling_;
  Epilogue::Planned epilogue_;
  int64_t channels_, filters_, places_, taps_, width_, panels_;
  int64_t pass_depth_, passes_, most_tiles_, blocks_, block_tiles_, stripe_;
  int64_t input_stride_, weight_stride_, sum_stride_;  // from one point to the next
  bool streams_weights_;
};

}  // namespace ferrule::cpu
