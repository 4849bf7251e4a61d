import functools

import numpy as np

from ferrule import ops
from ferrule.ir import as_dtype, kind
from ferrule.ops.basic.elementwise import elementwise
from ferrule.ops.basic.functions import FUNCTIONS
from samples.sample import Sample, awkward, noise, small

DTYPES = [
    "float32",
    "float64",
    "float16",
    "int8",
    "int32",
    "int64",
    "uint8",
    "uint64",
    "int4",
    "bool",
]
DIVISIONS = {"divide", "floor_divide", "mod", "fmod"}

BROADCASTS = [
    ((), ()),
    ((1,), (37,)),
    ((0, 5), (5,)),
    ((3, 1, 17), (4, 1)),
    ((2, 3, 4, 5, 3), (3, 1, 5, 1)),
    ((700, 3), (3,)),
    ((5, 2100), (5, 1)),
    ((41, 19, 33), (19, 33)),
]


def _every_function(dtype, values):
    """All that take this type, each on every pair of awkward values."""
    names = [name for name, function in FUNCTIONS.items() if kind(dtype) in function.kinds]

    def build(a, b, divisors):
        return [
            elementwise(name, *[a, divisors if name in DIVISIONS else b][: FUNCTIONS[name].arity])
            for name in names
        ]

    divisors = values[values != 0] if dtype.kind in "iub" or dtype == "int4" else values
    return Sample(f"functions-{dtype}", build, values[:, None], values, divisors)


def _long_chain(x, *others):
    """More nodes and more operands than one fused program takes."""
    for index in range(40):
        x = ops.tanh(x) * others[index % len(others)] + index / 40
    return x


def _diamond(x, y):
    shared = ops.sigmoid(x + y)
    return shared * x - shared, ops.cast(shared > 0.5, "int32") + 1


def samples():
    for dtype in map(as_dtype, DTYPES):
        yield _every_function(dtype, awkward(dtype))
    for a, b in BROADCASTS:
        yield Sample(
            f"broadcast-{a}-{b}", lambda x, y: ops.relu(x - y) * y, noise(*a), noise(*b, seed=1)
        )
    for dtype in ["float32", "uint8", "bfloat16", "int64", "complex128", "object"]:
        choices = noise(5, 1, 19, dtype=dtype), noise(3, 1, dtype=dtype)
        yield Sample(f"where-{dtype}", ops.where, noise(3, 19, dtype="bool"), *choices)
    yield Sample(
        "where-keeps-nan-out", lambda x: ops.where(x > 0, ops.log(x), 0), awkward("float32")
    )
    yield Sample("long-chain", _long_chain, noise(7, 33), *(noise(33, seed=i) for i in range(12)))
    yield Sample("diamond", _diamond, noise(9, 130), noise(130))
    yield Sample("strings-equal", ops.equal, noise(4, 7, dtype="object"), noise(7, dtype="object"))
    yield Sample(
        "complex",
        lambda x, y: x * y + x,
        noise(3, 2, dtype="complex64") * 1j,
        noise(2, dtype="complex64"),
    )
    targets = [*DTYPES, "bfloat16", "uint16", "int16", "uint32", "uint2", "float8_e4m3fn"]
    for source in targets:
        values = awkward(source)
        if source in ("float32", "float64"):
            values = np.append(
                values, np.array([3e9, -3e9, 2**31, 2**63, -(2**63), 1e30, 300.7], source)
            )
        yield Sample(
            f"cast-{source}", lambda x: [ops.cast(x, target) for target in targets], values
        )
    yield Sample(
        "implicit-cast",
        lambda x: ops.sqrt(ops.mean(x * x, [1])),
        (noise(4, 6) * 1000).astype("float16"),
    )
    yield Sample("bitcast", functools.partial(ops.bitcast, dtype="int32"), noise(3, 5))
    yield Sample(
        "bitcast-then-add", lambda x: ops.bitcast(x + 1, "uint16") + 1, small(6, dtype="float16")
    )
