"""What a functional program computes, in a form in which one computation is one object.

Two results that are the same `Term` are equal for all inputs, so comparing terms is a proof. The
converse does not hold: only operators that move data are seen through.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ferrule_pytorch.exported.execution import state_of
from ferrule_pytorch.exported.graphs import arguments_of, draws, operator_name
from ferrule_pytorch.interop.tensors import memory_of, to_array

Sizes: TypeAlias = Callable[[sympy.Basic], sympy.Basic]
"""Restates an expression in a program's own symbols in ones that programs have in common."""


def aten(names: str) -> frozenset[str]:
    """The full names of some of ATen's operators."""
    return frozenset(f"aten::{name}" for name in names.split())


_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_RESHAPES = aten(
    "_to_copy _unsafe_view alias clone contiguous detach flatten lift_fresh_copy reshape squeeze"
    " to unflatten unsqueeze view"
)
_READ_NO_ELEMENTS = aten(
    "empty_like fill full_like new_empty new_full new_ones new_zeros ones_like zero zeros_like"
)
_SCATTERS = {"aten::slice_scatter": "aten::slice", "aten::select_scatter": "aten::select"}
_SAMPLES = 8


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """An operator, without its overload, on terms, sizes and constants in nested tuples."""

    op: str
    arguments: tuple[Any, ...]
    shape: tuple[Any, ...] = ()
    dtype: torch.dtype | None = None

    def leaves(self) -> Iterator[Any]:
        """The arguments, with tuples opened."""
        return iter(torch.utils._pytree.tree_leaves(self.arguments))


@dataclass(frozen=True)
class Computation:
    """The terms of a program's results, of what it asserts, and of what it writes, by target."""

    results: list[Any]
    assertions: frozenset[Term]
    writes: dict[str, Term]


class Terms:
    """Makes each term once. Only terms from the same `Terms` can be compared.

    Attributes:
        sources: The term that gives each number which data decides.
    """

    def __init__(self) -> None:
        self._made: dict[object, Term] = {}
        self.pointwise: set[str] = set()
        self.sources: dict[sympy.Basic, Term] = {}

    def __iter__(self) -> Iterator[Term]:
        """Every term, after its operands."""
        return iter(self._made.values())

    def make(
        self,
        op: str,
        *arguments: Any,
        shape: tuple[Any, ...] = (),
        dtype: torch.dtype | None = None,
    ) -> Term:
        """The term, as it stands."""
        key = op, arguments, shape, dtype
        return self._made.setdefault(key, Term(*key))

    def within(self, results: Iterable[Any]) -> set[Any]:
        """The terms and symbols that some results are made of."""
        found: set[Any] = set()
        waiting = list(results)
        while waiting:
            item = waiting.pop()
            if not isinstance(item, (Term, sympy.Basic)) or item in found:
                continue
            found.add(item)
            if isinstance(item, Term):
                waiting += (*item.leaves(), *item.shape)
            else:
                waiting += (*item.free_symbols, self.sources.get(item))
        return found

    def of(
        self,
        program: ExportedProgram,
        sizes: Sizes,
        stored: Mapping[str, Term] | None = None,
        call: str = "",
    ) -> Computation:
        """What a program computes.

        Args:
            program: It must be functional.
            sizes: Says what its symbols stand for.
            stored: What some weights hold, by target. The others stand for their elements.
            call: Tells the inputs and random numbers of one call from those of another.
        """
        return Evaluation(self, sizes, call).program(program, stored or {})


