import itertools

import numpy as np
import pytest
from onnx.helper import make_node

import ferrule
from ferrule.ir import Symbol
from ferrule.testing import noise
from harness import (
    Const,
    check,
    check_model,
    make_model,
    parse_model,
    run_onnx_reference,
    run_ort,
    single_node,
)

X = noise(2, 3, 4)
both_ways = pytest.mark.parametrize("wrap", [np.asarray, Const], ids=["fed", "constant"])


@pytest.mark.parametrize(
    "attributes", [{}, {"start": 1}, {"end": -1}, {"start": -9, "end": 9}, {"start": 2, "end": 1}]
)
def test_shape(attributes):
    check("Shape", X, **attributes)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_size(shape):
    check("Size", noise(*shape))


@both_ways
@pytest.mark.parametrize(
    ("shape", "target", "allowzero"),
    [
        ((2, 3, 4), [4, 6], 0),
        ((2, 3, 4), [0, -1], 0),
        ((2, 3, 4), [-1, 0, 2, 1], 0),
        ((1, 1), [], 0),
        ((), [1, -1], 0),
        ((0, 3, 4), [0, 4, 3], 0),
        ((0, 3, 4), [-1, 6], 0),
        ((0, 3, 4), [3, 0, 7, 0], 1),
    ],
)
def test_reshape(shape, target, allowzero, wrap):
    check("Reshape", noise(*shape), wrap(np.int64(target)), allowzero=allowzero)


@both_ways
def test_a_copied_empty_size_leaves_the_rest_to_infer(wrap):
    check("Reshape", noise(0, 3, 4), wrap(np.int64([0, -1])), opset=7, oracle=[noise(0, 12)])


@both_ways
@pytest.mark.parametrize("target", [[5, 5], [-1, -1], [5, -1], [-2, -12], [2, 3, 4, 0]])
def test_an_impossible_reshape_is_an_error(target, wrap):
    model, feeds = single_node("Reshape", X, wrap(np.int64(target)))
    with pytest.raises(ferrule.ModelError if wrap is Const else ferrule.InputError):
        ferrule.compile(model).run(feeds)


def test_sizes_computed_from_shapes_stay_plain():
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "zero"], ["batch"]),
        make_node("Unsqueeze", ["batch", "front"], ["batches"]),
        make_node("Slice", ["shape", "one", "two"], ["lengths"]),
        make_node("Concat", ["batches", "lengths", "heads"], ["target"], axis=0),
        make_node("Reshape", ["x", "target"], ["split"]),
        make_node("Transpose", ["split"], ["y"], perm=[0, 2, 1, 3]),
    ]
    numbers = {"zero": 0, "front": [0], "one": [1], "two": [2], "heads": [-1, 2]}
    constants = {name: np.int64(number) for name, number in numbers.items()}
    model = make_model(nodes, {"x": noise(2, 5, 6)}, ["y"], constants)
    shapes = {"x": ("batch", "length", 6)}
    graph = ferrule.import_model(model, shapes=shapes)
    assert graph.outputs["y"].shape == (Symbol("batch"), 3, Symbol("length"), 2)
    assert [node.op.name for node in graph.body] == ["reshape", "transpose"]
    assert not graph.body.checks
    check_model(model, {"x": noise(2, 5, 6)}, free=shapes)


@pytest.mark.parametrize("order", [[2, 1, 0], [1, 0, 2], [0, 1, 3], [1, 0, 3]])
def test_a_computed_zero_gives_the_standards_shape_or_an_error(order):
    model = parse_model(
        f"""g (float[a, b, c] x) => (float[] y)
        <int64[3] order = {{{str(order)[1:-1]}}}, int64[1] rest = {{-1}}> {{
            sizes = Shape(x)
            choices = Concat<axis = 0>(sizes, rest)
            target = Gather(choices, order)
            y = Reshape(x, target)
        }}"""
    )
    compiled, refused = ferrule.compile(model), 0
    for shape in itertools.product([0, 2], [0, 3], [0, 4]):
        try:
            (expected,) = run_ort(model, {"x": noise(*shape)})
        except Exception:  # the standard gives this run no meaning
            continue
        try:
            assert compiled(noise(*shape)).shape == expected.shape
        except ferrule.InputError:
            assert 0 in shape
            refused += 1
    assert order[0] or not refused


@pytest.mark.parametrize("rows", [2, 3])
def test_a_size_computed_from_shapes_may_still_be_minus_one(rows):
    nodes = [
        make_node("Shape", ["x"], ["rows"], end=1),
        make_node("Equal", ["rows", "two"], ["flat"]),
        make_node("Where", ["flat", "rest", "rows"], ["first"]),
        make_node("Concat", ["first", "two", "two"], ["target"], axis=0),
        make_node("Reshape", ["x", "target"], ["y"]),
    ]
    feeds, constants = {"x": noise(rows, 4)}, {"two": np.int64([2]), "rest": np.int64([-1])}
    check_model(make_model(nodes, feeds, ["y"], constants), feeds)


