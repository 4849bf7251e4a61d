"""Whatever an input holds, a run gives the right result or an error, and the model works after."""

import itertools

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import Kind, evaluate, finite_range, kind
from ferrule.ops.basic.elementwise import elementwise
from samples import SAMPLES
from samples.sample import Fixed, Sample, assert_close, noise, small, spoiled, weights

LOWEST, HIGHEST = -(2**63), 2**63 - 1

# Each is small or absurd. A size in between would be honoured, at length.
NUMBERS = [LOWEST, LOWEST + 1, -(2**62), -(2**48), -1, 0, 2, 2**44, 2**48, 2**62, HIGHEST]
FLOATS = [np.nan, np.inf, -np.inf, 1e15, -1e15, 3e38]


def outcome(model, feeds):
    """The results, or `None` for an error that blames the inputs."""
    try:
        return list(model.run(feeds).values())
    except ferrule.InputError:
        return None
    except ferrule.DeviceError as error:
        assert "not enough memory" in str(error)  # noqa: PT017
        return None


def bits_of(result):
    if isinstance(result, list):
        return list(map(bits_of, result))
    return result.tolist() if result.dtype.hasobject else (result.shape, result.tobytes())


def check(graph, feeds, trials, *, compares=True):
    model = ferrule.compile(graph)
    before = outcome(model, feeds)
    assert before is not None
    for trial in trials:
        results = outcome(model, feeds | trial)
        if results is None or not compares:
            continue
        try:
            expected = list(evaluate(graph, feeds | trial).values())
        except (MemoryError, OverflowError, ValueError):  # NumPy cannot go the long way round
            continue
        assert [x.shape for x in results] == [x.shape for x in expected], trial
        assert_close(*([x for x in side if x.size] for side in (results, expected)))
    assert list(map(bits_of, outcome(model, feeds))) == list(map(bits_of, before))


def extremes(dtype):
    if kind(dtype) is Kind.FLOAT:
        with np.errstate(over="ignore"):
            return np.array(FLOATS).astype(dtype)
    low, high = finite_range(dtype)
    return np.array(sorted({low, max(low, -1), 0, high}), object).astype(dtype)


def spoilings(feeds, kinds):
    """Each input of these kinds, with an extreme value in one place and then in all."""
    for name, array in feeds.items():
        if array.size and kind(array.dtype) in kinds:
            for value in extremes(array.dtype):
                yield {name: spoiled(array, value)}
                yield {name: np.full_like(array, value)}


def has_integers(sample):
    arrays = (x.array if isinstance(x, Fixed) else x for x in sample.operands)
    return any(kind(np.asarray(array).dtype) in Kind.INTEGER for array in arrays)


# A loop honours any count.
@pytest.mark.parametrize(
    "sample", [s for s in SAMPLES if has_integers(s) and not s.name.startswith("loop")], ids=str
)
def test_extreme_integers_in_every_sample(sample):
    graph, feeds = sample.graph(free=True)
    check(graph, feeds, spoilings(feeds, Kind.INTEGER), compares=False)


