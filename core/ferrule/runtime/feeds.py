"""Turning what a caller passes into exactly the arrays that a program takes, and back."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule import _native
from ferrule.errors import DeviceError, InputError, quoted
from ferrule.ir import (
    BOOL,
    STRING,
    UNKNOWN,
    Array,
    Dim,
    DType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    UnrankedType,
)
from ferrule.ir.types import shape_text
from ferrule.runtime.conversion import converted
from ferrule.runtime.device_arrays import DeviceInputs
from ferrule.runtime.frameworks import owner_of

Sizes = dict[Dim, tuple[int, str]]
"""The value of each symbol so far, with the input that set it."""


def prepare(
    types: Mapping[str, Type],
    feeds: Mapping[str, object],
    shared: DeviceInputs | None = None,
    sizes: Sizes | None = None,
) -> list[Any]:
    """The arguments for inputs of these `types`. An array that is already right is not copied.

    They must have the `sizes` that are known, and add theirs. `shared` takes those on a GPU.
    """
    if type(feeds) is not dict and not isinstance(feeds, Mapping):
        raise InputError(
            f"the inputs must be a mapping from names to arrays, not a {type(feeds).__name__}"
        )
    for name in feeds:
        if name not in types:
            raise InputError(f"the model has no input {quoted(str(name))}; {_inputs_are(types)}")
    sizes = {} if sizes is None else sizes
    arguments = []
    for name, type_ in types.items():
        if name not in feeds and not isinstance(type_, OptionalType):
            raise InputError(f"input {quoted(name)} is missing; {_inputs_are(types)}")
        try:
            arguments.append(_argument(name, type_, feeds.get(name), sizes, shared))
        except MemoryError:
            raise DeviceError(f"there is not enough memory to copy input {quoted(name)}") from None
    return arguments


def present(value: Any, type_: Type | None) -> Any:
    """A program's result as the caller gets it: an optional becomes its content or `None`."""
    if not isinstance(type_, SequenceType):
        return value
    items = [present(item, type_.element) for item in value]
    return next(iter(items), None) if isinstance(type_, OptionalType) else items


def _inputs_are(types: Mapping[str, Type]) -> str:
    return f"it takes {', '.join(map(quoted, types)) or 'none'}"


def _argument(
    name: str, type_: Type | None, value: object, sizes: Sizes, shared: DeviceInputs | None
) -> Any:
    if isinstance(type_, TensorType):
        if shared and isinstance(value := shared.take(name, value, type_.dtype), _native.Tensor):
            if (shape := tuple(value.shape)) != type_.shape:
                _match_shape(name, shape, type_, sizes)
            return value
        exact = (
            type(value) is np.ndarray
            and value.dtype is type_.dtype is not STRING
            and value.flags.carray
        )
        array: Any = value if exact else _converted(name, value, type_.dtype)
        if array.shape != type_.shape:
            _match_shape(name, array.shape, type_, sizes)
        if array.dtype == BOOL and array.view(np.uint8).max(initial=0) > 1:
            return np.asarray(array.view(np.uint8) != 0)  # kernels take a boolean to be 0 or 1
        return array
    if isinstance(type_, UnrankedType):
        return _argument(name, _case_for(name, type_, value), value, sizes, shared)
    if isinstance(type_, OptionalType):
        return [] if value is None else [_argument(name, type_.element, value, sizes, shared)]
    if type_ is None or not isinstance(value, (list, tuple)):
        raise InputError(f"input {quoted(name)} must be {'a list of arrays' if type_ else 'empty'}")
    return [_argument(name, type_.element, item, sizes, shared) for item in value]


def _case_for(name: str, type_: UnrankedType, value: object) -> TensorType:
    shape = getattr(value, "shape", None) or _as_array(name, value, None).shape
    for case in type_.cases:
        if case.rank == len(shape):
            return case
    raise InputError(
        f"input {quoted(name)} declares no rank, and the model was not compiled for "
        f"rank {len(shape)}; give it a shape of that rank in `shapes`"
    )


def _match_shape(name: str, shape: tuple[int, ...], type_: TensorType, sizes: Sizes) -> None:
    def mismatch(reason: str) -> InputError:
        return InputError(f"input {quoted(name)} has shape {shape_text(shape)}, but {reason}")

    if len(shape) != len(type_.shape):
        raise mismatch(f"the model takes {shape_text(type_.shape)}.")
    for size, dim in zip(shape, type_.shape, strict=True):
        if isinstance(dim, int):
            if size != dim:
                raise mismatch(f"the model takes {shape_text(type_.shape)}.")
        elif dim is not UNKNOWN and size != sizes.setdefault(dim, (size, name))[0]:
            earlier, other = sizes[dim]
            apart = tuple(
                d if isinstance(d, int) else None if d is dim else str(d) for d in type_.shape
            )
            raise mismatch(
                f"{quoted(other)} set {dim} = {earlier}.\n"
                f"If the two may differ, compile with shapes={{{quoted(name)}: {apart}}}."
            )


def _converted(name: str, value: object, dtype: DType) -> Array:
    if dtype == STRING:  # NumPy's own string types would drop a trailing NUL
        return _as_strings(name, _as_array(name, value, STRING))
    return converted(name, value, _as_array(name, value, None), dtype)


def _as_array(name: str, value: Any, dtype: DType | None) -> Array:
    try:
        if value is None:
            raise TypeError("it is None")
        # NumPy would import `ma` on being asked for it, which is slow.
        if "numpy.ma" in sys.modules and _has_masked_elements(value):
            raise TypeError("it has masked elements")
        is_plain = isinstance(value, (np.ndarray, np.generic, list, tuple, int, float, str))
        if not is_plain and (frontend := owner_of(value)) is not None:
            return frontend.as_array(value)
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value, dtype)
    except Exception as error:
        raise InputError(f"input {quoted(name)} cannot be read as an array: {error}") from None


def _has_masked_elements(value: object) -> bool:
    """Whether it is such an array, or a list of rows with one among them."""
    if isinstance(value, (list, tuple)):
        has_rows = bool(value) and isinstance(value[0], (list, tuple, np.ndarray))
        return has_rows and any(map(_has_masked_elements, value))
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def _as_strings(name: str, array: Array) -> Array:
    try:
        items = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    except UnicodeDecodeError as error:
        raise InputError(f"input {quoted(name)} is not UTF-8: {error}") from None
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"input {quoted(name)} must hold strings")
    return np.array(items, STRING).reshape(array.shape)
