"""Calling a model as its source is called: nested arguments in, nested results out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.errors import InputError, quoted
from ferrule.ir import Graph, Signature, Slot, Value
from ferrule.runtime.frameworks import frontends

_CONSTANTS = (bool, int, float, complex, str, bytes, type(None), np.generic)
_GONE = object()


class Fields(dict[Any, Any]):
    """A dict whose items are attributes too, as in the results of many frameworks' models.

    If all its keys are names, a number picks from its values that are not `None`.
    """

    def __missing__(self, key: object) -> Any:
        if not isinstance(key, int) or not all(isinstance(name, str) for name in self):
            raise KeyError(key)
        return [value for value in self.values() if value is not None][key]

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def call_inputs(graph: Graph) -> dict[str, Value]:
    """The inputs that a caller gives: all but the state."""
    fed = {state.input for state in graph.state}
    return {name: value for name, value in graph.inputs.items() if name not in fed}


def call_outputs(graph: Graph) -> dict[str, Value]:
    """The outputs that a caller gets: all but the state's next values."""
    fed_back = {state.output for state in graph.state}
    return {name: value for name, value in graph.outputs.items() if name not in fed_back}


def call_signature(graph: Graph) -> Signature:
    """A graph's signature without its state, or the containers that only held that.

    Where that leaves one item of a tuple of results, it comes back bare.
    """
    signature = graph.signature or Signature.flat(graph.inputs, graph.outputs)
    if not graph.state:
        return signature
    inputs, outputs = {s.input for s in graph.state}, {s.output for s in graph.state}
    parameters, results = _pruned(signature.parameters, inputs), _pruned(signature.results, outputs)
    if isinstance(results, tuple) and len(results) == 1 and results != signature.results:
        (results,) = results
    return Signature(
        {} if parameters is _GONE else parameters,
        () if results is _GONE else results,
        signature.frontend,
    )


def _pruned(tree: Any, names: Collection[str]) -> Any:
    if isinstance(tree, Slot):
        return _GONE if tree.name in names else tree
    if not isinstance(tree, (Mapping, tuple, list)) or not tree:
        return tree
    branches = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    left = {key: rest for key, branch in branches if (rest := _pruned(branch, names)) is not _GONE}
    if not left:
        return _GONE
    return left if isinstance(tree, Mapping) else type(tree)(left.values())


def bind(
    signature: Signature, positional: Sequence[object], named: Mapping[str, object]
) -> dict[str, object]:
    """The model's inputs by name. An argument that was compiled in may be left out."""
    if len(positional) > len(signature.parameters):
        raise InputError(
            f"the model takes {len(signature.parameters)} inputs, but is given {len(positional)}"
        )
    arguments = dict(zip(signature.parameters, positional, strict=False))
    if twice := arguments.keys() & named.keys():
        raise InputError(f"input {quoted(min(twice))} is given both by position and by name")
    feeds: dict[str, object] = {}
    for name, argument in {**arguments, **named}.items():
        if name not in signature.parameters:
            known = ", ".join(map(quoted, signature.parameters)) or "none"
            raise InputError(f"the model has no input {quoted(name)}; it takes {known}")
        _unpack(signature.parameters[name], argument, name, feeds)
    return feeds


def _unpack(tree: object, argument: Any, path: str, feeds: dict[str, object]) -> None:
    if isinstance(tree, Slot):
        feeds[tree.name] = argument
    elif isinstance(tree, Mapping):
        if not isinstance(argument, Mapping) or argument.keys() != tree.keys():
            raise InputError(f"{quoted(path)} must be a mapping with the keys {list(tree)}")
        for key, branch in tree.items():
            _unpack(branch, argument[key], f"{path}.{key}", feeds)
    elif isinstance(tree, (tuple, list)):
        if not isinstance(argument, (tuple, list)) or len(argument) != len(tree):
            raise InputError(f"{quoted(path)} must be a list or tuple of {len(tree)} items")
        for index, branch in enumerate(tree):
            _unpack(branch, argument[index], f"{path}.{index}", feeds)
    elif not (
        argument is tree or (isinstance(argument, (*_CONSTANTS, type(tree))) and argument == tree)
    ):
        raise InputError(f"{quoted(path)} was compiled in as {tree!r}; compile again to change it")


def answer(signature: Signature, feeds: Mapping[str, object], results: Mapping[str, Any]) -> Any:
    """The results in the source's structure, and in its framework's tensors if the feeds were."""
    if signature.frontend is not None and any(
        type(feed) is not np.ndarray for feed in feeds.values()
    ):
        frontend = frontends().get(signature.frontend)
        if frontend is not None and any(map(frontend.owns, feeds.values())):
            return _fill(signature.results, lambda name: frontend.from_array(results[name]))
    return _fill(signature.results, results.__getitem__)


def _fill(tree: object, result: Callable[[str], Any]) -> Any:
    if isinstance(tree, Slot):
        return result(tree.name)
    if isinstance(tree, Mapping):
        return Fields({key: _fill(branch, result) for key, branch in tree.items()})
    if isinstance(tree, (tuple, list)):
        branches = [_fill(branch, result) for branch in tree]
        return branches if isinstance(tree, list) else tuple(branches)
    return tree
