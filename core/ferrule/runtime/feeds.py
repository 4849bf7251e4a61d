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
    Array,
    DType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    UnrankedType,
)
from ferrule.runtime.conversion import converted
from ferrule.runtime.device_arrays import DeviceInputs
from ferrule.runtime.frameworks import owner_of
from ferrule.runtime.interface import match_shapes


def prepare(types: Mapping[str, Type], feeds: Mapping[str, object]) -> list[Any]:
    """`arguments_for` some inputs, with the check of their shapes that a run would make."""
    arguments = arguments_for(types, feeds, None)
    match_shapes(types, arguments)
    return arguments


def arguments_for(
    types: Mapping[str, Type], feeds: Mapping[str, object], shared: DeviceInputs | None
) -> list[Any]:
    """Aligned, row-major arrays of these element types. One that is already so is not copied.

    `shared` takes those on a GPU.
    """
    if type(feeds) is not dict and not isinstance(feeds, Mapping):
        raise InputError(
            f"the inputs must be a mapping from names to arrays, not a {type(feeds).__name__}"
        )
    for name in feeds:
        if name not in types:
            raise InputError(f"the model has no input {quoted(str(name))}; {_inputs_are(types)}")
    arguments = []
    for name, type_ in types.items():
        if name not in feeds and not isinstance(type_, OptionalType):
            raise InputError(f"input {quoted(name)} is missing; {_inputs_are(types)}")
        try:
            arguments.append(_argument(name, type_, feeds.get(name), shared))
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


def _argument(name: str, type_: Type | None, value: object, shared: DeviceInputs | None) -> Any:
    if isinstance(type_, (TensorType, UnrankedType)):
        if shared and isinstance(value := shared.take(name, value, type_.dtype), _native.Tensor):
            return value
        exact = (
            type(value) is np.ndarray
            and value.dtype is type_.dtype is not STRING
            and value.flags.carray
        )
        array: Any = value if exact else _converted(name, value, type_.dtype)
        if array.dtype == BOOL and array.view(np.uint8).max(initial=0) > 1:
            return np.asarray(array.view(np.uint8) != 0)  # kernels take a boolean to be 0 or 1
        return array
    if isinstance(type_, OptionalType):
        return [] if value is None else [_argument(name, type_.element, value, shared)]
    if type_ is None or not isinstance(value, (list, tuple)):
        raise InputError(f"input {quoted(name)} must be {'a list of arrays' if type_ else 'empty'}")
    return [_argument(name, type_.element, item, shared) for item in value]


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
