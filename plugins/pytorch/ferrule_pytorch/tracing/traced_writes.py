"""Following the writes to tensors that `torch.export` mishandles."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode

from ferrule import UnsupportedError
from ferrule_pytorch.interop.diagnostics import users_line
from ferrule_pytorch.interop.tensors import to_array, untraced
from ferrule_pytorch.interop.unknowns import written_by

_SHOW_VALUES = ("tolist", "numpy", "__array__", "__dlpack__", "data_ptr")
_DATA = vars(torch._C.TensorBase)["data"]


class TracedWrites(TorchFunctionMode):
    """Mends the writes that export mishandles.

    It misses those through `.data`, and makes some to real tensors for real. It also spares
    PyTorch's operators the cost of the trace function.
    """

    def __init__(self, undo: contextlib.ExitStack) -> None:
        """`undo` will put the real tensors back."""
        super().__init__()
        self._undo = undo
        self._before: dict[int, tuple[torch.Tensor, bytes]] = {}
        self._written: set[int] = set()
        self._shown: set[int] = set()

    def unrecorded(self) -> list[int]:
        """The ids of the real tensors that changed, and whose values may have reached Python.

        Export computes with a tensor of one element as it goes, so that always may have.
        """
        return [
            key
            for key, (tensor, old) in self._before.items()
            if key in self._shown or tensor.numel() == 1
            if key in self._written or untraced(_contents, tensor) != old
        ]

    def __torch_function__(
        self,
        func: Callable[..., Any],
        _types: object,
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or isinstance(func, torch._ops.HigherOrderOperator):
            return func(*args, **kwargs)
        if getattr(func, "__self__", None) is _DATA:
            return _through_data(*args)
        self._note(written_by(func, args, kwargs), self._written)
        if getattr(func, "__name__", "") in _SHOW_VALUES:
            self._note(args[0], self._shown)
        watching = sys.gettrace()
        sys.settrace(None)
        try:
            return func(*args, **kwargs)
        finally:
            sys.settrace(watching)

    def _note(self, tensor: object, among: set[int]) -> None:
        if not isinstance(tensor, torch.Tensor) or isinstance(tensor, FakeTensor):
            return
        among.add(id(tensor))
        if id(tensor) not in self._before:
            self._before[id(tensor)] = tensor, (old := untraced(_contents, tensor))
            self._undo.callback(untraced, _put_back, tensor, old)


def _through_data(tensor: torch.Tensor, *new: torch.Tensor) -> torch.Tensor | None:
    if not new:
        return tensor.detach()
    raise UnsupportedError(
        f"the model assigns to a tensor's `.data` at {users_line(traceback.extract_stack())}, "
        "which a trace cannot follow. Use copy_(), or assign the tensor itself"
    )


def _contents(tensor: torch.Tensor) -> bytes:
    return to_array(tensor).tobytes()


def _put_back(tensor: torch.Tensor, old: bytes) -> None:
    if _contents(tensor) != old:
        tensor.data.copy_(torch.frombuffer(bytearray(old), dtype=tensor.dtype).view(tensor.shape))
