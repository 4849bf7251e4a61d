"""Describing inputs, outputs and state to the runtime, which checks and carries them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule import _native
from ferrule.errors import InputError, quoted
from ferrule.ir import BOOL, Dim, Symbol, TensorType, Type
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.nodes import Check
from ferrule.ir.types import UNKNOWN, dims_of, tensors_in
from ferrule.runtime.first_sizes import given_sizes, size_rules
from ferrule.targets.program import Program
from ferrule.targets.state import NO_ROOM, Carried, grouped
from ferrule.targets.strings import StringTable

_NONE = -1


def interface_of(
    program: Program,
    inputs: Mapping[str, Type],
    outputs: Mapping[str, Type],
    carried: Sequence[Carried],
    checks: Sequence[Dim],
    *,
    takes_positions: bool,
) -> _native.Interface:
    """`checks` are the conditions on sizes that the graph makes outside its branches and loops."""
    known = dict.fromkeys([*given_sizes(carried), *_symbols_of(inputs.values())])
    numbers, rules = size_rules(carried, checks, known)
    groups = []
    for places in grouped(carried):
        first = carried[places[0]]
        update = getattr(_native.Update, first.update.name)
        groups.append(_native.StateGroup(update, places, first.axis, first.rows))
    return _native.Interface(
        [_port(name, type_, numbers, advises=True) for name, type_ in inputs.items()],
        [_port(name, type_, {}) for name, type_ in outputs.items()],
        [_state(item, numbers, program.strings) for item in carried],
        groups,
        rules,
        [
            index
            for index, site in enumerate(program.sites)
            if isinstance(site, Check) and site.message == NO_ROOM
        ],
        takes_positions,
    )


def match_shapes(types: Mapping[str, Type], arguments: list[Any]) -> None:
    """Check the shapes of arguments as a run does, for those who have no program."""
    numbers = {symbol: number for number, symbol in enumerate(_symbols_of(types.values()))}
    ports = [_port(name, type_, numbers, advises=True) for name, type_ in types.items()]
    try:
        _native.match_shapes(ports, len(numbers), StringTable().encode(arguments))
    except _native.RunError as error:
        raise InputError(error.args[0]) from None


def _symbols_of(types: Iterable[Type]) -> list[Symbol]:
    sizes = dict.fromkeys(size for type_ in types for size in dims_of(type_))
    return [size for size in sizes if isinstance(size, Symbol) and size is not UNKNOWN]


def _state(item: Carried, numbers: Mapping[Any, int], strings: StringTable | None) -> _native.State:
    first = item.state.first
    if first is not None:
        first = np.require(strings.encode(first) if strings else first, None, ["C", "A"])
    return _native.State(_port(item.state.input, item.type, numbers), first)


def _port(
    name: str, type_: Type, numbers: Mapping[Any, int], *, advises: bool = False
) -> _native.Port:
    def dimension(size: Dim, case: TensorType) -> _native.Dimension:
        if isinstance(size, int):
            return _native.Dimension(size, _NONE, "", "")
        advice = _advice(name, case, size) if advises and size in numbers else ""
        return _native.Dimension(_NONE, numbers.get(size, _NONE), str(size), advice)

    cases = tensors_in(type_)
    shapes = [[dimension(size, case) for size in case.shape] for case in cases]
    dtype = dtype_name(cases[0].dtype if cases else BOOL)
    return _native.Port(name.encode(errors="backslashreplace"), quoted(name), dtype, shapes)


def _advice(name: str, type_: TensorType, size: Dim) -> str:
    apart = tuple(d if isinstance(d, int) else None if d is size else str(d) for d in type_.shape)
    return f"If the two may differ, compile with shapes={{{quoted(name)}: {apart}}}."
