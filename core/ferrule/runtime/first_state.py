"""The sizes that state starts with, where its source gives no first value.

An axis that grows starts empty. Any other free axis, such as a batch, gets the size that a step
would leave it, or else a size of the first call's inputs that the graph's checks allow.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ferrule.ir import Dim, Symbol, dims
from ferrule.targets.state import Carried


def first_sizes(
    carried: Sequence[Carried], checks: Sequence[Dim], known: Mapping[Symbol, int]
) -> tuple[dict[Symbol, int], list[Symbol]]:
    """A value for each symbol of the state, and those that are guesses.

    Those are sizes whose next value data decides, so that only a step can show whether they grow.
    """
    following = {
        size: after
        for item in carried
        for size, after in zip(item.type.shape, item.next_shape, strict=True)
        if isinstance(size, Symbol) and size not in known
    }
    sizes, guesses = dict(known), []
    for symbol, after in following.items():
        others = dict.fromkeys(following, 0) | sizes
        # Even a call with nothing to append shows an axis that grows.
        from_empty = dims.substitute(after, others | {s: max(n, 1) for s, n in known.items()})
        is_decided = isinstance(from_empty, int)
        steady = [
            size
            for size in (dims.substitute(after, others), *known.values(), 1)
            if isinstance(size, int)
            and (not is_decided or dims.substitute(after, others | {symbol: size}) == size)
        ]
        grows = is_decided and from_empty != 0 and symbol in dims.symbols_in([after])
        candidates = [0] * grows + sorted(
            steady, key=lambda size: size == 0 and 0 not in known.values()
        )
        allowed = (size for size in candidates if _allow(checks, sizes | {symbol: size}))
        sizes[symbol] = next(allowed, candidates[0] if candidates else 0)
        guesses += [] if is_decided else [symbol]
    return sizes, guesses


def _allow(checks: Iterable[Dim], sizes: Mapping[Symbol, int]) -> bool:
    return all(dims.substitute(condition, sizes) != 0 for condition in checks)
