#pragma once

#include "cpu/tensor/window.h"

namespace ferrule::cpu {

// Covers a window's places with tiles. Along a dilated axis a tile's places are as far apart as its
// taps, so that it sees an undilated convolution, and neighbouring tiles interleave.
class Tiling {
 public:
  // `outputs` is a tile's size along each axis, and 1 wherever the stride is not.
  Tiling(const Window& window, const Dims& outputs);

  int64_t tiles() const { return tiles_; }    // over the whole batch
  int64_t points() const { return points_; }  // the pixels that a tile sees
  int64_t outputs() const { return outputs_; }
  const void* padding() const { return window_.padding(); }

  // Fills in a tile's pixels, and its places, with -1 for those beyond the edge. Both are
  // row-major.
  void locate(const std::byte* image, int64_t tile, const void** pixels, int64_t* places) const;

 private:
  struct Axis : Window::Axis {
    int64_t outputs, tiles;
  };

  Window window_;
  std::vector<Axis> axes_;  // from the last to the first
  int64_t tiles_, points_ = 1, outputs_ = 1;
};

}  // namespace ferrule::cpu
