"""A tool's inputs: taking those given, choosing values for free sizes, and making up the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ferrule.errors import FerruleError, InputError, quoted
from ferrule.ir import (
    Dim,
    Graph,
    Kind,
    OptionalType,
    SequenceType,
    Shape,
    Signature,
    Symbol,
    TensorType,
    Type,
    UnrankedType,
    dims,
    kind,
)
from ferrule.ir.types import dims_of, shape_text
from ferrule.runtime.calling import bind, call_inputs, call_signature
from ferrule.runtime.feeds import prepare, present
from ferrule.runtime.first_sizes import first_sizes, given_sizes
from ferrule.targets.state import plan_state
from ferrule.tools.subject import Example, Subject

Sizes: TypeAlias = dict[Symbol, int]

BATCH = 2
"""The first size of made-up inputs. At 1, a mistake in broadcasting would not show."""

_INNER_SIZES = (32, 64, 224, 256, 512, 16, 8, 4, 3, 2, 1)
_ITEMS_IN_A_SEQUENCE = 2


def feeds_for(subject: Subject, inputs: Example) -> Mapping[str, object]:
    """Inputs by name, from those or the arguments of a call."""
    return _named(subject, inputs, call_signature(subject.graph))


def example_feeds(subject: Subject, example: Example) -> dict[str, object]:
    """The same from a call of the source, which takes any state that it does not keep."""
    graph = subject.graph
    feeds = _named(subject, example, graph.signature or Signature.flat(graph.inputs, graph.outputs))
    return {name: feeds[name] for name in call_inputs(graph) if name in feeds}


def _named(subject: Subject, inputs: Example, signature: Signature) -> Mapping[str, object]:
    if not isinstance(inputs, Mapping):
        return bind(signature, inputs, {})
    inputs = subject.needed(inputs)
    return inputs if inputs.keys() <= subject.graph.inputs.keys() else bind(signature, (), inputs)


def arrays_for(graph: Graph, feeds: Mapping[str, object]) -> dict[str, Any]:
    """The inputs in the model's own types."""
    types = {name: value.type for name, value in call_inputs(graph).items()}
    return dict(zip(types, map(present, prepare(types, feeds), types.values()), strict=True))


def choose_sizes(
    subject: Subject, named: Mapping[str, int], given: Mapping[str, Any], *, batch: int = 1
) -> Sizes:
    """A value for each free size of the inputs.

    Those that are not `named`, and that no `given` array or pinned shape settles, are `batch` on a
    first axis, and elsewhere the first of a few usual sizes that the model's checks allow. State
    has the sizes that it starts with.
    """
    graph = subject.graph
    free = {symbol.name: symbol for symbol in graph.body.binds}
    if unknown := [name for name in named if name not in free]:
        known = ", ".join(map(quoted, free)) or "none"
        raise InputError(f"the model has no free size {quoted(unknown[0])}; it has {known}")
    settled = _pinned(subject) | {free[name]: size for name, size in named.items()}
    for symbol, size in sizes_of(graph, given).items():
        if named.get(symbol.name, size) != size:
            raise InputError(
                f"{quoted(symbol.name)} is {size} in the inputs, so it cannot be {settled[symbol]}"
            )
        settled[symbol] = size
    carried, checks, of_state = plan_state(graph), list(graph.body.checks), state_sizes(graph)
    settled = given_sizes(carried) | settled

    def candidate(guess: Sizes) -> Sizes:
        known = {
            s: settled.get(s, n) for s, n in guess.items() if s in settled or s not in of_state
        }
        return first_sizes(carried, checks, known)

    guesses = list(_guesses(graph, batch))
    allowed = (sizes for sizes in map(candidate, guesses) if not objection_to(graph, sizes))
    sizes = next(allowed, None) or candidate(guesses[0])
    if named and (objection := objection_to(graph, sizes)):
        raise InputError(f"the model cannot take these sizes: {objection}")
    return sizes


