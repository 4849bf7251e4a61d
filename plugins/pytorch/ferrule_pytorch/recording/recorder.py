"""Turning each operator that a model calls into pure operators that have converters."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ferrule import UnsupportedError
from ferrule.ir import Builder
from ferrule_pytorch.exported.graphs import operator_name
from ferrule_pytorch.recording.operators import RESHAPES, Call, apply
from ferrule_pytorch.recording.sizes import unwrapped
from ferrule_pytorch.recording.tape import Constants, Tape, Term, mapped
from ferrule_pytorch.recording.tensors import Recorded, Variable, constant_of

aten = torch.ops.aten

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_READ_STRIDES = frozenset(
    {"is_contiguous", "is_non_overlapping_and_dense", "is_strides_like_format", "stride"}
)
_READ_ELEMENTS = frozenset({"_local_scalar_dense", "equal", "is_nonzero", "item"})


class Recorder(TorchDispatchMode):
    """Within `recording`, every operator of this thread goes on a tape and gives `Recorded`s."""

    def __init__(self, tape: Tape, constants: Constants) -> None:
        super().__init__()
        self.tape, self._constants = tape, constants
        self._outside: dict[int, tuple[torch.Tensor, Variable]] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Without autograd in the way, operators such as `linear` arrive whole."""
        with Builder(), torch._C._AutoDispatchBelowADInplaceOrView(), self:
            yield

    def paused(self) -> contextlib.AbstractContextManager[object]:
        """Surrounds work on terms and their examples."""
        return _disable_current_modes()

    def tensor(self, term: Term) -> Recorded:
        """A tensor with memory of its own."""
        return Recorded(Variable(self.tape, term))

    def variable(self, tensor: torch.Tensor) -> Variable:
        """A tensor that was not made in the recording, such as a weight, is never written to."""
        if isinstance(tensor, Recorded):
            return tensor.variable
        if id(tensor) not in self._outside:
            self._outside[id(tensor)] = tensor, Variable(self.tape, self._constants.term(tensor))
        return self._outside[id(tensor)][1]

    def overwritten(self) -> list[torch.Tensor]:
        """The tensors that were not made in the recording, and that the model meant to write to."""
        pairs = self._outside.values()
        return [x for x, variable in pairs if variable.read() is not self._constants.term(x)]

    def __torch_dispatch__(
        self,
        func: Any,
        _types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        name = func._opname.removeprefix("sym_")
        if name in _READ_STRIDES or name in _READ_ELEMENTS:
            read = constant_of if name in _READ_ELEMENTS else lambda term: term.example
            return func(*(read(x) if isinstance(x, Term) else x for x in self._terms(args)))
        if func is aten.detach_.default:
            return args[0]
        if func._schema.is_mutable:
            return self._write(func, args, kwargs)
        if func in RESHAPES or self.tape.converters.find(operator_name(func)):
            return self._record(func, args, kwargs)
        return self._decompose(func, args, kwargs)

    def _terms(self, arguments: Any) -> Any:
        def term(item: object) -> object:
            return self.variable(item).read() if isinstance(item, torch.Tensor) else unwrapped(item)

        return mapped(term, arguments)

    def _record(self, op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        operands, named = self._terms(arguments), self._terms(keywords)
        terms = apply(self.tape, op, *operands, **named)

        def result(index: int, term: Term) -> Recorded:
            if operands and isinstance(operands[0], Term) and _shares_memory(term, operands[0]):
                call = Call(op, operands[1:], named)
                return Recorded(self.variable(arguments[0]).view(call, index, term))
            return self.tensor(term)

        results = [result(*item) for item in enumerate(terms)]
        returns = [str(item.type) for item in op._schema.returns]
        return results[0] if returns == ["Tensor"] else results if returns else None

    def _write(self, op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        target = arguments[0]
        if op is aten.copy_.default:
            result = arguments[1]
        elif (pure := _out_of_place(op)) is not None:
            with self:
                result = pure(*arguments, **keywords)
        else:
            return self._decompose(op, arguments, keywords)
        if not isinstance(result, torch.Tensor):
            with self:
                result = torch.scalar_tensor(result, dtype=target.dtype, device=target.device)
        self.variable(target).write(self.variable(result).read())
        return target

    def _decompose(self, op: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """PyTorch's C++ definition is the one that eager mode runs, but may need fixed sizes."""
        restate = decomposition_table.get(op)
        with self:
            if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE):
                try:
                    return op._op_dk(_COMPOSITE, *arguments, **keywords)
                except RuntimeError:
                    if (restate := op.py_kernels.get(_COMPOSITE, restate)) is None:
                        raise
            if restate and (result := restate(*arguments, **keywords)) is not NotImplemented:
                return result
        raise UnsupportedError(f"Ferrule has no converter for {operator_name(op)}")


def _shares_memory(first: Term, second: Term) -> bool:
    return bool(torch._C._is_alias_of(first.example, second.example))  # type: ignore[attr-defined]


@functools.cache
def _out_of_place(op: Any) -> Any:
    """`add` for `add_`, and `__and__` for `__iand__`."""
    name = op._opname
    pure = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    if pure == name or torch.Tag.inplace_view in op.tags:
        return None
    return getattr(getattr(aten, pure, None), op._overloadname, None)
