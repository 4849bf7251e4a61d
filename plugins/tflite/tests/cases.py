"""A small file for each operator and option. The file fuzzer starts from these too."""

import functools
import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from building import File, Spec, codes, const, filled, one_op, options, result
from ferrule.testing import noise

CASES = []
"""Each is an operator, a way to make its file, and the settings of its check."""

X, IMAGE, VOLUME = noise(3, 4, 5) * 3, noise(2, 7, 6, 4), noise(2, 4, 5, 6, 3)
POSITIVE, ROW = abs(X) + 0.1, noise(4, 1, seed=1)
WHOLE, DIVISORS = np.int32(X * 9), np.int32([3, -2, 1, -5, 4])
TRUTHS, TIES = X > 0, np.float32([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 6.5, -0.7])
BOOL, INT32, INT64 = ([result(dtype)] for dtype in ("bool", "int32", "int64"))
VALID, RELU, RELU_N1_TO_1, RELU6 = 1, 1, 2, 3
FIXED = {"free": {}}


def case(name, operands, settings=None, results=None, **checking):
    CASES.append((name, lambda: one_op(name, operands, settings, results), checking))


def weights(*shape):
    return const(noise(*shape, seed=7))


for _name in """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE LOG_SOFTMAX L2_NORMALIZATION""".split():  # noqa: SIM905
    case(_name, [np.stack([TIES, 0 * TIES])])
for _name in ("LOG", "RSQRT", "SQRT"):
    case(_name, [POSITIVE])
for _name in (
    "ATAN2",
    "STABLEHLO_ADD",
    "STABLEHLO_MULTIPLY",
    "STABLEHLO_MAXIMUM",
    "STABLEHLO_MINIMUM",
):
    case(_name, [X, X[::-1]])
for _name in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"):
    case(_name, [X, ROW])
    case(_name, [WHOLE, DIVISORS], None, INT32)
for _name in ("Add", "Div", "Mul", "Sub"):
    case(_name.upper(), [X, ROW], options(_name, fused_activation_function=RELU_N1_TO_1))
    case(_name.upper(), [WHOLE, DIVISORS], options(_name), INT32)
for _name in ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"):
    case(_name, [WHOLE % 5, DIVISORS], None, BOOL)
for _name in ("LOGICAL_AND", "LOGICAL_OR"):
    case(_name, [TRUTHS, ROW > 0], None, BOOL)
for _name in ("COMPLEX_ABS", "IMAG", "REAL"):
    case(_name, [X + 1j * X[::-1]])
case("ADD", [WHOLE, DIVISORS], options("Add", fused_activation_function=RELU6), INT32)
case("ADD_N", [X, X[::-1], POSITIVE])
case("LOGICAL_NOT", [TRUTHS], None, BOOL)
case("BITWISE_XOR", [WHOLE, DIVISORS], None, INT32)
case("STABLEHLO_AND", [WHOLE, WHOLE[::-1]], None, INT32)
case("STABLEHLO_SHIFT_LEFT", [WHOLE, WHOLE % 7], None, INT32)
case("RIGHT_SHIFT", [WHOLE, np.int32([0, 1, -3, 40, 4])], None, INT32)
case("POW", [POSITIVE, ROW])
case("PRELU", [IMAGE, weights(1, 1, 4)])
case("LEAKY_RELU", [X], options("LeakyRelu", alpha=1.3))
case("GELU", [X], options("Gelu"))
case("GELU", [X], options("Gelu", approximate=True))
case("SOFTMAX", [X], options("Softmax", beta=0.7))
case("SELECT", [np.array([True, False, True]), X, POSITIVE])
case("SELECT_V2", [ROW > 0, X, TIES[:5]])
case("BUCKETIZE", [TIES], options("Bucketize", boundaries=[-1.5, 0, 2]), INT32)
case("RFFT2D", [X, const([2, 8])], None, [result("complex64")])
case("CAST", [X], None, INT32)
case("CAST", [TIES], None, BOOL)
for _dtype in ("uint8", "int8", "int16", "uint32"):
    case("CAST", [np.float32([-1e9, -3.7, 127.9, 256.2, 4e4, np.inf])], None, [result(_dtype)])
case("FLOOR_DIV", [np.float32([3.7, 1, -3.7]), np.float32(0.1)])
case("CAST", [X + 1j])
case("BITCAST", [X], None, [result("uint8")])
case("BITCAST", [codes(3, 2, dtype=np.int16)], None, INT32)
case("FAKE_QUANT", [X], options("FakeQuant", min=-1.3, max=4, num_bits=5))

