"""Writing a bundle: a model's program, with the runtime as a C library and what builds on that."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import IO

from ferrule import _native
from ferrule.errors import InputError, UnsupportedError, quoted
from ferrule.format.atomic import replacing
from ferrule.ir import SequenceType
from ferrule.ir.nodes import Check
from ferrule.ir.types import holds_strings
from ferrule.runtime.model import Model, parts_of
from ferrule.runtime.runner import Runner

PROGRAM = "model.program"

_MAX_NODES_SHOWN = 20
_HOLE = "\0"  # in a wording, for the library to fill


def check_folder(folder: Path) -> None:
    """Refuse a folder in which a bundle would take the place of files that are not a bundle's."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write {quoted(str(folder))}: it is not a folder")
    taken = [name for name in _fixed_files() if (folder / name).exists()]
    if taken and not (folder / PROGRAM).is_file():
        raise InputError(
            f"cannot write {quoted(str(folder))}: it has a {taken[0]}, and is not a bundle; "
            "give the bundle a folder of its own"
        )


def write_bundle(model: Model, folder: Path) -> None:
    """Write a bundle of a model for the CPU, in place of any that is there.

    Raises:
        UnsupportedError: The model needs Python.
        InputError: The folder cannot be written.
    """
    _require_no_python(parts_of(model)[0])
    check_folder(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {quoted(str(folder))}: {error.strerror}") from None
    with replacing(folder / PROGRAM) as file:
        write_program(model, file)
    for name, content in _fixed_files().items():
        with replacing(folder / name) as file:  # a running program keeps the library that it has
            file.write(content)


def write_program(model: Model, file: IO[bytes]) -> None:
    """Write what the library reads. If CPUs differ in how it is lowered, both ways are there."""
    runner, graph = parts_of(model)
    _require_no_python(runner)
    plain, with_bfloat16 = runner, None
    if (is_native := runner.program.for_bfloat16) is not None:
        other = Runner(graph, runner.options, for_bfloat16=not is_native)
        plain, with_bfloat16 = (other, runner) if is_native else (runner, other)
    _native.write_program(
        file.write,
        runner.options.opt_level >= 2,
        _description(plain),
        _description(with_bfloat16) if with_bfloat16 else None,
    )


def _fixed_files() -> dict[str, bytes]:
    """Those that every bundle has."""
    sdk = resources.files("ferrule") / "sdk"
    return {entry.name: entry.read_bytes() for entry in sorted(sdk.iterdir(), key=str)}


def _require_no_python(runner: Runner) -> None:
    if reasons := list(_needs_of_python(runner)):
        raise UnsupportedError(
            "the model cannot run without Python:\n"
            + "".join(f"  {reason}\n" for reason in reasons)
            + "Use --return to choose tensors that do not need these."
        )


def _needs_of_python(runner: Runner) -> Iterator[str]:
    nodes = dict.fromkeys(
        str(kernel.origins[0]) if kernel.origins else f"a {kernel.op.mnemonic} node"
        for kernel in runner.program.host_kernels
    )
    for node in itertools.islice(nodes, _MAX_NODES_SHOWN):
        yield f"{node} runs in NumPy"
    if len(nodes) > _MAX_NODES_SHOWN:
        yield f"so do {len(nodes) - _MAX_NODES_SHOWN} more nodes"
    for side, types in (("input", runner.input_types), ("output", runner.output_types)):
        for name, type_ in types.items():
            if isinstance(type_, SequenceType) or holds_strings(type_):
                yield f"{side} {quoted(name)} is a {type_}, and C passes only tensors of numbers"


def _description(runner: Runner) -> _native.Description:
    program = runner.program
    wordings = [
        program.explain(_HOLE, index, [_HOLE] * len(site.dims() if isinstance(site, Check) else ()))
        for index, site in enumerate(program.sites)
    ]
    return _native.Description(
        runner.native, [text.encode(errors="backslashreplace") for text in wordings]
    )
