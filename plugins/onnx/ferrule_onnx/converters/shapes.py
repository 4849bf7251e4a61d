"""Operators that read a shape, or give the same elements another one."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import Dim, Shape, Value, dims, require

converters = ConverterMap()

_CHANNELS_OUTER = {"DCR": False, "CRD": True}


@converters.add("Shape", since=1)
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ops.from_dims(x.shape[start:end])


@converters.add("Size", since=1)
def size_of(x: Value) -> Value:
    return ops.from_dims(x.size)


@converters.add("Reshape", since=5)
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    entries = ops.to_dims(shape)
    copies = [0 if allowzero else _is_code(entry, 0, x) for entry in entries]
    for copy in copies[x.rank :]:
        require(dims.equal(copy, 0), "a 0 in {} has no size of {} to copy", entries, x.shape)
    originals = (*x.shape, *[1] * len(entries))
    sizes = tuple(map(dims.select, copies, originals, entries))
    # Beside a -1, another could only be an error, which its negative size will be.
    inferred = [int(entry == -1) if -1 in entries else _is_code(entry, -1, x) for entry in entries]
    if not allowzero:
        _refuse_computed_zeros(x, entries, sizes, inferred)
    if all(isinstance(condition, int) for condition in (*copies, *inferred)):
        return ops.reshape(x, sizes)
    return ops.reshape(x, _with_inferred_size(x.shape, sizes, copies, inferred))


def _is_code(entry: Dim, code: int, x: Value) -> Dim:
    """The condition that an entry of a target shape is the special number `code`, 0 or -1.

    A size that is computed from other sizes stands for itself, so that it stays provably equal to
    them. Reading it as a code could give another shape only to a tensor without elements, which
    `_refuse_computed_zeros` sees to.
    """
    if not isinstance(entry, int):
        if entry in x.shape:
            return 0
        nonempty = {size: size + 1 for size in dims.symbols_in([entry]) if not size.signed}
        if dims.is_nonnegative(dims.substitute(entry, nonempty)):
            return 0
    return dims.equal(entry, code)


def _refuse_computed_zeros(x: Value, entries: Shape, sizes: Shape, inferred: Sequence[Dim]) -> None:
    """Refuse a run in which a computed 0, read as a copy, would give another valid shape."""
    pairs = list(zip(sizes, x.shape, strict=False))
    differs = [
        dims.all_of(dims.equal(size, 0), dims.not_equal(original, 0))
        for size, original in pairs
        if size != original
    ]
    copied = [dims.select(dims.equal(size, 0), original, size) for size, original in pairs]
    stays_empty = [dims.equal(size, 0) for size in (*copied, *sizes[x.rank :])]
    require(
        dims.equal(dims.all_of(dims.any_of(*differs), dims.any_of(*inferred, *stays_empty)), 0),
        "a size in {} is computed to be 0, which ONNX reads as a copy of that size of {}; "
        "export the Reshape with allowzero=1",
        entries,
        x.shape,
    )


def _with_inferred_size(
    shape: Shape, sizes: Shape, copies: Sequence[Dim], inferred: Sequence[Dim]
) -> list[Dim]:
    """Resolve a -1 whose place is not known. Copied sizes cancel, so they may be 0."""
    require(dims.less_equal(sum(inferred), 1), "only one size of {} can be -1", sizes)
    padded = (*copies, *[0] * len(shape))
    have = dims.product(dims.select(c, 1, size) for c, size in zip(padded, shape, strict=False))
    taken = dims.product(
        dims.select(dims.any_of(copy, rest), 1, size)
        for copy, rest, size in zip(copies, inferred, sizes, strict=True)
    )
    decided = dims.select(dims.any_of(*inferred), dims.not_equal(taken, 0), 1)
    require(decided, "the -1 in {} could be any size", sizes)
    return [dims.select(c, have // taken, size) for c, size in zip(inferred, sizes, strict=True)]


@converters.add("Flatten", since=1)
def flatten(x: Value, *, axis: int = 1) -> Value:
    if not -x.rank <= axis <= x.rank:
        raise ModelError(f"cannot flatten a tensor of rank {x.rank} at axis {axis}")
    return ops.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


@converters.add("Squeeze", since=1)
def squeeze_by_attribute(x: Value, *, axes: Sequence[int] = ()) -> Value:
    return ops.squeeze(x, axes) if axes else ops.remove_unit_axes(x)


@converters.add("Squeeze", since=13)
def squeeze(x: Value, axes: Value | None = None) -> Value:
    given = () if axes is None else ops.to_dims(axes)
    return ops.remove_axes(x, given) if given else ops.remove_unit_axes(x)


@converters.add("Unsqueeze", since=1)
def unsqueeze_by_attribute(x: Value, *, axes: Sequence[int]) -> Value:
    return ops.unsqueeze(x, axes)


@converters.add("Unsqueeze", since=13)
def unsqueeze(x: Value, axes: Value) -> Value:
    return ops.insert_axes(x, ops.to_dims(axes))


@converters.add("Transpose", since=1)
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return ops.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@converters.add("Expand", since=8)
def expand(x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, ops.broadcast_shapes(x.shape, ops.to_dims(shape, signed=False)))


@converters.add("Tile", since=6)
def tile(x: Value, repeats: Value) -> Value:
    return ops.tile(x, ops.to_dims(repeats, signed=False))


@converters.add("DepthToSpace", since=1)
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return ops.depth_to_space(x, blocksize, channels_outer=choose("mode", mode, _CHANNELS_OUTER))


@converters.add("SpaceToDepth", since=1)
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return ops.space_to_depth(x, blocksize, channels_outer=choose("mode", mode, _CHANNELS_OUTER))
