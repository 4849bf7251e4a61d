import math
import pickle

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.format import read
from ferrule.ir import FLOAT32, INT64, Builder, Origin, Symbol, TensorType, as_dtype
from ferrule.tools.quantization.calibration import Histogram
from passes.support import build, op_names
from tools.net import hostile, noise, perceptron

MODES = pytest.mark.parametrize("mode", ["dynamic", "static"])
ROWS = noise(64, 5, seed=9)


def matrix(*shape, seed=0):
    return ops.constant(noise(*shape, seed=seed) / math.sqrt(math.prod(shape[1:])))


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def saved(tmp_path):
    """The graph that a model's file holds."""

    def graph_of(model):
        model.save(tmp_path / "model.ferrule")
        return read(tmp_path / "model.ferrule").graph

    return graph_of


def test_a_dynamic_layer_is_the_documented_arithmetic():
    x, w = noise(6, 33) * np.float32([1e-9, 1, 1, 1, 50, 1e9])[:, None], noise(33, 9, seed=1)
    x[1], x[2] = abs(x[1]), -abs(x[2])
    low, high = np.minimum(x.min(1, keepdims=True), 0), np.maximum(x.max(1, keepdims=True), 0)
    step, unit = (high - low) / 255, abs(w).max(0) / 127
    zero = np.rint(-low / step)
    rounded = (np.clip(np.rint(x / step) + zero, 0, 255) - zero) * step
    expected = rounded.astype(np.float64) @ (np.rint(w / unit) * unit)
    model = ferrule.quantize(build(lambda x: ops.matmul(x, ops.constant(w)), ["n", 33]))
    np.testing.assert_allclose(model(x) / step, expected / step, atol=2e-3)


LAYERS = {
    "right": (lambda x: ops.matmul(x, matrix(24, 7)), (3, 5, 24), "integer_matmul"),
    "left": (lambda x: ops.matmul(matrix(7, 24), x), (3, 24, 5), "integer_matmul"),
    "stacked": (lambda x: ops.matmul(x, matrix(2, 24, 7)), (3, 2, 5, 24), "integer_matmul"),
    "conv": (
        lambda x: ops.conv(x, matrix(6, 2, 3, 3), matrix(6), padding="same_upper", groups=2),
        (3, 4, 7, 6),
        "integer_conv",
    ),
    "rectified": (lambda x: ops.conv(ops.relu(x), matrix(5, 4, 3)), (3, 4, 9), "integer_conv"),
    "capped": (lambda x: ops.conv(ops.clip(x, -1, 1), matrix(5, 4, 3)), (3, 4, 9), "integer_conv"),
    "transposed": (lambda x: ops.conv_transpose(x, matrix(8, 3, 3)), (3, 8, 9), "integer_matmul"),
}


@MODES
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_model_is_quantised(dtype, mode, saved):
    dtype = as_dtype(dtype)

    def constant(*shape):
        return ops.constant(np.asarray(matrix(*shape).constant).astype(dtype))

    with Builder() as builder:
        ids = builder.input("ids", TensorType(INT64, (2, 7)))
        x = ops.relu(ops.conv(ops.gather(constant(2048, 32), ids, 0), constant(9, 7, 3)))
        builder.output("y", ops.matmul(x, constant(30, 5)))
    ids = np.arange(14).reshape(2, 7)
    model = ferrule.quantize(builder.graph, ids, mode=mode)
    names = set(op_names(saved(model)))
    assert {"integer_matmul", "integer_conv"} <= names
    assert names.isdisjoint({"matmul", "conv"})
    assert len(model.accuracy.layers) == 3
    result, expected = model(ids), ferrule.compile(builder.graph)(ids)
    assert result.dtype == dtype
    assert 1e-3 < error(result.astype(float), expected.astype(float)) < 0.03


