"""Constants, and the way between dims and tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ferrule.errors import UnsupportedError
from ferrule.ir import INT64, STRING, Builder, Dim, Expr, Value, as_dtype
from ferrule.ir.op import as_dim


def constant(data: ArrayLike, dtype: DTypeLike | None = None, *, name: str = "") -> Value:
    """A constant. An array is shared, not copied, so it must not change while the graph is used."""
    array = np.asarray(data)
    element = as_dtype(array.dtype if dtype is None else dtype)
    if element == STRING and array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8")
    if array.dtype != element:
        with np.errstate(over="ignore"):  # too large a float becomes infinity, as in a cast
            array = array.astype(element)
    return Value.literal(array, element, name)


def from_dims(sizes: Dim | Sequence[Dim]) -> Value:
    """An int64 tensor that holds a dim, or a list of dims. Ops compute on it symbolically."""
    items = (
        as_dim(sizes)
        if isinstance(sizes, (int, np.integer, Expr))
        else [as_dim(size) for size in sizes]
    )
    return Value.literal(np.array(items, object), INT64)


def to_dims(x: Value, *, signed: bool = True) -> tuple[Dim, ...]:
    """The elements of an integer tensor of fixed size, as dims.

    This is the one way in which a tensor gives sizes, axes, bounds or paddings. A constant gives
    ints, a tensor computed from shapes gives expressions, and any other gives new symbols, which
    are read at run time. Pass `signed=False` for sizes; a negative one is then an `InputError`.
    """
    return Builder.current().read_dims(x, signed=signed)


def to_dim(x: Value, *, signed: bool = True) -> Dim:
    """`to_dims` for a tensor of one element."""
    Builder.current().require(
        int(x.size == 1), "expected one number, not a tensor of shape {}", x.shape
    )
    return to_dims(x, signed=signed)[0]


def to_ints(x: Value, what: str) -> tuple[int, ...]:
    """`to_dims` for numbers that decide a rank or a window, and so cannot wait for a run."""
    given = to_dims(x)
    known = tuple(item for item in given if isinstance(item, int))
    if len(known) < len(given):
        raise UnsupportedError(f"its {what} must be known when the model is compiled")
    return known