DIVISIONS_AND_SHIFTS = ("divide", "floor_divide", "mod", "fmod", "shift_left", "shift_right")


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint64"])
def test_division_and_shifts_at_the_ends_of_a_type(dtype):
    def build(a, b):
        return [elementwise(name, a, b) for name in DIVISIONS_AND_SHIFTS]

    def wrapped(number):
        return (number - low) % 2**bits + low

    (low, high), bits = finite_range(np.dtype(dtype)), 8 * np.dtype(dtype).itemsize
    values = [x for x in (low, low + 1, -1, 1, bits - 1, bits, high) if low <= x <= high and x]
    model = ferrule.compile(Sample("", build, *np.ones((2, 40), dtype)).graph()[0])
    for a, b in itertools.product(values, repeat=2):
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        distance = b if 0 <= b < bits else bits
        expected = [quotient, a // b, a % b, a - quotient * b, a << distance, a >> distance]
        results = model(np.full(40, a, dtype), np.full(40, b, dtype))
        assert [set(result.tolist()) for result in results] == [{wrapped(x)} for x in expected]
    with pytest.raises(ferrule.InputError, match="divided by zero"):
        model(np.ones(40, dtype), spoiled(np.ones(40, dtype), 0))


def image(x):
    return ops.reshape(x, [1, *x.shape])


def pads(mode):
    return lambda x, a, b: ops.pad(x, [0, a], [0, b], mode, 7)


def padded_conv(filters):
    return lambda x, a, b: ops.conv(
        image(x), weights(*filters), padding=([a], [b]), groups=2 // filters[1]
    )


BOXES, SCORES = noise(1, 5, 4), noise(1, 2, 5)

# Each takes a float32[2, 6] and sizes that are read from data. All are valid when those are 1.
READERS = {
    "adaptive-pool": lambda x, a: ops.adaptive_max_pool(image(x), [a]),
    "along-axis": lambda x, a: ops.along_axis(x, a, ops.softmax),
    "broadcast": lambda x, a, b: ops.broadcast_to(x, [a, b, 2, 6]),
    "conv": padded_conv((3, 2, 3)),
    "conv-depthwise": padded_conv((2, 1, 3)),
    "conv-transpose": lambda x, a, b: ops.conv_transpose(
        image(x), weights(2, 2, 3), strides=[2], crop=([a], [b])
    ),
    "fourier": lambda x, a: ops.fourier(ops.unsqueeze(x, [2]), 1, a),
    "group-norm": lambda x, a: ops.group_norm(image(x), a, epsilon=1e-5),
    "insert-axes": lambda x, a: ops.insert_axes(x, [a]),
    "narrow": lambda x, a, b, c: ops.narrow(x, 1, a, b, c) + 1,
    "one-hot": lambda x, a: ops.one_hot(ops.cast(x, "int64"), a),
    **{f"pad-{mode}": pads(mode) for mode in ("constant", "edge", "reflect", "symmetric", "wrap")},
    "patches": lambda x, a, b: ops.patches(image(x), [3], padding=([a], [b])),
    "pool": lambda x, a, b: ops.pool("max", image(x), [3], padding=([a], [b])),
    "random": lambda x, a, b: ops.random("uniform", [a, b], x.dtype) < 1,
    "reshape": lambda x, a, b: ops.reshape(x, [a, b, -1]),
    "roll": lambda x, a: ops.roll(x, a, 1),
    "slice": lambda x, a, b, c: ops.slice_axis(x, 1, a, b, c) + 1,
    "slice-product": lambda x, a: ops.einsum("ij,ik", *[ops.slice_axis(x, 0, None, None, a)] * 2),
    "split": lambda x, a, b: ops.split(x, [a, b, 6 - a - b], 1),
    "suppress": lambda x, a: ops.suppress(
        *map(ops.constant, (BOXES, SCORES)), a, ops.reduce("max", x), ops.reduce("min", x)
    ),
    "tally": lambda x, a: ops.tally(ops.cast(ops.flatten(x) * 0, "int64"), a),
    "tile": lambda x, a, b: ops.tile(x, [a, b]),
    "top-k": lambda x, a: ops.top_k(x, a, 1),
    "triangle": lambda x, a, b: ops.triangle(2, a, ops.from_dims(b)),
    "wrap-index": lambda x, a: ops.wrap_index(ops.cast(x * 0, "int64") - 1, a),
    **{
        f"resize-{mode}": lambda x, a, mode=mode: ops.resize(x, {1: a}, ops.Resampling(mode))
        for mode in ("nearest", "cubic")
    },
}


@pytest.mark.parametrize("name", READERS)
def test_extreme_sizes_read_from_data(name):
    def build(x, sizes):
        return reader(x, *ops.to_dims(sizes))

    reader = READERS[name]
    count = reader.__code__.co_argcount - 1 - len(reader.__defaults__ or ())
    graph, feeds = Sample("", build, noise(2, 6), np.ones(count, np.int64)).graph()
    trials = ({"x1": np.array(sizes)} for sizes in itertools.product(NUMBERS, repeat=count))
    check(graph, feeds, trials)


PICTURE, CORNERS, IMAGES = noise(2, 2, 5, 6), np.float32([[0, 1, 4, 3]]), np.int64([1])

COORDINATES = [
    *(
        Sample(
            f"grid-sample-{mode}-{padding}",
            lambda x, grid, how={"mode": mode, "padding": padding}: ops.grid_sample(x, grid, **how),
            PICTURE,
            noise(2, 2, 3, 2),
        )
        for mode, padding in [("nearest", "zeros"), ("linear", "border"), ("cubic", "reflection")]
    ),
    Sample("roi-align", lambda *xs: ops.roi_align(*xs, (2, 2)), PICTURE, CORNERS, IMAGES),
    Sample("roi-max-pool", lambda *xs: ops.roi_max_pool(*xs, (2, 2)), PICTURE, CORNERS, IMAGES),
    Sample("deform-conv", ops.deform_conv, PICTURE, noise(3, 2, 2, 2), noise(2, 8, 4, 5)),
    Sample("arange", ops.arange, *np.float32([0, 5, 2])),
    Sample("unique", ops.unique, small(9, dtype="float32")),
    Sample("suppress", lambda b, s, *xs: ops.suppress(b, s, 3, *xs), BOXES, SCORES, *noise(2)),
    Sample(
        "reverse-prefixes",
        lambda x, lengths: ops.reverse_prefixes(x, lengths, batch_axis=0, time_axis=1),
        noise(2, 4),
        np.int64([1, 3]),
    ),
    Sample(
        "recur",
        lambda x, h, lengths: ops.recur(ops.rnn_cell(weights(3, 3)), x, [h], lengths=lengths)[0],
        noise(4, 2, 3),
        noise(2, 3),
        np.int64([1, 3]),
    ),
    Sample("log-softmax", ops.log_softmax, noise(3, 21)),
    Sample("arg-max", lambda x: ops.arg_reduce("max", x, 0), noise(300)),
    Sample("solvers", lambda a, b: [*ops.solve(a, b), *ops.cholesky(a)], noise(3, 3), noise(3, 1)),
]


@pytest.mark.parametrize("sample", COORDINATES, ids=str)
def test_extreme_values_that_choose_places(sample):
    graph, feeds = sample.graph()
    check(graph, feeds, spoilings(feeds, Kind.FLOAT | Kind.INTEGER), compares=False)


@pytest.mark.parametrize("rows", [2**48 + 1, 2**60])
def test_an_empty_input_with_an_absurd_size(rows):
    graph, _ = Sample("", lambda x: ops.from_dims(x.shape) * 2, noise(1, 1)).graph(free=True)
    with pytest.raises(ferrule.InputError, match="no tensor can have the shape"):
        ferrule.compile(graph)(np.empty((rows, 0), np.float32))
