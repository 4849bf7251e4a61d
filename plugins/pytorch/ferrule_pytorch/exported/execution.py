"""Running a model in PyTorch itself, to check Ferrule's results."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.nn.utils import rnn

from ferrule import InputError
from ferrule.frontend import SourceModel, quoted
from ferrule.ir import Array, Slot
from ferrule_pytorch.exported.graphs import operator_name
from ferrule_pytorch.interop.tensors import to_array, to_tensor
from ferrule_pytorch.interop.trees import trees


class TorchModel(SourceModel, abc.ABC):
    """A model that PyTorch itself can run."""

    @abc.abstractmethod
    def run(self, inputs: Mapping[str, Array], wanted: Sequence[str] | None) -> dict[str, Array]:
        """See `Frontend.run`."""

    @abc.abstractmethod
    def borrowed(self) -> contextlib.AbstractContextManager[None]:
        """See `Frontend.borrowing`."""


@dataclass(frozen=True, kw_only=True)
class ProgramModel(TorchModel):
    """A model that remembers where it came from.

    Attributes:
        call: Runs the user's own model on the inputs, and returns the leaves of its results.
        borrowing: Surrounds such calls, and undoes what they change in the model's Python.
        program: The program that the source nodes were read from.
        tensor_names: The source tensor for each of that program's nodes.
        result_form: The structure and element types of that program's results.
    """

    call: Callable[[Sequence[torch.Tensor]], list[Any]]
    borrowing: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    program: ExportedProgram
    tensor_names: Mapping[str, str]
    result_form: object

    def run(self, inputs: Mapping[str, Array], wanted: Sequence[str] | None) -> dict[str, Array]:
        """Outputs from the user's own model, and other tensors from its program.

        A model that keeps state takes one step, and shows nothing but its results.
        """
        assert self.signature is not None
        outputs = set(self.output_names or ()) - {item.output for item in self.state}
        names = outputs if wanted is None else set(wanted)
        results: dict[str, Any] = {}
        with torch.no_grad():
            if (inner := names - outputs) and not self.state:
                results |= self._intermediates(self._tensors(inputs), inner)
            if names & outputs or self.state:
                leaves = self.call(tensors := self._tensors(inputs))
                for name, tensor in zip(self._given, tensors, strict=True):
                    _pass_on_writes(tensor, inputs[name])
                places = zip(trees.leaves(self.signature.results), leaves, strict=True)
                results |= {slot.name: leaf for slot, leaf in places if isinstance(slot, Slot)}
            return {name: _as_array(value) for name, value in results.items() if name in names}

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Surrounds calls of `run`, and undoes what they change."""
        with weights_kept(self.program), self.borrowing():
            yield

    @property
    def _given(self) -> list[str]:
        """The inputs that a caller gives."""
        kept = {item.input for item in self.state}
        return [name for name in self.graph.inputs if name not in kept]

    def _tensors(self, inputs: Mapping[str, Array]) -> list[torch.Tensor]:
        """Copies, since PyTorch cannot share the memory of every array."""
        if missing := [name for name in self._given if name not in inputs]:
            raise InputError(f"PyTorch runs the whole model, so it needs {quoted(missing[0])} too")
        return [to_tensor(np.array(inputs[name])) for name in self._given]

    def _intermediates(self, inputs: Sequence[torch.Tensor], names: set[str]) -> dict[str, Any]:
        nodes = {node for node, name in self.tensor_names.items() if name in names}
        interpreter = _Interpreter(self.program.graph_module, nodes)
        if nodes:
            interpreter.run(*_arguments(self.program, inputs))
        return {self.tensor_names[node]: value for node, value in interpreter.kept.items()}


def run_program(program: ExportedProgram, inputs: Sequence[torch.Tensor]) -> list[Any]:
    """The leaves of a program's results, with its guards left unchecked."""
    results = _Interpreter(program.graph_module).run(*_arguments(program, inputs))
    specs = list(zip(program.graph_signature.output_specs, results, strict=True))
    if written := written_targets(program):  # a functional program leaves the writes to its caller
        specs = [(spec, x.clone() if isinstance(x, torch.Tensor) else x) for spec, x in specs]
        for spec, result in specs:
            if spec.target in written:
                state_of(program)[spec.target].data.copy_(result)
    return [result for spec, result in specs if spec.kind is OutputKind.USER_OUTPUT]