@MODES
@pytest.mark.parametrize("layer", LAYERS)
def test_each_kind_of_layer_becomes_an_integer_op(layer, mode, saved):
    function, shape, op = LAYERS[layer]
    graph, x = build(function, ["b", *shape[1:]]), noise(*shape, seed=5)
    model = ferrule.quantize(graph, x, mode=mode)
    assert {"matmul", "conv", "dequantize", op} & set(op_names(saved(model))) == {op}
    measured = error(model(x), ferrule.compile(graph)(x))
    assert 1e-3 < measured < 0.015
    assert model.accuracy.outputs == {"y0": pytest.approx(measured, rel=1e-4)}
    assert list(model.accuracy.layers.values()) == [pytest.approx(measured, rel=1e-3)]
    assert model(x[:0]).shape[0] == 0


@pytest.mark.parametrize("layer", ["right", "left", "conv", "rectified"])
def test_a_dynamic_result_does_not_depend_on_the_rest_of_the_batch(layer):
    function, shape, _ = LAYERS[layer]
    model, x = ferrule.quantize(build(function, ["b", *shape[1:]])), noise(*shape)
    x[1] *= 1000
    x[2].flat[0] = np.nan
    np.testing.assert_array_equal(model(x)[:1], model(x[:1]))
    assert np.isnan(model(x)[2]).any()
    np.testing.assert_array_equal(
        model(x[:1] * 0), ferrule.compile(build(function, shape))(np.zeros_like(x))[:1]
    )


@pytest.mark.parametrize(("mode", "left"), [("dynamic", 1), ("static", 0)])
def test_a_depthwise_convolution_is_quantised_only_statically(mode, left, saved):
    def net(x):
        return ops.conv(ops.conv(x, matrix(4, 1, 3), groups=4), matrix(3, 4, 1))

    model = ferrule.quantize(build(net, ["b", 4, 9]), noise(2, 4, 9), mode=mode)
    assert op_names(saved(model)).count("conv") == left


@pytest.mark.parametrize(
    ("shape", "shrinks"), [((512, 128), True), ((511, 128), False), ((4096, 16), False)]
)
def test_a_large_table_shrinks_to_a_quarter(shape, shrinks, tmp_path):
    with Builder() as builder:
        ids = builder.input("ids", TensorType(INT64, (Symbol("n"),)))
        table = noise(*shape) * np.geomspace(1e-3, 1e3, shape[0], dtype=np.float32)[:, None]
        builder.output("rows", rows := ops.gather(ops.constant(table), ids))
        builder.output("y", ops.matmul(rows, matrix(shape[1], 2)))
    model = ferrule.quantize(builder.graph)
    model.save(tmp_path / "m.ferrule")
    assert ((tmp_path / "m.ferrule").stat().st_size < 0.28 * table.nbytes) == shrinks
    actual = ferrule.load(tmp_path / "m.ferrule").run({"ids": [0, 300, -1]})["rows"]
    assert max(map(error, actual, table[[0, 300, -1]])) <= 0.01 * shrinks


def test_shared_weights_stay_shared(saved):
    def net(x):
        weights = matrix(80, 80)
        return ops.matmul(ops.tanh(ops.matmul(x, weights)), weights)

    graph = saved(ferrule.quantize(build(net, ["n", 80])))
    assert len({node.inputs[1] for node in graph.body if node.op.name == "integer_matmul"}) == 1


@MODES
def test_dead_channels_and_weights_that_are_not_finite(mode):
    dead, broken = noise(5, 4), noise(5, 4)
    dead[:, 0], dead[:, 1], broken[0, 0] = 0, 1e-42, np.inf
    graph = build(lambda x: [ops.matmul(x, ops.constant(w)) for w in (dead, broken)], ["n", 5])
    model = ferrule.quantize(graph, ROWS, mode=mode)
    assert len(model.accuracy.layers) == 1
    assert model.accuracy.outputs["y0"] < 0.02
    assert model.accuracy.outputs["y1"] == 0


