// The kernels for quantised models, described as in cpu/kernels.h. Codes are uint8 or int8, and a
// zero point has its codes' type. `multiplier` is the name of one that sets.h finds.
#pragma once

#include "cpu/kernels.h"

namespace ferrule::cpu {

// result: dense; then a Chain's.
KernelMaker make_chain;

// result [2]: the least and the greatest; source [size]: dense. Both float32.
KernelMaker make_range;

// result [groups..., panels, panel bytes] as integer/gemm.h describes it, source [groups...,
// segments, depth, columns]: codes. `multiplier`.
KernelMaker make_pack_codes;

// result [groups..., rows..., columns]: dense; left [groups..., rows..., depth] with its last axis
// dense; right [groups..., panels, panel bytes] as packed; the zero points [groups..., rows...] and
// [groups..., columns]; then a Chain's. The attributes are an IntegerGemm's.
KernelMaker make_integer_matmul;

// A Window's; packed weights [groups, panels, panel bytes]; the zero points [] and [filters]; then
// a Chain's. The attributes are an IntegerGemm's too.
KernelMaker make_integer_conv;

// A Window's; dense int32 weights [taps * channels + kMostLanes], less their zero points; the
// image's zero point []; then a Chain's.
KernelMaker make_integer_depthwise;

// A Window's, of codes. It takes the greatest.
KernelMaker make_pool_codes;

// result [rows..., columns]: dense; left [rows..., depth] with its last axis dense; words [panels,
// words, panel_width]; an Epilogue's; and last scales and zero points [panels, blocks,
// panel_width]. `bits`, `block`; see PackedPanel.
KernelMaker make_packed_matmul;

}  // namespace ferrule::cpu
