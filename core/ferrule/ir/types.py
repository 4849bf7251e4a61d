"""The types of values: tensors, and sequences and optionals of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias, TypeVar, cast

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frozen import frozen
from ferrule.ir import dims
from ferrule.ir.dtypes import STRING, DType, dtype_name, is_half
from ferrule.ir.expr import Dim, Symbol
from ferrule.limits import MAX_RANK, MAX_SIZE, MAX_UNDECLARED_RANK

Shape: TypeAlias = tuple[Dim, ...]

UNKNOWN = Symbol("?")
"""Stands for a size that depends on data. Two of them are not known to be equal.

A shape function returns it, and the builder puts a new symbol in its place. It remains only in
the element type of a sequence or optional, whose items may each have another size there, and in
the cases of an `UnrankedType`.
"""


def shape_text(shape: Iterable[object]) -> str:
    """A shape as it appears in messages."""
    return f"({', '.join(map(str, shape))})"


@frozen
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


@frozen
class SequenceType:
    """Any number of items of one type; `element` is `None` while nothing has been written."""

    element: Type | None

    def __str__(self) -> str:
        return f"sequence<{self.element or '?'}>"


@frozen
class OptionalType(SequenceType):
    """A sequence of at most one item, which callers pass and receive as the item or `None`."""

    def __str__(self) -> str:
        return f"optional<{self.element or '?'}>"


@frozen
class UnrankedType:
    """A tensor whose rank is known only at run time: one of these types, by ascending rank."""

    cases: tuple[TensorType, ...]

    @classmethod
    def of(cls, dtype: DType) -> UnrankedType:
        """The type of an input that declares nothing but its element type."""
        return cls(tuple(TensorType(dtype, (UNKNOWN,) * n) for n in range(MAX_UNDECLARED_RANK + 1)))

    @property
    def dtype(self) -> DType:
        """The element type, which all the cases share."""
        return self.cases[0].dtype

    def __str__(self) -> str:
        return " | ".join(map(str, self.cases))


Type: TypeAlias = TensorType | UnrankedType | SequenceType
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
    for tensor in tensors_in(type_):
        if tensor.rank > MAX_RANK:
            raise UnsupportedError(f"a tensor may have at most {MAX_RANK} dimensions")
        if span(tensor.shape) > MAX_SIZE:
            raise ModelError(f"{tensor} is too large: a tensor has at most {MAX_SIZE:,} elements")


def cases_of(type_: Type | None) -> tuple[TensorType, ...]:
    """A tensor's type at each rank that it may have. Any other value has none."""
    if isinstance(type_, TensorType):
        return (type_,)
    return type_.cases if isinstance(type_, UnrankedType) else ()


def tensors_in(type_: Type | None) -> tuple[TensorType, ...]:
    """`cases_of` a tensor, or of those in a sequence."""
    while isinstance(type_, SequenceType):
        type_ = type_.element
    return cases_of(type_)


def holds_strings(type_: Type) -> bool:
    """Whether a value is a tensor of strings, or has such in it."""
    return any(tensor.dtype == STRING for tensor in tensors_in(type_))


def is_half_tensor(type_: Type) -> bool:
    """Whether a value is a tensor of 16-bit floats."""
    return isinstance(type_, TensorType) and is_half(type_.dtype)


def dims_of(type_: Type | None) -> Iterator[Dim]:
    """Every dim that a type mentions."""
    if isinstance(type_, TensorType):
        return iter(type_.shape)
    return (size for tensor in tensors_in(type_) for size in tensor.shape)


def map_dims(type_: _T, function: Callable[[Dim], Dim]) -> _T:
    """A type with `function` applied to each of its dims."""
    if isinstance(type_, TensorType):
        return cast("_T", type_.with_shape(map(function, type_.shape)))
    if isinstance(type_, UnrankedType):
        return cast("_T", UnrankedType(tuple(map_dims(case, function) for case in type_.cases)))
    assert isinstance(type_, SequenceType)
    return dataclasses.replace(type_, element=type_.element and map_dims(type_.element, function))


def forget(type_: _T, symbols: set[Symbol]) -> _T:
    """A type as seen where `symbols` are out of scope: sizes that mention them are `UNKNOWN`."""
    if not symbols:
        return type_
    return map_dims(type_, lambda dim: UNKNOWN if dims.symbols_in([dim]) & symbols else dim)


def join(a: Type, b: Type) -> Type:
    """The most exact type that covers both `a` and `b`."""
    if not isinstance(a, SequenceType) and not isinstance(b, SequenceType) and a.dtype == b.dtype:
        by_rank = {case.rank: case for case in cases_of(a)}
        for case in cases_of(b):
            pairs = zip(by_rank.get(case.rank, case).shape, case.shape, strict=True)
            by_rank[case.rank] = case.with_shape(x if x == y else UNKNOWN for x, y in pairs)
        first, *others = (by_rank[rank] for rank in sorted(by_rank))
        return UnrankedType((first, *others)) if others else first
    if isinstance(a, SequenceType) and isinstance(b, SequenceType) and type(a) is type(b):
        both = join(a.element, b.element) if a.element and b.element else a.element or b.element
        return type(a)(both)
    raise ModelError(f"one value cannot be both {a} and {b}")
