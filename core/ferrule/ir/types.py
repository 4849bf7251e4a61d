"""The types of values: tensors, and sequences and optionals of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar, cast

from ferrule.errors import ModelError, UnsupportedError
from ferrule.ir import dims
from ferrule.ir.dtypes import STRING, DType, dtype_name, is_half
from ferrule.ir.expr import Dim, Symbol
from ferrule.limits import MAX_RANK, MAX_SIZE

Shape: TypeAlias = tuple[Dim, ...]

UNKNOWN = Symbol("?")
"""Stands for a size that depends on data. Two of them are not known to be equal.

A shape function returns it, and the builder puts a new symbol in its place. It remains only in
the element type of a sequence or optional, whose items may each have another size there.
"""


def shape_text(shape: Iterable[object]) -> str:
    """A shape as it appears in messages."""
    return f"({', '.join(map(str, shape))})"


@dataclass(frozen=True, slots=True)
class TensorType:
    """An element type and a shape of known rank."""

    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> Dim:
        """The number of elements."""
        return dims.product(self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        """The same element type in another shape."""
        return TensorType(self.dtype, tuple(shape))

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class SequenceType:
    """Any number of items of one type; `element` is `None` while nothing has been written."""

    element: Type | None

    def __str__(self) -> str:
        return f"sequence<{self.element or '?'}>"


@dataclass(frozen=True, slots=True)
class OptionalType(SequenceType):
    """A sequence of at most one item, which callers pass and receive as the item or `None`."""

    def __str__(self) -> str:
        return f"optional<{self.element or '?'}>"


Type: TypeAlias = TensorType | SequenceType
_T = TypeVar("_T", bound=Type)


def span(shape: Shape) -> int:
    """The product of the fixed sizes that are not 0. Strides and loops reach this far."""
    result = 1
    for size in shape:
        if isinstance(size, int) and size:
            result *= size
    return result


def require_within_limits(type_: Type) -> None:
    """Refuse a type that no tensor may have."""
    if (tensor := innermost(type_)) is None:
        return
    if tensor.rank > MAX_RANK:
        raise UnsupportedError(f"a tensor may have at most {MAX_RANK} dimensions")
    if span(tensor.shape) > MAX_SIZE:
        raise ModelError(f"{tensor} is too large: a tensor has at most {MAX_SIZE:,} elements")


def innermost(type_: Type | None) -> TensorType | None:
    """The type of the tensors in a value, unless it is a sequence that has none yet."""
    while isinstance(type_, SequenceType):
        type_ = type_.element
    return type_


def holds_strings(type_: Type) -> bool:
    """Whether a value is a tensor of strings, or has such in it."""
    return (tensor := innermost(type_)) is not None and tensor.dtype == STRING


def is_half_tensor(type_: Type) -> bool:
    """Whether a value is a tensor of 16-bit floats."""
    return isinstance(type_, TensorType) and is_half(type_.dtype)


def dims_of(type_: Type | None) -> Iterator[Dim]:
    """Every dim that a type mentions."""
    return iter(tensor.shape if (tensor := innermost(type_)) else ())


def map_dims(type_: _T, function: Callable[[Dim], Dim]) -> _T:
    """A type with `function` applied to each of its dims."""
    if isinstance(type_, TensorType):
        return cast("_T", type_.with_shape(map(function, type_.shape)))
    assert isinstance(type_, SequenceType)
    return dataclasses.replace(type_, element=type_.element and map_dims(type_.element, function))


def forget(type_: _T, symbols: set[Symbol]) -> _T:
    """A type as seen where `symbols` are out of scope: sizes that mention them are `UNKNOWN`."""
    if not symbols:
        return type_
    return map_dims(type_, lambda dim: UNKNOWN if dims.symbols_in([dim]) & symbols else dim)


def join(a: Type, b: Type) -> Type:
    """The most exact type that covers both `a` and `b`."""
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.dtype == b.dtype:
        if a.rank != b.rank:
            raise UnsupportedError(f"a value's rank must not depend on data, but it is {a} or {b}")
        return a.with_shape(x if x == y else UNKNOWN for x, y in zip(a.shape, b.shape, strict=True))
    if isinstance(a, SequenceType) and isinstance(b, SequenceType) and type(a) is type(b):
        both = join(a.element, b.element) if a.element and b.element else a.element or b.element
        return type(a)(both)
    raise ModelError(f"one value cannot be both {a} and {b}")
