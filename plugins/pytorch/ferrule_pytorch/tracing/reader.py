"""From a module or function, with an example of its inputs, to a `SourceModel`."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from ferrule.frontend import (
    KeptStateError,
    ReadOptions,
    SourceModel,
)
from ferrule_pytorch.exported.execution import ProgramModel
from ferrule_pytorch.interop.diagnostics import warn
from ferrule_pytorch.interop.trees import trees
from ferrule_pytorch.tracing.eager import eagerly
from ferrule_pytorch.tracing.examples import TorchExample
from ferrule_pytorch.tracing.exporting import Exporter
from ferrule_pytorch.tracing.paths import read_paths
from ferrule_pytorch.tracing.stateful import read_with_state


def read_callable(
    model: Callable[..., Any], options: ReadOptions, original: Callable[..., Any] | None = None
) -> SourceModel:
    """Trace `model` on `options.example`, for all the sizes that `options.shapes` frees.

    If `model` only stands for an `original`, results are checked against that.
    """
    model = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
    example = TorchExample(model, options.example)
    exporter = Exporter(model, example)
    try:
        result = read_paths(exporter, options)
    except KeptStateError as error:
        if options.state != "auto":
            raise
        result = read_with_state(exporter, options, error)
    if exporter.was_training:
        warn(
            "the model is in training mode; Ferrule compiles it as in eval mode, without dropout "
            "and with running statistics. Call .eval() on it to silence this warning"
        )
    result = _taking_return_dict(result, model)
    oracle = model if original is None else original

    @contextlib.contextmanager
    def borrowing() -> Iterator[None]:
        with result.borrowing(), eagerly(oracle):
            yield

    return dataclasses.replace(
        result, call=lambda inputs: trees.leaves(example.call(oracle, inputs)), borrowing=borrowing
    )


def _taking_return_dict(result: ProgramModel, model: object) -> ProgramModel:
    """A model of transformers that returns a dict may be told to, through its `**kwargs`."""
    signature = result.signature
    assert signature is not None
    asks = getattr(getattr(model, "config", None), "return_dict", None) is True
    if not asks or not isinstance(signature.results, dict) or "return_dict" in signature.parameters:
        return result
    parameters = {**signature.parameters, "return_dict": True}
    return dataclasses.replace(
        result, signature=dataclasses.replace(signature, parameters=parameters)
    )
