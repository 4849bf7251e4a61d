"""`quantize`: a model's layers in int8, and what that costs in accuracy."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from ferrule.errors import DeviceError, InputError, UnsupportedError
from ferrule.frontend.plugin import Shapes
from ferrule.frontend.state import StateOption
from ferrule.ir import Graph
from ferrule.runtime.model import Model
from ferrule.runtime.options import Options
from ferrule.tools.inputs import feeds_for
from ferrule.tools.quantization.accuracy import Accuracy, layer_errors, output_errors
from ferrule.tools.quantization.calibration import calibrate
from ferrule.tools.quantization.encoding import quantized, with_choice
from ferrule.tools.quantization.guards import guarded
from ferrule.tools.quantization.layers import find_layers, in_float32, matching
from ferrule.tools.series import Series, checked, samples_in, series_for
from ferrule.tools.subject import Progress, Source, Subject, optimized, quietly

_STEPS_FOR_A_LAYER = 8
"""A layer that reads the state, or only feeds it, costs nothing in the first."""


class QuantizedModel(Model):
    """A `Model` that `ferrule.quantize` made.

    Attributes:
        accuracy: The errors against float32, as fractions by name: `.outputs`, and `.layers` with
            the costliest first. `print` shows them. A saved file does not hold them.
    """

    def __init__(self, graph: Graph, options: Options, accuracy: Accuracy) -> None:
        super().__init__(graph, options)
        self.accuracy = accuracy

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedModel, (self._graph, self._options, self.accuracy)


def quantize(
    source: object,
    inputs: Iterable[object] | None = None,
    *,
    mode: Literal["dynamic", "static"] = "dynamic",
    exclude: Iterable[str] = (),
    frontend: str | None = None,
    example: Sequence[object] | Mapping[str, object] | None = None,
    shapes: Shapes | None = None,
    trust: bool = False,
    outputs: Sequence[str] | None = None,
    frontend_options: Mapping[str, str] | None = None,
    state: StateOption = None,
    target: str = "cpu",
    threads: int | None = None,
    precision: str | None = None,
    seed: int | None = None,
) -> QuantizedModel:
    """Compile a model with its matrix products, convolutions and embedding tables in int8.

    Args:
        source: As for `compile`.
        inputs: One sample, or a list or other iterable of them, to measure the errors on and to
            calibrate with. A sample is inputs by name, a tuple of the arguments of a call, or the
            one argument. By default it is `example`, or else made up. For a model with state, the
            samples are consecutive steps of a session.
        mode: How the range of a layer's input is found: "dynamic" measures it in each run, and
            "static" fixes it from `inputs`, which must then be given.
        exclude: Names or globs of layers to leave as they are.
        frontend: As for `compile`.
        example: As for `compile`. A source that must be traced and has none is traced on the first
            sample.
        shapes: As for `compile`.
        trust: As for `compile`.
        outputs: As for `compile`.
        frontend_options: As for `compile`.
        state: As for `compile`.
        target: As for `compile`.
        threads: As for `compile`.
        precision: As for `compile`.
        seed: As for `compile`, and for made-up inputs.
    """
    options = Options(target, threads, precision=precision, seed=seed)
    if mode not in ("dynamic", "static"):
        raise InputError(f"`mode` must be 'dynamic' or 'static', not {mode!r}")
    if mode == "static" and inputs is None:
        raise InputError("mode='static' needs `inputs` to calibrate with")
    given = [] if inputs is None else samples_in(inputs)
    try:
        origin = Source(source, frontend, example, shapes, trust, outputs, frontend_options, state)
        subject = Subject(origin, next(iter(given), None))
        samples: Series = [feeds_for(subject, sample) for sample in given]
        samples = samples or series_for(subject, None, options.seed)
        return quantize_graph(
            subject.graph, options, samples, static=mode == "static", exclude=exclude
        )
    except MemoryError:
        raise DeviceError("there is not enough memory to quantise the model") from None


def quantize_graph(
    graph: Graph,
    options: Options,
    samples: Sequence[Mapping[str, object]],
    *,
    static: bool,
    exclude: Iterable[str] = (),
    progress: Progress = quietly,
) -> QuantizedModel:
    """`quantize`, for a graph that has been imported. It is left unchanged."""
    samples = checked(graph, samples)
    progress("Compiling")
    original = optimized(graph, options.opt_level)
    names = _chosen(original, exclude, static=static)
    original = in_float32(original, names)
    seeded = dataclasses.replace(options, seed=options.seed or 0)
    ranges = calibrate(original, names, samples, seeded, progress) if static else {}
    progress("Quantising")
    result = optimized(quantized(original, names, ranges), options.opt_level)
    progress("Comparing with float32")
    errors = output_errors(result, original, samples, seeded)
    choices = optimized(with_choice(original, names, ranges), options.opt_level)
    first = samples[: _STEPS_FOR_A_LAYER if graph.state else 1]
    costs = layer_errors(choices, names, first, seeded, progress)
    if ranges:  # only now, so that a sample with a NaN shows in the errors
        result = optimized(quantized(guarded(original, ranges), names, ranges), options.opt_level)
    return QuantizedModel(result, options, Accuracy(errors, costs))


def _chosen(graph: Graph, exclude: Iterable[str], *, static: bool) -> list[str]:
    """The names of the layers to quantise, in order.

    Measuring the input of a depthwise convolution would take as long as the convolution.
    """
    layers = find_layers(graph)
    names = dict.fromkeys(layer.name for layer in layers if static or not layer.is_depthwise)
    if not names:
        raise UnsupportedError(
            "the model has nothing to quantise: that takes a matrix product, a convolution or an "
            "embedding table with constant weights in float32, float16 or bfloat16"
        )
    excluded = matching(layers, exclude)
    if names.keys() <= excluded:
        raise InputError("`exclude` leaves no layer to quantise")
    return [name for name in names if name not in excluded]
