"""`ferrule run`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import typer

from ferrule.cli import arrays
from ferrule.cli.arguments import InputArguments, ModelArguments
from ferrule.cli.destinations import FileKind
from ferrule.cli.display import note, print_json, print_table, working
from ferrule.cli.job import Job
from ferrule.errors import InputError, printable
from ferrule.format import is_standard_output
from ferrule.ir import FLOAT64, Array, Kind, kind
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.types import shape_text
from ferrule.runtime.model import Model
from ferrule.tools.quantities import counted, seconds_text
from ferrule.tools.series import Series, outputs_of

_OUTPUTS = FileKind("-o", (".npz", ".npy"), arrays.STARTS)
_VALUES_SHOWN = 4


def run(
    model: ModelArguments, inputs: InputArguments, *, random: bool, output: Path | None, json: bool
) -> None:
    """Compile a model, run it once or through a series of steps, and show or save its outputs."""
    if inputs.sizes and not random:
        raise typer.BadParameter("it sizes the inputs that --random makes up", param_hint="--size")
    job = Job(model, inputs)
    job.check_destination(output, _OUTPUTS)
    with working() as progress:
        start = time.perf_counter()
        compiled = job.compiled(progress)
        compile_seconds = time.perf_counter() - start
        if output and not any(port.containers for port in compiled.outputs):
            arrays.check_room(output, len(compiled.outputs) * len(job.given))
        series = job.series(seed=None, repeat=False) if random else _given(job, compiled)
        progress("Running")
        start = time.perf_counter()
        results = list(arrays.flattened(arrays.by_step(list(outputs_of(compiled, series)))))
        run_seconds = time.perf_counter() - start
    if output:
        arrays.write_arrays(output, results)
    if is_standard_output(output):
        return
    summaries = [_summary(*result) for result in results]
    if json:
        seconds = {"compile_seconds": compile_seconds, "run_seconds": run_seconds}
        print_json({"outputs": summaries, **seconds, "saved": output and str(output)})
        return
    print_table(["output", "type", "shape", "range", "first values"], map(_row, summaries))
    saved = f"; saved to {printable(str(output))}" if output else ""
    ran = (
        f"{counted(len(series), 'step')} from the first state in" if compiled.state else "first run"
    )
    note(f"Ready in {seconds_text(compile_seconds)}, {ran} {seconds_text(run_seconds)}{saved}.")


def _given(job: Job, model: Model) -> Series:
    if not job.given[0] and any(not port.containers for port in model.inputs):
        raise InputError("the model needs inputs; give --inputs, --input or --random")
    return job.given_for(model.inputs, has_state=bool(model.state))


def _summary(name: str, array: Array) -> dict[str, Any]:
    span = None
    if kind(array.dtype) in Kind.REAL and array.size:
        numbers = array.astype(FLOAT64) if kind(array.dtype) is Kind.FLOAT else array
        span = [numbers.min().item(), numbers.max().item()]
    return {
        "name": name,
        "dtype": dtype_name(array.dtype),
        "shape": array.shape,
        "size": array.size,
        "range": span,
        "first": array.ravel()[:_VALUES_SHOWN].tolist(),
    }


def _row(summary: dict[str, Any]) -> list[str]:
    values = [*map(_number, summary["first"]), *["..."] * (summary["size"] > _VALUES_SHOWN)]
    return [
        summary["name"],
        summary["dtype"],
        shape_text(summary["shape"]),
        " to ".join(map(_number, summary["range"] or ())),
        ", ".join(values),
    ]


def _number(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, (float, complex)) else repr(value)
