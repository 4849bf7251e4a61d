"""The integer kernels against the references, bit for bit, under each way to multiply bytes."""

import functools
import itertools
import pickle

import numpy as np
import pytest

import ferrule
from ferrule import _native, ops
from ferrule.ir import evaluate
from ferrule.targets.cpu import machine
from ferrule.tools.kernels import kernels_of
from runtime.methods import methods
from samples.sample import Sample, noise

TYPES = list(itertools.product(["uint8", "int8"], repeat=2))


@pytest.fixture(autouse=True, params=_native.instruction_sets())
def integer_set(request, monkeypatch):
    monkeypatch.setenv("FERRULE_ISA", request.param)
    monkeypatch.setattr(_native, "schedulable_cores", lambda: 64)
    if machine.loader().microkernel("uint8") != f"int8_{request.param}":
        pytest.skip("the system does not allow it, or it cannot be emulated")


def check(build, *operands, kernels=None, threads=(1, 3), **form):
    graph, feeds = Sample("", build, *operands).graph(**form)
    expected = evaluate(graph, feeds)
    for count in threads:
        model = ferrule.compile(graph, threads=count)
        for name, result in model.run(feeds).items():
            np.testing.assert_array_equal(result, expected[name], name, strict=True)
    if kernels is not None:
        assert [kernel.site.label for kernel in kernels_of(model._program)] == kernels
    return model


def known(*shape, dtype="int8", seed=1):
    return ops.constant(noise(*shape, dtype=dtype, seed=seed))


def requantized(sums, axis, dtype="uint8"):
    """With a scale that spreads the results over the codes, and past both their ends."""
    shape = (sums.shape[axis], *[1] * (sums.rank - 1 - axis))
    real = ops.cast(sums, "float32") * ops.constant(noise(*shape) / np.float32(700))
    return ops.quantize(real + known(*shape, dtype="float32"), 1, known(dtype=dtype), dtype)


@pytest.mark.parametrize(("left", "right"), TYPES)
def test_products_with_every_kind_of_zero_point(left, right):
    def build(a, b, a_zero, b_zero):
        weights = known(70, 83, dtype=right)
        return [
            ops.integer_matmul(a, weights),
            ops.integer_matmul(a, weights, known(dtype=left), known(dtype=right, seed=2)),
            ops.integer_matmul(a, weights, a_zero),
            ops.integer_matmul(a, b, a_zero, b_zero),
            ops.integer_matmul(a, b, known(2, 1, 1, dtype=left), known(83, dtype=right)),
            ops.integer_matmul(known(9, 70, dtype=left), b),
        ]

    shapes = [(2, 37, 70), (2, 70, 83), (2, 37, 1), (2, 1, 83)]
    operands = [noise(*shape, dtype=[left, right][i % 2]) for i, shape in enumerate(shapes)]
    check(build, *operands, threads=[1])
    check(build, *operands, threads=[3], scrambled=True)


@pytest.mark.parametrize("rows", [1, 37, 300])
@pytest.mark.parametrize("depth", [8, 72, 1032])
def test_small_bytes_are_summed_exactly_with_a_few_heavy_runs_among_them(rows, depth):
    """Four terms of the extreme weights just fit in 16 bits if their bytes add up to 256."""
    a = noise(rows, depth, dtype="uint8") // 8
    runs = a.reshape(-1, 8)
    runs[::3], runs[5::29], runs[6::31] = 64, [64] * 7 + [65], [65] + [64] * 7
    runs[7::37], runs[8::41] = 255, [255, 0, 0, 1, 0, 1, 255, 0]
    b = noise(depth, 83, dtype="int8", seed=1)
    b[:, 0], b[:, 1] = -128, 127

    def build(a):
        zeros = known(dtype="uint8"), known(83, seed=2)
        return [ops.integer_matmul(a, ops.constant(b), *given) for given in ((), zeros)]

    check(build, a)


@pytest.mark.parametrize("depth", [147, 1028])
@pytest.mark.parametrize("usual", [0, 15, 16, 31, 32, 63, 64, 127])
@pytest.mark.parametrize("ends", [(-128, 127), (-64, 64)], ids=str)
def test_runs_of_every_length_are_exact_at_their_limit_and_just_beyond(ends, usual, depth):
    """Every run of the length that suits `usual` is about as heavy as it may be."""
    rng = np.random.default_rng(usual)
    a = np.full((75, depth), usual, "uint8")
    odd = rng.random(a.shape) < 0.004
    a[odd] = rng.choice([usual + 1, 128, 129, 254, 255], odd.sum())
    a[7, 8:48], a[60:, 40:42] = 255, 255
    b = noise(depth, 520, dtype="int8", seed=1).clip(*ends)
    b[:, 0], b[:, 1] = ends
    check(lambda a: ops.integer_matmul(a, ops.constant(b)), a, threads=[1])