for _padding in (0, VALID):
    _strided = {
        "padding": _padding,
        "stride_h": 2,
        "stride_w": 3,
        "fused_activation_function": RELU6,
    }
    _dilated = {"padding": _padding, "stride_h": 1, "stride_w": 1}
    _dilated |= {"dilation_h_factor": 3, "dilation_w_factor": 2}
    for _window in (_strided, _dilated):
        case("CONV_2D", [IMAGE, weights(5, 3, 2, 4), weights(5)], options("Conv2D", **_window))
        _depthwise = options("DepthwiseConv2D", depth_multiplier=2, **_window)
        case("DEPTHWISE_CONV_2D", [IMAGE, weights(1, 2, 3, 8), weights(8)], _depthwise, **FIXED)
    for _name in ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"):
        case(_name, [IMAGE], options("Pool2D", filter_height=4, filter_width=2, **_strided))
    _solid = options("Conv3D", stride_d=1, dilation_d_factor=2, **_strided)
    case("CONV_3D", [VOLUME, weights(2, 3, 2, 3, 5), weights(5)], _solid)
    _operands = [
        const([2, 15 if _padding else 13, 19 if _padding else 17, 5]),
        weights(5, 3, 4, 4),
        IMAGE,
        weights(5),
    ]
    case("TRANSPOSE_CONV", _operands, options("TransposeConv", **_strided))
    _shape = const([2, 6, 11, 19, 5] if _padding else [2, 4, 9, 17, 5])
    case("CONV_3D_TRANSPOSE", [_shape, weights(2, 3, 2, 5, 3), VOLUME, weights(5)], _solid)
    _shape = (2, 15, 19, 5) if _padding else (2, 14, 18, 5)
    case(
        "Convolution2DTransposeBias",
        [IMAGE, weights(5, 3, 4, 4), weights(5)],
        struct.pack("<3i", 1 + _padding, 3, 2),
        [result(shape=_shape)],
    )
