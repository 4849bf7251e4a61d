"""Arrays in NumPy's files. Those cannot name the types of ml_dtypes, which are widened exactly."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from ferrule.cli.destinations import suffix_of
from ferrule.cli.signals import unwinding_on_signals
from ferrule.errors import FerruleError, InputError, printable, quoted
from ferrule.format import replacing
from ferrule.ir import STRING, Array, DType, widened
from ferrule.ir.dtypes import is_from_numpy
from ferrule.runtime.ports import Port

STARTS = (b"PK", np.lib.format.MAGIC_PREFIX)
"""The first bytes of an .npz and of an .npy file."""


def read_archive(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file, by name."""
    with _reading(path) as loaded:
        if isinstance(loaded, np.ndarray):
            raise InputError(
                f"{_shown(path)} holds one unnamed array; pass it as --input NAME={_shown(path)}"
            )
        return dict(loaded)


def archives_in(paths: Iterable[Path]) -> list[Path]:
    """Files as they are, and each folder's .npz files by name, in which 2 comes before 10.

    Hidden files are left out, such as the `._` one that macOS writes beside each on a foreign disk.
    """
    files = []
    for path in paths:
        found = sorted(path.glob("[!.]*.npz"), key=_counting_order) if path.is_dir() else [path]
        if not found:
            raise InputError(f"the folder {quoted(str(path))} holds no .npz file")
        files += found
    return files


def _counting_order(path: Path) -> tuple[list[str | int], Path]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path


def read_array(path: Path) -> Array:
    """The array of an .npy file."""
    with _reading(path) as loaded:
        if not isinstance(loaded, np.ndarray):
            raise InputError(f"{_shown(path)} is an archive of arrays; pass it as --inputs")
        return loaded


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            if not (start := file.read(max(map(len, STARTS)))).startswith(STARTS):
                raise InputError(f"{_shown(path)} is not an .npy or .npz file")
            whole = file if file.seekable() else io.BytesIO(start + file.read())
            whole.seek(0)
            yield np.load(whole, allow_pickle=False)
    except FerruleError:
        raise
    except Exception as error:
        raise InputError(
            f"cannot read {_shown(path)}: {getattr(error, 'strerror', None) or error}"
        ) from None


def by_step(steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The results of one step as they are. Of several, `y` becomes `1/y`, `2/y` and so on."""
    marked = zip(_step_marks(len(steps)), steps, strict=True)
    return {mark + name: value for mark, results in marked for name, value in results.items()}


def _step_marks(steps: int) -> list[str]:
    return [f"{number}/" for number in range(1, steps + 1)] if steps > 1 else [""]


def read_steps(path: Path, ports: Sequence[Port], steps: int) -> list[dict[str, Any]]:
    """Each step's results, from a file that holds them `by_step`."""
    marks = _step_marks(steps)
    marked = [dataclasses.replace(port, name=mark + port.name) for mark in marks for port in ports]
    saved = _read_outputs(path, marked)
    if stray := [name for name in saved if not name.startswith(tuple(marks))]:
        raise InputError(
            f"{_shown(path)} has {quoted(stray[0])}, which is of none of {steps} steps"
        )
    return [
        {name.removeprefix(mark): x for name, x in saved.items() if name.startswith(mark)}
        for mark in marks
    ]


def _read_outputs(path: Path, ports: Sequence[Port]) -> dict[str, Any]:
    """The results that `write_arrays` saved. An empty sequence or optional leaves no trace."""
    if _is_single(path):
        if len(ports) != 1:
            raise InputError(f"{_shown(path)} holds one output, but the model gives {len(ports)}")
        return restored({ports[0].name: read_array(path)}, ports)
    empty: dict[str, Any] = {
        port.name: [] if port.containers[0] == "sequence" else None
        for port in ports
        if port.containers
    }
    return empty | restored(read_archive(path), ports)


def restored(given: Mapping[str, Array], ports: Sequence[Port]) -> dict[str, Any]:
    """Arrays from files as the ports have them: in sequences, and in the types that files lack."""
    results: dict[str, Any] = dict(given)
    unclaimed = given.keys() - {port.name for port in ports}
    for port in ports:
        if port.name in given:
            results[port.name] = _narrowed(given[port.name], port.dtype)
        elif "sequence" in port.containers:
            items: list[Array] = []
            while (name := f"{port.name}.{len(items)}") in unclaimed:
                items.append(_narrowed(results.pop(name), port.dtype))
            if items:
                results[port.name] = items
    return results


def _narrowed(array: Array, dtype: DType | None) -> Array:
    if dtype is None or is_from_numpy(dtype) or array.dtype != widened(dtype):
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    return result if np.array_equal(result.astype(array.dtype), array, equal_nan=True) else array


def flattened(results: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Each array in some results; the items of a sequence `s` are `s.0`, `s.1` and so on."""
    for name, value in results.items():
        if isinstance(value, list):
            yield from flattened({f"{name}.{index}": item for index, item in enumerate(value)})
        elif value is not None:
            yield name, value


def check_room(path: Path, count: int) -> None:
    """Refuse a kind of file that cannot hold so many arrays."""
    if _is_single(path) and count != 1:
        raise InputError(f"an .npy file holds one array, but there are {count}; write an .npz file")


def _is_single(path: Path) -> bool:
    return suffix_of(path) == ".npy"


def write_arrays(path: Path, arrays: list[tuple[str, Array]]) -> None:
    """Write an .npz file, or an .npy file of one array. An old file stays until then."""
    check_room(path, len(arrays))
    with unwinding_on_signals(), replacing(path) as file:
        if _is_single(path):
            _write_array(file, arrays[0][1])
        else:
            _write_archive(file, arrays)


def _write_archive(file: IO[bytes], arrays: list[tuple[str, Array]]) -> None:
    """Unlike `np.savez`, this takes any name, `file` included."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            if "\0" in name or ".." in name.split("/") or f"{name}.npy" in archive.NameToInfo:
                raise InputError(f"an .npz file cannot safely hold an output called {quoted(name)}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)


def _write_array(file: IO[bytes], array: Array) -> None:
    if array.dtype == STRING:
        if any(text.endswith("\0") for text in array.flat):
            raise InputError("NumPy's files cannot hold a string that ends with a NUL")
        array = array.astype(str)
    elif not is_from_numpy(array.dtype):
        array = array.astype(widened(array.dtype))
    np.save(file, array, allow_pickle=False)


def _shown(path: Path) -> str:
    return printable(str(path))
