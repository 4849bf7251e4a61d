"""From a TorchScript source to a module that can be exported."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import ReadOptions, SourceModel
from ferrule_pytorch.interop.diagnostics import warn
from ferrule_pytorch.torchscript import archives, examples
from ferrule_pytorch.torchscript.interpreter import Interpreter
from ferrule_pytorch.torchscript.memory import Memory
from ferrule_pytorch.torchscript.state import State, stored_tensors
from ferrule_pytorch.torchscript.values import Rows
from ferrule_pytorch.tracing.reader import read_callable


def read_script(source: Any, options: ReadOptions) -> SourceModel:
    """Read a `ScriptModule`, a `ScriptFunction`, or the path or bytes of a saved one."""
    if isinstance(source, (Path, bytes)):
        program, recorded = archives.load(source, options.trust)
    else:
        program, recorded = source, examples.recorded_inputs(source)
    trusted = options.trust or program is source
    module = _Interpreted(program, lambda name: trusted or bool(options.converters.find(name)))
    example: Any = recorded if options.example is None else options.example
    if example is None:
        example = examples.example_from_shapes(module.formals, options.shapes, module.buffers())
    # TorchScript itself would run whatever an untrusted file says.
    original = program if trusted else None
    return read_callable(module, dataclasses.replace(options, example=example), original)


class _Interpreted(torch.nn.Module):
    """Has the program's tensors as buffers, and a `forward` with the program's parameters.

    Attributes:
        attributes: What calls have set, by path.
        numbers: The values of the buffers of rank 0 that no call has written to.
    """

    def __init__(self, program: Any, permits: Callable[[str], bool]) -> None:
        super().__init__()
        is_module = isinstance(program, torch.jit.ScriptModule)
        function = _forward_of(program) if is_module else program
        stored = program._c if is_module else None
        self._graph, self._permits = function.inlined_graph, permits
        tensors = stored_tensors(self._graph, stored)
        self._names = {id(tensor): name for name, tensor in tensors.items()}
        self.numbers = {name: tensor.item() for name, tensor in tensors.items() if not tensor.ndim}
        self.attributes: dict[str, Any] = {}
        self._interpreted_source = lambda: (stored, tensors)  # export would replace plain tensors
        self.formals: list[torch.Argument] = function.schema.arguments[is_module:]
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach().cpu())
        signature = inspect.Signature(list(map(_parameter, self.formals)))

        def forward(*positional: Any, **named: Any) -> Any:
            bound = signature.bind(*positional, **named)
            bound.apply_defaults()
            return self._interpret(list(bound.arguments.values()))

        forward.__signature__ = signature  # type: ignore[attr-defined]
        self.forward = forward
        self.eval()

    def _interpret(self, given: list[Any]) -> Any:
        memory = Memory()
        for name, number in self.numbers.items():
            memory[self.get_buffer(name)].numbers[self.get_buffer(name)] = number
        stand_ins = {key: self.get_buffer(name) for key, name in self._names.items()}
        state = State(stand_ins, memory, self.attributes)
        arguments = [
            state.admit(_as_declared(item, formal.type))
            for item, formal in zip(given, self.formals, strict=True)
        ]
        stored, _ = self._interpreted_source()
        if stored is not None:
            arguments.insert(0, state.admit(stored))
        result = Interpreter(state, memory, self._permits).run(self._graph, arguments)
        state.finish()
        for name in [name for name in self.numbers if memory[self.get_buffer(name)].written]:
            del self.numbers[name]
        if any(isinstance(leaf, Rows) for leaf in torch.utils._pytree.tree_leaves(result)):
            raise UnsupportedError(
                "the model returns a list whose length is decided at run time; stack its items"
            )
        return result


def _forward_of(module: Any) -> Any:
    if not module._c._has_method("forward"):
        raise ModelError("this TorchScript module has no `forward`")
    if module._forward_hooks or module._forward_pre_hooks:
        raise UnsupportedError("this TorchScript module has hooks; call it from another module")
    if any(
        getattr(part, "training", False) for part in module.modules() if part._c.hasattr("training")
    ):
        warn(
            "the model is in training mode; Ferrule compiles scripted code as in eval mode, but a "
            "trace keeps the mode that it was made in. Call .eval() before tracing or scripting"
        )
    return module._c._get_method("forward")


def _parameter(formal: torch.Argument) -> inspect.Parameter:
    default = formal.default_value if formal.has_default_value() else inspect.Parameter.empty
    kind = (
        inspect.Parameter.KEYWORD_ONLY
        if formal.kwarg_only
        else inspect.Parameter.POSITIONAL_OR_KEYWORD
    )
    return inspect.Parameter(formal.name, kind, default=default)


def _as_declared(value: Any, kind: Any) -> Any:
    """TorchScript takes an int for a float, and a tuple for a list."""
    if kind.kind() == "OptionalType" and value is not None:
        return _as_declared(value, kind.getElementType())
    if kind.kind() == "ListType" and isinstance(value, (tuple, list)):
        return [_as_declared(item, kind.getElementType()) for item in value]
    return float(value) if kind.kind() == "FloatType" and isinstance(value, int) else value
