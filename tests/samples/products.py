import functools

import numpy as np

from ferrule import ops
from ferrule.ops.nn.rotary import Rotary
from samples.sample import Sample, noise, small, spoiled, weights

# Around every tile height and panel width, and deep enough for several passes.
SIZES = [
    (1, 1, 1),
    (1, 300, 97),
    (5, 7, 3),
    (7, 33, 17),
    (13, 16, 48),
    (50, 31, 49),
    (9, 1700, 25),
    (407, 20, 9),
    (17, 40, 1031),
    (4, 0, 5),
    (0, 3, 4),
]
BATCHES = [((3,), ()), ((), (3,)), ((2, 1), (1, 3)), ((2, 3), (2, 1)), ((2, 3), (3,))]

EPILOGUES = {
    "bias": lambda y, bias, other: bias + y,
    "residual-relu": lambda y, bias, other: ops.relu(y + bias + other),
    "clip": lambda y, bias, other: ops.clip(y, -0.5, 0.25),
    "crossed-clip": lambda y, bias, other: ops.maximum(ops.minimum(y, -0.5), 0.25),
    "leaky": lambda y, bias, other: ops.minimum(ops.leaky_relu(y + bias + other, -0.3), 1),
    "gelu": lambda y, bias, other: ops.gelu(y + bias),
    "gated": lambda y, bias, other: (y + bias) * ops.sigmoid(y + bias) * other,
    "twice": lambda y, bias, other: y + y,
    "read-outside": lambda y, bias, other: [ops.relu(y + bias), y],
    "compared": lambda y, bias, other: ops.cast(y + bias > 1e3, "float32") + (y - other),
    "to-integers": lambda y, bias, other: ops.cast(y * 0 + 3, "int32"),
}


def _matrix(depth, columns):
    return ops.transpose(weights(columns, depth), [1, 0])


def _every_tile(x):
    return [
        ops.matmul(ops.narrow(x, 0, 0, rows), _matrix(5, columns))
        for rows in range(1, 10)
        for columns in (3, 4, 8, 12, 15, 16, 29, 32, 47, 48)
    ]


def _attention(scale=0.3, **options):
    return lambda *operands: ops.attention(*operands, scale=scale, **options)


def _attention_with(names, **options):
    return lambda query, key, value, *optional: ops.attention(
        query, key, value, scale=0.3, **dict(zip(names, optional, strict=True)), **options
    )


def _hiding_samples():
    for queries in (2, 9):
        operands = noise(2, 4, queries, 5), noise(2, 2, 11, 5), noise(2, 2, 11, 3)
        at = np.arange(queries, dtype=np.int64).reshape(-1, 1)
        given = {
            "bias": noise(4, 1, 11),
            "mask": noise(2, 1, 1, 11) > -0.5,
            "start": at - 2,
            "end": at + 3,
            "sink": noise(4, 1, 1),
        }
        for names, options in [
            (["end"], {}),
            (list(given), {"softcap": 0.7, "fill": -3.0}),
            (["mask", "start"], {"hiding": "replace", "fill": -2.0}),
        ]:
            yield Sample(
                f"attention-{queries}-{'-'.join(names)}",
                _attention_with(names, grouped=True, **options),
                *operands,
                *(given[name] for name in names),
            )


def _rotary_samples():
    for pairs, interleaved, doubled in [(19, 0, 0), (19, 1, 1), (3, 0, 1), (3, 1, 0)]:
        op, columns = Rotary(pairs, bool(interleaved), bool(doubled)), pairs * (1 + doubled)
        yield Sample(
            f"rotary-{pairs}-{interleaved}-{doubled}",
            functools.partial(ops.apply, op),
            noise(2, 3, 38),
            noise(3, columns),
            noise(2, 1, columns),
        )


def _merged_heads(x):
    heads = ops.transpose(ops.reshape(x, [*x.shape[:2], 3, 8]), [0, 2, 1, 3])
    return ops.reshape(
        ops.transpose(ops.attention(heads, heads, heads, scale=0.4), [0, 2, 1, 3]), x.shape
    )


