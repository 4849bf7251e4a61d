// Convolution by Winograd's method, for windows of stride 1 along one axis or two.
//
// It reads the same packed weights as the direct method, which it needs for the outputs that it
// rejects. Few weights are also held transformed. Many are transformed just before their use: that
// costs as much as a few more tiles, and in return a model holds a third of the memory.
//
// The driver's rows are tiles. Loading a block transforms them, into [pass][point][tile][channel],
// and lists the outputs whose own pixels fail error_bound.h or are sparse. A step multiplies by a
// panel at every point, and gives the listed outputs their plain sums.
#pragma once

#include "cpu/gemm/direct.h"
#include "cpu/gemm/tiling.h"

namespace ferrule::cpu {

class Winograd final : public Direct {
 public:
  // What is found out about constant weights when they are loaded.
  struct Loaded {
    const WinogradForm* form;
    Dims outputs;  // of a tile, along each of the window's axes
    WeightSummary summary = {};
    Memory transformed = {};  // [panel][pass][point][channel][width], or null
  };

  // Each with only its form and outputs, for such a window over so many channels. Only a product
  // that `rounds` may take tiles of more than two outputs along an axis.
  static std::vector<Loaded> find_forms(const Routines& routines, const Dims& window,
                                        const Dims& strides, int64_t channels, bool rounds);

  // False if the weights are of no use to it.
  static bool load(Loader& loader, const PanelPacking& matrix, Loaded& loaded);

  // In plain multiply-adds, if every output is admitted.
  static double cost(const Problem& problem, const Loaded& loaded, const Tiling& tiling);

  Winograd(std::shared_ptr<const Problem> problem, const Loaded& loaded, Tiling tiling,
           int threads);

  std::string_view name() const override { return "winograd"; }
  void load(const Worker& worker, RowBlock block, int64_t pass) const override;
  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override;
  void finish(const Worker& worker, RowBlock block, int64_t first, int64_t end) const override;
  void complete(const Frame& frame) const override { finish_all(frame); }

 private:
  struct State {
    int64_t tiles, rejected;  // the tiles that have an admitted output, and the other outputs
    std::array<Prefetch, 3> coming;
  };

  bool is_sparse(const void* const* pixels) const;
  void reject(const Worker& worker, State& state, int64_t output, int64_t place) const;
  void plan_prefetches(const Worker& worker, State& state) const;
  void transform_weights(const Worker& worker, const std::byte* taps, int64_t count) const;
  void multiply_points(const Worker& worker, const GemmStep& step, const GemmStep& next) const;
  void transform_outputs(const Worker& worker, int64_t first, int64_t end) const;

  const WinogradForm& form_;
  const WeightSummary& summary_;
  const float* transformed_;
  const Tiling tiling_;
  double sparse_below_ = 0;  // the density under which a tile is left to the plain sums
  int64_t width_, pass_depth_, channel_passes_, max_outputs_;
  int64_t input_stride_, weight_stride_, sum_stride_;  // from one point to the next

  // Otherwise the weights are few and the image is large. A stripe is then all the panels, so that
  // the result is written in order, and it is the image that is prefetched.
  bool streams_weights_;

  ScratchArray<State> state_;
  ScratchArray<float> inputs_, taps_, weights_, sums_;
  ScratchArray<const void*> pixels_, rows_, rejected_pixels_;
  ScratchArray<int64_t> places_, rejected_places_;
};

}  // namespace ferrule::cpu