def state_sizes(graph: Graph) -> set[Symbol]:
    """The free sizes that only state has."""
    return set(graph.body.binds).difference(*(x.symbols() for x in call_inputs(graph).values()))


def sizes_of(graph: Graph, arrays: Mapping[str, Any]) -> Sizes:
    """The free sizes that some inputs settle."""
    return _matched(
        (value.type, getattr(arrays.get(name), "shape", ())) for name, value in graph.inputs.items()
    )


def _pinned(subject: Subject) -> Sizes:
    """Where `shapes` pins a named size of one input, other inputs that have that name follow."""
    if subject.source.shapes and subject.graph.body.binds:
        with contextlib.suppress(FerruleError):  # the source may not convert without its shapes
            declared = subject.converted(None).inputs
            return _matched(
                (declared[name].type, tuple(dims_of(value.type)))
                for name, value in subject.graph.inputs.items()
            )
    return {}


def _matched(pairs: Iterable[tuple[Type, Shape]]) -> Sizes:
    return {
        dim: size
        for type_, shape in pairs
        for dim, size in zip(dims_of(type_), shape, strict=False)
        if isinstance(dim, Symbol) and isinstance(size, int)
    }


def _guesses(graph: Graph, batch: int) -> Iterator[Sizes]:
    leading = {next(dims_of(value.type), None) for value in graph.body.parameters}
    for first in (batch, None, 1):
        for inner in _INNER_SIZES:
            yield {
                symbol: first if first and symbol in leading else inner
                for symbol in graph.body.binds
            }


def objection_to(graph: Graph, sizes: Sizes) -> str | None:
    """Why a graph cannot take these sizes, if its checks show that."""
    for check in graph.body.checks.values():
        if evaluated(check.condition, sizes) == 0:
            return check.explain(dims.substitute(dim, sizes) for dim in check.dims())
    return None


def evaluated(dim: Dim, sizes: Mapping[Symbol, int]) -> int | None:
    """A dim's value, unless it depends on more than `sizes`."""
    value = dims.substitute(dim, sizes)
    return value if isinstance(value, int) else None


def made_up(
    graph: Graph, sizes: Sizes, given: Mapping[str, Any], seed: int | None
) -> dict[str, Any]:
    """`given`, and the other inputs at random.

    Floats are normal. All else is 0 or 1, to be valid as an index or a mask, and a mask's first
    element is 1. An integer that stands alone, which is usually a length or a count, is 1.
    """
    generator = np.random.default_rng(seed)
    return {
        name: _random(value.type, sizes, generator)
        for name, value in call_inputs(graph).items()
        if name not in given
    } | dict(given)


def _random(type_: Type, sizes: Sizes, generator: np.random.Generator) -> Any:
    if isinstance(type_, OptionalType):
        return None
    if isinstance(type_, SequenceType):
        item = type_.element
        return [_random(item, sizes, generator) for _ in range(_ITEMS_IN_A_SEQUENCE) if item]
    if isinstance(type_, UnrankedType):
        raise InputError("an input that declares no rank cannot be made up; give it, or its shape")
    shape = [1 if (size := evaluated(dim, sizes)) is None else size for dim in type_.shape]
    try:
        return _random_array(type_, shape, generator)
    except (MemoryError, ValueError):
        raise InputError(
            f"a random input of shape {shape_text(shape)} does not fit in memory"
        ) from None


def _random_array(type_: TensorType, shape: list[int], generator: np.random.Generator) -> Any:
    family = kind(type_.dtype)
    if family in Kind.FLOAT | Kind.COMPLEX:
        return np.asarray(generator.standard_normal(shape)).astype(type_.dtype)
    bits = np.asarray(generator.integers(2, size=shape))
    np.atleast_1d(bits)[..., :1] = 1
    return bits.astype(str if family is Kind.STRING else type_.dtype)
