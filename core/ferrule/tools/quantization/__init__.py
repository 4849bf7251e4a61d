"""`quantize`: a model's layers in integers, and what that costs in accuracy."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

from ferrule.errors import DeviceError, InputError, UnsupportedError
from ferrule.frontend.plugin import Shapes
from ferrule.frontend.state import StateOption
from ferrule.ir import Graph
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.tensor.indexing import Gather
from ferrule.progress import NOTICEABLE, shown
from ferrule.runtime.model import Model
from ferrule.runtime.options import Options
from ferrule.tools.inputs import feeds_for
from ferrule.tools.quantization.accuracy import Accuracy, layer_errors, output_errors
from ferrule.tools.quantization.blocks import in_blocks
from ferrule.tools.quantization.cache import with_narrow_cache
from ferrule.tools.quantization.calibration import calibrate, importance
from ferrule.tools.quantization.encoding import quantized, with_choice
from ferrule.tools.quantization.guards import guarded
from ferrule.tools.quantization.layers import Layer, find_layers, in_float32, matching
from ferrule.tools.series import Series, checked, samples_in, series_for, text_for
from ferrule.tools.subject import Progress, Source, Subject, optimized, quietly

Mode = Literal["dynamic", "static", "weights"]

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
    mode: Mode = "dynamic",
    bits: int = 8,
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
    """Compile a model with its matrix products, convolutions and embedding tables in integers.

    Args:
        source: As for `compile`.
        inputs: One sample, or a list or other iterable of them, to measure the errors on and to
            calibrate with. A sample is inputs by name, a tuple of the arguments of a call, or the
            one argument. By default it is `example`, or else made up. For a model with state, the
            samples are consecutive steps of a session.
        mode: How the range of a layer's input is found: "dynamic" measures it in each run, and
            "static" fixes it from `inputs`, which must then be given. "weights" instead stores
            the weights of products and tables in blocks with scales, and a key-value cache in
            bfloat16, as suits a language model.
        bits: Of each weight: 8, or with "weights" 4.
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
    if mode not in get_args(Mode):
        raise InputError(f"`mode` must be 'dynamic', 'static' or 'weights', not {mode!r}")
    if type(bits) is not int or bits not in ((4, 8) if mode == "weights" else (8,)):
        raise InputError(f"`bits` must be 8, or 4 with mode='weights', not {bits!r}")
    if mode == "static" and inputs is None:
        raise InputError("mode='static' needs `inputs` to calibrate with")
    given = [] if inputs is None else samples_in(inputs)
    try:
        with shown("Reading the model", delay=NOTICEABLE) as progress:
            origin = Source(
                source, frontend, example, shapes, trust, outputs, frontend_options, state
            )
            subject = Subject(origin, next(iter(given), None))
            samples: Series = [feeds_for(subject, sample) for sample in given]
            samples = samples or text_for(subject.graph) or series_for(subject, None, options.seed)
            return quantize_graph(
                subject.graph,
                options,
                samples,
                mode=mode,
                bits=bits,
                exclude=exclude,
                progress=progress,
            )
    except MemoryError:
        raise DeviceError("there is not enough memory to quantise the model") from None


def quantize_graph(
    graph: Graph,
    options: Options,
    samples: Sequence[Mapping[str, object]],
    *,
    mode: Mode,
    bits: int = 8,
    exclude: Iterable[str] = (),
    progress: Progress = quietly,
) -> QuantizedModel:
    """`quantize`, for a graph that has been imported. It is left unchanged."""
    samples = checked(graph, samples)
    progress("Compiling")
    original = optimized(graph, options.opt_level)
    names = _chosen(original, exclude, mode)
    seeded = dataclasses.replace(options, seed=options.seed or 0)
    if mode == "weights":
        sizes = importance(original, names, samples, seeded, progress)
        result, costs = in_blocks(original, names, bits, sizes, progress)
        result = optimized(with_narrow_cache(result), options.opt_level)
        progress("Comparing with float32")
        errors = output_errors(result, original, samples, seeded)
        return QuantizedModel(result, options, Accuracy(errors, costs))
    original = in_float32(original, names)
    ranges = calibrate(original, names, samples, seeded, progress) if mode == "static" else {}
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


def _chosen(graph: Graph, exclude: Iterable[str], mode: Mode) -> list[str]:
    """The names of the layers to quantise, in order."""
    layers = find_layers(graph)
    names = dict.fromkeys(layer.name for layer in layers if _suits(layer, mode))
    if not names:
        raise UnsupportedError(
            "the model has nothing to quantise: that takes a matrix product, a convolution or an "
            "embedding table with constant weights in float32, float16 or bfloat16"
        )
    excluded = matching(layers, exclude)
    if names.keys() <= excluded:
        raise InputError("`exclude` leaves no layer to quantise")
    return [name for name in names if name not in excluded]


def _suits(layer: Layer, mode: Mode) -> bool:
    """Measuring the input of a depthwise convolution would take as long as the convolution."""
    if mode != "weights":
        return layer.choice is None and (mode == "static" or not layer.is_depthwise)
    if isinstance(layer.node.op, MatMul):
        is_plain = layer.weights.rank == 2 or layer.choice is not None
        return layer.place == 1 and is_plain and not layer.is_router
    return isinstance(layer.node.op, Gather)
