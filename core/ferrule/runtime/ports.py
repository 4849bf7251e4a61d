"""A model's inputs and outputs as its users see them."""

from __future__ import annotations

from typing import Literal

from ferrule.frozen import frozen
from ferrule.ir import DType, OptionalType, SequenceType, Type
from ferrule.ir.types import cases_of


@frozen
class Port:
    """An input or an output.

    Attributes:
        shape: An int for each fixed size, and a name or an expression for each free one.
        containers: What its tensors come in, outermost first. A sequence is passed as a list, and
            an optional as its content or `None`. If one can never have an item, `dtype` is `None`.
        ranks: The ranks that it can have, if there are several. `shape` is then for the highest.
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...]
    containers: tuple[Literal["sequence", "optional"], ...] = ()
    ranks: tuple[int, ...] = ()


def describe_port(name: str, type_: Type) -> Port:
    """The port for a value of the graph."""
    containers: list[Literal["sequence", "optional"]] = []
    inner: Type | None = type_
    while isinstance(inner, SequenceType):
        containers.append("optional" if isinstance(inner, OptionalType) else "sequence")
        inner = inner.element
    if not (cases := cases_of(inner)):
        return Port(name, None, (), tuple(containers))
    shape = tuple(size if isinstance(size, int) else str(size) for size in cases[-1].shape)
    ranks = tuple(case.rank for case in cases) if len(cases) > 1 else ()
    return Port(name, cases[-1].dtype, shape, tuple(containers), ranks)
