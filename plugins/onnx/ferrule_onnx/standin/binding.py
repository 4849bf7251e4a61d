"""`IOBinding`: the inputs of a run, and the places for its outputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from ferrule.frontend import quoted
from ferrule.ir import Array
from ferrule_onnx.standin.descriptions import NodeArg
from ferrule_onnx.standin.errors import InvalidArgument
from ferrule_onnx.standin.values import OrtValue, at_address


class _Described(Protocol):
    def get_inputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...


class IOBinding:
    """Inputs are read where they are at each run. An output is copied to the memory bound to it."""

    def __init__(self, session: _Described) -> None:
        inputs = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = {item.name for item in inputs}
        self._output_names = {item.name for item in session.get_outputs()}
        self._inputs: dict[str, OrtValue] = {}
        self._places: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Feed this value."""
        self._inputs[_known("input", name, self._input_names)] = ortvalue

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Feed this array."""
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Feed the row-major tensor at an address, which must stay valid."""
        self.bind_ortvalue_input(name, at_address(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue | None) -> None:
        """Write an output into this value."""
        self._places[_known("output", name, self._output_names)] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Write an output to an address, or without one to new memory in each run."""
        place = None
        if buffer_ptr is not None:
            if element_type is None or shape is None:
                raise InvalidArgument("an output's address needs its `element_type` and `shape`")
            place = at_address(device_type, element_type, shape, buffer_ptr)
        self.bind_ortvalue_output(name, place)

    def get_outputs(self) -> list[OrtValue]:
        """The results of the last run, in the order that they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of those results."""
        return [item.content.copy() if item.has_value() else None for item in self._results]

    def clear_binding_inputs(self) -> None:
        """Unbind the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Unbind the outputs."""
        self._places.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Nothing is ever in flight between runs."""

    synchronize_outputs = synchronize_inputs

    def run(self, run: Callable[[list[str], Mapping[str, Any]], list[Any]]) -> None:
        """For a session: call `run` with the outputs' names and the inputs."""
        if not self._places:
            raise InvalidArgument("no output is bound")
        results = run(list(self._places), self._inputs)
        self._results = list(map(self._deliver, self._places, results))

    def _deliver(self, name: str, result: Any) -> OrtValue:
        if (place := self._places[name]) is None:
            return OrtValue(result)
        memory, result = place.numpy(), OrtValue(result).numpy()
        if (memory.dtype, memory.shape) != (result.dtype, result.shape):
            raise InvalidArgument(
                f"output {quoted(name)} is {result.dtype}{list(result.shape)}, "
                f"but is bound to {memory.dtype}{list(memory.shape)}"
            )
        memory[...] = result
        return place


def _known(what: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        raise InvalidArgument(f"the model has no {what} {quoted(name)}")
    return name