def samples():
    for m, k, n in SIZES:
        yield Sample(
            f"matmul-{m}x{k}x{n}", ops.matmul, noise(m, k), noise(k, n) / np.float32(k**0.5 + 1)
        )
        yield Sample(
            f"matmul-weights-{m}x{k}x{n}",
            lambda x, k=k, n=n: ops.relu(ops.matmul(x, _matrix(k, n)) + weights(n)),
            noise(m, k),
        )
    yield Sample("matmul-tiles", _every_tile, noise(9, 5))
    for left, right in BATCHES:
        yield Sample(
            f"matmul-{left}-{right}",
            lambda a, b, c: ops.tanh(ops.matmul(a, b) * c),
            noise(*left, 7, 5),
            noise(*right, 5, 19),
            noise(7, 1),
        )
    yield Sample(
        "matmul-vectors",
        lambda a, b: [ops.matmul(a, a), ops.matmul(a, b)],
        noise(6),
        noise(2, 6, 3),
    )
    yield Sample(
        "matmul-nan",
        lambda a, b: ops.relu(ops.matmul(a, b)),
        spoiled(noise(8, 5), np.nan, np.inf),
        spoiled(noise(5, 20), -np.inf),
    )
    for dtype in ("float64", "float16", "int32", "int64", "uint8"):
        make = small if dtype == "float16" else noise
        yield Sample(
            f"matmul-{dtype}", ops.matmul, make(2, 5, 9, dtype=dtype), make(9, 11, dtype=dtype)
        )
    for name, epilogue in EPILOGUES.items():
        for depth in (21, 1100):

            def build(x, bias, other, epilogue=epilogue, depth=depth):
                return epilogue(ops.matmul(x, _matrix(depth, 53)), bias, other)

            yield Sample(
                f"epilogue-{name}-{depth}", build, noise(2, 11, depth), noise(53), noise(2, 11, 53)
            )

    for queries, keys, depth, features in [
        (1, 1, 1, 1),
        (7, 19, 5, 3),
        (101, 67, 32, 49),
        (3, 0, 4, 4),
        (0, 3, 4, 4),
        (4, 5, 0, 2),
    ]:
        operands = (
            noise(2, 3, queries, depth),
            noise(2, 3, keys, depth, seed=1),
            noise(2, 3, keys, features, seed=2),
        )
        yield Sample(f"attention-{queries}x{keys}x{depth}x{features}", _attention(), *operands)
    query, key, value = noise(2, 2, 3, 9, 8), noise(2, 2, 1, 21, 8), noise(2, 2, 1, 21, 6)
    for shape in [(), (21,), (9, 1), (2, 1, 1, 1, 21), (2, 3, 9, 21)]:
        yield Sample(f"attention-bias-{shape}", _attention(), query, key, value, noise(*shape))
    for fill in (-np.inf, np.finfo(np.float32).min):
        mask = np.where(np.tri(9, 21, -1, dtype=bool), 0, fill).astype(
            np.float32
        )  # hides all of row 0
        for zero_rows in ("none", "nan"):
            yield Sample(
                f"attention-masked-{fill}-{zero_rows}",
                _attention(zero_rows=zero_rows),
                query,
                key,
                value,
                mask,
            )
    for dtype in ("float32", "float64"):
        operands = spoiled(query, np.nan), key, value, np.where(mask, -np.inf, 0)
        yield Sample(
            f"attention-zero-masked-{dtype}",
            _attention(zero_rows="masked"),
            *(x.astype(dtype) for x in operands),
        )
    yield from _hiding_samples()
    yield from _rotary_samples()
    yield Sample("attention-nan", _attention(), spoiled(query, np.nan), key, spoiled(value, np.nan))
    yield Sample("attention-merged-heads", _merged_heads, noise(2, 13, 24))
    yield Sample(
        "attention-float64",
        _attention(zero_rows="nan"),
        *(x.astype(np.float64) for x in (query, key, value, mask)),
    )
