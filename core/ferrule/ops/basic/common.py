"""What shape functions and op functions share: checks of types, axes and broadcasting."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule.errors import ModelError, UnsupportedError
from ferrule.ir import (
    Builder,
    Dim,
    DType,
    Kind,
    Op,
    Shape,
    TensorType,
    Type,
    Value,
    dims,
    kind,
    require,
)
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.expr import remembered
from ferrule.ir.op import as_dim


def apply(op: Op, *inputs: Value) -> Value:
    """Build a node that has one result. With it a plugin calls an op of its own."""
    (result,) = Builder.current().emit(op, inputs)
    return result


def as_shape(sizes: Iterable[object]) -> Shape:
    """A tuple of dims from any integers and expressions."""
    return tuple(map(as_dim, sizes))


def normalize_axis(axis: int, rank: int) -> int:
    """An axis counted from the front, given one that may count from the back."""
    if not isinstance(index := as_dim(axis), int):
        raise UnsupportedError("this axis must be known when the model is compiled")
    if not -rank <= index < rank:
        raise ModelError(f"axis {index} is out of range for a tensor of rank {rank}")
    return index % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in their given order."""
    result = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(result)) < len(result):
        raise ModelError(f"the axes {list(result)} repeat")
    return result


def with_axis(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """`shape` with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def common_dtype(op: Op, kinds: Kind, *types: Type) -> DType:
    """The one element type of some operands, which must be tensors of one of `kinds`."""
    found = []
    for type_ in types:
        if not isinstance(type_, TensorType):
            raise ModelError(f"{op.mnemonic} takes tensors, not a {type_}")
        found.append(type_.dtype)
    if len(set(found)) > 1:
        raise ModelError(
            f"{op.mnemonic} needs one element type, not {' and '.join(map(dtype_name, found))}"
        )
    if kind(found[0]) not in kinds:
        raise UnsupportedError(f"{op.mnemonic} does not take {dtype_name(found[0])}")
    return found[0]


ANY_KIND = ~Kind(0)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to, by NumPy's rule; it requires that they do."""
    if len(set(shapes)) == 1:
        return shapes[0]
    result, conditions = _broadcast(shapes)
    for condition in conditions:
        require(condition, f"shapes {' and '.join(['{}'] * len(shapes))} do not broadcast", *shapes)
    return result


@remembered
def _broadcast(shapes: tuple[Shape, ...]) -> tuple[Shape, tuple[Dim, ...]]:
    """The result, and the conditions for it that are not known to hold."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    result = tuple(dims.broadcast(*sizes) for sizes in zip(*padded, strict=True))
    conditions = (_stretches(shape, result) for shape in padded)
    return result, tuple(condition for condition in conditions if condition != 1)


def require_broadcasts_to(shape: Shape, target: Shape) -> None:
    """Require that `shape` broadcasts to `target` without changing it."""
    fits = _stretches(shape, target[len(target) - len(shape) :]) if len(shape) <= len(target) else 0
    require(fits, "shape {} does not broadcast to {}", shape, target)


def _stretches(shape: Shape, target: Shape) -> Dim:
    pairs = [
        (size, wanted)
        for size, wanted in zip(shape, target, strict=True)
        if size not in (1, wanted)
    ]
    return dims.all_of(*(dims.any_of(dims.equal(a, b), dims.equal(a, 1)) for a, b in pairs))


def same_shape(a: Shape, b: Shape) -> Dim:
    """The condition that two shapes are equal."""
    return dims.all_of(*map(dims.equal, a, b)) if len(a) == len(b) else 0


def require_sizes(shape: Shape) -> None:
    """Require that no size in `shape` is negative."""
    for size in shape:
        require(dims.less_equal(0, size), "shape {} has a negative size", shape)
