"""`ferrule compile`."""

from __future__ import annotations

import os
import time
from pathlib import Path

from ferrule.cli.arguments import ModelArguments
from ferrule.cli.destinations import FileKind
from ferrule.cli.display import note, print_json, print_table, working
from ferrule.cli.job import Job
from ferrule.cli.signals import unwinding_on_signals
from ferrule.errors import printable
from ferrule.format import is_standard_output
from ferrule.format.sniffing import MAGIC, SUFFIX
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.types import shape_text
from ferrule.runtime.model import Model
from ferrule.runtime.ports import Port
from ferrule.tools.quantities import bytes_text, seconds_text

MODEL_FILE = FileKind("-o", (SUFFIX,), (MAGIC,))


def compile_to_file(model: ModelArguments, *, output: Path | None, json: bool) -> None:
    """Compile a model and save it."""
    job = Job(model)
    output = output or default_destination(model)
    job.check_destination(output, MODEL_FILE)
    is_quiet, start = is_standard_output(output), time.perf_counter()
    with working() as progress:
        compiled = job.compiled(progress)
        progress("Saving")
        with unwinding_on_signals():
            compiled.save(output)
    if not is_quiet:
        report_saved(compiled, output, time.perf_counter() - start, json=json)


def report_saved(compiled: Model, output: Path, seconds: float, *, json: bool) -> None:
    """Show a model's ports, and the file that it is now in."""
    size = output.stat().st_size
    sides = {"input": compiled.inputs, "output": compiled.outputs, "state": compiled.state}
    if json:
        keys = zip(("inputs", "outputs", "state"), sides.values(), strict=True)
        ports = {key: list(map(_described, items)) for key, items in keys}
        print_json({"saved": str(output), "bytes": size, "seconds": seconds, **ports})
        return
    rows = [
        [side, port.name, _element(port), shape_text(port.shape)]
        for side, items in sides.items()
        for port in items
    ]
    print_table(["", "name", "type", "shape"], rows)
    note(f"Saved {printable(str(output))}, {bytes_text(size)}, in {seconds_text(seconds)}.")


def default_destination(model: ModelArguments, mark: str = "") -> Path:
    """The model's name with a `mark` and .ferrule, in the current folder."""
    source = Path(os.path.abspath(model.path))  # noqa: PTH100 (a link keeps its own name)
    return Path(source.stem + mark + SUFFIX)


def _element(port: Port) -> str:
    return " of ".join([*port.containers, "?" if port.dtype is None else dtype_name(port.dtype)])


def _described(port: Port) -> dict[str, object]:
    return {"name": port.name, "dtype": _element(port), "shape": port.shape}
