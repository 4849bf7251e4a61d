import numpy as np

from ferrule import ops
from samples.sample import Fixed, Sample, noise, small, spoiled

REDUCTIONS = ("sum", "prod", "min", "max")
AXES = ([0], [1], [2], [0, 2], [1, 2], None)


def _reduce(reductions):
    return lambda x: [ops.reduce(reduction, x, axes) for reduction in reductions for axes in AXES]


def _scans(x):
    results = [
        ops.arg_reduce(reduction, x, axis) for reduction in ("min", "max") for axis in range(x.rank)
    ]
    return results + [
        ops.cumulative(reduction, x, axis) for reduction in ("min", "max") for axis in range(x.rank)
    ]


def _sorts(x):
    return [
        result
        for axis in range(x.rank)
        for k in (0, 2, x.shape[axis])
        for largest in (True, False)
        for result in ops.top_k(x, k, axis, largest=largest)
    ]


def _softmaxes(x):
    return [
        function(x, axis) for function in (ops.softmax, ops.log_softmax) for axis in range(x.rank)
    ]


def _norms(x, scale, bias):
    return [ops.layer_norm(x, scale, bias, epsilon=1e-3, center=center) for center in (True, False)]


def _boxes():
    corners = np.abs(noise(2, 40, 4))
    scores = small(2, 3, 40, dtype="float32", low=0, high=9)
    return Fixed(corners), spoiled(scores, np.nan), np.float32(0.3), np.float32(1)


def samples():
    for shape in [(3, 4, 5), (2, 131, 3), (3, 2, 261), (1, 1, 5003), (2, 0, 3)]:
        yield Sample(f"reduce-{shape}", _reduce(["sum", "min", "max"]), noise(*shape), atol=1e-4)
    yield Sample(
        "reduce-nan", _reduce(REDUCTIONS), spoiled(noise(3, 4, 11), np.nan, np.inf, -np.inf)
    )
    for dtype in ("float64", "float16", "int8", "int64", "uint32"):
        yield Sample(f"reduce-{dtype}", _reduce(REDUCTIONS), noise(3, 2, 4, dtype=dtype))
    for shape in [(3, 2, 2), (2, 0, 2)]:
        yield Sample(f"reduce-bool-{shape}", _reduce(["min", "max"]), noise(*shape, dtype="bool"))
    yield Sample(
        "mean",
        lambda x, y: [ops.mean(x, [1]), ops.mean(y, [0])],
        noise(3, 70),
        noise(5, 3, dtype="int8"),
    )
    yield Sample(
        "cumulative",
        lambda x, y: [ops.cumulative(r, z, 1) for r in ("sum", "prod") for z in (x, y)],
        noise(2, 9, 300),
        noise(3, 8, dtype="int32"),
    )
    ties = spoiled(small(3, 40, 4, dtype="float32"), np.nan, np.nan, np.inf, -np.inf, -0.0)
    for x in (
        ties,
        ties.astype(np.float16),
        noise(5, 6, dtype="uint64"),
        small(5, 6, dtype="int8"),
        noise(4, 3, dtype="bool"),
    ):
        yield Sample(f"scan-{x.dtype}", _scans, x)
        yield Sample(f"top-k-{x.dtype}", _sorts, x)
    yield Sample(
        "top-k-at-run-time", lambda x, k: ops.top_k(x, ops.to_dim(k)), noise(3, 50), np.int32(7)
    )

    for shape in [(1,), (3, 7, 2), (5, 131), (2, 0)]:
        yield Sample(f"softmax-{shape}", _softmaxes, noise(*shape) * 20)
    rows = np.array(
        [[0, -np.inf, 3], [-np.inf] * 3, [np.nan, 1, 2], [np.inf, 0, 1], [3e38, 3e38, 0]],
        np.float32,
    )
    for dtype in ("float32", "float64"):
        yield Sample(f"softmax-special-{dtype}", _softmaxes, rows.astype(dtype))
        yield Sample(
            f"log-softmax-small-{dtype}", ops.log_softmax, np.array([0, -18, -19], dtype), atol=0
        )
    yield Sample("softmax-float16", _softmaxes, noise(4, 9, dtype="float16"))
    for shape in [(1, 1), (3, 7), (2, 3, 67), (70, 384), (0, 5)]:
        yield Sample(
            f"layer-norm-{shape}",
            _norms,
            noise(*shape),
            noise(shape[-1], seed=1),
            noise(shape[-1], seed=2),
        )
    yield Sample(
        "layer-norm-large-mean",
        _norms,
        small(3, 64, dtype="float32") + 4096,
        noise(64),
        noise(64, seed=1),
    )
    yield Sample(
        "layer-norm-nan", _norms, spoiled(noise(4, 9), np.nan, np.inf), noise(9), noise(9, seed=1)
    )
    for dtype in ("float64", "bfloat16"):
        yield Sample(
            f"layer-norm-{dtype}",
            _norms,
            *(noise(*shape, dtype=dtype, seed=i) for i, shape in enumerate([(3, 9), (9,), (9,)])),
        )
    for limit in (0, 3, 50):
        yield Sample(
            f"suppress-{limit}",
            lambda boxes, scores, *rest, limit=limit: ops.suppress(boxes, scores, limit, *rest),
            *_boxes(),
        )
