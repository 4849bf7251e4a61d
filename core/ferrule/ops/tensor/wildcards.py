"""Lists of sizes in which -1 stands for what is left, and may be known only at run time."""

from __future__ import annotations

from ferrule.ir import Dim, Shape, dims, require


def resolve_parts(length: Dim, parts: Shape) -> Shape:
    """`parts` with any -1 replaced by what the others leave of `length`."""
    inferred = [dims.equal(size, -1) for size in parts]
    require(dims.less_equal(sum(inferred), 1), "only one size of {} can be -1", parts)
    rest = length - sum(parts) - 1
    return tuple(dims.select(c, rest, size) for c, size in zip(inferred, parts, strict=True))


def resolve_shape(shape: Shape, entries: Shape) -> Shape:
    """`entries` with any -1 replaced by what they leave of `shape`.

    Where the entries have a 0, the sizes of 0 on both sides take no part in that.
    """
    inferred = [_is_minus_one(entry) for entry in entries]
    if all(condition == 0 for condition in inferred):
        return entries
    require(dims.less_equal(sum(inferred), 1), "only one size of {} can be -1", entries)
    have, taken = list(shape), []
    for entry, condition in zip(entries, inferred, strict=True):
        if condition == 0 and entry in have:
            have.remove(entry)
        else:
            taken.append(dims.select(condition, 1, entry))
    rest = dims.product(have) // dims.product(taken)
    if any(entry == 0 or _is_read(entry) for entry in taken):
        nonzero = [dims.product(dims.maximum(size, 1) for size in side) for side in (have, taken)]
        rest = dims.select(dims.product(taken), rest, nonzero[0] // nonzero[1])
    return tuple(dims.select(c, rest, entry) for c, entry in zip(inferred, entries, strict=True))


def _is_read(entry: Dim) -> bool:
    """Whether an entry depends on a number that is read at run time."""
    return any(symbol.signed for symbol in dims.symbols_in([entry]))


def _is_minus_one(entry: Dim) -> Dim:
    """A size that is computed from other sizes stands for itself, and stays equal to them."""
    return dims.equal(entry, -1) if isinstance(entry, int) or _is_read(entry) else 0
