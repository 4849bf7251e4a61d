"""The values in a saved folder: for each variable, `NAME/meta` and its raw bytes in `NAME/out`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ferrule import ModelError
from ferrule.frontend import FileVersions, printable, quoted, screen_file
from ferrule.ir import BOOL, Array, TensorType
from ferrule_oneflow.element_types import element_type
from ferrule_oneflow.jobs import tensor_name

_LONGEST_META = 4096


def file_within(folder: Path, *parts: str) -> Path:
    """A regular file of the folder. Neither a name nor a link may lead out of it."""
    name = printable("/".join(parts))
    try:
        path = folder.joinpath(*parts).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise ModelError(f"{name} lies outside the saved folder, so it is not read")
        if not path.is_file():
            raise FileNotFoundError(name)
    except FileNotFoundError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"cannot read {name}: {printable(str(error))}") from None
    return path


class SavedVariables(Mapping[str, Array]):
    """Values by tensor name. Each is read when it is asked for."""

    def __init__(
        self, folder: Path, types: Mapping[str, TensorType], versions: FileVersions
    ) -> None:
        """`types` are what the job says of each variable, by its own name."""
        self._folder, self._types, self._versions = folder, types, versions
        self._names = {tensor_name(name): name for name in types}

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._names

    def __getitem__(self, tensor: str) -> Array:
        name = self._names[tensor]
        try:
            meta, data = (file_within(self._folder, name, part) for part in ("meta", "out"))
            with self._versions.reading(file_within(self._folder, "model.mlir"), meta, data):
                return self._read(name, meta, data)
        except FileNotFoundError:
            raise ModelError(self._lacking()) from None
        except OSError as error:
            raise ModelError(f"cannot read the value of {quoted(name)}: {error.strerror}") from None

    def _read(self, name: str, meta: Path, data: Path) -> Array:
        type_ = self._types[name]
        screen_file(meta, f"{name}/meta")
        if type_.size:
            screen_file(data, f"{name}/out")
        dtype, shape = _described(meta, name)
        if (saved := TensorType(element_type(dtype), shape)) != type_:
            raise ModelError(f"{quoted(name)} is saved as {saved}, but the graph takes {type_}")
        size, expected = data.stat().st_size, math.prod(shape) * type_.dtype.itemsize
        if size != expected:
            raise ModelError(
                f"{quoted(name)} is {type_}, {expected} bytes, but its file has {size}"
            )
        raw = np.fromfile(data, np.uint8)
        return (raw != 0 if type_.dtype == BOOL else raw.view(type_.dtype)).reshape(shape)

    def _lacking(self) -> str:
        """Every variable with no value, so that one new save mends them all."""
        missing = [name for name in self._types if not self._is_saved(name)]
        return (
            f"the saved folder has no value for {', '.join(map(quoted, missing))}.\n"
            "`flow.save` writes only parameters and buffers, and not a free eager tensor: one that "
            "is a plain attribute, or is made in `forward`. Register such a tensor with "
            "`register_buffer` and save again, or compile the live module. "
            "If it is a parameter or a buffer, the folder is incomplete."
        )

    def _is_saved(self, name: str) -> bool:
        try:
            return all(file_within(self._folder, name, part) for part in ("meta", "out"))
        except FileNotFoundError:
            return False


def _described(meta: Path, name: str) -> tuple[str, tuple[int, ...]]:
    """From `shape { dim: 4 } data_type: kFloat`."""
    with meta.open("rb") as file:
        text = "".join(file.read(_LONGEST_META).decode("utf-8-sig", "replace").split())
    if (match := re.fullmatch(r"shape\{((?:dim:\d{1,15})*)\}data_type:(\w+)", text)) is None:
        raise ModelError(f"the file 'meta' of {quoted(name)} is damaged")
    return match[2], tuple(map(int, match[1].split("dim:")[1:]))
