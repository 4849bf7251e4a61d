"""Each operator alone, against LiteRT."""

import numpy as np
import pytest

import ferrule
from building import agrees, codes, const, filled, one_op, options, result, schema
from cases import CASES, IMAGE, X, bias_for, coded, detection, filters, weights
from ferrule.runtime.model import program_of
from ferrule.testing import assert_close, noise
from ferrule.tools.kernels import kernels_of


def run(file, **settings):
    return ferrule.compile(bytes(file), **settings).run(file.main.feeds)


@pytest.mark.parametrize(("build", "settings"), [x[1:] for x in CASES], ids=[x[0] for x in CASES])
def test_an_operator_agrees_with_litert(build, settings):
    agrees(build(), **settings)


@pytest.mark.parametrize("flags", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_the_nearest_pixel_is_the_one_that_float32_picks(flags):
    def feeds(length, size):
        image = np.arange(length, dtype=np.float32).reshape(1, 1, -1, 1)
        return {"t0": image, "t1": np.int32([1, size])}

    settings = options("ResizeNearestNeighbor", **flags)
    file = one_op("RESIZE_NEAREST_NEIGHBOR", feeds(2, 3).values(), settings)
    agrees(file, others=[feeds(a, b) for a in (2, 6, 14, 26) for b in (7, 22, 23, 46, 83, 95)])


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("name", "shape", "axis", "settings", "kernel"),
    [
        ("CONV_2D", (5, 3, 3, 4), 0, options("Conv2D", stride_h=1, stride_w=2), "integer_conv"),
        (
            "DEPTHWISE_CONV_2D",
            (1, 3, 3, 4),
            3,
            options("DepthwiseConv2D", stride_h=1, stride_w=2),
            "integer_depthwise",
        ),
        ("FULLY_CONNECTED", (5, 24), 0, None, "integer_matmul"),
    ],
)
def test_quantised_products_run_on_integer_kernels(name, shape, axis, settings, kernel, is_dynamic):
    x, matrix = coded(2, 7, 6, 4), filters(*shape, axis=axis)
    if is_dynamic:
        file = one_op(name, [IMAGE, matrix, weights(shape[axis])], settings)
    else:
        operands = [x, matrix, bias_for(x, matrix, shape[axis])]
        file = one_op(name, operands, settings, [result("int8", scale=0.1)])
    model = ferrule.compile(bytes(file), shapes={"t0": ("batch", 7, 6, 4)})
    assert any(item.label.startswith(kernel) for item in kernels_of(program_of(model)))


def test_weights_in_blocks_of_four_bits():
    packed, scales = codes(3, 32), np.float16(noise(3, 2) ** 2)
    nibbles = np.stack([packed << 4 >> 4, packed >> 4], -1).reshape(3, 2, 32)
    matrix = const(packed, scale=[], fields={"type": schema.TensorType.INT4, "shape": [3, 64]})
    file = one_op("FULLY_CONNECTED", [np.eye(64, dtype=np.float32), matrix])
    details = {"scales": file.main.add(const(scales)), "zero_points": -1, "block_size": 32}
    blocks = filled(schema.BlockwiseQuantizationT(), **details)
    filled(file.main.table.tensors[1].quantization, details_type=2, details=blocks)
    assert_close(run(file)["t2"], (nibbles * np.float32(scales)[..., None]).reshape(3, 64).T)


@pytest.mark.parametrize("is_regular", [False, True])
def test_detections_are_followed_by_zeros(is_regular):
    """LiteRT leaves these rows unwritten."""
    settings = {"use_regular_nms": is_regular, "max_detections": 9, "nms_score_threshold": 0.975}
    file = one_op("TFLite_Detection_PostProcess", *detection(classes=4, **settings))
    boxes, classes, scores, count = run(file).values()
    (found,) = count.astype(int)
    assert 0 < found <= 4
    assert scores[0, :found].min() >= 0.975
    assert not any(x[0, found:].any() for x in (boxes, classes, scores))


def test_random_numbers_have_their_distributions():
    seeds = options("Random", seed=1, seed2=-2)
    uniform, normal = (
        run(one_op(name, [const([4000])], seeds))["t1"]
        for name in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
    )
    moments = [uniform.mean(), uniform.min(), uniform.max(), normal.mean(), normal.std()]
    np.testing.assert_allclose(moments, [0.5, 0, 1, 0, 1], atol=0.05)
    logits = np.log(np.float32([[0.1, 0.6, 0.3]]))
    drawn = run(one_op("MULTINOMIAL", [logits, const(4000)], seeds, [result("int32")]))["t2"]
    np.testing.assert_allclose(np.bincount(drawn[0]) / 4000, [0.1, 0.6, 0.3], atol=0.03)


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize("name", ["GATHER", "GATHER_ND"])
def test_an_index_out_of_range_is_an_error(name, index):
    with pytest.raises(ferrule.InputError, match="out of range"):
        run(one_op(name, [X, np.int32([[index]])]))


@pytest.mark.parametrize(
    ("name", "operands", "settings", "message"),
    [
        ("ADD", [X, X], options("Add", fused_activation_function=5), "activation is 'SIGN_BIT'"),
        (
            "FULLY_CONNECTED",
            [X, weights(2, 5)],
            options("FullyConnected", weights_format=1),
            "SHUF",
        ),
        (
            "FULLY_CONNECTED",
            [X, weights(2, 5)],
            options("FullyConnected", quant_spec=[1]),
            "option 5",
        ),
        ("TRANSPOSE", [X, np.int32([0, 2, 1])], None, "permutation must be known"),
        ("DEQUANTIZE", [codes(3)], None, "gives int8.3. where the file has float32"),
    ],
)
def test_what_is_not_implemented_is_refused(name, operands, settings, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        run(one_op(name, operands, settings))
