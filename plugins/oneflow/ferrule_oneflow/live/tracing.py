"""Having OneFlow build a model's job. Each trace takes a new `nn.Graph`, never the caller's own."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import oneflow as flow
from oneflow.nn.graph import GraphTensor

from ferrule import FerruleError, ModelError, UnsupportedError
from ferrule.frontend import Example, Trees, printable
from ferrule.ir import Array
from ferrule_oneflow.element_types import element_type
from ferrule_oneflow.jobs import Job, Sizes
from ferrule_oneflow.live.protos import read_job
from ferrule_oneflow.live.tensors import TensorTrees, dtype_of, flow_type, to_array, to_tensor
from ferrule_oneflow.ports import Place, nested_arguments

_TREES = TensorTrees()
_BUILDING = threading.RLock()
"""OneFlow keeps the job that is being built in a global."""


@dataclass(frozen=True)
class Trace:
    """A job, and the model's results as a plain tree with `Trees.VALUE` for each of its outputs."""

    job: Job
    results: object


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

    def trace(
        self,
        shapes: Sequence[Sizes],
        observer: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> Trace:
        """The job for inputs of these shapes. `observer` is entered around the model's own code."""
        inputs = [
            flow.empty(shape, dtype=flow_type(dtype_of(tensor)), device=_device(tensor))
            for shape, tensor in zip(shapes, self.example.tensors.values(), strict=True)
        ]
        with self._borrowed("OneFlow cannot build the model as an nn.Graph"), _swept():
            graph = self._new_graph(observer)
            completed, _ = graph.build_graph(*inputs)
            blobs = completed.helper.lbn2logical_blob_desc
            job = read_job(graph._forward_job_proto, blobs, functools.partial(_values, graph))
        return Trace(job, graph.traced_results)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs as OneFlow computes them: eagerly for a module, and compiled for a graph."""
        tensors = [
            to_tensor(array).to(_device(tensor))
            for array, tensor in zip(inputs, self.example.tensors.values(), strict=True)
        ]
        with self._borrowed("the model fails in OneFlow"):
            if self._is_graph:
                results = self._new_graph(contextlib.nullcontext)(*tensors)
            else:
                results = self.example.call(self._source, tensors)
            return [to_array(x).copy() for x in _TREES.leaves(results) if _TREES.is_tensor(x)]

    def _new_graph(self, observer: Callable[[], contextlib.AbstractContextManager[None]]) -> Any:
        """One that takes and returns flat tuples of tensors."""
        example, base = self.example, type(self._source) if self._is_graph else _ModuleGraph

        class Traced(base):  # type: ignore[valid-type,misc]
            def build(self, *tensors: object) -> tuple[object, ...]:
                with observer():
                    results = example.call(super().build, tensors)
                    self.traced_results = _TREES.plain(results, _result)
                return tuple(x for x in _TREES.leaves(results) if isinstance(x, flow.Tensor))

            __del__ = _Graph.__del__

        graph: Any = object.__new__(Traced)
        if self._is_graph:
            vars(graph).update(vars(self._source))
        flow.nn.Graph.__init__(graph)
        for name, module in self._modules.items():
            setattr(graph, name, module)
        return graph

    @contextlib.contextmanager
    def _borrowed(self, failure: str) -> Iterator[None]:
        """The modules in eval mode, without OneFlow's own chatter, and then as they were."""
        with _BUILDING, warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.filterwarnings("ignore", module=r"oneflow\b")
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


def _device(tensor: Any) -> Any:
    return tensor.device if isinstance(tensor, flow.Tensor) else "cpu"


def _result(leaf: object) -> object:
    if isinstance(leaf, flow.Tensor):
        return Trees.VALUE
    if isinstance(leaf, int) and not isinstance(leaf, bool):
        return int(leaf)
    if not isinstance(leaf, (bool, float, str, type(None))):
        raise UnsupportedError(f"the model returns a {type(leaf).__name__}, which is not a tensor")
    return leaf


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
