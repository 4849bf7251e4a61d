// The one file that is compiled for each instruction set.
#include "cpu/routines.h"

#include "cpu/vector/attention.h"
#include "cpu/vector/elementwise.h"
#include "cpu/vector/gemm.h"
#include "cpu/vector/narrow.h"
#include "cpu/vector/reductions.h"
#include "cpu/vector/transpose.h"
#include "cpu/vector/windows.h"
#include "cpu/vector/winograd.h"

#if FERRULE_LANES == 16
#include "cpu/paired/tiles.h"
#endif

namespace ferrule::cpu::FERRULE_ISA {

constinit const Routines kRoutines = {
    .name = FERRULE_ISA_NAME,
    .lanes = kLanes,
    .tile_rows = kTileRows,
    .panel_width = kPanelWidth,
    .multiply_panel = multiply_panel,
#if FERRULE_LANES == 16
    .paired = &kPairedRoutines,
#else
    .paired = nullptr,
#endif
    .attend = attend,
    .transpose = transpose,
    .winograd_forms = kWinogradForms,
    .winograd_count = sizeof kWinogradForms / sizeof *kWinogradForms,
    .depthwise = depthwise,
    .depthwise_run = depthwise_run,
    .narrow_conv = narrow_conv,
    .pool = pool,
    .reduce_row = reduce_row,
    .reduce_columns = reduce_columns,
    .exponentiate = exponentiate,
    .scale_row = scale_row,
    .layer_norm = layer_norm,
    .element_loop = element_loop,
};

}  // namespace ferrule::cpu::FERRULE_ISA
