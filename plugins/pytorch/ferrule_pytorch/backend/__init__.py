"""`torch.compile(net, backend="ferrule")`: each graph that Dynamo captures, as a Ferrule model.

Dynamo passes weights as arguments, and uses one graph for every module of a kind. So a graph is
compiled when it is called, once for each set of weights, which become constants.
"""

from __future__ import annotations

import functools
import operator
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx

import ferrule
from ferrule_pytorch.backend.captures import Capture
from ferrule_pytorch.interop.tensors import memory_of, to_array, to_tensor

_OPTIONS = ("opt_level", "precision", "seed", "target", "threads")
_PATIENCE = 2
"""A weight that has changed this many times is passed as an input from then on."""


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> CompiledGraph:
    """The entry point. `options` are those of `ferrule.compile` that say how to compile."""
    unknown = sorted(set(options or {}) - set(_OPTIONS))
    if unknown or mode not in (None, "default"):
        raise ferrule.InputError(
            f"the ferrule backend has no {f'option {unknown[0]!r}' if unknown else 'modes'}; "
            f"its options are {', '.join(_OPTIONS)}"
        )
    try:
        return CompiledGraph(Capture(module, example_inputs), dict(options or {}))
    except RuntimeError as error:  # after some of these, Dynamo would let PyTorch run the graph
        raise ferrule.UnsupportedError(
            f"the ferrule backend cannot read a graph: {error}"
        ) from error


class _Watch:
    """Tells whether a weight is what it was, by comparing every byte with a copy.

    Nothing less will do: a write through `.data` or NumPy leaves no other mark.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self._memory = memory_of(tensor)
        extent = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        span = tensor.detach().as_strided([extent if tensor.numel() else 0], [1])
        self._is_unchanged = _comparison(span)

    def holds(self, tensor: torch.Tensor) -> bool:
        return memory_of(tensor) == self._memory and self._is_unchanged()


def _comparison(span: torch.Tensor) -> Callable[[], bool]:
    """Whether a vector still has the bytes that it has now. The copy is kept on its device."""
    if span.is_cuda:
        live = span.view(torch.uint8)
        return functools.partial(torch.equal, live.clone(), live)
    memory = to_array(span).view(np.uint8).data
    return functools.partial(operator.eq, bytearray(memory), memory)  # which is memcmp


@dataclass(frozen=True)
class _Variant:
    model: ferrule.Model
    watches: Mapping[int, _Watch]
    """By the position of each argument that is compiled in."""


class _NoGradient(torch.autograd.Function):
    """Ties a result to what it depends on, so that asking for a gradient is an error."""

    @staticmethod
    def forward(_context: Any, result: list[torch.Tensor], *_sources: torch.Tensor) -> torch.Tensor:
        return result[0]

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> None:
        raise ferrule.UnsupportedError(
            "the ferrule backend is for inference, and computes no gradients"
        )


class CompiledGraph:
    """What Dynamo calls in place of a graph."""

    def __init__(self, capture: Capture, options: Mapping[str, Any]) -> None:
        self._capture, self._options = capture, {"target": capture.target, **options}
        self._variants: dict[tuple[Any, ...], _Variant] = {}
        self._changes: Counter[int] = Counter()
        self._sizes_are_free = True
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> list[Any]:
        """The graph's results. Arguments that it changes in place are changed."""
        capture = self._capture
        capture.check(arguments)
        with self._lock:
            variant = self._variant(arguments)
        feeds = capture.feeds(arguments, variant.watches)
        outputs = zip(variant.model.run(feeds).values(), capture.devices, strict=True)
        results = [to_tensor(output).to(device) for output, device in outputs]
        if any(capture.needs_gradient):
            sources = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
            results = [
                _NoGradient.apply([result], *sources) if needed else result
                for result, needed in zip(results, capture.needs_gradient, strict=True)
            ]
        return capture.finish(arguments, results)

    def _key(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        weights = tuple(id(arguments[position]) for position in self._capture.weights)
        return weights, self._capture.size_class(arguments, self._sizes_are_free)

    def _variant(self, arguments: Sequence[Any]) -> _Variant:
        if variant := self._variants.get(self._key(arguments)):
            watches = variant.watches.items()
            changed = [index for index, watch in watches if not watch.holds(arguments[index])]
            if not changed:
                return variant
            self._changes.update(changed)
        variant = self._compile(arguments)
        key = self._key(arguments)
        if key not in self._variants:  # the key must go when an id in it can be used again
            for position in self._capture.weights:
                weakref.finalize(arguments[position], _forget, weakref.ref(self), key)
        self._variants[key] = variant
        return variant

    def _compile(self, arguments: Sequence[Any]) -> _Variant:
        watches = {
            position: self._watch(position, arguments[position])
            for position in self._capture.weights
            if self._changes[position] < _PATIENCE
        }
        module, example, shapes = self._capture.source(arguments, watches, self._sizes_are_free)
        try:
            model = ferrule.compile(module, example=example, shapes=shapes, **self._options)
        except ferrule.FerruleError as error:
            if not shapes:
                raise
            module, example, _ = self._capture.source(arguments, watches, free=False)
            model = ferrule.compile(module, example=example, **self._options)
            self._sizes_are_free = False
            warnings.warn(f"Ferrule compiles this graph anew for each size: {error}", stacklevel=2)
        return _Variant(model, watches)

    def _watch(self, position: int, weight: torch.Tensor) -> _Watch:
        """Variants share the copy of a weight."""
        others = {variant.watches.get(position) for variant in list(self._variants.values())}
        return next((x for x in others if x and x.holds(weight)), None) or _Watch(weight)


def _forget(reference: weakref.ref[CompiledGraph], key: tuple[Any, ...]) -> None:
    if graph := reference():
        graph._variants.pop(key, None)
