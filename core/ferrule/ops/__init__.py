"""The op library: the functions that converters and rewrites build graphs with.

Each adds nodes to the current `Builder` and returns their values. Most are written in terms of a
few general ops, which are classes in the subpackages. Arithmetic, comparison by order and bit
operations are Python's operators on `Value`.

A subpackage imports only from the rows beneath its own:

    quantization, vision
    nn
    linalg, math, special, text
    tensor
    control
    basic
"""

from typing import TYPE_CHECKING

from ferrule.lazy import lazy_names
from ferrule.ops.basic.casting import bitcast, cast, recast
from ferrule.ops.basic.common import apply, broadcast_shapes, normalize_axes, normalize_axis
from ferrule.ops.basic.elementwise import (
    acos,
    acosh,
    as_value,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    clip,
    cos,
    cosh,
    equal,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    fmod,
    gelu,
    gelu_tanh,
    is_nan,
    log,
    log1p,
    maximum,
    minimum,
    not_equal,
    relu,
    round_even,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    where,
    widen,
)
from ferrule.ops.basic.literals import constant, from_dims, to_dim, to_dims, to_ints
from ferrule.ops.basic.movement import broadcast_to, concat, move_axis, narrow, reshape, transpose
from ferrule.ops.control.flow import for_loop, if_else, while_loop
from ferrule.ops.control.ranks import for_each_rank
from ferrule.ops.control.sequences import (
    optional,
    sequence,
    sequence_at,
    sequence_concat,
    sequence_erase,
    sequence_insert,
    sequence_length,
)
from ferrule.ops.linalg.products import matmul
from ferrule.ops.nn.attention import attention
from ferrule.ops.nn.convolution import conv, conv_transpose, overlap_add, patches
from ferrule.ops.nn.normalization import batch_norm, layer_norm, log_softmax, softmax
from ferrule.ops.nn.pooling import average_pool, pool
from ferrule.ops.nn.rotary import rotary
from ferrule.ops.nn.window import Padding, window_padding
from ferrule.ops.quantization.integer import integer_conv, integer_matmul
from ferrule.ops.quantization.linear import dequantize, quantize
from ferrule.ops.quantization.packed import packed_matmul
from ferrule.ops.tensor.axes import (
    along_axis,
    insert_axes,
    over_axes,
    place_on_axes,
    remove_axes,
    remove_unit_axes,
)
from ferrule.ops.tensor.creation import full, iota, positions, random
from ferrule.ops.tensor.indexing import (
    flat_nonzero,
    gather,
    gather_elements,
    gather_nd,
    scatter_elements,
    scatter_nd,
    wrap_index,
)
from ferrule.ops.tensor.reduction import arg_reduce, cumulative, mean, reduce, top_k
from ferrule.ops.tensor.shaping import (
    flip,
    pad,
    slice_axis,
    slice_bounds,
    split,
    squeeze,
    stack,
    tile,
    unsqueeze,
)
from ferrule.ops.vision.detection import suppress

# Compiling most models needs none of these modules, so each is imported on first use.
_RARE = {
    "linalg.contraction": "einsum",
    "linalg.determinants": "determinant",
    "linalg.factorization": "MatrixOp cholesky factor_lu log_determinant solve solve_triangular",
    "math.complex_numbers": "complex_from complex_parts hypot magnitude",
    "math.complex_pairs": "complex_from_pairs complex_to_pairs conjugate",
    "math.floats": "is_finite is_inf trunc",
    "math.logsums": "cumulative_log_sum_exp log_sum_exp",
    "math.spectral": "fourier",
    "nn.activations": (
        "celu elu hard_sigmoid hard_swish leaky_relu mish selu silu softplus softsign"
    ),
    "nn.adaptive_pooling": "adaptive_average_pool adaptive_max_pool",
    "nn.cells": "gru_cell lstm_cell recur rnn_cell",
    "nn.channel_norms": "group_norm local_response_norm",
    "nn.drawing": "draw_classes",
    "nn.recurrent": "recurrent",
    "nn.unpooling": "max_pool_with_indices",
    "special.bessel": "airy_ai bessel_i bessel_j bessel_k bessel_y scaled_bessel_i scaled_bessel_k",
    "special.error_function": "inverse_erf normal_quantile scaled_erfc",
    "special.gamma": "digamma log_gamma polygamma zeta",
    "special.gamma_integrals": "incomplete_gamma",
    "tensor.bits": "regroup_bits",
    "tensor.counting": "tally zeros",
    "tensor.distinct": "unique",
    "tensor.grouped": "batch_gather segment_reduce",
    "tensor.masks": "nonzero one_hot triangle",
    "tensor.ranges": "arange rounded_arange",
    "tensor.reordering": "flatten reverse_prefixes roll",
    "tensor.scans": "directed_scan",
    "tensor.searching": "bisect lookup",
    "tensor.strided_slices": "strided_slice",
    "tensor.trees": "Forest trees",
    "tensor.wildcards": "resolve_parts resolve_shape",
    "text.numbers": "format_numbers parse_numbers",
    "text.regex": "translate_regex",
    "vision.batch_blocks": "batch_to_space space_to_batch",
    "vision.blocks": "depth_to_space space_to_depth",
    "vision.box_selection": "select_boxes",
    "vision.regions": "roi_align roi_max_pool",
    "vision.resizing": "Resampling resize",
    "vision.sampling": "affine_grid deform_conv grid_sample",
}
_HOMES = {name: f"{__name__}.{home}" for home, names in _RARE.items() for name in names.split()}