@MODES
def test_a_layer_in_a_loop(mode, saved):
    def net(x):
        weights = matrix(5, 5)
        return ops.for_loop(x.shape[0] // 16, [x], lambda _, y: [ops.matmul(y, weights)])[0]

    model = ferrule.quantize(build(net, ["n", 5]), ROWS, mode=mode)
    assert "integer_matmul" in op_names(saved(model))
    assert 0 < model.accuracy.outputs["y0"] < 0.03


def test_static_ranges_span_all_the_samples_and_clip_beyond_them():
    graph = build(lambda x: ops.matmul(x, ops.constant(np.eye(2), FLOAT32)), ["n", 2])
    samples = (np.float32([[0, end]]) for end in (-1, 4, np.inf, np.nan))
    model = ferrule.quantize(graph, samples, mode="static")
    np.testing.assert_allclose(model([[-7, 9], [0, 2]]), [[-1, 4], [0, 2]], rtol=1e-5)
    assert model(np.empty((0, 2))).shape == (0, 2)


@pytest.mark.parametrize("row", [[np.nan, 1, 1, 1, 1], [-1, -1, -1, -1, -1]])
def test_a_fixed_range_does_not_make_a_number_of_a_nan(row, saved):
    def net(x):
        first = ops.matmul(x, ops.constant(np.eye(5), FLOAT32))
        return ops.matmul(ops.relu(ops.matmul(ops.log(first), matrix(5, 4))), matrix(4, 3))

    model = ferrule.quantize(build(net, ["n", 5]), [abs(ROWS) + 1, ROWS], mode="static")
    assert np.isfinite(model(abs(ROWS) + 1)).all()
    assert op_names(saved(model)).count("reduce") == 2  # the last layer needs no check
    with pytest.raises(ferrule.InputError, match="a NaN reaches the layer"):
        model([[1] * 5, row])


def test_an_input_that_the_samples_leave_at_zero_is_measured_in_each_run():
    graph = build(lambda x: ops.matmul(x, matrix(5, 3)), ["n", 5])
    model = ferrule.quantize(graph, ROWS * 0, mode="static")
    assert error(model(ROWS), ferrule.compile(graph)(ROWS)) < 0.01


@pytest.mark.parametrize("draw", ["laplace", "exponential", "uniform"])
def test_no_other_range_errs_much_less_than_the_calibrated_one(draw):
    x = getattr(np.random.default_rng(0), draw)(size=200_000).astype(np.float32)

    def loss(low, high):
        step = (high - low) / 255
        return np.mean((np.rint(np.clip(x, low, high) / step) * step - x) ** 2)

    (histogram := Histogram()).add(x)
    others = [loss(min(x.min(), 0) * part, x.max() * part) for part in np.linspace(0.5, 1, 11)]
    assert loss(*histogram.best_range()) < 1.03 * min(others)


@pytest.mark.parametrize("is_output", [False, True])
def test_a_shortcut_reads_codes_unless_the_floats_are_needed(is_output, saved):
    def net(x):
        y = ops.relu(ops.conv(x, matrix(4, 4, 1)))
        return [ops.conv(y, matrix(4, 4, 1, seed=1)) + y, *[y] * is_output]

    model = ferrule.quantize(build(net, ["b", 4, 9]), noise(8, 4, 9), mode="static")
    assert ("dequantize" in op_names(saved(model))) != is_output
    assert model.accuracy.outputs["y0"] < 0.02


def named_chain(*names):
    """The second layer has to tell small numbers from a large one, which its weights ignore."""
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (Symbol("n"), 5)))
        for place, name in enumerate(names):
            weights = noise(5, 5, seed=place)
            if place == 1:
                x, weights[0] = x + ops.constant([99, 0, 0, 0, 0], FLOAT32), 0
            with builder.origins(Origin(name, "Dense")):
                x = ops.matmul(x, ops.constant(weights))
        builder.output("y", x)
    return builder.graph


