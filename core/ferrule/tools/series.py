"""The inputs of consecutive steps of a session. A model without state needs only one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ferrule.errors import InputError
from ferrule.ir import Graph, Symbol
from ferrule.runtime.model import Model
from ferrule.targets.last_positions import TOKENS, is_language_model
from ferrule.targets.state import plan_state
from ferrule.tools.inputs import (
    BATCH,
    Sizes,
    arrays_for,
    choose_sizes,
    evaluated,
    example_feeds,
    feeds_for,
    made_up,
    objection_to,
    sizes_of,
)
from ferrule.tools.subject import Example, Subject

Series: TypeAlias = Sequence[Mapping[str, Any]]

STEPS = 4
"""How many a tool takes if it is given no series."""


def samples_in(inputs: object) -> Sequence[Example]:
    """One sample or many, each being inputs by name, a tuple of arguments or the one argument."""
    is_array = hasattr(inputs, "__array__") or hasattr(inputs, "__dlpack__")
    if is_array or isinstance(inputs, (Mapping, tuple)):
        inputs = [inputs]
    if isinstance(inputs, (str, bytes)) or not isinstance(inputs, Iterable):
        raise InputError(f"`inputs` must be a sample or a list of them, not {inputs!r}")
    samples = [item if isinstance(item, (Mapping, tuple)) else (item,) for item in inputs]
    if not samples:
        raise InputError("`inputs` holds no sample")
    return samples


def series_for(subject: Subject, inputs: Example | None, seed: int | None) -> Series:
    """A few steps with the same inputs: by default the source's example, or else made-up ones."""
    graph, example, given = subject.graph, subject.source.example, {}
    if inputs is not None:
        given = arrays_for(graph, feeds_for(subject, inputs))
    elif example is not None:
        given = arrays_for(graph, example_feeds(subject, example))
    if given and not graph.state:
        return [given]
    sizes = choose_sizes(subject, {}, given, batch=BATCH)
    return completed(graph, sizes, [given], seed or 0, repeat=True)


def completed(
    graph: Graph, sizes: Sizes, given: Series, seed: int | None, *, repeat: bool
) -> Series:
    """Each step's `given` inputs, and the others made up. `sizes` are those of the first.

    With `repeat`, a model with state is given its one step a few times, or while it can take it.
    """
    series = [made_up(graph, sizes, given[0], seed)]
    for known in [given[0]] * (STEPS - 1) if repeat and graph.state else given[1:]:
        sizes = _next_sizes(graph, sizes, sizes_of(graph, known))
        if repeat and objection_to(graph, sizes):
            break
        series.append(made_up(graph, sizes, known, None if seed is None else seed + len(series)))
    return series


def _next_sizes(graph: Graph, sizes: Sizes, given: Sizes) -> Sizes:
    """Inputs keep their sizes, but for one that must grow with the state, as a mask does."""
    following = {
        size: evaluated(after, sizes)
        for item in plan_state(graph)
        for size, after in zip(item.type.shape, item.next_shape, strict=True)
        if isinstance(size, Symbol)
    }
    state = {symbol: size for symbol, size in following.items() if size is not None}
    free = {symbol: size for symbol, size in sizes.items() if symbol not in following}
    growths = sorted({size - sizes.get(symbol, size) for symbol, size in state.items()})
    changes = [{}, *({symbol: free[symbol] + n} for n in growths if n > 0 for symbol in free)]
    mask = graph.inputs.get("attention_mask")
    if is_language_model(graph) and mask is not None:  # one that is only indexed shows no check
        changes.sort(key=(mask.symbols() - graph.inputs[TOKENS].symbols()).isdisjoint)
    candidates = [free | change | state | given for change in changes]
    return next((sizes for sizes in candidates if not objection_to(graph, sizes)), candidates[0])


def outputs_of(model: Model, series: Series) -> Iterator[dict[str, Any]]:
    """Those of each step of a new session."""
    session = model.session()
    for index, inputs in enumerate(series):
        with naming_step(series, index):
            outputs = session.run(inputs)
        yield outputs


def checked(graph: Graph, series: Series) -> Series:
    """Each step's inputs, in the model's own types."""
    steps = []
    for index, inputs in enumerate(series):
        with naming_step(series, index):
            steps.append(arrays_for(graph, inputs))
    return steps


@contextlib.contextmanager
def naming_step(series: Series, index: int) -> Iterator[None]:
    """Have an `InputError` say which of several it is about."""
    try:
        yield
    except InputError as error:
        if len(series) == 1:
            raise
        raise InputError(f"with inputs {index + 1} of {len(series)}: {error}") from None
