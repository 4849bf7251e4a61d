"""What state starts as, where its source gives no first value: zeros, of sizes that are found here.

An axis that grows starts empty. Any other free axis, such as a batch, gets the size that steps
would leave it, or else a size of the first call's inputs that the graph's checks allow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ferrule.errors import InputError, quoted
from ferrule.ir import STRING, Array, Dim, Symbol, dims
from ferrule.ir.types import shape_text
from ferrule.ops.basic.movement import concrete
from ferrule.targets.state import Carried

_Choices = Mapping[Symbol, set[Dim]]
"""`Carried.choices`, for each size that is to be found."""


def given_sizes(carried: Sequence[Carried]) -> dict[Symbol, tuple[int, str]]:
    """The sizes that the source's first values settle, each with the state that does."""
    return {
        size: (number, item.state.input)
        for item in carried
        if item.state.first is not None
        for size, number in zip(item.type.shape, item.state.first.shape, strict=True)
        if isinstance(size, Symbol)
    }


def first_values(carried: Sequence[Carried], sizes: Mapping[Symbol, int]) -> list[Array]:
    """Row-major, and not to be written to, so that states of one type share their zeros."""
    keys = [item.type if item.state.first is None else item.state for item in carried]
    alike = dict(zip(keys, carried, strict=True))
    values = {key: _first_value(item, sizes) for key, item in alike.items()}
    return [values[key] for key in keys]


def _first_value(item: Carried, sizes: Mapping[Symbol, int]) -> Array:
    shape = concrete(dims.substitute(size, sizes) for size in item.type.shape)
    if (first := item.state.first) is None:
        dtype = item.type.dtype
        return np.full(shape, "", dtype) if dtype == STRING else np.zeros(shape, dtype)
    if first.shape != shape:
        raise InputError(
            f"state {quoted(item.state.input)} starts with shape {shape_text(first.shape)}, "
            f"but other state makes it {shape_text(shape)}"
        )
    return np.require(first, None, ["C", "A"])


def first_sizes(
    carried: Sequence[Carried], checks: Sequence[Dim], known: Mapping[Symbol, int]
) -> tuple[dict[Symbol, int], list[Symbol]]:
    """The `known` sizes with those of the state, and which of the latter are guesses.

    Those are sizes whose next value data decides, so that only a step can show whether they grow.
    """
    following, choices = {}, {}
    for item in carried:
        for size, after, among in zip(item.type.shape, item.next_shape, item.choices, strict=True):
            if isinstance(size, Symbol) and size not in known:
                following[size], choices[size] = after, among
    origins = {symbol: _origins(symbol, choices) for symbol in following}
    cycles = {symbol for symbol in following if _builds_on_itself(symbol, choices, known)}
    growing = [symbol for symbol in following if origins[symbol] & cycles]
    steady = [symbol for symbol in following if not origins[symbol] & cycles]
    decided = {*known, *following}
    guesses = [symbol for symbol in steady if not _symbols(following[symbol]) <= decided]
    passed_on = [
        symbol
        for symbol in steady
        if all(choices[other] <= following.keys() for other in origins[symbol])
    ]
    sizes, mentions = dict(known), {check: _symbols(check) for check in checks if following}

    def choose(symbol: Symbol, *preferred: int) -> None:
        related = [check for check, symbols in mentions.items() if symbol in symbols]
        candidates = [*preferred, *_offered(known, related), 1]
        allowed = (size for size in candidates if _allow(related, sizes | {symbol: size}))
        sizes[symbol] = next(allowed, candidates[0])

    for symbol in growing:
        choose(symbol, 0)
    for symbol in (*guesses, *passed_on):
        choose(symbol)
    rest = {symbol: after for symbol, after in following.items() if symbol not in sizes}
    for symbol, number in _settled(rest, sizes).items():
        choose(symbol, number)
    return sizes, guesses


def _origins(symbol: Symbol, choices: _Choices) -> set[Symbol]:
    """The symbol, and the others that its value in any later step depends on."""
    found, waiting = {symbol}, [symbol]
    while waiting:
        new = (choices.keys() & dims.symbols_in(choices[waiting.pop()])) - found
        found |= new
        waiting += new
    return found


def _builds_on_itself(symbol: Symbol, choices: _Choices, known: Mapping[Symbol, int]) -> bool:
    """Whether steps compute it from its earlier value, and so as to lead away from 0."""
    # Even a call with nothing to append shows an axis that grows.
    from_empty = dict.fromkeys(choices, 0) | {size: max(n, 1) for size, n in known.items()}
    return any(
        symbol in _origins(other, choices) and dims.substitute(after, from_empty) != 0
        for after in choices[symbol]
        for other in _symbols(after) & choices.keys()
    )


def _settled(following: Mapping[Symbol, Dim], sizes: Mapping[Symbol, int]) -> dict[Symbol, int]:
    """Where steps take some sizes from 1, which broadcasts to any other."""
    now = dict.fromkeys(following, 1)
    for _ in following:
        before, values = now, {**sizes, **now}
        later = concrete(dims.substitute(after, values) for after in following.values())
        if (now := dict(zip(following, later, strict=True))) == before:
            break
    return now


def _offered(known: Mapping[Symbol, int], checks: Sequence[Dim]) -> Iterator[int]:
    """The inputs' sizes: first those that the checks mention, and empty ones last."""
    mentioned = dims.symbols_in(checks)
    return map(known.__getitem__, sorted(known, key=lambda s: (s not in mentioned, not known[s])))


def _symbols(size: Dim) -> set[Symbol]:
    return set(dims.symbols_in([size]))


def _allow(checks: Iterable[Dim], sizes: Mapping[Symbol, int]) -> bool:
    return all(dims.substitute(condition, sizes) != 0 for condition in checks)
