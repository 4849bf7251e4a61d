"""Calling a module or function under `torch.export`, and leaving it as it was."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode, disable_fake_tensor_cache
from torch.export import ExportedProgram
from torch.fx.experimental import proxy_tensor, symbolic_shapes

from ferrule import UnsupportedError
from ferrule.frontend import Rehearsal, Snapshot, Unknown, Watch, quoted
from ferrule_pytorch.exported.writes import writes_to_inputs
from ferrule_pytorch.interop.diagnostics import is_users, tracer_settings, tracing_failure
from ferrule_pytorch.interop.framework import PYTORCH
from ferrule_pytorch.interop.trees import trees
from ferrule_pytorch.tracing.borrowing import borrowed
from ferrule_pytorch.tracing.carrier import Carrier
from ferrule_pytorch.tracing.effort import bounded_effort
from ferrule_pytorch.tracing.examples import TorchExample
from ferrule_pytorch.tracing.fast_paths import eager_paths
from ferrule_pytorch.tracing.masked_attention import masked_attention
from ferrule_pytorch.tracing.patching import patched
from ferrule_pytorch.tracing.predicates import eager_answers
from ferrule_pytorch.tracing.questions import Answers, Unanswered, answering
from ferrule_pytorch.tracing.stand_ins import stand_ins
from ferrule_pytorch.tracing.traced_writes import TracedWrites

ROOT = "model."
"""What the paths of an exported model's modules and weights start with."""

_VALUES = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Question:
    """The structure of a call that has ended at a question. Its one result is the condition."""

    line: str


@dataclass(frozen=True)
class Call:
    """What one call did.

    Attributes:
        results: The tensors and sizes that it returned, and then the next value of each state.
        structure: Its results as a plain tree, with `trees.VALUE` for each of those.
        watch: What it reached and raised.
        written: The ids of the kept tensors whose changes the program does not fully show.
    """

    results: list[Any]
    structure: object
    watch: Watch
    written: Collection[int]


class Exporter:
    """Exports a *script*: a function of tensors that makes one or more `call`s of the model.

    Attributes:
        carrier: The state that each call is given after the example's tensors, and gives back.
        tensors: An example of each input.
        was_training: Whether a module has been found in training mode.
        rehearsal: The calls of the last script.
    """

    def __init__(
        self, model: Callable[..., Any], example: TorchExample, carrier: Carrier | None = None
    ) -> None:
        self.model, self.example = model, example
        self.carrier = carrier or Carrier(model, ())
        self.tensors = example.tensors | self.carrier.examples()
        self.was_training = False
        self.rehearsal = Rehearsal(model, PYTORCH)

    def export(
        self,
        script: Callable[[Sequence[torch.Tensor]], Sequence[Any]],
        inputs: Sequence[torch.Tensor],
        free: Sequence[Collection[int]],
    ) -> ExportedProgram:
        """The script's program, with the `free` axes of each input symbolic."""

        def undone(*tensors: torch.Tensor) -> Sequence[Any]:
            with self.rehearsal.undo:
                return script(tensors)

        self.rehearsal = Rehearsal(self.model, PYTORCH)
        axes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in free)
        try:
            with (
                self.rehearsal.refusing_state(),
                tracer_settings(),
                self.carrier.preserving(),
                borrowed(self.model) as training,
                patched(symbolic_shapes, "make_symbol", _open_to_zero),
                patched(proxy_tensor, "_extract_tensor_metadata", _without_contiguity),
                patched(FakeTensorMode, "_dispatch_impl", _with_parts_uncached),
                patched(fx.proxy.TracerBase, "create_node", _with_one_line),
                eager_paths(),
                masked_attention(),
                stand_ins(),
            ):
                program = torch.export.export(
                    _Script(self.model, undone),
                    tuple(inputs),
                    dynamic_shapes=(axes,) if any(axes) else None,
                    strict=False,
                )
        except Exception as error:
            raise tracing_failure(error, self.model) from error
        self.was_training |= bool(training)
        return _without_failed_calls(program)

    def call(
        self, inputs: Sequence[torch.Tensor], is_first: bool = False, answers: Answers | None = None
    ) -> Call:
        """Call the model from a script. What it changes stays changed until the script ends.

        The carrier's state is not among that. A call that `is_first` finds it as the model has it.
        One that is given `answers` may branch on data, and ends when it has none left.
        """
        inputs, state = self.split(inputs)
        turn = self.rehearsal.undo.enter_context(self.carrier.lending(state, is_first))
        watch, given = self.rehearsal.watch(), Snapshot(PYTORCH)
        writes = TracedWrites(self.rehearsal.undo)
        self.rehearsal.undo.callback(given.restore)

        def watched(*positional: object, **named: object) -> object:
            by_position = zip(self.example.parameters, positional, strict=False)
            with watch.running(is_traced=True):
                for name, item in (*by_position, *named.items()):
                    is_container = not any(leaf is item for leaf in trees.leaves(item))
                    (given if is_container else watch.snapshot).add(item, name)
                with bounded_effort(), writes, eager_answers(watch), answering(answers):
                    return self.model(*positional, **named)

        ranks = [tensor.ndim for tensor in inputs]
        try:
            results = self.example.call(watched, inputs)
        except Unanswered as question:
            return Call([question.condition], Question(question.line), watch, ())
        pairs = zip(self.example.tensors, inputs, ranks, strict=True)
        changed = [name for name, tensor, rank in pairs if tensor.ndim != rank]
        if changed := changed + _changed_arguments(given, results):
            raise writes_to_inputs(changed)
        structure = trees.plain(results, _result_leaf)
        values = [leaf for leaf in trees.leaves(results) if _result_leaf(leaf) is trees.VALUE]
        written = [key for key in writes.unrecorded() if key in watch.snapshot.reached]
        following = turn.following()
        turn.finish(watch.snapshot)
        return Call(values + following, structure, watch, written)

    def split(self, inputs: Sequence[torch.Tensor]) -> tuple[Sequence[torch.Tensor], ...]:
        """The inputs that the model takes, and those that are state."""
        count = len(self.example.tensors)
        return inputs[:count], inputs[count:]