@pytest.mark.parametrize("depth", [33, 147, 1028])
@pytest.mark.parametrize(("middle", "spread"), [(14, 1), (128, 0), (128, 4), (150, 12), (253, 1)])
@pytest.mark.parametrize("ends", [(-128, 127), (-64, 64)], ids=str)
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_bytes_around_any_level_are_exact_with_outliers_on_both_sides(
    dtype, ends, middle, spread, depth
):
    rng = np.random.default_rng(middle)
    a = rng.normal(middle, spread, (75, depth)).clip(0, 255)
    a[:, 5], a[9, -4:], a[11, -4:], a[60:, 20:22] = 0, 0, 255, 255
    a = (a.astype(int) + np.iinfo(dtype).min).astype(dtype)
    b = noise(depth, 520, dtype="int8", seed=1).clip(*ends)
    b[:, 0], b[:, 1] = ends

    def build(a):
        zeros = [
            (),
            (known(dtype=dtype),),
            (known(75, 1, dtype=dtype), known(520, dtype="int8", seed=2)),
        ]
        return [ops.integer_matmul(a, ops.constant(b), *given) for given in zeros]

    check(build, a, threads=[1, 3])


@pytest.mark.parametrize("light_row", range(8))
def test_heavy_rows_are_exact_whichever_row_is_sampled(light_row):
    a = np.full((8, 256), 255, "uint8")
    a[light_row] = 1
    check(lambda a: ops.integer_matmul(a, ops.constant(np.full((256, 64), -128, "int8"))), a)


