// The plain float32 microkernel.
#include "cpu/micro/gemm/in_place.h"

namespace ferrule::cpu::FERRULE_ISA {

extern constinit const Microkernel kMicrokernel = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .left = DType::kFloat32,
    .right = DType::kFloat32,
    .sums = DType::kFloat32,
    .tile_rows = kTileRows,
    .panel_width = kPanelWidth,
    .multiply = multiply_in_place<FloatTerms>,
};

}  // namespace ferrule::cpu::FERRULE_ISA
