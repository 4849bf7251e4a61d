// The CPU's kernels. Each comment gives the operands, results first, and then any attributes and
// parameters. "Dense" means row-major without gaps; other operands may have any strides. A GPU has
// kernels of the same names and operands for all but the products and convolutions.
#pragma once

#include <string_view>

#include "cpu/gemm/packing.h"

namespace ferrule::cpu {

// The kernel that the function `make_<name>` below makes. "integer_matmul", "packed_matmul" and
// "integer_conv" are other names for the products, which tell their types by their attributes.
Kernel make_kernel(std::string_view name, Loader& loader, const Attributes& attributes);

using KernelMaker = Kernel(Loader& loader, const Attributes& attributes);

// The operands of a FusedProgram, all of one shape; the result is dense.
KernelMaker make_elementwise;

// result, source: of one shape. Dense rows of float32 may be rounded to a 16-bit result.
KernelMaker make_copy;

// result: dense int64. It gets the parameters, or with `ramp` the numbers from 0 up.
KernelMaker make_integers;

// result: dense float32 or float64. `normal`; `seed`, or -1 for none.
KernelMaker make_random;

// result [outer, count, inner], source [outer, size, inner], indices [count]: all dense.
KernelMaker make_gather;

// result [count, depth], indices [count]: dense. It takes columns of the `weights` [1, depth,
// columns] from where a product has packed them, so a table that is tied to one is held once.
KernelMaker make_gather_columns;

// result [outer, points, inner]: dense float32; source [outer, sizes..., inner]: dense float32,
// uint8 or int8; and for each of its sizes, dense indices and weights [taps, points].
KernelMaker make_blend;

// result, indices: dense, of one shape. `from_end`; the parameter is the size that they index.
KernelMaker make_wrap_index;

// result [size, inner], which is updated in place, indices [count], updates [count, inner]: all
// dense. `combine`.
KernelMaker make_scatter;

// result, source: dense int64, of one shape. `keys`.
KernelMaker make_lookup;

// result [rows, columns], source [rows, features], nodes [leaves + branches, 4], roots, each slot's
// source, and the op's columns and leaves: all dense. `features` is how many the trees need.
KernelMaker make_trees;

// result [outer, 1, inner], source [outer, size, inner]: dense. `reduction`.
KernelMaker make_reduce;
KernelMaker make_arg_reduce;

// result, source: dense [outer, size, inner]. `reduction`.
KernelMaker make_cumulative;

// values and indices [outer, k, inner], source [outer, size, inner]: dense. `largest`.
KernelMaker make_top_k;

// The dense results and operands of the IR's op.
KernelMaker make_suppress;

// result: dense, and source, each [outer, points, inner, parts] of float32 or float64. `inverse`,
// `onesided`; the parameter is the length.
KernelMaker make_fourier;

// result: dense [batch, ..., frames, filters]; signal [batch, ..., samples, 1], dense along those;
// weights: dense [filters, taps]; window: dense [taps]; and a FusedProgram's operands. All are
// float32, and the axes in between have the size 1. `stride`; `length`, of the transform; how many
// filters are `cosines` and `sines`; `sines_first`; `sine_scale`.
KernelMaker make_fourier_filters;

// result, source: dense float32 [rows, size, 1]. `log`.
KernelMaker make_softmax;

// result, source: dense float32 [rows, size, 1]; scale, bias: dense [size]. `epsilon`, `center`.
KernelMaker make_layer_norm;

// result [..., S, E], query [..., S, D], key [..., T, D], value [..., T, E], and the op's optional
// operands, broadcast to [..., S, T] or [..., S, 1]. Floats are float32, but key and value may have
// 16 bits. Last axes are dense, but for those two. The attributes are the op's,
// `has_bias`, and `rounds`, if its products may round their operands to bfloat16.
KernelMaker make_attention;

// result, source [..., D]; cosines, sines [..., columns]: float32 with dense last axes, but the
// result may have 16 bits. `interleaved`, `doubled`; the parameter is the number of pairs.
KernelMaker make_rotary;

// result [batch..., rows..., columns]: dense; left [batch..., rows..., depth] with its last axis
// dense; then what a Selector takes, with a right matrix [batch or 1..., 1, depth, columns].
KernelMaker make_matmul;

// result [..., M, N]: dense; left [..., M, K]; right [..., K, N] with its last axis dense. Any
// one type of integer.
KernelMaker make_plain_matmul;

// A Window's; then what a Selector takes, with a right matrix [groups, taps, depth, filters]. Its
// result may be some of the channels of a dense image.
KernelMaker make_conv;

// A Window's, then dense weights [taps, channels], then an Epilogue's. Its result is as for `conv`.
KernelMaker make_depthwise;

// A Window's, of 8-bit integers; dense int32 weights [taps * channels + kMaxLanes], less their zero
// points; the image's zero point []; then an Epilogue's.
KernelMaker make_integer_depthwise;

// The result of each of its `layers`, whose pixels are evenly spaced, and then each one's other
// operands and parameters in turn. A layer has the attributes of a "conv" with constant weights, a
// "depthwise", a "pool" or an "elementwise", that name as `kernel`, and the counts of its
// `operands` and `parameters`.
KernelMaker make_depth_first;

// A Window's, whose result may be stored in bfloat16. `reduction`.
KernelMaker make_pool;

// A Window's, of 8-bit integers. It takes the greatest.
KernelMaker make_integer_pool;

// The dense float32 results and operands of the IR's op, with its attributes. In place of the
// recurrent weights it has `weights`, as [directions, gates, 1, width, width].
KernelMaker make_recurrent;

// result [2]: the least and the greatest; source [size]: dense. Both float32.
KernelMaker make_range;

// result [batch, image..., channels]: dense; source [batch, places..., window..., channels] with
// its last axis dense. `strides`, `dilations`; the parameters are the crop before each axis.
KernelMaker make_overlap_add;

}  // namespace ferrule::cpu