def test_a_length_that_is_computed_twice_does_not_grow_from_layer_to_layer():
    """As in wav2vec2: once by a convolution, and once by the exporter, whose `Div` truncates."""
    nodes = [
        make_node("Shape", ["x"], ["samples"], start=2),
        make_node("Sub", ["samples", "five"], ["rest"]),
        make_node("Div", ["rest", "two"], ["strides"]),
        make_node("Add", ["strides", "one"], ["length"]),
        make_node("Concat", ["one", "length", "any", "two"], ["split"], axis=0),
        make_node("Concat", ["one", "length", "any"], ["joined"], axis=0),
        make_node("Conv", ["x", "w"], ["features"], strides=[2]),
        make_node("Transpose", ["features"], ["h0"], perm=[0, 2, 1]),
    ]
    for i in range(24):
        nodes += [
            make_node("Reshape", [f"h{i}", "split"], [f"heads{i}"], allowzero=1),
            make_node("Shape", [f"heads{i}"], [f"shape{i}"]),
            make_node("Reshape", [f"heads{i}", f"shape{i}"], [f"same{i}"]),
            make_node("Reshape", [f"same{i}", "joined"], [f"back{i}"]),
            make_node("Max", [f"h{i}", f"back{i}"], [f"h{i + 1}"]),
        ]
    numbers = {"one": 1, "two": 2, "five": 5, "any": -1}
    constants = {name: np.int64([n]) for name, n in numbers.items()} | {"w": noise(6, 1, 5)}
    feeds = {"x": noise(1, 1, 23)}
    check_model(make_model(nodes, feeds, ["h24"], constants), feeds, free={"x": (1, 1, "samples")})


@pytest.mark.parametrize("axis", [-3, -1, 0, 1, 3])
def test_flatten(axis):
    check("Flatten", X, axis=axis)
    check("Flatten", noise(2, 0, 3), axis=axis)


@both_ways
@pytest.mark.parametrize("axes", [[0], [-1], [4, 0], [-3, 0, 4]])
def test_squeeze_and_unsqueeze(axes, wrap):
    x = noise(1, 3, 1, 2, 1)
    check("Squeeze", x, wrap(np.int64(axes)))
    check("Unsqueeze", x.squeeze(tuple(axes)), wrap(np.int64(axes)))


@pytest.mark.parametrize(("opset", "axes"), [(7, [0, 2]), (11, [-1, 0])])
def test_axes_as_attributes(opset, axes):
    check("Squeeze", noise(1, 3, 1), axes=axes, opset=opset)
    check("Unsqueeze", noise(3), axes=axes, opset=opset)


@pytest.mark.parametrize("opset", [11, 13])
def test_squeeze_without_axes_removes_a_free_size_that_is_one(opset):
    free = {"in0": ("n", 1, 3)}
    check("Squeeze", noise(2, 1, 3), opset=opset, free=free)
    model = ferrule.compile(single_node("Squeeze", noise(2, 1, 3), opset=opset)[0], shapes=free)
    assert model(noise(1, 1, 3)).shape == (3,)


@both_ways
@pytest.mark.parametrize(
    ("axes", "message"), [([1], "cannot squeeze"), ([3], "out of range"), ([0, -3], "repeat")]
)
def test_bad_axes_are_errors(axes, message, wrap):
    model, feeds = single_node("Squeeze", noise(1, 3, 1), wrap(np.int64(axes)))
    with pytest.raises(ferrule.ModelError if wrap is Const else ferrule.InputError, match=message):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize("attributes", [{}, {"perm": [1, 2, 0]}])
def test_transpose(attributes):
    check("Transpose", X, **attributes)


@both_ways
@pytest.mark.parametrize("target", [[], [1], [4], [2, 1, 5], [3, 0]])
def test_expand(target, wrap):
    check("Expand", noise(3, 1), wrap(np.int64(target)))


@both_ways
@pytest.mark.parametrize("repeats", [[1, 1, 1], [2, 1, 3], [1, 0, 2]])
def test_tile(repeats, wrap):
    check("Tile", X, wrap(np.int64(repeats)))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space(mode):
    check("DepthToSpace", noise(2, 18, 4, 5), blocksize=3, mode=mode)
    options = {"blocksize": 3, "mode": mode, "opset": 28, "oracle": run_onnx_reference}
    check("SpaceToDepth", noise(2, 5, 6, 12), **options)


@pytest.mark.parametrize("op_type", ["DepthToSpace", "SpaceToDepth"])
def test_blocks_before_they_had_modes(op_type):
    check(op_type, noise(1, 8, 6, 4), blocksize=2, opset=7)
    model, _ = single_node(op_type, noise(1, 8, 6, 4), blocksize=3)
    with pytest.raises(ferrule.ModelError, match="blocks of 3"):
        ferrule.import_model(model)