class _Script(torch.nn.Module):
    """Has the model as a part, so that its weights keep their names."""

    def __init__(self, model: Callable[..., Any], script: Callable[..., Sequence[Any]]) -> None:
        super().__init__()
        self.model, self._script, self.training = model, script, False

    def forward(self, *inputs: torch.Tensor) -> Sequence[Any]:
        return self._script(*inputs)


def _without_failed_calls(program: ExportedProgram) -> ExportedProgram:
    """An operator is recorded before it runs, and so even if it raises and the model goes on."""
    failed = [
        node
        for node in program.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        and node.meta.get("val") is None
        and [str(result.type) for result in node.target._schema.returns[:1]] == ["Tensor"]
        and not node.users
    ]
    for node in failed:
        program.graph.erase_node(node)
    if failed:
        program.graph_module.recompile()
    return program


def _open_to_zero(make: Callable[..., Any], *name: object, **facts: object) -> Any:
    """PyTorch's sizes are positive symbols, so a question about 0 would leave no guard."""
    if facts.get("positive"):
        del facts["positive"]
        facts["nonnegative"] = True
    return make(*name, **facts)


def _without_contiguity(describe: Callable[..., Any], tensor: torch.Tensor) -> Any:
    """Nothing reads a node's memory format, and proving one for free sizes is slow."""
    return describe(tensor, include_contiguity=False)


def _with_parts_uncached(find_shapes: Callable[..., Any], mode: FakeTensorMode, *call: Any) -> Any:
    """PyTorch keeps each operator's shapes. Keeping those of its parts costs more than it saves."""
    with disable_fake_tensor_cache(mode):
        return find_shapes(mode, *call)


def _with_one_line(create: Callable[..., fx.Node], tracer: Any, *node: Any, **named: Any) -> Any:
    """Of a node's stack only the model's innermost `forward` is read, and formatting it is slow."""
    is_wanted, tracer.record_stack_traces = tracer.record_stack_traces, False
    try:
        created = create(tracer, *node, **named)
    finally:
        tracer.record_stack_traces = is_wanted
    if is_wanted and not created.stack_trace:
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "forward" and is_users(file := frame.f_code.co_filename):
                created.stack_trace = f'File "{file}", line {line}, in forward'
                break
    return created


def _changed_arguments(given: Snapshot, results: object) -> list[str]:
    """The places in arguments that a call has changed. It may add to a dict that it returns."""
    return [
        holder.name(key)
        for holder in given.holders
        for key in holder.changed()
        if key in holder.before or holder.owner is not results or not isinstance(results, dict)
    ]


def _result_leaf(leaf: object) -> object:
    if isinstance(leaf, Unknown):
        leaf.demand()
    if isinstance(leaf, torch.SymInt) and (number := leaf.node.maybe_as_int()) is not None:
        return number
    if isinstance(leaf, _VALUES):
        return trees.VALUE
    if trees.holds_tensors(leaf):
        raise UnsupportedError(
            f"the model returns a {quoted(type(leaf).__name__)}, whose tensors Ferrule cannot "
            "reach. Turn that result off, or wrap the model in a function that returns them in "
            "tuples, lists or dicts"
        )
    return leaf
