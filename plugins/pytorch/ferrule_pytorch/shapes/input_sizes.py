"""The sizes of a program's inputs: which are free, what they are called, and how they are tied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv

from ferrule import UnsupportedError
from ferrule.frontend import SourceInput, input_types, quoted
from ferrule.ir import INT64, UNKNOWN, Dim, Shape, Symbol, TensorType
from ferrule_pytorch.interop.tensors import element_type

Shapes = Mapping[str, Any]


class Place(NamedTuple):
    """One size of an input, or without `axis` the value of an input that is an integer."""

    name: str
    axis: int | None

    def __str__(self) -> str:
        return self.name if self.axis is None else f"{self.name}.shape[{self.axis}]"

    @property
    def variable(self) -> sympy.Symbol:
        """What stands for it in a condition."""
        return sympy.Symbol(str(self), integer=True, nonnegative=self.axis is not None or None)


def sizes_of(tensors: Mapping[str, Any]) -> dict[Place, int]:
    """The sizes of some inputs, which are tensors or arrays by name."""
    return {Place(name, i): size for name, x in tensors.items() for i, size in enumerate(x.shape)}


def requested_shapes(types: Mapping[str, TensorType], shapes: Shapes) -> dict[str, Shape]:
    """The shape of each input once the `shapes` option is applied."""
    inputs = {name: SourceInput(type_) for name, type_ in types.items()}
    chosen = input_types(inputs, shapes, list(types))
    return {name: type_.shape for name, type_ in chosen.items() if isinstance(type_, TensorType)}


class InputSizes:
    """Restates PyTorch's symbols, which stand for sizes only loosely, in variables of `Place`s.

    Attributes:
        traced: Each size as PyTorch has it.
        requested: Each size as the user wants it.
        shape_env: What PyTorch knows of its symbols, if there are any.
    """

    def __init__(self, examples: Mapping[str, Any], shape_env: Any, shapes: Shapes) -> None:
        self._examples, self.shape_env = examples, shape_env
        self.traced = {
            place: size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
            for place, size in _places(examples)
        }
        own = {place: self._own_dim(place) for place in self.traced}
        asked = requested_shapes(self._types(own), shapes)
        self.requested: dict[Place, Dim] = {
            place: UNKNOWN if place.axis is None else asked[place.name][place.axis] for place in own
        }
        # What the user says of one size goes for those that PyTorch holds to be the same.
        changes = {
            own[place]: dim
            for place, dim in self.requested.items()
            if isinstance(own[place], Symbol) and dim not in (own[place], UNKNOWN)
        }
        for place, dim in own.items():
            if self.requested[place] == dim:
                self.requested[place] = changes.get(dim, dim)
        self._solutions = self._solve()

    @property
    def inputs(self) -> dict[str, SourceInput]:
        """The inputs' types."""
        return {name: SourceInput(type_) for name, type_ in self._types(self.requested).items()}

    @property
    def places(self) -> dict[sympy.Symbol, Place]:
        """The place of each variable."""
        return {place.variable: place for place in self.traced}

    @property
    def were_loaded(self) -> bool:
        """Whether the symbols come from a file, so that `shape_env` lacks the guards on them."""
        symbols = (symbol for size in self.traced.values() for symbol in size.free_symbols)
        return any(symbol not in self.shape_env.var_to_sources for symbol in symbols)

    def restated(self, expression: sympy.Basic) -> sympy.Basic:
        """An expression in variables. Strides and offsets are taken to be the example's."""
        if not expression.free_symbols:
            return expression
        expression = self.shape_env.replace(expression)
        others = expression.free_symbols - self._solutions.keys()
        hints = self.shape_env.backed_var_to_val
        return expression.xreplace(
            self._solutions | {symbol: hints[symbol] for symbol in others if symbol in hints}
        )

    def ties(self) -> Iterator[sympy.Basic]:
        """The conditions that make sizes what PyTorch has them be, such as twice another."""
        places = self.places
        for place, traced in self.traced.items():
            if traced.is_Integer:
                continue
            size, dim = self.restated(traced), self.requested[place]
            if size not in places or dim is UNKNOWN or dim != self.requested[places[size]]:
                yield sympy.Eq(place.variable, size)

    def _own_dim(self, place: Place) -> Dim:
        traced = self.traced[place]
        if traced.is_Integer:
            return int(traced)
        given = self.shape_env.source_name_to_debug_name
        sources = self.shape_env.var_to_sources.get(traced, ())
        first = next(other for other, size in self.traced.items() if size == traced)
        names = (given[source.name] for source in sources if source.name in given)
        return Symbol(next(names, f"{first.name}.{first.axis}"))

    def _types(self, sizes: Mapping[Place, Dim]) -> dict[str, TensorType]:
        return {
            name: TensorType(
                element_type(example.dtype),
                tuple(sizes[Place(name, axis)] for axis in range(example.ndim)),
            )
            if isinstance(example, torch.Tensor)
            else TensorType(INT64, ())
            for name, example in self._examples.items()
        }

    def _solve(self) -> dict[sympy.Symbol, sympy.Expr]:
        """Each symbol from the simplest size that gives it away. One name is one variable."""
        solutions: dict[sympy.Symbol, sympy.Expr] = {}
        named: dict[Dim, Place] = {}
        simplest_first = sorted(
            self.traced,
            key=lambda p: (len(self.traced[p].free_symbols), not self.traced[p].is_Symbol),
        )
        for place in simplest_first:
            size, dim = self.traced[place], self.requested[place]
            if not (unknowns := size.free_symbols - solutions.keys()):
                continue
            offset, term = size.as_independent(*unknowns, as_Add=True)
            factor, symbol = term.as_coeff_Mul()
            if not symbol.is_Symbol or not factor.is_Integer:
                raise UnsupportedError(
                    f"tracing made {place} a size, {size}, from which Ferrule cannot recover the "
                    f"rest; pin the sizes of {quoted(place.name)} in `shapes`"
                )
            same = (
                named.setdefault(dim, place)
                if dim is not UNKNOWN and isinstance(dim, Symbol)
                else place
            )
            solutions[symbol] = FloorDiv(same.variable - offset.xreplace(solutions), factor)
        return solutions


def _places(examples: Mapping[str, Any]) -> Iterator[tuple[Place, Any]]:
    for name, example in examples.items():
        if isinstance(example, torch.Tensor):
            yield from ((Place(name, axis), size) for axis, size in enumerate(example.shape))
        elif isinstance(example, torch.SymInt):
            yield Place(name, None), example
        else:
            raise UnsupportedError(
                f"input {quoted(name)} is a {type(example).__name__}, not a tensor or an integer"
            )
