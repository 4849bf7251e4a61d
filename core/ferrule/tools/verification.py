"""`verify`: does Ferrule give what the source framework gives, and if not, why not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ferrule.errors import DeviceError, InputError, printable, quoted
from ferrule.frontend.plugin import Shapes
from ferrule.frontend.state import StateOption
from ferrule.runtime.calling import call_outputs
from ferrule.runtime.options import Options
from ferrule.tools.course import find_fault
from ferrule.tools.diagnosis import random_nodes
from ferrule.tools.difference import Difference, together
from ferrule.tools.effects import find_effect
from ferrule.tools.finding import Finding
from ferrule.tools.inputs import feeds_for
from ferrule.tools.oracles import (
    Call,
    Framework,
    Oracle,
    References,
    Results,
    SavedOutputs,
    calls_of,
)
from ferrule.tools.quantities import counted
from ferrule.tools.series import Series, checked, samples_in, series_for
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
        state: The error of each state's next value, by input name, if the oracle shows it.
        steps: How many of a session's were compared, or `None` for a model without state.
        step: The first at which the results part, counted from 1.
    """

    oracle: str
    outputs: dict[str, Difference]
    rtol: float
    atol: float | None
    finding: Finding | None
    by_stretches: bool = False
    state: dict[str, Difference] = field(default_factory=dict)
    steps: int | None = None
    step: int | None = None

    @property
    def ok(self) -> bool:
        """Whether Ferrule does what the source does."""
        return self.finding is None

    @property
    def verdict(self) -> str:
        """The result in words."""
        atol = "scaled to each output" if self.atol is None else f"{self.atol:g}"
        verb = "matches" if self.ok else "does not match"
        when = f" in {counted(self.steps, 'step')}" if self.steps else ""
        when = f" in step {self.step} of {self.steps}" if self.step else when
        verdict = f"Ferrule {verb} {self.oracle}{when} (rtol {self.rtol:g}, atol {atol})"
        if self.by_stretches:
            verdict += (
                " in each stretch between steps that round or choose. The outputs differ by more "
                "only because values within rounding of a step's boundary fell on its other side"
            )
        return f"{verdict}."

    @property
    def errors(self) -> list[tuple[str, Difference]]:
        """Those of the outputs and then of the state, with their captions."""
        return [
            *self.outputs.items(),
            *((f"state {quoted(name)}", x) for name, x in self.state.items()),
        ]

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [
            f"  {printable(name)}: {error.problem or f'largest error {error.max_absolute:.2g}'}"
            for name, error in self.errors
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
    state: StateOption = None,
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
            are `example`, or else made up. A model with state is given them for a few steps, or
            takes a list with one of those for each step.
        rtol: The relative tolerance: by default 1e-3, or more for 16-bit floats and TF32.
        atol: The absolute tolerance: by default `rtol` times an output's median magnitude.
        frontend: As for `compile`.
        example: As for `compile`. A source that must be traced and has none is traced on `inputs`.
        shapes: As for `compile`.
        trust: As for `compile`.
        outputs: As for `compile`.
        frontend_options: As for `compile`.
        state: As for `compile`.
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
        origin = Source(source, frontend, example, shapes, trust, outputs, frontend_options, state)
        is_series = isinstance(inputs, list) and state is not None
        subject = Subject(origin, samples_in(inputs)[0] if is_series else inputs)
        if is_series or (isinstance(inputs, list) and subject.graph.state):
            series: Series = [feeds_for(subject, sample) for sample in samples_in(inputs)]
        else:
            series = series_for(subject, inputs, options.seed)
        return compare(subject, options, series, rtol=rtol, atol=atol)
    except MemoryError:
        raise DeviceError("there is not enough memory to verify the model") from None


def compare(
    subject: Subject,
    options: Options,
    series: Series,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    saved: Sequence[Results] | None = None,
    progress: Progress = quietly,
) -> Report:
    """`verify`, for a source that has been read. `saved` outputs take the framework's place."""
    graph = subject.graph
    tolerance = Tolerance.of_model(graph, options.precision, rtol, atol)
    series = checked(graph, series)
    progress("Compiling and running")
    calls = list(calls_of(compiled(graph, options), graph.state, series))
    oracle = _oracle(subject, calls, saved, progress)
    finding, source = oracle.finding, oracle.reading(0)
    if not finding and source and oracle.takes_state and not random_nodes(optimized(graph, 0)):
        finding = find_effect(source, calls[0].feeds, oracle.expected[0], tolerance)
    errors = [
        {name: tolerance.of_output(x, due[name]) for name, x in call.results.items() if name in due}
        for call, due in zip(calls, oracle.expected, strict=True)
    ]
    apart = [n for n, step in enumerate(errors, 1) if not all(error.ok for error in step.values())]
    if apart and not finding:
        finding = find_fault(graph, options, calls, oracle, tolerance, progress)

    def overall(name: str) -> Difference:
        steps = [step[name] for step in errors]
        error = together(steps, "step", 1) if len(steps) > 1 else steps[0]
        return error if finding else replace(error, problem=None)

    return Report(
        oracle.name,
        {name: overall(name) for name in call_outputs(graph)},
        tolerance.rtol,
        atol,
        finding,
        by_stretches=bool(apart) and not finding,
        state={
            item.input: overall(item.output) for item in graph.state if item.output in errors[0]
        },
        steps=len(calls) if graph.state else None,
        step=apart[0] if graph.state and apart and finding else None,
    )


def _oracle(
    subject: Subject, calls: Sequence[Call], saved: Sequence[Results] | None, progress: Progress
) -> Oracle:
    if saved is not None:
        return SavedOutputs(subject.graph, saved)
    if subject.reading:
        progress("Running the source")
        return Framework(subject.reading, subject.graph, calls)
    progress("Running the references")
    return References(subject.graph, calls)
