import itertools

import numpy as np
import pytest

import ferrule
from ferrule.testing import assert_close, noise
from harness import Const, check, run_onnx_reference, run_ort, single_node

POOLS = [
    ("MaxPool", {"outputs": 2}),
    ("AveragePool", {"count_include_pad": 0}),
    ("AveragePool", {"count_include_pad": 1}),
    ("LpPool", {"p": 3}),
]


def negative(*shape):
    """Zero padding that took part in a maximum would win against all of these."""
    return -0.1 - np.abs(noise(*shape))


def check_every_length(op_type, shortest, **attributes):
    """One model with its length freed, against the oracle at each length."""
    model, _ = single_node(op_type, negative(1, 2, shortest), **attributes)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "length"
    compiled = ferrule.compile(model)
    for length in range(shortest, shortest + 4):
        feeds = {"in0": negative(1, 2, length)}
        assert_close(list(compiled.run(feeds).values()), run_ort(model, feeds))


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(("op_type", "attributes"), POOLS)
def test_window_geometry(op_type, attributes, ceil_mode):
    kernels = [(1, 1, [0, 0]), (2, 1, [0, 1]), (2, 2, [1, 0]), (3, 1, [2, 1]), (3, 2, [1, 2])]
    for (width, dilation, pads), stride in itertools.product(kernels, [1, 2, 3]):
        window = {"kernel_shape": [width], "dilations": [dilation], "strides": [stride]}
        shortest = (width - 1) * dilation + 1
        check_every_length(
            op_type, shortest, pads=pads, ceil_mode=ceil_mode, **window, **attributes
        )


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize(("op_type", "attributes"), POOLS)
def test_padding_rules(op_type, attributes, auto_pad):
    for width, stride in [(2, 1), (2, 2), (3, 2), (4, 3)]:
        window = {"kernel_shape": [width], "strides": [stride], "auto_pad": auto_pad}
        check_every_length(op_type, width if auto_pad == "VALID" else 1, **window, **attributes)


@pytest.mark.parametrize(("op_type", "attributes"), POOLS)
@pytest.mark.parametrize("rank", [2, 3])
def test_axes_keep_their_own_geometry(op_type, attributes, rank):
    window = {"kernel_shape": [3, 2, 2], "strides": [2, 3, 1], "dilations": [1, 2, 1]}
    window = {name: values[:rank] for name, values in window.items()}
    pads = [2, 0, 1][:rank] + [1, 1, 0][:rank]
    x = negative(2, 3, *(7, 8, 4)[:rank])
    check(op_type, x, pads=pads, ceil_mode=1, **window, **attributes)


@pytest.mark.parametrize("opset", [7, 10, 22])
@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_defaults_of_each_version(op_type, opset):
    check(op_type, negative(2, 3, 5, 6), kernel_shape=[2, 3], pads=[1, 0, 0, 2], opset=opset)


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("image", [(7,), (5, 7), (4, 5, 3)])
def test_indices_name_the_first_of_equal_maxima(image, storage_order):
    x, rank = np.round(noise(2, 3, *image)), len(image)
    window = {"kernel_shape": [3] * rank, "pads": [1] * 2 * rank, "strides": [2] * rank}
    check("MaxPool", x, outputs=2, storage_order=storage_order, **window)


def test_indices_never_name_padding():
    x = np.array([[[0, 0, 7, 0, 0]]], np.uint8)
    expected = [np.array([[[0, 7, 0]]], np.uint8), np.array([[[0, 2, 3]]])]
    check("MaxPool", x, outputs=2, kernel_shape=[3], pads=[1, 1], strides=[2], oracle=expected)


def test_indices_name_a_nan():
    x = np.array([[[5, np.nan, 1, 2]]], np.float32)
    expected = [np.array([[[np.nan, 2]]], np.float32), np.array([[[1, 3]]])]
    check("MaxPool", x, outputs=2, kernel_shape=[2], strides=[2], oracle=expected)


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 4, 5), (1, 2, 3, 4, 5)])
def test_global_pools(shape):
    check("GlobalMaxPool", negative(*shape))
    check("GlobalAveragePool", noise(*shape))
    for p in (1, 2, 3):
        check("GlobalLpPool", noise(*shape), p=p)


def test_half_precision_sums_do_not_overflow():
    x = np.full((1, 1, 4, 4), 6e4, np.float16)
    check("GlobalAveragePool", x, oracle=[x[..., :1, :1]])
    check("AveragePool", x, kernel_shape=[2, 2], oracle=[x[..., :3, :3]])


@pytest.mark.parametrize("given", [None, Const, np.array])
def test_max_unpool(given):
    x = noise(2, 3, 5, 7) if given is None else noise(2, 3, 6, 8)
    window = {"kernel_shape": [2, 3], "strides": [2, 3], "pads": [1, 0, 0, 2]}
    pooled = run_ort(*single_node("MaxPool", x, outputs=2, **window))
    check("MaxUnpool", *pooled, given and given(x.shape), oracle=run_onnx_reference, **window)


def test_max_unpool_refuses_an_index_out_of_range():
    model, feeds = single_node("MaxUnpool", noise(1, 1, 2), np.array([[[0, 3]]]), kernel_shape=[2])
    with pytest.raises(ferrule.InputError, match="index 3"):
        ferrule.compile(model).run(feeds)
