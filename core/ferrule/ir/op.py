"""What an op is, and the registry of them."""

from __future__ import annotations

import dataclasses
import enum
import importlib
import operator
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir.dtypes import Array
from ferrule.ir.expr import Dim, Expr
from ferrule.ir.types import TensorType, Type
from ferrule.limits import MAX_READ_DIMS

if TYPE_CHECKING:
    from ferrule.ir.nodes import Value

_O = TypeVar("_O", bound="Op")


class Halves(enum.Enum):
    """How an op takes tensors of 16-bit floats.

    Those types are for storage. What is computed from such a tensor has its type, but is held in
    float32, so nothing overflows or is rounded on the way. It is rounded only by an explicit cast,
    where it leaves the graph, and for an op that needs it as stored.
    """

    STORED = enum.auto()
    """In 16 bits: the op looks at the bits, keeps them, or is not known to take another type."""
    MOVED = enum.auto()
    """As they are held. If one is in float32, so are the others and the results."""
    COMPUTED = enum.auto()
    """In float32, and its results stay so."""


class Op:
    """An operation with its attributes. Subclasses are frozen dataclasses, one field each.

    An attribute is a number, string, dtype, dim or tuple of those, in normal form (no negative
    axes), so that equal ops compare equal. The methods take one argument per operand and return
    one result or a tuple of them. An op with regions receives those first.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    name: ClassVar[str]
    pure: ClassVar[bool] = True
    """Whether equal operands always give equal results. Only then is a node folded or merged."""

    @property
    def mnemonic(self) -> str:
        """What listings and messages call this op."""
        return self.name

    @property
    def halves(self) -> Halves:
        """How it takes 16-bit floats."""
        return Halves.STORED

    def infer(self, *args: Any, **kwargs: Any) -> Type | tuple[Type, ...]:
        """The shape function: result types from operand types, over symbolic dimensions.

        It raises `ModelError` for what is wrong at any size, and calls `require` for the rest.
        """
        raise NotImplementedError

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        """What the op means, in NumPy. Its attributes are concrete when this is called."""
        raise NotImplementedError

    def decompose(self, *_: Any, **__: Any) -> Value | tuple[Value, ...] | None:
        """Build the same results from simpler ops; a primitive returns `None`."""
        return None

    def symbolic(self, *_: Any, **__: Any) -> Array | None:
        """Like `reference`, over small object arrays of dims; `None` if the op cannot do that."""
        return None

    def cost(self, *_: Any, **__: Any) -> Dim:
        """The multiply-accumulates that the op takes, from its operand types."""
        return 0

    def workspace(self, *_: Any, **__: Any) -> Dim:
        """From its operand types, the elements that `reference` makes if far more than its results.

        An op that needs many is left to its kernel even where its operands are constants.
        """
        return 0

    def is_worth_folding(self, *_: Any, **__: Any) -> bool:
        """Whether constant operands of these types should give way to the op's results."""
        return True

    def taken_region(self, *_: Value) -> int | None:
        """Which region gives the op's results, if that is known from its operands."""
        return None

    def attributes(self) -> dict[str, Any]:
        """The attributes by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def expressions(self) -> Iterator[Expr]:
        """The attributes' symbolic dims."""
        for attribute in vars(self).values():
            items = attribute if isinstance(attribute, tuple) else (attribute,)
            yield from (item for item in items if isinstance(item, Expr))

    def map_dims(self: _O, function: Callable[[Dim], Dim]) -> _O:
        """The op with `function` applied to each of its symbolic dims."""
        if next(self.expressions(), None) is None:
            return self
        mapped = {name: _mapped(function, item) for name, item in self.attributes().items()}
        return dataclasses.replace(self, **mapped)


def _mapped(function: Callable[[Dim], Dim], item: object) -> object:
    if isinstance(item, tuple):
        return tuple(_mapped(function, part) for part in item)
    return function(item) if isinstance(item, Expr) else item


_registry: dict[str, type[Op]] = {}


def registered_ops() -> Mapping[str, type[Op]]:
    """Every op, by name. Those of the library that nothing has used yet are imported now."""
    library = importlib.import_module("ferrule.ops")
    for name in library.__all__:
        getattr(library, name)
    return MappingProxyType(_registry)


def register(op: type[_O]) -> type[_O]:
    """A class decorator that adds an op to the registry."""
    if not op.__module__.startswith("ferrule."):
        registered_ops()  # so that it cannot take the name of one
    if _registry.setdefault(op.name, op) is not op:
        raise ValueError(f"there already is an op called {op.name!r}")
    return op


def as_dim(value: object) -> Dim:
    """A dim from an expression or any integer, NumPy's included."""
    return value if isinstance(value, Expr) else operator.index(value)  # type: ignore[arg-type]


@register
@frozen
class ReadDims(Op):
    """Bind one new symbol to each element of an integer tensor. See `Builder.read_dims`."""

    name = "read_dims"
    signed: bool

    def infer(self, x: TensorType) -> tuple[()]:
        """It has no results but the symbols that its node binds."""
        if not isinstance(x.size, int):
            raise ModelError(f"a tensor that gives sizes or axes needs a fixed length, not {x}")
        if x.size > MAX_READ_DIMS:
            raise ModelError(f"{x} gives more than {MAX_READ_DIMS:,} sizes or axes")
        return ()

    def reference(self, x: Array) -> tuple[()]:  # noqa: ARG002
        """The interpreter does the binding."""
        return ()
