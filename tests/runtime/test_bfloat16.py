"""Products that round to bfloat16, and tensors and weights that are stored in 16 bits."""

import pickle

import numpy as np
import pytest

import ferrule
from ferrule import _native, ops
from ferrule.ir import as_dtype, evaluate
from ferrule.runtime.model import program_of
from ferrule.tools.kernels import weight_bytes
from runtime.methods import methods
from samples.sample import Sample, noise, small, spoiled

BFLOAT16 = as_dtype("bfloat16")
U = 2.0**-8
KERNELS = {"neon_bf16": "bf16_neon", "avx512_bf16": "bf16_avx512", "amx": "bf16_amx"}


@pytest.fixture(params=KERNELS)
def kernel(request, monkeypatch):
    if request.param not in _native.instruction_sets():
        pytest.skip(f"this CPU lacks {request.param}; see `nox -s emulated` and `aarch64`")
    monkeypatch.setenv("FERRULE_ISA", request.param)
    monkeypatch.setattr(_native, "schedulable_cores", lambda: 16)
    return KERNELS[request.param]


def exact(build, *operands):
    """`build` takes a function that makes constants, and then the operands."""

    def constant(array):
        return ops.constant(np.asarray(array, np.float64))

    wide = (x.astype(np.float64) for x in operands)
    with np.errstate(invalid="ignore"):
        return evaluate(*Sample("", lambda *x: build(constant, *x), *wide).graph())["y0"]


def rounded(build, *operands, method, free=True):
    """The result, which is the same on any number of threads, and the model."""
    graph, feeds = Sample("", lambda *x: build(ops.constant, *x), *operands).graph(free=free)
    models = [ferrule.compile(graph, precision="bfloat16", threads=count) for count in (1, 2, 7)]
    result, *others = (model.run(feeds)["y0"] for model in models)
    for other in others:
        np.testing.assert_array_equal(other, result)
    assert method in methods(models[0])
    return result, models[0]


def whole(*shape, seed=0):
    """Numbers whose products and sums are exact, so that any misplaced term shows."""
    return small(*shape, dtype="float32", low=-3, high=4, seed=seed)


def sparse(*shape, seed=0):
    """Filters with four terms each, whose results stay exact in bfloat16."""
    filters = np.zeros((shape[0], np.prod(shape[1:])), np.float32)
    generator = np.random.default_rng(seed)
    for row in filters:
        row[generator.choice(row.size, 4, replace=False)] = generator.choice([-1, 1], 4)
    return filters.reshape(shape)


def test_a_transposed_convolution_and_a_hard_swish_between_rounded_layers(kernel):
    def build(constant, x):
        y = ops.conv(x, constant(sparse(32, 32, 1, 1)))
        y = ops.relu(ops.conv_transpose(y, constant(sparse(32, 32, 1, 1, seed=1)))) + y
        y = ops.conv(y, constant(sparse(32, 32, 1, 1, seed=2)))
        return y * ops.clip(y + 3, 0, 6) / 4

    x = whole(2, 32, 9, 7).clip(-1, 1)
    np.testing.assert_array_equal(rounded(build, x, method=kernel)[0], exact(build, x))


def stored_types(model):
    calls = [call for segment in program_of(model).segments for call in segment.calls]
    return [call.results[-1].dtype for call in calls if call.kernel.name != "copy"]


@pytest.mark.parametrize("rows", [1, 2, 5, 7, 16, 17, 33, 251])
@pytest.mark.parametrize(
    ("depth", "columns"), [(8, 1), (9, 17), (31, 33), (64, 64), (97, 49), (1537, 65), (3201, 271)]
)
def test_every_tile_has_every_term(kernel, rows, depth, columns):
    a, b, bias = whole(rows, depth), whole(depth, columns, seed=1), whole(columns, seed=2)

    def build(constant, x):
        return ops.matmul(x, constant(b)) + constant(bias)

    np.testing.assert_array_equal(rounded(build, a, method=kernel)[0], exact(build, a))


def test_batches_have_their_own_weights(kernel):
    a, b = whole(3, 2, 19, 45), whole(3, 1, 45, 70, seed=1)

    def build(constant, x):
        return ops.matmul(x, constant(b))

    np.testing.assert_array_equal(rounded(build, a, method=kernel, free=False)[0], exact(build, a))


def test_each_output_is_within_two_roundings_of_its_own_terms(kernel):
    a = noise(67, 301) * np.exp2(small(67, 301, low=-20, high=20)).astype("f4")
    b = noise(301, 83, seed=1) * np.exp2(small(301, 83, low=-20, high=20)).astype("f4")
    result, _ = rounded(lambda constant, x: ops.matmul(x, constant(b)), a, method=kernel)
    a, b = a.astype(float), b.astype(float)
    errors = (result - a @ b) / (np.abs(a) @ np.abs(b))
    assert U / 8 < np.abs(errors).max() <= 2 * U


