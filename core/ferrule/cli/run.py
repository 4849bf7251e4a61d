"""`ferrule run`."""

import contextlib
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ferrule.cli import arrays
from ferrule.cli.tables import print_table
from ferrule.errors import FerruleError, InputError, printable
from ferrule.frontend.importing import import_model
from ferrule.ir import FLOAT64, Array, Kind, kind
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.types import shape_text
from ferrule.runtime.model import compile as compile_model
from ferrule.runtime.ports import Port, describe_port

_Shape = tuple[int | str | None, ...]
_VALUES_SHOWN = 4


def run(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="The model's file.", show_default=False)
    ],
    *,
    archive: Annotated[
        Path | None, typer.Option("--inputs", metavar="FILE.npz", help="Inputs, by name.")
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME=FILE.npy", help="One input. May be repeated."),
    ] = None,
    random: Annotated[
        bool,
        typer.Option("--random", help="Make up the inputs that are not given. Free sizes are 1."),
    ] = False,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape",
            metavar="NAME=2,3,h,?",
            help="An input's shape: numbers pin sizes, names and ? free them. May be repeated.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.npz", help="Where to save the outputs."),
    ] = None,
    frontend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The frontend to read the model with.")
    ] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Read the file even if that runs code in it.")
    ] = False,
    target: Annotated[str, typer.Option(metavar="NAME", help="Where to run.")] = "cpu",
    threads: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most threads to use.")
    ] = None,
    opt_level: Annotated[
        int, typer.Option(min=0, max=2, metavar="N", help="0 for no rewrites, 2 for all.")
    ] = 2,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Makes random inputs and ops repeat.")
    ] = None,
) -> None:
    """Compile a model, run it once, and show or save its outputs.

    For example: ferrule run model.onnx --inputs in.npz -o out.npz
    """
    paths = {name: Path(path) for name, path in _pairs(files, "--input").items()}
    sizes = {name: _parse_shape(text) for name, text in _pairs(shapes, "--shape").items()}
    _protect([model, archive, *paths.values()], output)
    feeds = arrays.read_archive(archive) if archive else {}
    feeds |= {name: arrays.read_array(path) for name, path in paths.items()}

    start = time.perf_counter()
    compiled = compile_model(
        model,
        frontend=frontend,
        shapes=sizes,
        trust=trust,
        target=target,
        threads=threads,
        opt_level=opt_level,
        seed=seed,
    )
    compile_seconds = time.perf_counter() - start
    ports = {port.name: port for port in compiled.inputs}
    if random:
        declared = ports
        if sizes and any(isinstance(size, str) for port in ports.values() for size in port.shape):
            with contextlib.suppress(FerruleError):  # to learn which names `--shape` has pinned
                inputs = import_model(model, frontend=frontend, trust=trust).inputs
                declared = {name: describe_port(name, value.type) for name, value in inputs.items()}
        feeds |= _random_inputs(ports, declared, feeds, seed)
    elif not feeds and any(not port.containers for port in ports.values()):
        raise InputError("the model needs inputs; give --inputs, --input or --random")
    feeds = {
        name: arrays.narrowed(array, ports[name].dtype) if name in ports else array
        for name, array in feeds.items()
    }

    start = time.perf_counter()
    results = list(arrays.flattened(compiled.run(feeds)))
    run_seconds = time.perf_counter() - start
    if output:
        arrays.write_arrays(output, results)
    print_table(
        ["output", "type", "shape", "range", "first values"],
        (_summary(*result) for result in results),
    )
    saved = f"; saved to {printable(str(output))}" if output else ""
    typer.echo(
        f"Compiled in {compile_seconds:.2f} s, first run {1000 * run_seconds:.1f} ms{saved}.",
        err=True,
    )


def _pairs(items: list[str] | None, option: str) -> dict[str, str]:
    pairs = {}
    for item in items or []:
        name, equals, rest = item.partition("=")
        if not name or not equals or name in pairs:
            raise typer.BadParameter(
                f"{item!r} must be NAME=..., with each name given once", param_hint=option
            )
        pairs[name] = rest
    return pairs


def _parse_shape(text: str) -> _Shape:
    """Sizes between commas, perhaps in brackets, or numbers between x's."""
    text = text.strip().strip("()[]").rstrip(",")
    words = (
        text.split("x") if re.fullmatch(r"\d+(x\d+)+", text) else text.split(",") if text else []
    )
    shape: list[int | str | None] = []
    for word in map(str.strip, words):
        if not (word.isdecimal() or word.isidentifier() or word in ("?", "-1")):
            raise typer.BadParameter(f"{word!r} is not a size, a name or ?", param_hint="--shape")
        shape.append(
            int(word) if word.isdecimal() else None if word in ("?", "-1", "None") else word
        )
    return tuple(shape)


def _protect(sources: list[Path | None], output: Path | None) -> None:
    with contextlib.suppress(OSError):
        if output and any(
            source and source.exists() and source.samefile(output) for source in sources
        ):
            raise typer.BadParameter("it would overwrite the model or an input", param_hint="-o")


def _random_inputs(
    ports: Mapping[str, Port],
    declared: Mapping[str, Port],
    given: Mapping[str, Array],
    seed: int | None,
) -> dict[str, Array]:
    """Floats are normal, and all else 0 or 1, so that they are valid as indices and masks."""
    sizes: dict[int | str, int | str] = {}
    for name, port in ports.items():
        shape = given[name].shape if name in given else port.shape
        for names in (declared.get(name, port).shape, port.shape):
            sizes |= {
                dim: size
                for dim, size in zip(names, shape, strict=False)
                if isinstance(dim, str) and isinstance(size, int)
            }
    generator, made = np.random.default_rng(seed), {}
    for name, port in ports.items():
        if name in given or port.dtype is None or port.containers:
            continue
        counts = [int(sizes.get(dim, 1)) if isinstance(dim, str) else dim for dim in port.shape]
        try:
            is_float = kind(port.dtype) in Kind.FLOAT | Kind.COMPLEX
            values = (
                generator.standard_normal(counts)
                if is_float
                else generator.integers(2, size=counts)
            )
            made[name] = np.asarray(values).astype(
                str if kind(port.dtype) is Kind.STRING else port.dtype
            )
        except (MemoryError, ValueError):
            raise InputError(
                f"a random input of shape {shape_text(counts)} does not fit in memory"
            ) from None
    return made


def _summary(name: str, array: Array) -> list[str]:
    span, first = "", array.ravel()[:_VALUES_SHOWN]
    if kind(array.dtype) in Kind.REAL and array.size:
        numbers = array.astype(FLOAT64) if kind(array.dtype) is Kind.FLOAT else array
        span = f"{_number(numbers.min())} to {_number(numbers.max())}"
    values = ", ".join(map(_number, first.tolist())) + (
        ", ..." if array.size > _VALUES_SHOWN else ""
    )
    return [name, dtype_name(array.dtype), shape_text(array.shape), span, values]


def _number(value: object) -> str:
    return (
        f"{value:.4g}"
        if isinstance(value, (float, complex))
        else repr(value)
        if isinstance(value, str)
        else str(value)
    )