def test_products_of_every_awkward_size():
    graph, _ = Sample("", ops.integer_matmul, *[np.zeros((1, 1), "int8")] * 2).graph(free=True)
    model = ferrule.compile(graph, threads=3)
    edges = itertools.product([0, 1, 2, 5, 16, 17, 33], [0, 1, 3, 64, 65], [1, 15, 33, 64, 129])
    for rows, depth, columns in [*edges, (300, 130, 70), (3, 700, 900), (70, 9000, 70)]:
        a, b = noise(rows, depth, dtype="int8"), noise(depth, columns, dtype="int8", seed=1)
        np.testing.assert_array_equal(model(a, b), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize(("left", "right"), TYPES)
def test_extreme_codes_never_saturate(left, right):
    """Within 64 of the middle, weights take the multiplication that would saturate beyond that."""
    ends, middle = np.iinfo(left), 128 * (right == "uint8")
    a = np.repeat(np.array([[ends.min], [ends.max]], left), 132, 1)

    def build(x):
        for low, high in [(-128, 127), (-64, 64), (-65, 64), (-64, 65)]:
            weights = ops.constant(np.tile(np.array([low, high]) + middle, (132, 1)).astype(right))
            yield ops.integer_matmul(x, weights)
            yield ops.integer_matmul(
                x, weights, ops.constant(ends.max, left), ops.constant(middle - 128, right)
            )

    check(lambda x: list(build(x)), a, threads=[1])


def test_sums_wrap_around():
    a, b = np.full((2, 70_000), 255, "uint8"), np.full((70_000, 1), -128, "int8")
    check(lambda x: ops.integer_matmul(x, ops.constant(b)), a, threads=[1])


# The image, the weights, and the options.
WINDOWS = [
    ((2, 3, 19, 23), (20, 3, 7, 7), {"strides": [2, 2], "padding": ([3, 3], [3, 3])}),
    ((1, 70, 9, 11), (67, 70, 3, 3), {"padding": "same_upper"}),
    ((2, 64, 7, 5), (130, 64, 1, 1), {}),
    ((1, 17, 8, 8), (5, 17, 1, 1), {"strides": [2, 3]}),
    ((1, 6, 7, 2), (9, 2, 2, 5), {"groups": 3, "dilations": [2, 3], "padding": ([4, 15], [1, 2])}),
    ((2, 5, 50), (10, 1, 4), {"groups": 5, "strides": [3], "padding": ([5], [6])}),
    ((1, 4, 3, 4, 5), (6, 4, 2, 3, 2), {"padding": ([1, 0, 1], [0, 2, 1])}),
    ((2, 37, 12, 13), (37, 1, 3, 3), {"groups": 37, "padding": "same_lower"}),
    ((1, 3, 9, 30), (3, 1, 5, 5), {"groups": 3, "strides": [2, 2], "dilations": [1, 2]}),
    ((1, 144, 40), (144, 1, 7), {"groups": 144, "padding": ([3], [3])}),
]


def assert_by_tiles_without_dot_products(model):
    has_none = machine.loader().microkernel("uint8") in ("int8_avx2", "int8_avx512")
    assert (set(methods(model)) == {"integer_winograd"}) == has_none


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize(
    ("image", "filters", "padding"),
    [((2, 33, 15, 17), 70, ([1, 1], [1, 1])), ((1, 49, 6, 75), 32, ([0, 3], [0, 0])),
     ((3, 64, 24, 2), 41, ([2, 4], [0, 0]))],
    ids=str,
)  # fmt: skip
def test_convolutions_by_tiles(image, filters, padding, left, right):
    def build(x, zero):
        middle = ops.constant(128 * (right == "uint8"), right)
        weights = known(filters, image[1], 3, 3, dtype=right)
        small = ops.constant(noise(filters, image[1], 3, 3, dtype="int8") // 2)
        sums = ops.integer_conv(x, weights, zero, middle, padding=padding)
        return sums, requantized(ops.integer_conv(x, small, zero, padding=padding), 1, left)

    model = check(build, noise(*image, dtype=left), noise(dtype=left, seed=3))
    assert_by_tiles_without_dot_products(model)


@pytest.mark.parametrize("zero", [0, 255])
def test_tiles_take_the_greatest_sums(zero):
    def build(x):
        weights = np.full((32, 1024, 3, 3), -128, np.int8)
        weights[1::2] = 127
        return ops.integer_conv(x, ops.constant(weights), ops.constant(zero, "uint8"))

    x = np.full((1, 1024, 12, 12), 255 - zero, np.uint8)
    assert_by_tiles_without_dot_products(check(build, x, threads=[2]))


@pytest.mark.parametrize("index", range(len(WINDOWS)))
def test_convolutions(index):
    (image, window, options), (left, right) = WINDOWS[index], TYPES[index % len(TYPES)]

    def build(x, zero, fed):
        conv = functools.partial(ops.integer_conv, x, **options)
        weights, zeros = known(*window, dtype=right), known(window[0], dtype=right)
        return [
            conv(weights, zero, zeros),
            conv(fed, zero),
            requantized(conv(weights, known(dtype=left)), 1, right),
        ]

    operands = noise(*image, dtype=left), noise(dtype=left, seed=3), noise(*window, dtype=right)
    check(build, *operands)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_pooling(dtype):
    def build(x):
        for channels in (1, 5, 21, 70):
            part = ops.narrow(x, 1, 0, channels)
            yield ops.pool("max", part, [3, 3], strides=[2, 2], padding=([1, 1], [1, 1]))
            yield ops.pool("max", part, [2, 2], dilations=[2, 3], padding=([3, 0], [0, 4]))

    check(lambda x: list(build(x)), noise(2, 70, 9, 11, dtype=dtype), threads=[3])


def test_a_residual_block_is_one_kernel_for_each_convolution():
    def real(codes, seed):
        centered = ops.cast(codes, "int32") - ops.cast(known(dtype="uint8", seed=seed), "int32")
        return ops.cast(centered, "float32") * (0.37 * seed)

    def build(pixels):
        x = ops.transpose(pixels, [0, 3, 1, 2])
        first, second = (
            requantized(ops.integer_conv(x, known(83, 24, 1, 1, seed=seed)), 1) for seed in (1, 2)
        )
        total = ops.relu(real(first, 1) + real(second, 2))
        codes = ops.quantize(total, 0.61, known(dtype="int8"), "int8")
        return ops.transpose(codes, [0, 2, 3, 1])

    model = check(build, noise(2, 7, 9, 24, dtype="uint8"), kernels=["integer_conv"] * 2)
    calls = [step.calls for step in model._program.schedule.steps]
    assert [call.results[0].dtype.name for call in calls[0]] == ["uint8", "int8"]


def test_packed_codes_come_back_for_pickling():
    def build(x):
        image = ops.reshape(x, [1, 14, 5, 5])
        return [
            ops.integer_matmul(x, known(2, 70, 67, dtype="uint8")),
            ops.integer_conv(image, known(38, 7, 3, 2), groups=2),
        ]

    x = noise(5, 70, dtype="uint8")
    model = check(build, x, threads=[1])
    np.testing.assert_equal(pickle.loads(pickle.dumps(model))(x), model(x))
