#include "cpu/micro/routines.h"

#include "cpu/micro/loops/attention.h"
#include "cpu/micro/loops/attention_chunk.h"
#include "cpu/micro/loops/blending.h"
#include "cpu/micro/loops/butterflies.h"
#include "cpu/micro/loops/bytes.h"
#include "cpu/micro/loops/channelwise.h"
#include "cpu/micro/loops/dequantize.h"
#include "cpu/micro/loops/frames.h"
#include "cpu/micro/loops/idioms.h"
#include "cpu/micro/loops/narrow.h"
#include "cpu/micro/loops/recurrent.h"
#include "cpu/micro/loops/reductions.h"
#include "cpu/micro/loops/rotary.h"
#include "cpu/micro/loops/searching.h"
#include "cpu/micro/loops/sparse.h"
#include "cpu/micro/loops/transpose.h"
#include "cpu/micro/loops/weights.h"
#include "cpu/micro/loops/widening.h"
#include "cpu/micro/loops/winograd.h"

namespace ferrule::cpu::FERRULE_ISA {

extern constinit const Routines kRoutines = {
    .name = FERRULE_ISA_NAME,
    .needs = FERRULE_NEEDS,
    .lanes = kLanes,
    .tile_rows = kTileRows,
    .panel_width = kPanelWidth,
    .attend = attend<FloatTerms>,
    .attend_chunk = attend_chunk,
    .merge_chunks = merge_chunks,
    .rotate = rotate,
    .magnitude = magnitude,
    .transpose = transpose,
    .from_float16 = widen_halves<from_float16>,
    .from_bfloat16 = widen_halves<from_bfloat16>,
    .to_bfloat16 = round_to_halves<to_bfloat16>,
#if defined(FERRULE_ROUNDS_TO_FLOAT16)
    .to_float16 = round_to_halves<to_float16>,
#else
    .to_float16 = nullptr,
#endif
    .summarize_columns = summarize_columns,
    .winograd_forms = kWinogradForms,
    .winograd_count = sizeof kWinogradForms / sizeof *kWinogradForms,
    .sparse = kSparseForm,
    .depthwise = depthwise,
    .depthwise_run = depthwise_run,
    .narrow_conv = narrow_conv,
    .pool = pool,
    .reduce_row = reduce_row,
    .reduce_columns = reduce_columns,
    .exponentiate = exponentiate,
    .scale_row = scale_row,
    .layer_norm = layer_norm,
    .recur = recur,
    .blend = blend,
    .dot = dot,
    .butterflies = butterflies,
    .window_frames = window_frames,
    .read_bins = read_bins,
    .find_beyond = find_beyond,
    .overlaps_any = overlaps_any,
    .idioms = kIdioms,
    .idiom_count = sizeof kIdioms / sizeof *kIdioms,
    .copy_bytes = copy_bytes,
    .pool_bytes = pool_bytes,
    .depthwise_bytes = depthwise_bytes,
    .sum_bytes = sum_bytes,
    .subtract_outer = subtract_outer,
    .dequantize_panel = dequantize_panel,
    .multiply_quantized = multiply_quantized,
    .multiply_halves = multiply_halves,
};

}  // namespace ferrule::cpu::FERRULE_ISA
