// The plain float32 microkernel.
#include "cpu/micro/gemm/in_place.h"

namespace ferrule::cpu::FERRULE_ISA {

namespace {

constexpr int64_t kWiderPanel = kLanes == 8 ? 3 * kLanes : 0;

void multiply(const PanelProduct& product) {
  if constexpr (kWiderPanel > 0) {
    if (product.panel_stride == kWiderPanel) return multiply_in_place<FloatTerms, 3>(product);
  }
  multiply_in_place<FloatTerms>(product);
}

}  // namespace

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kFloat32,
    .right = DType::kFloat32,
    .sums = DType::kFloat32,
    .tile_rows = kTileRows,
    .panel_width = kPanelWidth,
    .multiply = multiply,
    .wider_panel = kWiderPanel,
};

}  // namespace ferrule::cpu::FERRULE_ISA
