// Winograd's method for 3x3 convolutions of 8-bit integers, on CPUs that have no dot product of
// bytes. A tile of 2x2 outputs takes 16 multiplications and not 36, which more than pays for their
// being in 16 bits.
//
// It is exact. The weights' transform is doubled along each axis, so that it has no halves, and
// the sums are four times too large until the end. Transformed inputs and weights fit in 12 bits.
//
// To the driver, a row is a line of tiles. So a block's places follow one another in the result.
#pragma once

#include "cpu/gemm/problem.h"
#include "cpu/gemm/tiling.h"
#include "cpu/tensor/scratch.h"

namespace ferrule::cpu {

class IntegerWinograd final : public Method {
 public:
  // The transformed weights, or null if the method does not suit them. The `panels` have their
  // zero points at 0.
  static Memory load(Loader& loader, const Microkernel& kernel, const Attributes& attributes,
                     const Layout& weights, const std::byte* panels);

  static bool repays(const GemmShape& shape, const Window& window);

  // Operand 2 is the image's zero point.
  IntegerWinograd(std::shared_ptr<const Problem> problem, const Signature& signature,
                  const Window& window, const std::byte* transformed);

  std::string_view name() const override { return "integer_winograd"; }
  Blocking blocking() const override { return blocking_; }
  int64_t scratch_bytes() const override { return layout_.bytes(); }

  void load(const Worker& worker, RowBlock block, int64_t pass) const override;
  void multiply(const Worker& worker, const GemmStep& step, const GemmStep& next) const override;

 private:
  const std::shared_ptr<const Problem> problem_;
  const GemmShape& shape_;
  const int16_t* transformed_;  // [panel][point][depth / 2][width][2]
  Tiling tiling_;
  uint8_t flip_;
  int64_t across_, depth_, row_stride_, point_stride_, spare_place_;
  Blocking blocking_;

  ScratchLayout layout_;
  ScratchArray<Region> region_;  // of the block's places
  ScratchArray<uint8_t> padding_;
  ScratchArray<int16_t> rows_;
  ScratchArray<int64_t> places_;
  ScratchArray<uint32_t> sums_;
  ScratchArray<std::byte> of_epilogue_;
};

}  // namespace ferrule::cpu
