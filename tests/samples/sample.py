from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.ir import UNKNOWN, Builder, Kind, TensorType, Value, as_dtype, finite_range, kind

SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 30.0, -30.0]


@dataclass(frozen=True)
class Fixed:
    """An operand whose shape is never freed."""

    array: np.ndarray


@dataclass(frozen=True, init=False)
class Sample:
    """`build` is called with a value for each operand. `atol` defaults to the type's precision."""

    name: str
    build: Callable
    operands: tuple
    atol: float | None

    def __init__(self, name, build, *operands, atol=None):
        vars(self).update(name=name, build=build, operands=operands, atol=atol)

    def __str__(self):
        return self.name

    def graph(self, **form):
        """The graph and its feeds. `add_to` describes the forms."""
        with Builder() as builder:
            feeds = self.add_to(builder, "", **form)
        return builder.graph, feeds

    def add_to(self, builder, prefix, *, free=False, scrambled=False):
        """Adds the call to a graph, with `prefix` on its ports' names, and returns its feeds.

        With `free` every size is a symbol of its own. With `scrambled` the operands arrive with
        their axes in reverse order and the first of those backwards, so no stride is the usual one.
        """
        feeds, values = {}, []
        for index, operand in enumerate(self.operands):
            array = np.asarray(operand.array if isinstance(operand, Fixed) else operand)
            scrambles = scrambled and array.ndim > 0
            feeds[f"{prefix}x{index}"] = array = array.T[::-1] if scrambles else array
            frees = free and not isinstance(operand, Fixed)
            shape = (UNKNOWN,) * array.ndim if frees else array.shape
            value = builder.input(f"{prefix}x{index}", TensorType(array.dtype, shape))
            if scrambles:
                value = ops.transpose(ops.flip(value, [0]), reversed(range(array.ndim)))
            values.append(value)
        results = self.build(*values)
        for index, value in enumerate([results] if isinstance(results, Value) else results):
            builder.output(f"{prefix}y{index}", value)
        return feeds


def noise(*shape, dtype="float32", seed=0):
    """Floats around 0, or integers from all of their type's range."""
    dtype, generator = as_dtype(dtype), np.random.default_rng([seed, *shape])
    if kind(dtype) in Kind.INTEGER | Kind.BOOL:
        low, high = finite_range(dtype)
        wide = np.uint64 if low == 0 else np.int64
        return np.asarray(generator.integers(low, high, shape, wide, endpoint=True)).astype(dtype)
    if kind(dtype) is Kind.STRING:
        return np.asarray(generator.choice(["", "a", "é", "a b"], shape)).astype(object)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


def small(*shape, dtype="int64", low=-4, high=4, seed=0):
    """Whole numbers from a short range, so that there are ties."""
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape)).astype(
        dtype
    )


def awkward(dtype):
    """A vector of the values that functions go wrong on."""
    dtype = as_dtype(dtype)
    if kind(dtype) is Kind.FLOAT:
        return np.array([*SPECIALS, *noise(9)]).astype(dtype)
    low, high = finite_range(dtype)
    values = {low, low + 1, high, high - 1, *range(-3, 9), 31, 32, 63, 64}
    return np.array(sorted(x for x in values if low <= x <= high), object).astype(dtype)


def spoiled(array, *values):
    """`array` with `values` at scattered places."""
    result = array.copy()
    places = np.random.default_rng(array.size).choice(array.size, len(values), replace=False)
    result.flat[places] = values
    return result


def weights(*shape, seed=1):
    """A constant that keeps sums over all its axes but the first near 1."""
    return ops.constant(noise(*shape, seed=seed) / np.float32(np.sqrt(max(np.prod(shape[1:]), 1))))


def assert_close(actual, expected, atol=None):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, atol)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if kind(expected.dtype) not in Kind.FLOAT | Kind.COMPLEX:
        assert actual.tolist() == expected.tolist()
        return
    # One step of a narrow type, and a few roundings of the others.
    steps = {"float64": 1e-12, "complex128": 1e-12, "float32": 1e-5, "complex64": 1e-5}
    rtol = (steps | {"float16": 2**-10, "bfloat16": 2**-7}).get(expected.dtype.name, 0)
    wide = np.complex128 if kind(expected.dtype) is Kind.COMPLEX else np.float64
    with np.errstate(invalid="ignore"):  # NumPy 1.26 multiplies complex infinities
        np.testing.assert_allclose(
            actual.astype(wide), expected.astype(wide), rtol, rtol if atol is None else atol
        )