@MODES
def test_a_layers_error_is_that_of_quantising_it_alone(mode):
    graph = named_chain("a", "b[0]", "c")
    whole = ferrule.quantize(graph, ROWS, mode=mode).accuracy
    assert next(iter(whole.layers)) == "b[0]"
    for name, cost in whole.layers.items():
        alone = ferrule.quantize(graph, ROWS, mode=mode, exclude=whole.layers.keys() - {name})
        assert error(alone(ROWS), ferrule.compile(graph)(ROWS)) == pytest.approx(cost, rel=1e-2)
    spared = ferrule.quantize(graph, ROWS, mode=mode, exclude=["b*"]).accuracy
    assert spared.layers.keys() == {"a", "c"}
    assert spared.outputs["y"] < whole.outputs["y"] / 3


def test_errors_of_outputs_that_are_not_floats():
    def net(x):
        y = ops.matmul(x, ops.constant(np.eye(2), FLOAT32))
        hidden = ops.where(x > 0.5, -np.inf, y)
        return [y > 0, ops.flat_nonzero(ops.reshape(y, [y.size]) > 0), hidden]

    model = ferrule.quantize(build(net, ["n", 2]), np.float32([[1, 1e-4], [0.25, 0.25]]))
    expected = {"y0": 0.25, "y1": math.inf, "y2": pytest.approx(1e-4 / 0.125**0.5, rel=1e-2)}
    assert model.accuracy.outputs == expected
    assert "25.00%  y0" in str(model.accuracy)


@pytest.mark.parametrize("in_loop", [False, True])
def test_random_numbers_are_not_counted_as_error(in_loop):
    def noisy(_, x):
        return [x + ops.random("normal", x.shape, x.dtype)]

    def net(x):
        (x,) = ops.for_loop(x.shape[0] // 32, [x], noisy) if in_loop else noisy(0, x)
        return ops.matmul(x, matrix(5, 3))

    model = ferrule.quantize(build(net, ["n", 5]), [ROWS, ROWS])
    assert max(*model.accuracy.outputs.values(), *model.accuracy.layers.values()) < 0.02
    assert error(model(ROWS), model(ROWS)) > 0.3


@pytest.mark.parametrize("inputs", [ROWS, (ROWS,), [ROWS], [(ROWS,)], [{"x": ROWS.tolist()}]])
def test_every_way_to_give_a_sample(inputs):
    expected = ferrule.quantize(perceptron(), {"x": ROWS}, mode="static").accuracy
    assert ferrule.quantize(perceptron(), inputs, mode="static").accuracy == expected


def test_the_result_is_a_model_like_any_other(tmp_path):
    graph = ferrule.import_model(perceptron())
    before = str(graph), ferrule.compile(graph)(ROWS)
    model = ferrule.quantize(graph)
    model.save(tmp_path / "m.ferrule")
    copy = pickle.loads(pickle.dumps(model))
    assert copy.accuracy == model.accuracy
    for other in (copy, ferrule.load(tmp_path / "m.ferrule")):
        assert (other.inputs, other.outputs) == (model.inputs, model.outputs)
        np.testing.assert_array_equal(other(ROWS), model(ROWS))
    assert str(graph) == before[0]
    np.testing.assert_array_equal(ferrule.compile(graph)(ROWS), before[1])
    with pytest.raises(ferrule.UnsupportedError, match="nothing to quantise"):
        ferrule.quantize(tmp_path / "m.ferrule")


def test_names_stay_text():
    assert str(ferrule.quantize(hostile()).accuracy).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "int4"}, "'dynamic', 'static' or 'weights'"),
        ({"mode": "static"}, "needs `inputs`"),
        ({"inputs": []}, "no sample"),
        ({"inputs": "in.npz"}, "a sample or a list"),
        ({"inputs": [{"x": ROWS}, {"z": ROWS}]}, "no input 'z'"),
        ({"inputs": ROWS.T}, "has shape"),
        ({"exclude": "first"}, "a list of names"),
        ({"exclude": [1]}, "must hold names"),
        ({"exclude": ["frist"]}, "no layer 'frist' to exclude; the nearest names are 'first'"),
        ({"exclude": ["*"]}, "leaves no layer"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.quantize(named_chain("first", "second"), **options)
