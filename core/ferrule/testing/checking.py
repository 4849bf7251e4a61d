"""Holding what Ferrule makes of a source against the source's own framework."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ferrule.errors import InputError, quoted
from ferrule.frontend.plugin import Shapes
from ferrule.frontend.reading import Reading, read_source
from ferrule.ir import Graph, TensorType
from ferrule.runtime.feeds import prepare
from ferrule.runtime.making import compile  # noqa: A004
from ferrule.tools.difference import measure
from ferrule.tools.effects import run_source

Inputs: TypeAlias = Mapping[str, Any]
Outputs: TypeAlias = Mapping[str, Any] | Sequence[Any]


def assert_close(actual: object, expected: object, rtol: float = 1e-5, atol: float = 1e-5) -> None:
    """Assert that two arrays, or lists of them, have one type and shape and the same values.

    A float may be off by `atol + rtol * abs(expected)`, and an integer by `atol` alone. NaN equals
    NaN.
    """
    __tracebackhide__ = True
    if problem := measure(actual, expected, rtol=rtol, atol=atol).problem:
        raise AssertionError(f"the result is wrong: {problem}")


def check(
    source: object,
    inputs: Inputs,
    *,
    others: Sequence[Inputs] = (),
    expected: Outputs | Callable[[Inputs], Outputs] | None = None,
    free: Shapes | None = None,
    opt_levels: Sequence[int] = (0, 1, 2),
    rtol: float = 1e-5,
    atol: float = 1e-5,
    **options: Any,
) -> None:
    """Assert that a source gives the right results at each `opt_level`, static and symbolic.

    The source is read once, and converted with the sizes of `inputs` and with free sizes.

    Args:
        source: As for `import_model`, but not a `Graph`.
        inputs: Arrays by name.
        others: More inputs, of any sizes, for the symbolic model.
        expected: The outputs, by name or in order, or a function from inputs to them. By default
            the frontend runs the source in its own framework.
        free: The `shapes` option of the symbolic model. By default it frees every size of the
            first input, and `{}` leaves the sizes as the source declares them.
        opt_levels: The levels to compile at.
        rtol: As for `assert_close`.
        atol: As for `assert_close`.
        options: Other options of `import_model`.
    """
    __tracebackhide__ = True
    if not opt_levels:
        raise InputError("`opt_levels` is empty, so nothing would be checked")
    if "shapes" in options:
        raise InputError("`check` takes the sizes from `inputs` and `free`, not from `shapes`")
    if not all(isinstance(case, Mapping) for case in (inputs, *others)):
        raise InputError("`inputs`, and each of `others`, must map names to arrays")
    if others and not (expected is None or callable(expected)):
        raise InputError("with `others`, `expected` must be a function of the inputs")
    if free is None:
        free = {name: [None] * np.ndim(inputs[name]) for name in list(inputs)[:1]}
    reading = read_source(source, shapes=free, **options)
    if reading.state:
        raise InputError(
            "`check` compares single calls; `ferrule.verify` compares steps with state"
        )
    symbolic = reading.convert()
    cases = [(case, _oracle(reading, symbolic, case, expected)) for case in (inputs, *others)]
    trials = [(symbolic, cases)]
    if pins := _pins(symbolic, inputs):
        trials.insert(0, (reading.convert(shapes={**free, **pins}), cases[:1]))
    for graph, graph_cases in trials:
        for opt_level in opt_levels:
            model = compile(graph, opt_level=opt_level)
            for case, outputs in graph_cases:
                if problems := list(_problems(model.run(case), outputs, rtol, atol)):
                    heading = f"{reading.name} is wrong at opt_level={opt_level}"
                    raise AssertionError("\n  ".join([heading, *_setting(graph, case), *problems]))


def _oracle(
    reading: Reading,
    graph: Graph,
    inputs: Inputs,
    expected: Outputs | Callable[[Inputs], Outputs] | None,
) -> Outputs:
    if expected is not None:
        return expected(inputs) if callable(expected) else expected
    types = {name: value.type for name, value in graph.inputs.items()}
    tensors = {name: type_ for name, type_ in types.items() if isinstance(type_, TensorType)}
    arrays = prepare(tensors, {name: inputs[name] for name in tensors if name in inputs})
    results, write = run_source(reading, {**inputs, **dict(zip(tensors, arrays, strict=True))})
    if write:
        raise AssertionError(f"{reading.name} is wrong: {write}")
    return results


def _pins(graph: Graph, inputs: Inputs) -> Shapes:
    """The `shapes` that give each tensor with a free size the sizes that it has in `inputs`."""
    return {
        name: np.shape(inputs[name])
        for name, value in graph.inputs.items()
        if name in inputs
        and isinstance(value.type, TensorType)
        and not all(isinstance(size, int) for size in value.shape)
    }


def _problems(
    actual: Mapping[str, Any], expected: Outputs, rtol: float, atol: float
) -> Iterator[str]:
    if not isinstance(expected, Mapping):
        if len(expected) != len(actual):
            yield f"it has {len(actual)} outputs, but should have {len(expected)}"
            return
        expected = dict(zip(actual, expected, strict=True))
    if actual.keys() != expected.keys():
        yield f"its outputs are {list(actual)}, but should be {list(expected)}"
        return
    for name, result in actual.items():
        if problem := measure(result, expected[name], rtol=rtol, atol=atol).problem:
            yield f"output {quoted(name)}: {problem} ({rtol=}, {atol=})"


def _setting(graph: Graph, inputs: Inputs) -> Iterator[str]:
    for name, value in graph.inputs.items():
        fed = f", fed {list(np.shape(inputs[name]))}" if isinstance(value.type, TensorType) else ""
        yield f"input {quoted(name)}: {value.type}{fed}"
