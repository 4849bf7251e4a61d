import itertools

import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import Const, check, run_onnx_reference, run_ort, single_node

GEOMETRIES = [
    ((9,), (3,), {"strides": [2], "dilations": [2], "pads": [1, 2]}),
    ((7, 8), (2, 3), {"strides": [2, 3], "dilations": [2, 1], "pads": [0, 2, 1, 1]}),
    ((5, 4, 6), (2, 3, 1), {"strides": [1, 2, 2], "dilations": [2, 1, 1], "pads": [1, 0, 0] * 2}),
]


@pytest.mark.parametrize("group", [1, 2, 6])
@pytest.mark.parametrize(("image", "kernel", "window"), GEOMETRIES)
def test_conv(image, kernel, window, group):
    operands = noise(2, 6, *image), Const(noise(12, 6 // group, *kernel)), Const(noise(12))
    check("Conv", *operands, group=group, kernel_shape=kernel, **window)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("opset", [7, 22])
def test_conv_pads_by_rule(auto_pad, opset):
    operands = noise(1, 3, 7, 8), noise(2, 3, 4, 3)
    check("Conv", *operands, auto_pad=auto_pad, strides=[2, 2], opset=opset)


def test_same_padding_covers_a_dilated_kernel():
    operands = noise(1, 3, 7, 8), noise(2, 3, 2, 3)
    check("Conv", *operands, auto_pad="SAME_UPPER", dilations=[3, 2], oracle=run_onnx_reference)


@pytest.mark.parametrize("group", [1, 2, 6])
@pytest.mark.parametrize(("image", "kernel", "window"), GEOMETRIES)
def test_conv_transpose(image, kernel, window, group):
    operands = noise(2, 6, *image), Const(noise(6, 2, *kernel)), Const(noise(2 * group))
    extra = [stride - 1 for stride in window["strides"]]
    check("ConvTranspose", *operands, group=group, output_padding=extra, **window)


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize(
    "attributes", [{}, {"output_padding": [1, 0]}, {"output_shape": [8, 13]}, {"dilations": [2, 1]}]
)
def test_conv_transpose_derives_its_padding(auto_pad, attributes):
    operands = noise(2, 3, 4, 5), noise(3, 2, 3, 4)
    check("ConvTranspose", *operands, strides=[2, 3], auto_pad=auto_pad, **attributes)


def test_conv_transpose_grows_at_the_end_to_reach_its_output_shape():
    operands = noise(1, 2, 3, 4), noise(2, 2, 3, 2), noise(2)
    check("ConvTranspose", *operands, strides=[3, 2], output_shape=[11, 9])


def test_one_compiled_conv_serves_every_size():
    weights = Const(noise(2, 3, 4))
    attributes = {"auto_pad": "SAME_LOWER", "strides": [3]}
    model, _ = single_node("Conv", noise(1, 3, 5), weights, **attributes)
    compiled = ferrule.compile(model, shapes={"in0": ("batch", 3, "length")})
    for batch, length in itertools.product([0, 2], range(1, 8)):
        model, feeds = single_node("Conv", noise(batch, 3, length), weights, **attributes)
        (expected,) = run_ort(model, feeds)
        np.testing.assert_allclose(compiled.run(feeds)["out0"], expected, 1e-5, 1e-5)


@pytest.mark.parametrize(("image", "kernel", "window"), GEOMETRIES)
@pytest.mark.parametrize("given", [Const, np.array])
def test_col2im(image, kernel, window, given):
    model, feeds = single_node("Conv", noise(1, 1, *image), noise(1, 1, *kernel), **window)
    columns = noise(2, 3 * np.prod(kernel), run_ort(model, feeds)[0].size)
    # On these 1-d and 3-d cases ONNX Runtime departs from the specification.
    oracle = run_ort if len(image) == 2 else run_onnx_reference
    check("Col2Im", columns, given(image), given(kernel), oracle=oracle, **window)


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3), (3, 2)])
def test_deform_conv(group, offset_group):
    _, kernel, window = GEOMETRIES[1]
    x, weights = noise(2, 6, 7, 8), Const(noise(6, 6 // group, *kernel))
    offsets, mask = 2 * noise(2, offset_group * 12, 3, 3), noise(2, offset_group * 6, 3, 3)
    attributes = {"group": group, "offset_group": offset_group, **window}
    check("DeformConv", x, weights, offsets, noise(6), mask, **attributes)


@pytest.mark.parametrize(("image", "kernel", "window"), GEOMETRIES)
def test_deform_conv_without_offsets_is_conv(image, kernel, window):
    x, weights = noise(2, 3, *image), noise(4, 3, *kernel)
    (expected,) = run_ort(*single_node("Conv", x, weights, **window))
    offsets = np.zeros((2, np.prod(kernel) * len(kernel), *expected.shape[2:]), np.float32)
    check("DeformConv", x, weights, offsets, oracle=[expected], **window)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"kernel_shape": [2, 2]}, "kernel_shape"),
        ({"pads": [1, 1]}, "pads .* must be 4 numbers"),
        ({"auto_pad": "SAME"}, "auto_pad"),
        ({"group": 2}, "2 group"),
    ],
)
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_bad_attributes_are_named(op_type, attributes, message):
    model, _ = single_node(op_type, noise(1, 3, 5, 5), noise(3, 3, 3, 3), **attributes)
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.import_model(model)
