"""`ferrule quantize`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import typer

from ferrule.cli import arrays
from ferrule.cli.arguments import InputArguments, ModelArguments
from ferrule.cli.compile import MODEL_FILE, default_destination
from ferrule.cli.display import note, print_json, print_table, say, working
from ferrule.cli.job import Job, ports_of
from ferrule.cli.signals import unwinding_on_signals
from ferrule.errors import InputError, printable, quoted
from ferrule.format import is_standard_output
from ferrule.runtime.calling import call_inputs
from ferrule.tools.inputs import arrays_for
from ferrule.tools.quantities import bytes_text, counted
from ferrule.tools.quantization import Mode, quantize_graph
from ferrule.tools.quantization.accuracy import error_text
from ferrule.tools.series import text_for


def quantize(
    model: ModelArguments,
    inputs: Sequence[Path],
    *,
    mode: Mode,
    bits: int,
    exclude: Sequence[str],
    output: Path | None,
    top: int,
    json: bool,
) -> None:
    """Quantise a model, save it, and show its errors."""
    if bits != 8 and (bits, mode) != (4, "weights"):
        raise typer.BadParameter("it is 8, or 4 with --mode weights", param_hint="--bits")
    if mode == "static" and not inputs:
        raise typer.BadParameter("static needs --inputs to calibrate with", param_hint="--mode")
    if model.opt_level not in (None, 2):
        raise typer.BadParameter("the integer kernels need level 2", param_hint="--opt-level")
    files = arrays.archives_in(inputs)
    job = Job(dataclasses.replace(model, opt_level=2), InputArguments(files[:1]))
    output = output or default_destination(model, f".int{bits}")
    job.check_destination(output, MODEL_FILE)
    MODEL_FILE.check(output, files)
    with working() as progress:
        graph = job.subject.graph
        samples = [_sample(job, file) for file in files] or text_for(graph) or job.series()
        result = quantize_graph(
            graph, job.options, samples, mode=mode, bits=bits, exclude=exclude, progress=progress
        )
        progress("Saving")
        with unwinding_on_signals():
            result.save(output)
    if is_standard_output(output):
        return
    accuracy, size = result.accuracy, output.stat().st_size
    if json:
        print_json({"saved": str(output), "bytes": size, **vars(accuracy)})
        return
    _print_errors("output", "error", accuracy.outputs.items())
    say()
    _print_errors("layer", "own error", list(accuracy.layers.items())[: top or None])
    layers = counted(len(accuracy.layers), "layer")
    note(f"Saved {printable(str(output))}, {bytes_text(size)}, with {layers} in int{bits}.")


def _sample(job: Job, file: Path) -> dict[str, Any]:
    graph, given = job.subject.graph, job.subject.needed(arrays.read_archive(file))
    try:
        return arrays_for(graph, arrays.restored(given, ports_of(call_inputs(graph))))
    except InputError as error:
        raise InputError(f"in {quoted(str(file))}, {error}") from None


def _print_errors(subject: str, measure: str, errors: Iterable[tuple[str, float]]) -> None:
    rows = ([name, error_text(error)] for name, error in errors)
    print_table([subject, measure], rows, numeric=[measure])
