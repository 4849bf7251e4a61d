"""The rules for the sizes that state starts with, where no first value and no input gives them.

An axis that grows starts empty. Any other free axis, such as a batch, gets the size that steps
would leave it, or else a size of the first call's inputs that the graph's checks allow. The runtime
applies the rules, once it has that call's sizes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from ferrule import _native
from ferrule._native import SizeRuleKind
from ferrule.ir import Dim, Symbol, dims
from ferrule.ir.expr import Call
from ferrule.targets.size_code import SizeCode
from ferrule.targets.state import Carried

_Choices = Mapping[Symbol, set[Dim]]
"""`Carried.choices`, for each size that is to be found."""


def given_sizes(carried: Sequence[Carried]) -> dict[Symbol, int]:
    """The sizes that the source's first values settle."""
    return {
        size: number
        for item in carried
        if item.state.first is not None
        for size, number in zip(item.type.shape, item.state.first.shape, strict=True)
        if isinstance(size, Symbol)
    }


def first_sizes(
    carried: Sequence[Carried], checks: Sequence[Dim], known: Mapping[Symbol, int]
) -> dict[Symbol, int]:
    """The `known` sizes, with those of the state."""
    numbers, rules = size_rules(carried, checks, known)
    return dict(zip(numbers, rules.choose(list(known.values())), strict=True))


def size_rules(
    carried: Sequence[Carried], checks: Sequence[Dim], known: Collection[Symbol]
) -> tuple[dict[Symbol, int], _native.FirstSizes]:
    """A number for each `known` size and then for the state's others, and the rules for those."""
    following, choices = {}, {}
    for item in carried:
        for size, after, among in zip(item.type.shape, item.next_shape, item.choices, strict=True):
            if isinstance(size, Symbol) and size not in known:
                following[size], choices[size] = after, among
    kinds = _kinds(following, choices, known)
    numbers = {symbol: number for number, symbol in enumerate([*known, *kinds])}
    code, bound, rules = SizeCode(), set(known), []
    code.slots(numbers)  # so that the code numbers them alike
    mentions = {check: _symbols(check) for check in checks if kinds}
    for symbol, kind in kinds.items():
        bound.add(symbol)
        related = [check for check, symbols in mentions.items() if symbol in symbols]
        neighbours = dims.symbols_in(related)
        conditions = (part for check in related for part in _conjuncts(check))
        rules.append(
            _native.SizeRule(
                kind,
                str(symbol),
                code.slot(following[symbol] if kind is SizeRuleKind.SETTLES else symbol),
                [numbers[other] for other in known if other in neighbours],
                code.slots(part for part in conditions if _symbols(part) <= bound),
            )
        )
    return numbers, _native.FirstSizes(len(known), rules, code.instructions)


def _kinds(
    following: Mapping[Symbol, Dim], choices: _Choices, known: Collection[Symbol]
) -> dict[Symbol, SizeRuleKind]:
    """In the order of the kinds, which is that in which the sizes are to be chosen."""
    origins = {symbol: _origins(symbol, choices) for symbol in following}
    cycles = {symbol for symbol in following if _builds_on_itself(symbol, choices, origins)}
    decided = {*known, *following}

    def kind_of(symbol: Symbol) -> SizeRuleKind:
        if origins[symbol] & cycles:
            return SizeRuleKind.GROWS
        if not _symbols(following[symbol]) <= decided:
            return SizeRuleKind.GUESSED
        is_passed_on = all(choices[other] <= following.keys() for other in origins[symbol])
        return SizeRuleKind.PASSED_ON if is_passed_on else SizeRuleKind.SETTLES

    kinds = {symbol: kind_of(symbol) for symbol in following}
    return dict(sorted(kinds.items(), key=lambda item: item[1].value))


def _origins(symbol: Symbol, choices: _Choices) -> set[Symbol]:
    """The symbol, and the others that its value in any later step depends on."""
    found, waiting = {symbol}, [symbol]
    while waiting:
        new = (choices.keys() & dims.symbols_in(choices[waiting.pop()])) - found
        found |= new
        waiting += new
    return found


def _builds_on_itself(
    symbol: Symbol, choices: _Choices, origins: Mapping[Symbol, set[Symbol]]
) -> bool:
    """Whether steps compute it from its earlier value, and so that some may lead away from 0."""
    empty = dict.fromkeys(choices, 0)
    return any(
        symbol in origins[other] and dims.substitute(after, empty) != 0
        for after in choices[symbol]
        for other in _symbols(after) & choices.keys()
    )


def _conjuncts(condition: Dim) -> Iterable[Dim]:
    """The parts of `dims.all_of`, of which some can be decided before the others."""
    if isinstance(condition, Call) and condition.function == "min":
        return condition.arguments
    return [condition]


def _symbols(size: Dim) -> set[Symbol]:
    return set(dims.symbols_in([size]))
