"""Ops that rearrange elements without computing. A target turns most of them into strides."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import Array, Dim, Halves, Op, Shape, TensorType, Value, dims, register, require
from ferrule.ir.expr import total
from ferrule.ops.basic.common import (
    ANY_KIND,
    apply,
    as_shape,
    common_dtype,
    normalize_axes,
    normalize_axis,
    require_broadcasts_to,
    require_sizes,
    same_shape,
    with_axis,
)


@frozen
class Movement(Op):
    """An op whose reference never looks at an element, and so moves dims as well as numbers."""

    halves = Halves.MOVED

    def symbolic(self, *operands: Array) -> Any:
        return self.reference(*operands)


@register
@frozen
class Reshape(Movement):
    """The same elements in row-major order, in another shape."""

    name = "reshape"
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        result = TensorType(common_dtype(self, ANY_KIND, x), self.shape)
        require(dims.equal(x.size, result.size), "cannot reshape {} to {}", x.shape, self.shape)
        require_sizes(tuple(size for size in self.shape if size not in x.shape))
        return result

    def reference(self, x: Array) -> Array:
        return x.reshape(concrete(self.shape))


@register
@frozen
class Transpose(Movement):
    """Axis `i` of the result is axis `permutation[i]` of the operand."""

    name = "transpose"
    permutation: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        dtype = common_dtype(self, ANY_KIND, x)
        if sorted(self.permutation) != list(range(x.rank)):
            raise ModelError(f"{list(self.permutation)} is not a permutation of {x.rank} axes")
        return TensorType(dtype, tuple(x.shape[axis] for axis in self.permutation))

    def reference(self, x: Array) -> Array:
        return x.transpose(self.permutation)


@register
@frozen
class Broadcast(Movement):
    """Repeat along new leading axes and axes of size 1. It is never stored if it can be avoided."""

    name = "broadcast"
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        dtype = common_dtype(self, ANY_KIND, x)
        require_sizes(self.shape)
        require_broadcasts_to(x.shape, self.shape)
        return TensorType(dtype, self.shape)

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, concrete(self.shape))


@register
@frozen
class Slice(Movement):
    """Take `size` elements along `axis`, at `start`, `start + step` and so on, all in range."""

    name = "slice"
    axis: int
    start: Dim
    size: Dim
    step: Dim = 1

    def infer(self, x: TensorType) -> TensorType:
        dtype = common_dtype(self, ANY_KIND, x)
        length = x.shape[self.axis]
        last = self.start + (self.size - 1) * self.step
        inside = [
            dims.all_of(dims.less_equal(0, at), dims.less(at, length)) for at in (self.start, last)
        ]
        fits = dims.all_of(
            dims.less_equal(0, self.size),
            dims.any_of(dims.equal(self.size, 0), dims.all_of(*inside)),
        )
        require(
            fits,
            "cannot take {} elements from index {} of an axis of size {}",
            self.size,
            self.start,
            length,
        )
        return TensorType(dtype, with_axis(x.shape, self.axis, self.size))

    def reference(self, x: Array) -> Array:
        start, size, step = concrete((self.start, self.size, self.step))
        return np.take(x, start + step * np.arange(size), self.axis)


@register
@frozen
class Concat(Movement):
    """Join tensors along an axis."""

    name = "concat"
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        dtype = common_dtype(self, ANY_KIND, *parts)
        first = parts[0].shape
        for part in parts[1:]:
            agree = same_shape(with_axis(first, self.axis), with_axis(part.shape, self.axis))
            agree = agree if part.rank == len(first) else 0
            require(
                agree, f"cannot join shapes {{}} and {{}} along axis {self.axis}", first, part.shape
            )
        # Where sizes agree only at run time, keep the one that says most.
        columns = zip(*(part.shape for part in parts), strict=True)
        shape = tuple(min(sizes, key=lambda size: not isinstance(size, int)) for sizes in columns)
        return TensorType(
            dtype, with_axis(shape, self.axis, total(part.shape[self.axis] for part in parts))
        )

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@register
@frozen
class Pad(Movement):
    """Surround a tensor with a scalar operand, `before` and `after` deep on each axis."""

    name = "pad"
    before: Shape
    after: Shape

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        dtype = common_dtype(self, ANY_KIND, x, fill)
        if fill.rank or not x.rank == len(self.before) == len(self.after):
            raise ModelError(f"padding {x} takes a scalar and {x.rank} pairs of widths")
        require_sizes(self.before + self.after)
        return TensorType(
            dtype, tuple(map(sum, zip(self.before, x.shape, self.after, strict=True)))
        )

    def reference(self, x: Array, fill: Array) -> Array:
        sides = list(zip(concrete(self.before), x.shape, concrete(self.after), strict=True))
        result = np.full(tuple(map(sum, sides)), fill, x.dtype)
        result[index(*(slice(before, before + size) for before, size, _ in sides), ...)] = x
        return result


def concrete(sizes: Iterable[Dim]) -> tuple[int, ...]:
    """The attributes of an op whose reference is running, as the ints that they are by then."""
    return tuple(size for size in sizes if isinstance(size, int))


def index(*parts: object) -> tuple[Any, ...]:
    """An index of any length into an array, for a reference."""
    return parts


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    """`x` in another shape. One size may be the int -1, for whatever is left."""
    sizes = as_shape(shape)
    if sizes.count(-1) > 1:
        raise ModelError(f"only one size of {sizes} can be -1")
    if -1 in sizes:
        sizes = with_axis(sizes, sizes.index(-1), _remaining_size(x.shape, sizes))
    return x if sizes == x.shape else apply(Reshape(sizes), x)


def _remaining_size(shape: Shape, sizes: Shape) -> Dim:
    """What -1 stands for. Equal sizes cancel first, so that it keeps its meaning when one is 0."""
    have, taken = list(shape), []
    for size in sizes:
        if size in have:
            have.remove(size)
        elif size != -1:
            taken.append(size)
    return dims.floordiv(dims.product(have), dims.product(taken))


def transpose(x: Value, permutation: Iterable[int]) -> Value:
    """`x` with its axes in another order."""
    axes = normalize_axes(permutation, x.rank)
    return x if axes == tuple(range(x.rank)) else apply(Transpose(axes), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    """`x` with one axis moved and the others in their order."""
    axes = list(range(x.rank))
    axes.insert(normalize_axis(destination, x.rank), axes.pop(normalize_axis(source, x.rank)))
    return transpose(x, axes)


def broadcast_to(x: Value, shape: Iterable[Dim]) -> Value:
    """`x` repeated to fill `shape`."""
    sizes = as_shape(shape)
    return x if sizes == x.shape else apply(Broadcast(sizes), x)


def narrow(x: Value, axis: int, start: Dim, size: Dim, step: Dim = 1) -> Value:
    """Exactly `size` elements along `axis`, from `start`; nothing wraps or is clamped."""
    op = Slice(normalize_axis(axis, x.rank), *as_shape([start, size, step]))
    return x if op == Slice(op.axis, 0, x.shape[op.axis]) else apply(op, x)


def concat(parts: Sequence[Value], axis: int) -> Value:
    """`parts` joined along `axis`."""
    if not parts:
        raise ModelError("there is nothing to join")
    axis = normalize_axis(axis, parts[0].rank)
    return parts[0] if len(parts) == 1 else apply(Concat(axis), *parts)
