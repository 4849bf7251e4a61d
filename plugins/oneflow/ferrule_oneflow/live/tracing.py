"""Having OneFlow build a model's job. Each trace takes a new `nn.Graph`, never the caller's own."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import oneflow as flow
from oneflow.nn.graph import GraphTensor
from oneflow.nn.graph.proxy import ProxyModule

from ferrule import FerruleError, ModelError, UnsupportedError
from ferrule.frontend import (
    Example,
    Framework,
    Rehearsal,
    Snapshot,
    Trees,
    printable,
    silenced,
)
from ferrule.frontend import Watch as CallWatch
from ferrule.ir import Array
from ferrule_oneflow.element_types import element_type
from ferrule_oneflow.jobs import Job, Sizes
from ferrule_oneflow.live.numbers import Quotient, Record, Size, escaped
from ferrule_oneflow.live.protos import read_job
from ferrule_oneflow.live.tensors import TensorTrees, dtype_of, flow_type, to_array, to_tensor
from ferrule_oneflow.live.watching import Watch
from ferrule_oneflow.ports import Place, nested_arguments

_Call = Callable[[Sequence[object]], object]
"""Calls the model as the example does, but on these tensors."""

_TREES = TensorTrees()
_UNREGISTERED = "not registered into a nn.Graph"
"""From OneFlow's warning about a module that a graph calls but does not hold."""
_SILENT = 3
"""A level above that of every message that a graph prints."""
_BUILDING = threading.RLock()
"""OneFlow keeps the job that is being built in a global."""


class _OneFlow(Framework):
    packages = internals = ("ferrule_oneflow", "oneflow")
    models = (flow.nn.Module, flow.nn.Graph, ProxyModule)
    registries = ("_parameters", "_buffers", "_modules", "_oneflow_internal_origin__")

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, flow.Tensor) and bool(value.is_lazy)

    def eager_type(self, value: object) -> type:
        return value.__class__ if type(value) in (Size, Quotient) else type(value)


_ONEFLOW = _OneFlow()


@dataclass(frozen=True)
class Trace:
    """One call of a model.

    Attributes:
        results: A plain tree with `Trees.VALUE` for each output of the job.
        record: What its Python did with sizes, if they were followed.
        needs_rehearsal: Whether its Python may have kept something for the next call.
    """

    job: Job
    results: object
    record: Record
    needs_rehearsal: bool


class _Graph(flow.nn.Graph):  # type: ignore[misc]
    def __del__(self) -> None:
        """The inherited one clears a global table, even while another graph is being built."""
        if not self._session._env.is_shutting_down():
            flow._oneflow_internal.eager.Sync()


class _Identity(_Graph):
    def build(self, x: object) -> object:
        return x


class _ModuleGraph(_Graph):
    def build(self, *arguments: object, **keywords: object) -> object:
        return self.model(*arguments, **keywords)