class Evaluation:
    """Finds the terms of one graph."""

    def __init__(self, terms: Terms, sizes: Sizes, call: str = "") -> None:
        self._terms, self._sizes = terms, sizes
        self.call = call
        self._restated: dict[sympy.Basic, sympy.Basic] = {}
        self._from_data: dict[sympy.Symbol, sympy.Symbol] = {}
        self._drawn: Counter[object] = Counter()
        self._assertions: set[Term] = set()

    def program(self, program: ExportedProgram, stored: Mapping[str, Term]) -> Computation:
        """See `Terms.of`."""
        signature, state = program.graph_signature, state_of(program)
        placeholders = program.graph.find_nodes(op="placeholder")
        values: dict[fx.Node, Any] = {}
        inputs = 0
        for spec, node in zip(signature.input_specs, placeholders, strict=True):
            if spec.kind is InputKind.USER_INPUT:
                values[node] = self._term(node, "input", self.call, inputs)
                inputs += 1
            elif spec.target in stored:
                values[node] = stored[spec.target]
            elif isinstance(tensor := state.get(spec.target), torch.Tensor) and node.users:
                values[node] = self._term(node, "weight", _Elements(tensor))
            else:
                values[node] = self._term(node, "object", spec.target)
        outputs = self._graph(program.graph_module, values)
        pairs = list(zip(signature.output_specs, outputs, strict=True))
        return Computation(
            [value for spec, value in pairs if spec.kind is OutputKind.USER_OUTPUT],
            frozenset(self._assertions),
            {spec.target: value for spec, value in pairs if spec.target},
        )

    def _graph(self, module: fx.GraphModule, values: dict[fx.Node, Any]) -> Any:
        def value(item: Any) -> Any:
            if isinstance(item, (tuple, list)):
                return tuple(map(value, item))
            return values[item] if isinstance(item, fx.Node) else self._constant(item)

        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = self._attribute(node, operator.attrgetter(node.target)(module))
            elif node.op == "call_function":
                positional, keywords = arguments_of(node)
                named = tuple((name, value(item)) for name, item in keywords.items())
                values[node] = self.operation(node, (*value(positional), *named))
        return value(module.graph.output_node().args[0])

    def _attribute(self, node: fx.Node, item: object) -> Any:
        if not isinstance(item, fx.GraphModule):
            return self._term(
                node, "weight", _Elements(item) if isinstance(item, torch.Tensor) else id(item)
            )
        placeholders = enumerate(item.graph.find_nodes(op="placeholder"))
        values = {inner: self._term(inner, "operand", index) for index, inner in placeholders}
        return self._terms.make("graph", self._graph(item, values))

    def _constant(self, item: object) -> object:
        """Floats go by their text, since 0.0 equals -0.0 and a NaN does not equal itself."""
        if isinstance(item, _SYMBOLIC):
            return self._size(item)
        return repr(item) if isinstance(item, (float, complex)) else item

    def _size(self, size: Any) -> Any:
        if not isinstance(size, _SYMBOLIC):
            return self._constant(size)
        if (expression := size.node.expr) not in self._restated:
            self._restated[expression] = self._sizes(expression)
        result = self._restated[expression].xreplace(self._from_data)
        if result.is_Integer:
            return int(result)
        if result in (sympy.true, sympy.false):
            return bool(result)
        return repr(float(result)) if result.is_Float else result

    def _term(self, node: fx.Node, op: str, *arguments: Any) -> Any:
        """A number is its expression. A size that data decides is named after its source."""
        example = node.meta.get("val")
        if isinstance(example, (torch.Tensor, *_SYMBOLIC)):
            new = [x for x in free_unbacked_symbols(example) if x not in self._from_data]
            for index, symbol in enumerate(new):
                source = self._terms.make(op, *arguments)
                named = sympy.Symbol(f"{id(source)}.{index}", **symbol.assumptions0)
                self._from_data[symbol], self._terms.sources[named] = named, source
        if isinstance(example, (int, float, *_SYMBOLIC)):
            return self._size(example)
        if not isinstance(example, torch.Tensor):
            return self._terms.make(op, *arguments)
        shape = tuple(map(self._size, example.shape))
        if 0 in shape:
            op, arguments = "empty", ()
        return self._terms.make(op, *arguments, shape=shape, dtype=example.dtype)

    def operation(self, node: fx.Node, arguments: tuple[Any, ...]) -> Any:
        """The term of a node, given those of its arguments."""
        op = operator_name(node.target).partition(".")[0]
        if torch.Tag.pointwise in getattr(node.target, "tags", ()):
            self._terms.pointwise.add(op)
        if draws(node):
            self._drawn[key := (self.call, op, arguments)] += 1
            arguments += (self.call, self._drawn[key])
        if op in _READ_NO_ELEMENTS:
            arguments = arguments[1:]
        elif op.startswith("aten::as_strided"):
            source: Any = node.args[0]
            arguments += tuple(map(self._size, source.meta["val"].stride()))
        elif op == "aten::scaled_dot_product_attention" and arguments[1].shape[-2] == 1:
            arguments = (
                *arguments[:5],
                False,
                *arguments[6:],
            )  # no causal mask hides the first key
        term = self._term(node, op, *arguments)
        if op == "aten::_assert_async":
            self._assertions.add(term)
        return self._simplified(term) if isinstance(term, Term) and term.dtype else term

    def _simplified(self, term: Term) -> Term:
        first: Any = term.arguments[0] if term.arguments else None
        match term.op:
            case op if op in _RESHAPES and first.dtype == term.dtype:
                return self._reshaped(first, term)
            case "aten::cat" if len(parts := [x for x in first if x.op != "empty"]) == 1:
                return parts[0] if parts[0].dtype == term.dtype else term
            case "aten::expand":
                return self._spread(first, term)
            case "aten::copy":
                return self._spread(term.arguments[1], term)
            case "aten::slice" | "aten::select":
                return self._part(first, _region(term.op, first, term.arguments[1:]), term)
            case op if op in _SCATTERS:
                region = _region(_SCATTERS[op], first, term.arguments[2:])
                return self._scattered(first, region, term.arguments[1])
        return term

    def _reshaped(self, x: Term, like: Term) -> Term:
        x = x.arguments[0] if x.op == "reshape" else x
        if x.shape == like.shape:
            return x
        return self._terms.make("reshape", x, shape=like.shape, dtype=like.dtype)

    def _spread(self, x: Any, like: Term) -> Term:
        """Broadcast and cast."""
        if getattr(x, "dtype", None) == like.dtype and math.prod(x.shape) == math.prod(like.shape):
            return self._reshaped(x, like)
        return self._terms.make("spread", x, shape=like.shape, dtype=like.dtype)

    def _part(self, x: Term, region: tuple[Any, ...], like: Term) -> Term:
        if _is_all(region, x, like):
            return x
        if x.op == "scatter" and x.arguments[-1][0] == region:
            written: Term = x.arguments[-1][1]
            return written
        return self._terms.make("part", x, region, shape=like.shape, dtype=like.dtype)

    def _scattered(self, x: Term, region: tuple[Any, ...], part: Term) -> Term:
        """A tensor and the writes to it in order, less those that a later one covers."""
        if part.dtype == x.dtype and _is_all(region, x, part):
            return part
        if part.op == "part" and part.arguments == (x, region):
            return x
        base, *writes = x.arguments if x.op == "scatter" else (x,)
        writes = [*(write for write in writes if write[0] != region), (region, part)]
        return self._terms.make("scatter", base, *writes, shape=x.shape, dtype=x.dtype)


def _region(op: str, x: Term, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """An axis and an index, or an axis with a start, an end and a step."""
    axis, start, *rest = arguments
    return axis % len(x.shape), (start or 0) if op == "aten::slice" else start, *rest


def _is_all(region: tuple[Any, ...], x: Term, part: Term) -> bool:
    return region[1::2] == (0, 1) and x.shape == part.shape


class _Elements:
    """A tensor, equal to any other that has the same elements."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._memory, self._array = memory_of(tensor), to_array(tensor)

    def __hash__(self) -> int:
        return hash(self._array.flat[:: self._array.size // _SAMPLES | 1].tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Elements) and (
            self._memory == other._memory or self._array.tobytes() == other._array.tobytes()
        )