def state_of(program: ExportedProgram) -> Mapping[Any, Any]:
    """A program's parameters, buffers and constants."""
    return {**program.state_dict, **program.constants}


def written_targets(program: ExportedProgram) -> list[str]:
    """The names in `state_of` of the tensors that a functional program writes to."""
    signature = program.graph_signature
    return [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]


@contextlib.contextmanager
def weights_kept(program: ExportedProgram) -> Iterator[None]:
    """Put back the tensors that a functional program, and so its source, writes to."""
    state = state_of(program)
    copies = [(state[name].data, state[name].clone()) for name in written_targets(program)]
    try:
        yield
    finally:
        for tensor, old in copies:
            tensor.copy_(old)


class _Interpreter(fx.Interpreter):
    """Runs a graph, where the operators of `stand_ins` have no kernels, and keeps some values."""

    def __init__(self, module: fx.GraphModule, nodes: Collection[str] = ()) -> None:
        super().__init__(module)
        self._nodes = nodes
        self.kept: dict[str, Any] = {}

    def run_node(self, n: fx.Node) -> Any:
        value = super().run_node(n)
        if n.name in self._nodes and isinstance(value, (torch.Tensor, int, float)):
            self.kept[n.name] = value
        return value

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        match operator_name(target):
            case "ferrule::recur":
                return _recur(*args)
            case "ferrule::nms":
                return _nms(*args)
            case "ferrule::attention":
                return torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)
            case "ferrule::ctc_loss":
                return torch.nn.functional.ctc_loss(*args)
        return super().call_function(target, args, kwargs)


def _recur(cell: str, x: torch.Tensor, states: Sequence[torch.Tensor], *rest: Any) -> Any:
    *settings, batch_first, lengths = rest
    layers, state = getattr(torch, cell), states if cell == "lstm" else states[0]
    if lengths is None:
        return layers(x, state, *settings, batch_first)
    packed = rnn.pack_padded_sequence(x, lengths)
    steps, *last = layers(packed.data, packed.batch_sizes, state, *settings)
    return rnn.pad_packed_sequence(packed._replace(data=steps))[0], *last


def _nms(boxes: torch.Tensor, scores: torch.Tensor, threshold: float, groups: Any) -> Any:
    if groups is None:
        return torch.ops.torchvision.nms(boxes, scores, threshold)
    is_kept = torch.zeros_like(scores, dtype=torch.bool)
    for group in groups.unique():
        (members,) = torch.where(groups == group)
        is_kept[members[_nms(boxes[members], scores[members], threshold, None)]] = True
    order = scores.argsort(descending=True, stable=True)
    return order[is_kept[order]]


def _arguments(program: ExportedProgram, inputs: Sequence[torch.Tensor]) -> list[Any]:
    given, state = iter(inputs), state_of(program)

    def argument(spec: Any, node: fx.Node) -> Any:
        if spec.kind is InputKind.TOKEN:
            return torch.empty(0)
        if spec.kind is not InputKind.USER_INPUT:
            return state[spec.target]
        if isinstance(spec.arg, ConstantArgument):
            return spec.arg.value
        return next(given) if isinstance(node.meta["val"], torch.Tensor) else next(given).item()

    placeholders = program.graph.find_nodes(op="placeholder")
    return list(map(argument, program.graph_signature.input_specs, placeholders))


def _as_array(value: Any) -> Array:
    """A copy, since a result may be a scratch buffer."""
    return np.array(to_array(value) if isinstance(value, torch.Tensor) else value)


def _pass_on_writes(tensor: torch.Tensor, array: object) -> None:
    if isinstance(array, np.ndarray) and array.flags.writeable and array.shape == tensor.shape:
        array[...] = to_array(tensor)