if TYPE_CHECKING:
    from ferrule.ops.linalg.contraction import einsum
    from ferrule.ops.linalg.determinants import determinant
    from ferrule.ops.linalg.factorization import (
        MatrixOp,
        cholesky,
        factor_lu,
        log_determinant,
        solve,
        solve_triangular,
    )
    from ferrule.ops.math.complex_numbers import complex_from, complex_parts, hypot, magnitude
    from ferrule.ops.math.complex_pairs import complex_from_pairs, complex_to_pairs, conjugate
    from ferrule.ops.math.floats import is_finite, is_inf, trunc
    from ferrule.ops.math.logsums import cumulative_log_sum_exp, log_sum_exp
    from ferrule.ops.math.spectral import fourier
    from ferrule.ops.nn.activations import (
        celu,
        elu,
        hard_sigmoid,
        hard_swish,
        leaky_relu,
        mish,
        selu,
        silu,
        softplus,
        softsign,
    )
    from ferrule.ops.nn.adaptive_pooling import adaptive_average_pool, adaptive_max_pool
    from ferrule.ops.nn.cells import gru_cell, lstm_cell, recur, rnn_cell
    from ferrule.ops.nn.channel_norms import group_norm, local_response_norm
    from ferrule.ops.nn.drawing import draw_classes
    from ferrule.ops.nn.recurrent import recurrent
    from ferrule.ops.nn.unpooling import max_pool_with_indices
    from ferrule.ops.special.bessel import (
        airy_ai,
        bessel_i,
        bessel_j,
        bessel_k,
        bessel_y,
        scaled_bessel_i,
        scaled_bessel_k,
    )
    from ferrule.ops.special.error_function import inverse_erf, normal_quantile, scaled_erfc
    from ferrule.ops.special.gamma import digamma, log_gamma, polygamma, zeta
    from ferrule.ops.special.gamma_integrals import incomplete_gamma
    from ferrule.ops.tensor.bits import regroup_bits
    from ferrule.ops.tensor.counting import tally, zeros
    from ferrule.ops.tensor.distinct import unique
    from ferrule.ops.tensor.grouped import batch_gather, segment_reduce
    from ferrule.ops.tensor.masks import nonzero, one_hot, triangle
    from ferrule.ops.tensor.ranges import arange, rounded_arange
    from ferrule.ops.tensor.reordering import flatten, reverse_prefixes, roll
    from ferrule.ops.tensor.scans import directed_scan
    from ferrule.ops.tensor.searching import bisect, lookup
    from ferrule.ops.tensor.strided_slices import strided_slice
    from ferrule.ops.tensor.trees import Forest, trees
    from ferrule.ops.tensor.wildcards import resolve_parts, resolve_shape
    from ferrule.ops.text.numbers import format_numbers, parse_numbers
    from ferrule.ops.text.regex import translate_regex
    from ferrule.ops.vision.batch_blocks import batch_to_space, space_to_batch
    from ferrule.ops.vision.blocks import depth_to_space, space_to_depth
    from ferrule.ops.vision.box_selection import select_boxes
    from ferrule.ops.vision.regions import roi_align, roi_max_pool
    from ferrule.ops.vision.resizing import Resampling, resize
    from ferrule.ops.vision.sampling import affine_grid, deform_conv, grid_sample
