"""Exporting recurrent layers with a free sequence length.

PyTorch finds the shapes of `aten::lstm` and its kin by running them step by step, which pins the
length and takes time in proportion to it. An operator that states its shapes stands in for them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_CELLS: Mapping[object, str] = {
    getattr(torch, name): name for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
}
_ARGUMENT_COUNT = 9

torch.library.define(
    "ferrule::recur",
    "(str cell, Tensor x, Tensor[] states, Tensor[] parameters, bool has_biases, int layers,"
    " float dropout, bool train, bool bidirectional, bool batch_first) -> Tensor[]",
)


def _shapes(
    _cell: str, x: torch.Tensor, states: Sequence[torch.Tensor], *settings: Any
) -> list[torch.Tensor]:
    *_, bidirectional, _batch_first = settings
    width = states[0].shape[2] * (2 if bidirectional else 1)
    return [x.new_empty((*x.shape[:2], width)), *(x.new_empty(state.shape) for state in states)]


torch.library.register_fake("ferrule::recur", _shapes)


class WholeRecurrences(TorchFunctionMode):
    """While it is entered, recurrent layers call `ferrule::recur`, which can only be traced."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        # The overloads for packed sequences take as many arguments, but the fourth is a list.
        if func not in _CELLS or len(args) != _ARGUMENT_COUNT or not isinstance(args[3], bool):
            return func(*args, **(kwargs or {}))
        x, state, *rest = args
        states = [state] if isinstance(state, torch.Tensor) else list(state)
        return tuple(torch.ops.ferrule.recur(_CELLS[func], x, states, *rest))
