// The CPU's kernels. Each comment gives the operands, results first, and then any attributes and
// parameters. "Dense" means row-major without gaps; other operands may have any strides. A GPU has
// kernels of the same names and operands for all but the products and convolutions.
#pragma once

#include <string_view>

#include "cpu/routines.h"
#include "runtime/kernel.h"

namespace ferrule::cpu {

// The kernel that the function `make_<name>` below makes.
Kernel make_kernel(std::string_view name, const Routines& routines, const Attributes& attributes);

using KernelMaker = Kernel(const Routines& routines, const Attributes& attributes);

// The operands of a FusedProgram, all of one shape; the result is dense.
KernelMaker make_elementwise;

// result, source: of one shape.
KernelMaker make_copy;

// result: dense int64. It gets the parameters, or with `ramp` the numbers from 0 up.
KernelMaker make_integers;

// result: dense float32 or float64. `normal`; `seed`, or -1 for none.
KernelMaker make_random;

// result [outer, count, inner], source [outer, size, inner], indices [count]: all dense.
KernelMaker make_gather;

// result, indices: dense, of one shape. `from_end`; the parameter is the size that they index.
KernelMaker make_wrap_index;

// result [size, inner], which is updated in place, indices [count], updates [count, inner]: all
// dense. `combine`.
KernelMaker make_scatter;

// result [outer, 1, inner], source [outer, size, inner]: dense. `reduction`.
KernelMaker make_reduce;
KernelMaker make_arg_reduce;

// result, source: dense [outer, size, inner]. `reduction`.
KernelMaker make_cumulative;

// values and indices [outer, k, inner], source [outer, size, inner]: dense. `largest`.
KernelMaker make_top_k;

// The dense results and operands of the IR's op.
KernelMaker make_suppress;

// result, source: dense float32 [rows, size, 1]. `log`.
KernelMaker make_softmax;

// result, source: dense float32 [rows, size, 1]; scale, bias: dense [size]. `epsilon`, `center`.
KernelMaker make_layer_norm;

// result [..., S, E], query [..., S, D], key [..., T, D], value [..., T, E], and perhaps bias
// [..., S, T]: float32, with the last axes of result, query and bias dense. The attributes are the
// op's.
KernelMaker make_attention;

// result [groups..., panels, segments * depth, panel_width] as gemm.h describes it, source
// [groups..., segments, depth, columns].
KernelMaker make_pack;

// result [groups..., rows..., columns]: dense; left [groups..., rows..., depth] with its last axis
// dense; right [groups..., panels, depth, panel_width] as packed; then an Epilogue's. All float32.
// With `paired`, the right is laid out as in paired/weights.h; otherwise with `tiles` it may use
// AMX.
KernelMaker make_matmul;

// result [..., M, N]: dense; left [..., M, K]; right [..., K, N] with its last axis dense. Any
// one type that C++ has.
KernelMaker make_plain_matmul;

// A Window's, then packed weights [groups, panels, taps * depth, panel_width], then an Epilogue's.
// `paired` and `tiles` are as for `matmul`, and `direct` rules out AMX and Winograd's tiles. Its
// result may be some of the channels of a dense image.
KernelMaker make_conv;

// A Window's, then dense weights [taps, channels], then an Epilogue's. Its result is as for `conv`.
KernelMaker make_depthwise;

// A Window's, then dense weights [taps, filters of a group, groups, channels of a group], then an
// Epilogue's. It is for the sizes that Routines::narrow_conv takes.
KernelMaker make_narrow_conv;

// A Window's. `reduction`.
KernelMaker make_pool;

// result [batch, image..., channels]: dense; source [batch, places..., window..., channels] with
// its last axis dense. `strides`, `dilations`; the parameters are the crop before each axis.
KernelMaker make_overlap_add;

}  // namespace ferrule::cpu