else:
    __getattr__, __dir__ = lazy_names(globals(), _HOMES)

__all__ = [
    "Forest",
    "MatrixOp",
    "Padding",
    "Resampling",
    "acos",
    "acosh",
    "adaptive_average_pool",
    "adaptive_max_pool",
    "affine_grid",
    "airy_ai",
    "along_axis",
    "apply",
    "arange",
    "arg_reduce",
    "as_value",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "attention",
    "average_pool",
    "batch_gather",
    "batch_norm",
    "batch_to_space",
    "bessel_i",
    "bessel_j",
    "bessel_k",
    "bessel_y",
    "bisect",
    "bitcast",
    "broadcast_shapes",
    "broadcast_to",
    "cast",
    "ceil",
    "celu",
    "cholesky",
    "clip",
    "complex_from",
    "complex_from_pairs",
    "complex_parts",
    "complex_to_pairs",
    "concat",
    "conjugate",
    "constant",
    "conv",
    "conv_transpose",
    "cos",
    "cosh",
    "cumulative",
    "cumulative_log_sum_exp",
    "deform_conv",
    "depth_to_space",
    "dequantize",
    "determinant",
    "digamma",
    "directed_scan",
    "draw_classes",
    "einsum",
    "elu",
    "equal",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "factor_lu",
    "flat_nonzero",
    "flatten",
    "flip",
    "floor",
    "fmod",
    "for_each_rank",
    "for_loop",
    "format_numbers",
    "fourier",
    "from_dims",
    "full",
    "gather",
    "gather_elements",
    "gather_nd",
    "gelu",
    "gelu_tanh",
    "grid_sample",
    "group_norm",
    "gru_cell",
    "hard_sigmoid",
    "hard_swish",
    "hypot",
    "if_else",
    "incomplete_gamma",
    "insert_axes",
    "integer_conv",
    "integer_matmul",
    "inverse_erf",
    "iota",
    "is_finite",
    "is_inf",
    "is_nan",
    "layer_norm",
    "leaky_relu",
    "local_response_norm",
    "log",
    "log1p",
    "log_determinant",
    "log_gamma",
    "log_softmax",
    "log_sum_exp",
    "lookup",
    "lstm_cell",
    "magnitude",
    "matmul",
    "max_pool_with_indices",
    "maximum",
    "mean",
    "minimum",
    "mish",
    "move_axis",
    "narrow",
    "nonzero",
    "normal_quantile",
    "normalize_axes",
    "normalize_axis",
    "not_equal",
    "one_hot",
    "optional",
    "over_axes",
    "overlap_add",
    "packed_matmul",
    "pad",
    "parse_numbers",
    "patches",
    "place_on_axes",
    "polygamma",
    "pool",
    "positions",
    "quantize",
    "random",
    "recast",
    "recur",
    "recurrent",
    "reduce",
    "regroup_bits",
    "relu",
    "remove_axes",
    "remove_unit_axes",
    "reshape",
    "resize",
    "resolve_parts",
    "resolve_shape",
    "reverse_prefixes",
    "rnn_cell",
    "roi_align",
    "roi_max_pool",
    "roll",
    "rotary",
    "round_even",
    "rounded_arange",
    "scaled_bessel_i",
    "scaled_bessel_k",
    "scaled_erfc",
    "scatter_elements",
    "scatter_nd",
    "segment_reduce",
    "select_boxes",
    "selu",
    "sequence",
    "sequence_at",
    "sequence_concat",
    "sequence_erase",
    "sequence_insert",
    "sequence_length",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sinh",
    "slice_axis",
    "slice_bounds",
    "softmax",
    "softplus",
    "softsign",
    "solve",
    "solve_triangular",
    "space_to_batch",
    "space_to_depth",
    "split",
    "sqrt",
    "squeeze",
    "stack",
    "strided_slice",
    "suppress",
    "tally",
    "tan",
    "tanh",
    "tile",
    "to_dim",
    "to_dims",
    "to_ints",
    "top_k",
    "translate_regex",
    "transpose",
    "trees",
    "triangle",
    "trunc",
    "unique",
    "unsqueeze",
    "where",
    "while_loop",
    "widen",
    "window_padding",
    "wrap_index",
    "zeros",
    "zeta",
]