@pytest.mark.parametrize("depth", [33, 64])
def test_nan_and_infinity_reach_only_their_own_outputs(kernel, depth):
    odd_nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFF8000], np.uint32).view(np.float32)
    a = spoiled(whole(41, depth), np.inf, -np.inf, *odd_nans)
    b = spoiled(whole(depth, 50, seed=1), np.inf, -np.inf, *odd_nans)

    def build(constant, x):
        return ops.relu(ops.matmul(x, constant(b)))

    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(rounded(build, a, method=kernel)[0], exact(build, a))


@pytest.mark.parametrize(
    ("channels", "filters", "window", "options"),
    [
        (3, 20, (7, 7), {"strides": [2, 2], "padding": [(3, 3), (3, 3)]}),
        (17, 33, (3, 3), {"padding": [(1, 1), (0, 2)]}),
        (18, 70, (3, 2), {"dilations": [2, 3], "padding": [(2, 1), (1, 1)]}),
        (200, 40, (3, 3), {"strides": [1, 2]}),
        (26, 42, (3, 3), {"groups": 2}),
        (36, 210, (1, 1), {"groups": 3}),
    ],
)
@pytest.mark.parametrize("ending", ["nothing", "program", "residual"])
def test_convolutions_read_and_write_bfloat16(kernel, channels, filters, window, options, ending):
    x = whole(2, 9, 11, 13)
    first, last = sparse(max(channels, 12), 9, 1, 1), whole(12, filters, 1, 1, seed=2)
    weights = sparse(filters, channels // options.get("groups", 1), *window, seed=1)
    again = sparse(filters, filters, 1, 1, seed=3)

    def build(constant, x):
        x = ops.narrow(ops.conv(x, constant(first)), 1, 0, channels)
        y = ops.conv(x, constant(weights), **options)
        if ending == "program":
            y = abs(y - 1)
        if ending == "residual":
            y = ops.relu(ops.conv(y, constant(again)) + y)
        return ops.conv(y, constant(last))

    result, model = rounded(build, x, method=kernel, free=False)
    np.testing.assert_array_equal(result, exact(build, x))
    assert set(stored_types(model)[:-1]) == {BFLOAT16}


@pytest.mark.parametrize("reader", ["depthwise", "program", "apart", "pool", "output"])
def test_other_kernels_share_a_residual(kernel, reader):
    x, first, second = whole(2, 24, 9, 10), sparse(24, 24, 3, 3), sparse(24, 24, 1, 1, seed=1)
    each = whole(24, 1, 1, 1)

    def build(constant, x):
        y = ops.conv(x, constant(first))
        z = ops.conv(y, constant(second))
        if reader == "depthwise":
            return ops.conv(z, constant(each), groups=24) + y
        if reader == "pool":
            return ops.conv(
                ops.pool("max", z + y, [3, 2], padding=[(1, 1), (1, 0)]), constant(second)
            )
        if reader == "apart":
            return ops.transpose(z, [0, 1, 2, 3]) + ops.flip(y, [1])
        return abs(z) + y if reader == "program" else ops.concat([y, z + y], 1)

    np.testing.assert_array_equal(rounded(build, x, method=kernel, free=False)[0], exact(build, x))


@pytest.mark.parametrize("depth", [40, 1700])
def test_a_result_is_rounded_once(kernel, depth):
    a, b, bias = whole(37, depth), whole(depth, 300, seed=1), noise(300) * 64

    def build(constant, x):
        return ops.matmul(
            ops.matmul(x, constant(b)) + constant(bias), constant(np.eye(300, dtype="f4"))
        )

    result, model = rounded(build, a, method=kernel)
    assert stored_types(model)[0] == BFLOAT16
    np.testing.assert_array_equal(result, (a @ b + bias).astype(BFLOAT16).astype("f4"))


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "features"),
    [(9, 1, 8, 1), (13, 7, 9, 3), (17, 64, 32, 33), (70, 193, 63, 64), (333, 401, 64, 17)],
)
@pytest.mark.parametrize("scrambled", [False, True])
def test_attention_errs_by_its_roundings(kernel, queries, keys, depth, features, scrambled):
    q, k = (whole(2, rows, depth, seed=rows) for rows in (queries, keys))
    v, bias = noise(2, keys, features), noise(queries, keys)
    bias[:, 1::3] = -np.inf
    q[1, -1, 0] = np.nan

    def build(*operands):
        end = ops.positions([queries, 1], 0) + 1 if scrambled else None
        start = None if end is None else ops.minimum(end, keys) - 101
        return ops.attention(*operands, scale=0.05, start=start, end=end)

    graph, feeds = Sample("", build, q, k, v, bias).graph(scrambled=scrambled)
    model = ferrule.compile(graph, precision="bfloat16")
    result = model.run(feeds)["y0"]
    assert ("flash_attention" if kernel == "bf16_amx" else "flash_attention_bf16") in methods(model)
    expected, sizes = (exact(lambda _, *x: build(*x), q, k, x, bias) for x in (v, np.abs(v)))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(expected))
    assert np.nanmax(np.abs(result - expected) / sizes) <= 2 * U


