"""Running the model in eager mode, to refuse a trace in which its Python went another way."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ferrule import UnsupportedError
from ferrule.frontend import Watch
from ferrule_pytorch.exported.execution import run_program, weights_kept
from ferrule_pytorch.exported.graphs import is_random
from ferrule_pytorch.exported.programs import ProgramReader
from ferrule_pytorch.interop.diagnostics import tracer_settings
from ferrule_pytorch.interop.framework import PYTORCH
from ferrule_pytorch.interop.trees import trees
from ferrule_pytorch.tracing.borrowing import borrowed
from ferrule_pytorch.tracing.exporting import Call, Exporter
from ferrule_pytorch.tracing.predicates import refuse_other_questions

_NOTICE_A_TRACER = frozenset(
    {"is_compiling", "is_exporting", "is_fx_tracing", "is_fake", "isinstance", "type"}
)
_GROSS, _GROSS_IN_16_BITS = 0.001, 0.5
"""A difference, as a share of a result's largest element, that rounding does not explain."""


@contextlib.contextmanager
def eagerly(model: Callable[..., Any]) -> Iterator[Watch]:
    """Surrounds eager calls in eval mode, and undoes what they change, apart from parameters."""
    watch = Watch(model, PYTORCH)
    with borrowed(model), contextlib.ExitStack() as undo:
        undo.callback(watch.snapshot.restore)
        undo.enter_context(watch.running())
        for _, item in watch.snapshot.reached.values():
            if type(item) is torch.Tensor and not item.is_inference():
                undo.callback(_put_back, item, item._version, item.detach().clone())
        yield watch


def _put_back(tensor: torch.Tensor, version: int, old: torch.Tensor) -> None:
    if tensor._version != version and tensor.shape == old.shape:
        tensor.data.copy_(old)


def check_path(
    exporter: Exporter,
    call: Call,
    reader: ProgramReader,
    inputs: Sequence[torch.Tensor],
    *,
    compare: bool,
    is_first: bool,
) -> None:
    """Refuse a trace whose model caught an error of the tracer's, or is seen to evade it.

    With `compare`, a model whose code may notice the tracer must give the trace's results on the
    example. That is a last check, which can only add a refusal.
    """
    refuse_other_questions(call.watch)
    program, names = reader.program, call.watch.names
    draws = is_random(program)
    if draws and "manual_seed" in names:
        raise UnsupportedError(
            "the model seeds the random numbers that it draws, and Ferrule cannot draw the same "
            "ones. Draw them beforehand, and keep them in a buffer"
        )
    meets_free_sizes = bool(names and reader.original.range_constraints)
    compare &= not draws and (meets_free_sizes or not _NOTICE_A_TRACER.isdisjoint(names))
    if not call.watch.raised and not compare:
        return
    expected = None
    given, state = exporter.split([x.clone() for x in inputs])
    with (
        tracer_settings(),
        weights_kept(program),
        exporter.carrier.lending(state, is_first) as turn,
        eagerly(exporter.model) as watch,
    ):
        try:
            leaves = trees.leaves(exporter.example.call(exporter.model, given)) + turn.following()
            expected = [x.clone() for x in leaves if isinstance(x, torch.Tensor)]
        except Exception:  # the example's elements need not be ones that the model takes
            compare = False
    call.watch.refuse_swallowed_errors(watch)
    if compare and expected is not None and _differs(reader, inputs, expected):
        raise UnsupportedError(
            "the model notices that it is being traced, as it may from the text of a free size, "
            "and then computes something else than in eager mode"
        )


def _differs(
    reader: ProgramReader, inputs: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]
) -> bool:
    """The program is run undecomposed, so that on the same path it rounds as eager mode does."""
    try:
        with tracer_settings(), weights_kept(reader.program):
            results = run_program(reader.original, [x.clone() for x in inputs])
            actual = [x.clone() for x in results if isinstance(x, torch.Tensor)]
    except Exception:  # PyTorch has no kernels for some stand-ins
        return False
    if [(x.shape, x.dtype) for x in actual] != [(x.shape, x.dtype) for x in expected]:
        return True
    examples = (node.meta.get("val") for node in reader.program.graph.nodes)
    dtypes = {x.dtype for x in examples if isinstance(x, torch.Tensor)}
    return differs_grossly(actual, expected, dtypes)


def differs_grossly(
    actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor], dtypes: set[torch.dtype]
) -> bool:
    """Whether results differ by more than rounding explains, in a model that uses `dtypes`."""
    share = _GROSS if dtypes.isdisjoint({torch.float16, torch.bfloat16}) else _GROSS_IN_16_BITS
    pairs = zip(actual, expected, strict=True)
    finite = ([x.double().nan_to_num(0, 0, 0) for x in pair] for pair in pairs if pair[0].numel())
    return any((a - b).abs().max() > share * b.abs().max() + 1e-6 for a, b in finite)