_UNIT = {"stride_h": 1, "stride_w": 1}
case("CONV_2D", [IMAGE, weights(6, 3, 3, 2), weights(6)], options("Conv2D", **_UNIT), **FIXED)
case(
    "FULLY_CONNECTED",
    [X, weights(7, 10), weights(7)],
    options("FullyConnected", fused_activation_function=RELU),
)
case("FULLY_CONNECTED", [X, weights(7, 5), None], options("FullyConnected", keep_num_dims=True))
case("BATCH_MATMUL", [X, noise(2, 1, 4, 6)], options("BatchMatMul", adj_x=True))
case("BATCH_MATMUL", [X, weights(6, 5)], options("BatchMatMul", adj_y=True))
_LOCAL = options("LocalResponseNormalization", radius=1, bias=2, alpha=0.3, beta=0.6)
case("LOCAL_RESPONSE_NORMALIZATION", [IMAGE], _LOCAL)
for _name, _table in (
    ("BILINEAR", "ResizeBilinear"),
    ("NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
):
    for _flags in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        for _size in ([14, 12], [5, 11], [1, 4]):
            case(f"RESIZE_{_name}", [IMAGE, const(_size)], options(_table, **_flags))
case("DEPTH_TO_SPACE", [noise(2, 3, 2, 18)], options("DepthToSpace", block_size=3))
case("SPACE_TO_DEPTH", [noise(2, 6, 3, 2)], options("SpaceToDepth", block_size=3))
case("SPACE_TO_BATCH_ND", [IMAGE, const([2, 3]), const([[1, 0], [1, 2]])])
case("BATCH_TO_SPACE_ND", [noise(6, 4, 2), const([3]), const([[1, 2]])])

case("SHAPE", [X], options("Shape", out_type=schema.TensorType.INT64), INT64)
case("RANK", [X], None, INT32)
case("BROADCAST_ARGS", [np.int32([3, 1]), np.int32([2, 1, 4])], None, INT32, **FIXED)
case("BROADCAST_TO", [ROW, const([2, 4, 3])])
case("FILL", [np.int32([2, 3]), np.float32(1.5)], **FIXED)
case("RANGE", [np.int32(7), const(-3), const(-2)], None, INT32)
case("RANGE", [np.float32(0), const(0.3), const(0.1)])
case("TILE", [X, np.int32([2, 1, 3])])
case("EXPAND_DIMS", [X, const(-2)])
case("TRANSPOSE", [X, const([2, 0, 1])])
case("REVERSE_V2", [X, const([1])])
case(
    "REVERSE_SEQUENCE",
    [X, np.int32([3, 0, 1, 2, 2])],
    options("ReverseSequence", seq_dim=0, batch_dim=2),
)
case("CONCATENATION", [X, noise(3, 2, 5)], options("Concatenation", axis=-2))
case("PACK", [X, POSITIVE], options("Pack", values_count=2, axis=-2))
case("UNPACK", [X], options("Unpack", num=4, axis=-2), [result()] * 4)
case("SPLIT", [const(-2), X], options("Split", num_splits=2), [result()] * 2)
case(
    "SPLIT_V", [X, np.int32([1, -1, 2]), const(2)], options("SplitV", num_splits=3), [result()] * 3
)
case("RESHAPE", [X, np.int32([2, -1])], options("Reshape", new_shape=[60]))
case("RESHAPE", [X], options("Reshape", new_shape=[-1, 6]))
case("RESHAPE", [noise(1, 1)], options("Reshape", new_shape=[0]))
case("SQUEEZE", [noise(1, 3, 1)], options("Squeeze", squeeze_dims=[-1]))
case("SQUEEZE", [noise(1, 3, 1)], options("Squeeze"))
case("SLICE", [X, np.int32([1, 0, 2]), np.int32([-1, 3, 2])])
for _masks in (
    {},
    {"begin_mask": 2, "end_mask": 5},
    {"shrink_axis_mask": 5},
    {"shrink_axis_mask": 5, "begin_mask": 1},
    {"ellipsis_mask": 1, "new_axis_mask": 4},
):
    _bounds = [const([1, -2, 1]), const([3, -9, 4]), const([1, -1, 2])]
    case("STRIDED_SLICE", [X, *_bounds], options("StridedSlice", **_masks))
_bounds = [np.int32([1, -3, 3]), const([2, 2, -2]), const([1, 1, -1])]
case("STRIDED_SLICE", [X, *_bounds], options("StridedSlice", offset=True))
_WIDTHS = const([[1, 0], [0, 2], [3, 1]])
case("PAD", [X, _WIDTHS])
case("PADV2", [X, _WIDTHS, const([1.5])])
for _mode in (0, 1):
    case("MIRROR_PAD", [X, _WIDTHS], options("MirrorPad", mode=_mode))
case("DILATE", [X, const([1, 3, 2]), const(-1.0)])
_SIDES = {"edge_padding_low": [1, -1, 0], "edge_padding_high": [0, 2, -2]}
case(
    "STABLEHLO_PAD", [X, const(9.0)], options("StablehloPad", interior_padding=[0, 2, 1], **_SIDES)
)

case("GATHER", [X, np.int64([[4, 0], [1, 1]])], options("Gather", axis=-1))
case("GATHER", [X, np.int32([[4, 0], [1, 1], [2, 3]])], options("Gather", axis=2, batch_dims=-1))
case("GATHER_ND", [X, np.int32([[2, 0], [1, 3]])])
case("EMBEDDING_LOOKUP", [np.int32([2, 0, 2]), const(X)])
case("SCATTER_ND", [np.int32([[2], [0], [2]]), X, const([4, 4, 5])], **FIXED)
case(
    "SPARSE_TO_DENSE",
    [np.int32([[0, 2], [1, 0]]), const([2, 3]), TIES[:2], const(7.0)],
    options("SparseToDense"),
)
case(
    "SPARSE_TO_DENSE",
    [np.int32([1, 3]), const([5]), np.float32(2), const(0.0)],
    options("SparseToDense"),
)
case("DYNAMIC_UPDATE_SLICE", [X, noise(3, 2, 5), np.int32([1, 3, 0])])
case("DYNAMIC_UPDATE_SLICE", [X, noise(2, 1, 3), np.int32([-1, 2, 1])])
case("WHERE", [TRUTHS], None, INT64)
case(
    "ONE_HOT",
    [np.int32([[0, -1], [2, 3]]), const(3), const(2.0), const(-1.0)],
    options("OneHot", axis=1),
)
case("MATRIX_DIAG", [X])
case("MATRIX_SET_DIAG", [X, noise(3, 4)])
case("MATRIX_SET_DIAG", [noise(5, 2), noise(2)])

for _name in ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"):
    case(_name, [X, const([0, -1, 2])], options("Reducer"))
    case(_name, [X, np.int32([1])], options("Reducer", keep_dims=True))
for _name in ("REDUCE_ALL", "REDUCE_ANY"):
    case(_name, [TRUTHS, const(0)], options("Reducer"), BOOL)
case("MEAN", [WHOLE, const([1])], options("Reducer"), INT32)
case(
    "ARG_MAX",
    [WHOLE // 20, const([1])],
    options("ArgMax", output_type=schema.TensorType.INT32),
    INT32,
)
case("ARG_MIN", [X, const([-1])], options("ArgMin", output_type=schema.TensorType.INT64), INT64)
case("CUMSUM", [X, const(1)], options("Cumsum", exclusive=True))
case("CUMSUM", [X, const(-1)], options("Cumsum", reverse=True))
case("TOPK_V2", [np.round(X / 3) + 0, const(3)], None, [result(), *INT32])
case("UNIQUE", [WHOLE.ravel() % 7], options("Unique"), INT32 * 2)
case("SEGMENT_SUM", [X, np.int32([0, 0, 1])])
for _name in ("MAX", "MIN", "PROD", "SUM"):
    case(f"UNSORTED_SEGMENT_{_name}", [noise(4, 3), np.int32([2, -1, 2, 0]), const(4)])

_CORNERS = np.float32(np.random.default_rng(0).random((30, 2)))
_BOXES, _SCORES = np.hstack([_CORNERS, _CORNERS + 0.4]), abs(noise(30))
case(
    "NON_MAX_SUPPRESSION_V4", [_BOXES, _SCORES, const(25), const(0.3), const(0.2)], None, INT32 * 2
)
_HALVED = np.float32([[0, 0, 2, 2], [0, 0, 2, 1]])
case(
    "NON_MAX_SUPPRESSION_V4",
    [_HALVED, _SCORES[:2], const(2), const(0.5), const(0.0)],
    None,
    INT32 * 2,
)
for _sigma in (0.0, 0.4):
    _operands = [_BOXES, _SCORES, const(25), const(0.5), const(0.2), const(_sigma)]
    case("NON_MAX_SUPPRESSION_V5", _operands, None, [*INT32, result(), *INT32])


def detection(*, classes=3, coded=False, **settings):
    """The operands and options of a detector's last step, with 40 anchors and a background."""
    scales = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    limits = {"nms_score_threshold": 0.25, "nms_iou_threshold": 0.4, "max_detections": 6}
    settings = scales | limits | {"num_classes": classes, "max_classes_per_detection": 1} | settings
    anchors = np.float32(np.random.default_rng(1).uniform(0.3, 0.6, (40, 4)))
    scores = np.random.default_rng(2).permutation(160).reshape(1, 40, 4)
    operands = [noise(1, 40, 6), np.float32(scores / 160), const(anchors)]
    if coded:
        operands = [
            Spec(codes(1, 40, 4, dtype=np.uint8), scale=0.02, zero=120),
            Spec(np.uint8(scores), scale=1 / 160),
            const(anchors * 255, np.uint8, scale=1 / 255),
        ]
    return operands, bytes(flexbuffers.Dumps(settings)), [result()] * 4


for _settings in (
    {},
    {"classes": 4, "coded": True},
    {"max_classes_per_detection": 2},
    {"use_regular_nms": True},
    {"use_regular_nms": True, "detections_per_class": 1},
):
    case("TFLite_Detection_PostProcess", *detection(**_settings))


def coded(*shape, dtype=np.int8, scale=0.05, zero=-7, seed=0):
    shift = 128 * (dtype == np.uint8)
    return Spec(codes(*shape, dtype=dtype, seed=seed), scale=scale, zero=zero + shift)


def filters(*shape, axis=0):
    """Weights with a scale for each output."""
    return const(codes(*shape, seed=3), scale=np.linspace(0.002, 0.006, shape[axis]), axis=axis)


def bias_for(x, kernel, count):
    return const(codes(count) * np.int32(20), scale=x.scale * np.asarray(kernel.scale))


ONE_CODE = {"atol": 1}
for _dtype in (np.int8, np.uint8):
    _x = coded(2, 7, 6, 4, dtype=_dtype)
    _same, _other = (
        [result(_dtype, scale=_x.scale, zero=_x.zero)],
        [result(_dtype, scale=0.07, zero=11)],
    )
    _window = {"stride_h": 2, "stride_w": 1, "fused_activation_function": RELU6}
    for _name, _shape, _axis, _settings in (
        ("CONV_2D", (5, 3, 3, 4), 0, options("Conv2D", **_window)),
        (
            "DEPTHWISE_CONV_2D",
            (1, 3, 3, 4),
            3,
            options("DepthwiseConv2D", depth_multiplier=1, **_window),
        ),
        ("FULLY_CONNECTED", (5, 24), 0, options("FullyConnected", fused_activation_function=RELU)),
    ):
        _kernel = filters(*_shape, axis=_axis)
        if _dtype == np.uint8:
            _kernel = const(codes(*_shape, dtype=_dtype), scale=0.004, zero=119)
        case(
            _name,
            [_x, _kernel, bias_for(_x, _kernel, _shape[_axis])],
            _settings,
            _other,
            **ONE_CODE | FIXED,
        )
    _y = coded(6, 1, dtype=_dtype, scale=0.02, zero=30, seed=1)
    for _name in ("Add", "Mul", "Sub"):
        case(
            _name.upper(),
            [_x, _y],
            options(_name, fused_activation_function=RELU_N1_TO_1),
            _other,
            **ONE_CODE,
        )
    for _name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        for _width in (2, 5):
            case(
                _name,
                [_x],
                options("Pool2D", filter_height=2, filter_width=_width, **_window),
                _same,
            )
    for _name in ("HARD_SWISH", "RELU6", "QUANTIZE"):
        case(_name, [_x], None, _other, **ONE_CODE)
    _share = [result(_dtype, scale=1 / 256, zero=np.iinfo(_dtype).min)]
    case("LOGISTIC", [_x], None, _share, **ONE_CODE)
    case("SOFTMAX", [_x], options("Softmax", beta=1), _share, **ONE_CODE)
    case("MEAN", [_x, const([1, 2])], options("Reducer"), _other, **ONE_CODE)
    case("RESIZE_BILINEAR", [_x, const([9, 12])], options("ResizeBilinear"), _same, **ONE_CODE)
    case("PAD", [_x, const([[0, 0], [1, 2], [0, 1], [0, 3]])], None, _same)
    case("SPACE_TO_BATCH_ND", [_x, const([2, 3]), const([[1, 0], [1, 2]])], None, _same)
    case("TRANSPOSE", [_x, const([3, 0, 2, 1])], None, _same)
    case("LESS", [_x, _y], None, BOOL)
    case("DEQUANTIZE", [_x])
    case("QUANTIZE", [X], None, _other)
case(
    "CONCATENATION",
    [_x, coded(1, 7, 6, 4, dtype=np.uint8, scale=0.03)],
    options("Concatenation"),
    _same,
    **ONE_CODE,
)
_x, _kernel, _other = coded(2, 7, 6, 4), filters(5, 3, 4, 4), [result("int8", scale=0.07, zero=11)]
_operands = [const([2, 14, 6, 5]), _kernel, _x, bias_for(_x, _kernel, 5)]
case(
    "TRANSPOSE_CONV",
    _operands,
    options("TransposeConv", stride_h=2, stride_w=1),
    _other,
    **ONE_CODE,
)
for _scale in (None, [1.0] * 5):  # LiteRT does not read a bias's own
    _operands = [_x, _kernel, const(codes(5) * np.int32(90), scale=_scale)]
    case("CONV_2D", _operands, options("Conv2D", **_UNIT), _other, **ONE_CODE)
case("MUL", [Spec(WHOLE, scale=0.5)] * 2, options("Mul"), [result("int32", scale=3.0)])
case("BATCH_MATMUL", [_x, coded(4, 3, scale=0.01)], options("BatchMatMul"), _other, **ONE_CODE)
case("QUANTIZE", [_x], None, [result("uint8", scale=0.05, zero=121)])
# These see only codes, whatever the scales say.
for _results in (_other, [result("int8")]):
    case("RESHAPE", [_x, const([-1])], None, _results)
case("GATHER", [filters(4, 3), np.int32([3, 1])], None, _other, **FIXED)
for _results in (_other, [result("int8")], [result("uint8", scale=0.05, zero=121)]):
    _operands = [
        np.int32([[1], [2], [1]]),
        coded(3, 2, dtype=_results[0].value.dtype),
        const([4, 2]),
    ]
    case("SCATTER_ND", _operands, None, _results, **FIXED)
case("MATRIX_DIAG", [coded(3)], None, _other)
case("WHERE", [Spec(np.int8([-7, 0, 3]), scale=0.05, zero=-7)], None, INT64)
_x = coded(2, 7, 6, 4, dtype=np.int16, scale=1e-4, zero=0)
_operands = [_x, _kernel, const(np.arange(5) * 10**6, np.int64, scale=1e-4 * _kernel.scale)]
case("CONV_2D", _operands, options("Conv2D", **_UNIT), [result("int16", scale=3e-3)], **ONE_CODE)

# Dynamic range: LiteRT rounds each row or image of the input to a byte, and so must Ferrule.
_LOPSIDED = IMAGE * np.float32([1, 0.2]).reshape(2, 1, 1, 1) + 0.3
_RANKED = [result(shape=(2, 7, 6, 4))]  # or LiteRT would not use its usual kernels
for _size, _stride in ((3, 1), (1, 1), (1, 2)):
    _operands = [_LOPSIDED, filters(4, _size, _size, 4), weights(4)]
    _window = options("Conv2D", stride_h=_stride, stride_w=1)
    case("CONV_2D", _operands, _window, _RANKED, free={"t0": [None, None, None, 4]})
_depthwise = options("DepthwiseConv2D", depth_multiplier=1, **_UNIT)
_operands = [_LOPSIDED, filters(1, 3, 3, 4, axis=3), weights(4)]
case("DEPTHWISE_CONV_2D", _operands, _depthwise, _RANKED, **FIXED)
_hybrid = options("FullyConnected", asymmetric_quantize_inputs=True)
case("FULLY_CONNECTED", [_LOPSIDED, filters(5, 24), weights(5)], _hybrid)
case("FULLY_CONNECTED", [0 * X, filters(7, 5), weights(7)], _hybrid)
_hybrid = options("BatchMatMul", asymmetric_quantize_inputs=True)
case("BATCH_MATMUL", [X, const(codes(5, 6), scale=0.01)], _hybrid)
case("EMBEDDING_LOOKUP", [np.int32([2, 0, 2]), filters(3, 5)])
case("EMBEDDING_LOOKUP", [np.int32([2, 0]), const(codes(3, 5).view(np.uint8), scale=0.1)])
_NIBBLES = {"type": schema.TensorType.INT4, "shape": [5, 24]}
_kernel = const(codes(60), scale=np.linspace(0.02, 0.06, 5), fields=_NIBBLES)
case(
    "FULLY_CONNECTED",
    [_LOPSIDED, _kernel, weights(5)],
    options("FullyConnected", asymmetric_quantize_inputs=True),
)
case("DEQUANTIZE", [X.astype(np.float16)])
case("DEQUANTIZE", [Spec(codes(3, 4, 5), scale=[0.1, 0.2, 0.3, 0.4], zero=3, axis=1)])


def _level(size=0, segments=None, indices=None):
    level = filled(schema.DimensionMetadataT(), dense_size=size)
    if segments is None:
        return level
    segments = filled(schema.Uint8VectorT(), values=segments)
    indices = filled(schema.Uint16VectorT(), values=indices)
    types = {"array_segments_type": 3, "array_indices_type": 2}
    return filled(level, format=1, array_segments=segments, array_indices=indices, **types)


def _product(sparse):
    file = File()
    dense = file.main.op("DENSIFY", [sparse], None, [result(shape=(4, 6))])
    file.main.returning(file.main.op("FULLY_CONNECTED", [noise(7, 6), *dense, None]))
    return file


for _count, _order, _blocked, _levels in (
    (3, [0, 1], [], [_level(4), _level(0, [0, 2, 2, 2, 3], [1, 5, 0])]),
    (3, [0, 1], [], [_level(0, [0, 2], [1, 3]), _level(0, [0, 1, 3], [4, 0, 2])]),
    (18, [0, 1, 2, 3], [0, 1], [_level(2), _level(0, [0, 1, 3], [1, 0, 1]), _level(2), _level(3)]),
):
    _layout = {"traversal_order": _order, "block_map": _blocked, "dim_metadata": _levels}
    _sparse = {"shape": [4, 6], "sparsity": filled(schema.SparsityParametersT(), **_layout)}
    CASES.append(("DENSIFY", functools.partial(_product, const(noise(_count), fields=_sparse)), {}))