def test_a_rounding_model_keeps_its_own_weights(kernel, tmp_path):
    ties = np.array([0x3F808000, 0x3F818000, 0xBF808000, 0x7F7FFFFF, 1], np.uint32).view("f4")
    a, b = noise(2, 5, 9, 8), spoiled(noise(70, 5, 3, 3), *ties, np.inf, np.nan)
    graph, feeds = Sample("", lambda x: ops.conv(x, ops.constant(b)), a).graph()
    model = ferrule.compile(graph, precision="bfloat16")
    result = model.run(feeds)["y0"]
    assert kernel in methods(model)
    model.save(tmp_path / "rounding.ferrule")
    ferrule.compile(graph).save(tmp_path / "plain.ferrule")
    assert (tmp_path / "rounding.ferrule").read_bytes() == (tmp_path / "plain.ferrule").read_bytes()
    loaded = ferrule.load(tmp_path / "plain.ferrule", precision="bfloat16")
    for twin in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.run(feeds)["y0"], result)


def test_without_the_option_nothing_is_rounded(kernel):
    graph, feeds = Sample(
        "", lambda x: ops.matmul(x, ops.constant(noise(64, 64))), noise(9, 64)
    ).graph()
    model = ferrule.compile(graph)
    model.run(feeds)
    assert kernel not in methods(model)


def test_a_bfloat16_model_rounds_by_default(kernel):
    a, b = whole(2, 21, 48).astype(BFLOAT16), whole(48, 48, seed=1).astype(BFLOAT16)

    def build(x):
        return ops.attention(ops.matmul(x, ops.constant(b)), x, x, scale=0.1)

    graph, feeds = Sample("", build, a).graph()
    model = ferrule.compile(graph)
    model.run(feeds)
    assert methods(model)[0] == kernel
    assert kernel == "bf16_amx" or methods(model)[1] == "flash_attention_bf16"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("image", "filters"),
    [((1, 1000), (1000, 128)), ((150, 801), (801, 256)), ((1, 128, 28, 28), (256, 128, 3, 3))],
)
@pytest.mark.usefixtures("isa")
def test_16_bit_weights_stay_so(dtype, image, filters, tmp_path):
    x, w = noise(*image, dtype=dtype), (noise(*filters, seed=1) / 16).astype(as_dtype(dtype))
    product = ops.matmul if len(image) == 2 else ops.conv
    graph, feeds = Sample("", lambda x: product(x, ops.constant(w)), x).graph()
    model = ferrule.compile(graph)
    result = model.run(feeds)["y0"]
    assert weight_bytes(program_of(model)) < 1.2 * w.nbytes
    assert len(image) == 2 or dtype == "bfloat16" or methods(model) == ["winograd"]
    expected = exact(lambda constant, x: product(x, constant(w)), x)
    rtol = 2.0**-11 if dtype == "float16" else U
    np.testing.assert_allclose(result.astype(float), expected, rtol=rtol, atol=1e-5)

    model.save(tmp_path / "model.ferrule")
    assert (tmp_path / "model.ferrule").stat().st_size < 1.1 * w.nbytes
    assert ferrule.load(tmp_path / "model.ferrule").run(feeds)["y0"].tobytes() == result.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.usefixtures("isa")
def test_casts_are_exact_for_every_half_and_round_to_even(dtype):
    halves = np.arange(2**16 + 3).astype(np.uint16).view(as_dtype(dtype))
    with np.errstate(invalid="ignore", over="ignore"):
        floats = halves.astype(np.float32)
        between = np.concatenate([floats, floats[1:] / 2 + floats[:-1] / 2, floats * 1.001])
        for x, target in ((halves, "float32"), (between, dtype)):
            graph, feeds = Sample("", lambda y, target=target: ops.cast(y, target), x).graph()
            result, expected = ferrule.compile(graph).run(feeds)["y0"], x.astype(as_dtype(target))
            np.testing.assert_array_equal(result.astype("f4"), expected.astype("f4"))