class Tracer:
    """A module or a graph with an example call, to be traced or run at any sizes."""

    def __init__(self, source: Any, example: object) -> None:
        self._source, self._is_graph = source, isinstance(source, flow.nn.Graph)
        if self._is_graph and source.training:
            raise UnsupportedError("the graph has an optimizer; pass the module that it trains")
        self._modules = {"model": source}
        if self._is_graph:
            self._modules = {name: x.to(flow.nn.Module) for name, x in source._blocks.items()}
        if example is None and self._is_graph and source._is_compiled:
            self.example = _recalled_example(source)
        else:
            self.example = Example(
                source.build if self._is_graph else source.forward, example, _TREES
            )

    def in_training(self) -> list[Any]:
        """The modules that are in training mode."""
        return [part for root in self._modules.values() for part in root.modules() if part.training]

    def trace(self, shapes: Sequence[Sizes], *, follows_sizes: bool = False) -> Trace:
        """The job of the model's first call, for inputs of these shapes."""
        needs_rehearsal = False

        def first_call(call: _Call, rehearsal: Rehearsal, tensors: Sequence[object]) -> object:
            nonlocal needs_rehearsal
            results = rehearsal.call(lambda: call(tensors))
            needs_rehearsal = not self._is_graph and bool(rehearsal.changed)
            return results

        job, results, record = self._build(first_call, shapes, Watch(follows_sizes=follows_sizes))
        return Trace(job, results, record, needs_rehearsal)

    def rehearse(self, shapes: Sequence[Sizes], earlier: Sequence[Sizes]) -> None:
        """Refuse a module whose results for `shapes` depend on calls before, as for `earlier`."""
        rehearsals = []

        def calls(call: _Call, rehearsal: Rehearsal, tensors: Sequence[object]) -> object:
            rehearsals.append(rehearsal)
            own, others = tensors[: len(shapes)], tensors[len(shapes) :]
            return rehearsal.perform(lambda: call(own), lambda: call(others))

        job, results, _ = self._build(calls, [*shapes, *earlier], Watch(follows_sizes=False))
        rehearsals[0].judge(job.graph(list(job.inputs))[0], results)

    def _build(
        self,
        script: Callable[[_Call, Rehearsal, Sequence[object]], object],
        shapes: Sequence[Sizes],
        watch: Watch,
    ) -> tuple[Job, Any, Record]:
        """Trace what `script` does with the model, and leave the model as it was."""
        inputs = [
            flow.empty(shape, dtype=flow_type(dtype_of(tensor)), device=_device(tensor))
            for shape, tensor in zip(shapes, itertools.cycle(self.example.tensors.values()))
        ]
        plain_results: list[object] = []

        def watched(graph: Any, call: _Call, tensors: Sequence[object]) -> object:
            rehearsal = Rehearsal(dict(graph._blocks) if self._is_graph else graph.model, _ONEFLOW)
            with watch.observe(Snapshot.of(self._source, _ONEFLOW)), rehearsal.undo:
                results = script(call, rehearsal, tensors)
                plain_results.append(_TREES.plain(results, _result))
            return results

        with self._borrowed("OneFlow cannot build the model as an nn.Graph"), _swept():
            graph = self._new_graph(watched)
            completed, _ = graph.build_graph(*inputs)
            blobs = completed.helper.lbn2logical_blob_desc
            job = read_job(graph._forward_job_proto, blobs, functools.partial(_values, graph))
        job, record = watch.finish(job, is_eager=not self._is_graph)
        return job, plain_results[0], record

    @contextlib.contextmanager
    def borrowing(self) -> Iterator[None]:
        """Surrounds calls of `run`, and undoes what they change, apart from parameters."""
        watch = CallWatch(self._source, _ONEFLOW)
        with contextlib.ExitStack() as undo:
            undo.callback(watch.snapshot.restore)
            undo.enter_context(watch.running())
            for _, item in watch.snapshot.reached.values():
                if type(item) is flow.Tensor and not item.is_lazy:
                    undo.callback(_put_back, item.detach(), item.detach().clone())
            yield

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs as OneFlow computes them: eagerly for a module, and compiled for a graph."""
        tensors = [
            to_tensor(array).to(_device(tensor))
            for array, tensor in zip(inputs, self.example.tensors.values(), strict=True)
        ]
        with self._borrowed("the model fails in OneFlow"):
            if self._is_graph:
                results = self._new_graph(lambda _, call, given: call(given))(*tensors)
            else:
                results = self.example.call(self._source, tensors)
            for array, tensor in zip(inputs, tensors, strict=True):
                if isinstance(array, np.ndarray) and array.flags.writeable:
                    array[...] = to_array(tensor)  # so that `verify` sees any write
            return [to_array(x).copy() for x in _TREES.leaves(results) if _TREES.is_tensor(x)]

    def _new_graph(self, script: Callable[[Any, _Call, Sequence[object]], object]) -> Any:
        """One that runs `script` on itself, and takes and returns flat tuples of tensors."""
        example, base = self.example, type(self._source) if self._is_graph else _ModuleGraph

        class Traced(base):  # type: ignore[valid-type,misc]
            def build(self, *tensors: object) -> tuple[object, ...]:
                results = script(self, functools.partial(example.call, super().build), tensors)
                return tuple(x for x in _TREES.leaves(results) if isinstance(x, flow.Tensor))

            __del__ = _Graph.__del__

        graph: Any = object.__new__(Traced)
        if self._is_graph:
            vars(graph).update(vars(self._source))
        flow.nn.Graph.__init__(graph)
        graph._debug_min_s_level = _SILENT
        for name, module in self._modules.items():
            setattr(graph, name, module)
        if not self._is_graph:
            for proxy in graph.model.modules():
                _call_as_in_eager(proxy)
        return graph

    @contextlib.contextmanager
    def _borrowed(self, failure: str) -> Iterator[None]:
        """The modules in eval mode, and then as they were."""
        with _BUILDING, silenced(_ONEFLOW, _UNREGISTERED):
            training = self.in_training()
            try:
                for module in training:
                    module.training = False
                with flow.no_grad():
                    yield
            except FerruleError:
                raise
            except Exception as error:
                raise ModelError(f"{failure}: {_summary(error)}") from error
            finally:
                for module in training:
                    module.training = True


def _call_as_in_eager(proxy: Any) -> None:
    """A graph calls a module's `forward` alone, without its hooks or a `__call__` of its own."""
    module = proxy.to(flow.nn.Module)
    call = type(module).__call__
    if module._forward_pre_hooks or module._forward_hooks or call is not flow.nn.Module.__call__:
        proxy.forward = proxy._ProxyModule__block_forward
        proxy._ProxyModule__block_forward = functools.partial(call, proxy)


