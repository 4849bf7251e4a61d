"""`verify`: does Ferrule give what the source framework gives, and if not, why not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ferrule.errors import DeviceError, InputError, ModelError, printable, quoted
from ferrule.frontend.plugin import Shapes
from ferrule.ir import Graph
from ferrule.runtime.options import Options
from ferrule.tools.diagnosis import Case, diagnose, random_nodes
from ferrule.tools.difference import Difference
from ferrule.tools.effects import find_effect, run_source
from ferrule.tools.finding import Finding
from ferrule.tools.inputs import arrays_for, feeds_for
from ferrule.tools.replay import run_references
from ferrule.tools.subject import Progress, Source, Subject, compiled, optimized, quietly
from ferrule.tools.tolerance import Tolerance


@dataclass(frozen=True)
class Report:
    """The result of `verify`. It is true if it is `ok`, and `print` shows it.

    Attributes:
        oracle: What Ferrule was compared with.
        outputs: Each output's error: `.ok`, `.max_absolute`, `.max_relative`, `.wrong` of `.size`
            elements, and the `.problem` in words.
        atol: `None` if it followed each output's scale.
        finding: On a mismatch, its `.cause`, the `.node` where it starts, and any `.rewrites`.
        by_stretches: Whether the outputs are outside the tolerance only because steps, such as
            quantisation, rounded values at their boundaries the other way. They then count as ok.
    """

    oracle: str
    outputs: dict[str, Difference]
    rtol: float
    atol: float | None
    finding: Finding | None
    by_stretches: bool = False

    @property
    def ok(self) -> bool:
        """Whether Ferrule does what the source does."""
        return self.finding is None

    @property
    def verdict(self) -> str:
        """The result in words."""
        atol = "scaled to each output" if self.atol is None else f"{self.atol:g}"
        verb = "matches" if self.ok else "does not match"
        verdict = f"Ferrule {verb} {self.oracle} (rtol {self.rtol:g}, atol {atol})"
        if self.by_stretches:
            verdict += (
                " in each stretch between steps that round or choose. The outputs differ by more "
                "only because values within rounding of a step's boundary fell on its other side"
            )
        return f"{verdict}."

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [
            f"  {printable(name)}: {error.problem or f'largest error {error.max_absolute:.2g}'}"
            for name, error in self.outputs.items()
        ]
        return "\n".join([self.verdict, *lines, *([str(self.finding)] if self.finding else [])])


def verify(
    source: object,
    inputs: Mapping[str, object] | Sequence[object] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    frontend: str | None = None,
    example: Sequence[object] | Mapping[str, object] | None = None,
    shapes: Shapes | None = None,
    trust: bool = False,
    outputs: Sequence[str] | None = None,
    frontend_options: Mapping[str, str] | None = None,
    target: str = "cpu",
    threads: int | None = None,
    opt_level: int = 2,
    precision: str | None = None,
    seed: int | None = None,
) -> Report:
    """Run a model in its own framework and in Ferrule, and on a mismatch find the cause.

    A `Graph` or a .ferrule file has no framework, and is compared with its ops' NumPy references.

    Args:
        source: As for `compile`.
        inputs: By name, as for `Model.run`, or a tuple of the arguments of a call. By default they
            are `example`, or else made up.
        rtol: The relative tolerance: by default 1e-3, or more for 16-bit floats and TF32.
        atol: The absolute tolerance: by default `rtol` times an output's median magnitude.
        frontend: As for `compile`.
        example: As for `compile`. A source that must be traced and has none is traced on `inputs`.
        shapes: As for `compile`.
        trust: As for `compile`.
        outputs: As for `compile`.
        frontend_options: As for `compile`.
        target: As for `compile`.
        threads: As for `compile`.
        opt_level: As for `compile`.
        precision: As for `compile`.
        seed: As for `compile`, and for made-up inputs.
    """
    options = Options(target, threads, opt_level, precision, seed)
    if not isinstance(inputs, (Mapping, tuple, list, type(None))):
        raise InputError(f"`inputs` must be a mapping or a tuple, not a {type(inputs).__name__}")
    try:
        origin = Source(source, frontend, example, shapes, trust, outputs, frontend_options)
        subject = Subject(origin, inputs)
        feeds = feeds_for(subject, example if inputs is None else inputs, options.seed)
        return compare(subject, options, feeds, rtol=rtol, atol=atol)
    except MemoryError:
        raise DeviceError("there is not enough memory to verify the model") from None


def compare(
    subject: Subject,
    options: Options,
    feeds: Mapping[str, object],
    *,
    rtol: float | None = None,
    atol: float | None = None,
    saved: Mapping[str, Any] | None = None,
    progress: Progress = quietly,
) -> Report:
    """`verify`, for a source that has been read. `saved` outputs take the framework's place."""
    graph, reading = subject.graph, subject.reading
    tolerance = Tolerance.of_model(graph, options.precision, rtol, atol)
    arrays = arrays_for(graph, feeds)
    progress("Compiling and running")
    actual = compiled(graph, options).run(arrays)
    expected: Mapping[str, Any]
    finding = None
    if saved is not None:
        oracle, expected, reading = "the saved outputs", _checked(saved, graph), None
    elif reading:
        progress("Running the source")
        oracle = f"the {reading.frontend.name} source"
        expected, finding = run_source(reading, arrays)
        if missing := [name for name in actual if name not in expected]:
            raise ModelError(f"the source's framework gives no output {quoted(missing[0])}")
        if finding is None and not random_nodes(optimized(graph, 0)):
            finding = find_effect(reading, arrays, expected, tolerance)
    else:
        progress("Running the references")
        oracle, expected = "its NumPy references", run_references(graph, arrays)
    errors = {name: tolerance.of_output(actual[name], expected[name]) for name in expected}
    if finding or all(error.ok for error in errors.values()):
        return Report(oracle, errors, tolerance.rtol, atol, finding)
    is_own_oracle = saved is None and reading is None
    case = Case(graph, reading, options, arrays, expected, tolerance, progress, is_own_oracle)
    if finding := diagnose(case):
        return Report(oracle, errors, tolerance.rtol, atol, finding)
    errors = {name: replace(error, problem=None) for name, error in errors.items()}
    return Report(oracle, errors, tolerance.rtol, atol, None, by_stretches=True)


def _checked(saved: Mapping[str, Any], graph: Graph) -> Mapping[str, Any]:
    unknown = [name for name in saved if name not in graph.outputs]
    missing = [name for name in graph.outputs if name not in saved]
    if unknown or missing:
        problem = f"have {quoted(unknown[0])}" if unknown else f"lack {quoted(missing[0])}"
        known = ", ".join(map(quoted, graph.outputs))
        raise InputError(f"the saved outputs {problem}, but the model gives {known}")
    return saved
