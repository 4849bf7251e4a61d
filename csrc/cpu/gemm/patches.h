// The left matrix of a convolution. Its rows are patches: what one place of a Window sees of one
// group's channels, as [taps, channels].
#pragma once

#include "cpu/gemm/problem.h"
#include "cpu/tensor/window.h"

namespace ferrule::cpu {

class Patches final : public LeftMatrix {
 public:
  Patches(const Routines& routines, const Attributes& attributes, const Signature& signature,
          int64_t channels);

  const Window& window() const { return window_; }
  uint8_t flip() const { return flip_; }

  void locate(const std::byte* image, RowBlock block, const void** pointers) const override {
    window_.locate(image, block.row, block.rows, pointers);
  }
  void gather(const uint8_t* image, RowBlock block, uint8_t fill, uint8_t* rows,
              int64_t stride) const override;

  const void* padding() const override { return window_.skippable(); }
  double density(int64_t tile_rows) const override {
    return padding() ? window_.density(tile_rows) : 1;
  }

 private:
  struct Rows {
    uint8_t* data;
    int64_t stride;
    uint8_t fill;
  };

  void gather_line(const uint8_t* image, int64_t line, int64_t first, int64_t end, Rows rows) const;
  void gather_taps(const uint8_t* pixels, int64_t first, int64_t end, Rows rows) const;

  const Routines* routines_;
  Window window_;
  int64_t channels_;
  uint8_t flip_;
  int64_t first_inside_, end_inside_;  // the places in a line that see no padding along it
};

}  // namespace ferrule::cpu
