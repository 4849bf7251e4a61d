"""Running recurrent layers a token at a time.

For several tokens, such a layer loops in Python or works in chunks, which no one recording can
follow at every length. For one token it is a plain update of its state. So that is recorded, as
the body of a loop over the tokens. The rest of the model still takes all the tokens at once.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from transformers.utils import ModelOutput

from ferrule import UnsupportedError
from ferrule.frontend import quoted
from ferrule_pytorch.language.text import Place, Text
from ferrule_pytorch.recording.loops import scan
from ferrule_pytorch.recording.recorder import Recorder
from ferrule_pytorch.recording.sizes import unwrapped
from ferrule_pytorch.recording.tape import Term
from ferrule_pytorch.tracing.patching import patched

Layers = Mapping[nn.Module, Sequence[Place]]
"""Modules, with the state that each changes."""

_Step = Callable[[Sequence[Tensor]], list[Tensor]]


def recurrent_layers(text: Text, places: Sequence[Place], token: Tensor) -> Layers:
    """The smallest modules that hold all the changes to a recurrent state, and change no other."""
    tensors = [place for place in places if isinstance(place.example, Tensor)]
    if not any(place.is_recurrent for place in tensors):
        return {}
    owners = _owners(text, tensors, token)
    layers = {
        path: [x for x, owner in owners.items() if owner[: len(path)] == path]
        for place, path in owners.items()
        if place.is_recurrent
    }
    layers = {path: own for path, own in layers.items() if all(x.is_recurrent for x in own)}
    return {
        path[-1]: own
        for path, own in layers.items()
        if path and not any(path[:count] in layers for count in range(1, len(path)))
    }


def _owners(text: Text, places: Sequence[Place], token: Tensor) -> dict[Place, Any]:
    """For each place, the modules that are running whenever it changes, the outermost first."""
    running: list[nn.Module] = []
    parts = set(map(id, text.model.modules()))
    owners: dict[Place, Any] = {}
    seen = {place: (place.get(), place.get()._version) for place in places}

    def look() -> None:
        for place, (old, version) in seen.items():
            if (new := place.get()) is not old or new._version != version:
                seen[place] = new, new._version
                pairs = zip(owners.get(place, running), running, strict=False)
                owners[place] = tuple(a for a, _ in takewhile(lambda x: x[0] is x[1], pairs))

    def watched(call: Any, module: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        if id(module) not in parts:  # a function that is dressed as a module, for all layers
            return call(module, *arguments, **keywords)
        look()
        running.append(module)
        result = call(module, *arguments, **keywords)
        look()
        running.pop()
        return result

    with patched(nn.Module, "__call__", watched):
        text.feed(token)
    return owners


@contextlib.contextmanager
def stepped(layers: Layers, count: Any, recorder: Recorder | None = None) -> Iterator[None]:
    """Have these layers take each of `count` tokens by itself: in eager mode, or as a loop."""
    with contextlib.ExitStack() as stack:
        for layer, places in layers.items():
            loop = functools.partial(_recorded_loop, recorder, places) if recorder else _eager_loop
            stack.enter_context(patched(layer, "forward", functools.partial(_forward, loop, count)))
        yield


def _forward(
    loop: Callable[[_Step, list[Tensor]], list[Tensor]],
    count: Any,
    forward: Callable[..., Any],
    /,
    *arguments: Any,
    **keywords: Any,
) -> Any:
    """The arguments and results that have a slice for each token are `[1, tokens, ...]`."""
    given = _Opened([arguments, tuple(keywords.values())], count)
    results: list[_Opened] = []

    def step(rows: Sequence[Tensor]) -> list[Tensor]:
        positional, named = given.filled(rows)
        result = forward(*positional, **dict(zip(keywords, named, strict=True)))
        results[:] = [_Opened([result], 1)]
        return results[0].tensors

    stacks = loop(step, [x.movedim(1, 0).unsqueeze(2) for x in given.tensors])
    return results[0].filled([x.squeeze(2).movedim(0, 1) for x in stacks])[0]


class _Opened:
    """Some values, and the `tensors` in them that are `[1, count, ...]`."""

    def __init__(self, values: Sequence[Any], count: Any) -> None:
        def is_closed(item: object) -> bool:
            return not isinstance(item, (tuple, ModelOutput))

        self._leaves, self._spec = pytree.tree_flatten(tuple(values), is_closed)
        self._indices = [
            index
            for index, x in enumerate(self._leaves)
            if isinstance(x, Tensor) and [*map(unwrapped, x.shape[:2])] == [1, unwrapped(count)]
        ]
        self.tensors = [self._leaves[index] for index in self._indices]

    def filled(self, tensors: Sequence[Tensor]) -> Any:
        """The values, with other tensors."""
        others = dict(zip(self._indices, tensors, strict=True))
        return self._spec.unflatten([others.get(*item) for item in enumerate(self._leaves)])


def _eager_loop(step: _Step, stacks: list[Tensor]) -> list[Tensor]:
    results = map(step, zip(*stacks, strict=True))
    return list(map(torch.stack, zip(*results, strict=True)))


def _recorded_loop(
    recorder: Recorder, places: Sequence[Place], step: _Step, stacks: list[Tensor]
) -> list[Tensor]:
    def terms(tensors: Sequence[Tensor]) -> list[Term]:
        return [recorder.variable(x).read() for x in tensors]

    state = [place.get() for place in places]

    def put(values: Sequence[Term]) -> None:
        for place, tensor, term in zip(places, state, values, strict=True):
            recorder.variable(tensor).write(term)
            place.set(tensor)

    def body(carried: list[Term], rows: list[Term]) -> tuple[list[Term], list[Term]]:
        put(carried)
        tensors = list(map(recorder.tensor, rows))
        with recorder:
            results = step(tensors)
        return terms([place.get() for place in places]), terms(results)

    if not stacks:
        raise UnsupportedError(f"the layer that keeps {quoted(places[0].path)} takes no tokens")
    with recorder.paused():
        last, results = scan(recorder.tape, body, terms(state), terms(stacks))
        put(last)
        return list(map(recorder.tensor, results))