@contextlib.contextmanager
def _swept() -> Iterator[None]:
    """OneFlow names traced tensors by their addresses, and forgets them only when it compiles.

    After a mere trace or a failed one, a new tensor at an old address is taken for the old tensor.
    Compiling a trivial graph clears the table, for far less than compiling the model would cost.
    """
    _Identity()._compile(flow.empty(1))
    try:
        yield
    finally:
        _Identity()._compile(flow.empty(1))


def _put_back(tensor: Any, old: Any) -> None:
    if to_array(tensor).tobytes() != to_array(old).tobytes():
        tensor.copy_(old)


def _device(tensor: Any) -> Any:
    return tensor.device if isinstance(tensor, flow.Tensor) else "cpu"


def _result(leaf: object) -> object:
    if isinstance(leaf, flow.Tensor):
        return Trees.VALUE
    if not isinstance(leaf, (int, float, str, type(None))):
        raise UnsupportedError(f"the model returns a {type(leaf).__name__}, which is not a tensor")
    return escaped(leaf)


def _values(graph: Any, names: list[str]) -> dict[str, Array]:
    """A free eager tensor shows its value only in a graph that is compiled to the end."""
    tensors = {
        state.to(GraphTensor).name_prefix + state.to(GraphTensor).name: state.to(flow.Tensor)
        for state in graph._state()
    }
    if not tensors.keys() >= set(names):
        graph.finish_complie_and_init_runtime()
        tensors = graph.state_dict() | tensors
    return {name: to_array(tensors[name]) for name in names}


def _recalled_example(graph: Any) -> Example:
    """Arguments like those that a graph was compiled for."""
    leaves = {
        Place.of(op.name): flow.empty(
            tuple(op.input_conf.blob_conf.shape.dim),
            dtype=flow_type(element_type(op.input_conf.blob_conf.data_type)),
            device=op.device_tag,
        )
        for op in graph._forward_job_proto.net.op
        if op.HasField("input_conf")
    }
    positional, named = nested_arguments(leaves)
    if not named:
        return Example(graph.build, positional, _TREES)
    by_name = dict(zip(inspect.signature(graph.build).parameters, positional, strict=False))
    return Example(graph.build, by_name | named, _TREES)


def _summary(error: Exception) -> str:
    """OneFlow's messages come in colour, and go on with a C++ stack."""
    first_line = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip().partition("\n")[0]
    return printable(f"{type(error).__name__}: {first_line}")
