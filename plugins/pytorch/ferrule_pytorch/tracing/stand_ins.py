"""Operators that stand in, during export, for those whose shapes PyTorch does not leave free.

It finds the shapes of `aten::lstm` and its kin by running them step by step, which pins the length
and takes time in proportion to it. It cannot find those of `ctc_loss` at all, and torchvision tells
it that `nms` keeps at least two boxes. Its attention asks whether a length is 0, which it cannot
tell if data decides that length, as it does for the filled part of a cache.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.overrides import TorchFunctionMode

from ferrule_pytorch.tracing import packing
from ferrule_pytorch.tracing.patching import patched
from ferrule_pytorch.tracing.restatements import RESTATEMENTS
from ferrule_pytorch.tracing.vision import vision_stand_ins

_REDUCTIONS = ("none", "mean", "sum")


def _recur_shapes(_cell: str, x: Tensor, states: Sequence[Tensor], *settings: Any) -> list[Tensor]:
    *_, bidirectional, _batch_first, _lengths = settings
    width = states[0].shape[2] * (2 if bidirectional else 1)
    return [x.new_empty((*x.shape[:2], width)), *(x.new_empty(state.shape) for state in states)]


def _ctc_loss_shape(scores: Tensor, *settings: Any) -> Tensor:
    *_, reduction, _zero_infinity = settings
    return scores.new_empty(scores.shape[1:-1] if reduction == "none" else ())


def _nms_shape(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _attention_shape(query: Tensor, key: Tensor, value: Tensor, *_: object, **named: Any) -> Tensor:
    heads = 3 if named["enable_gqa"] else 2
    batch = torch.broadcast_shapes(*(x.shape[:-heads] for x in (query, key, value)))
    return query.new_empty((*batch, *query.shape[-heads:-1], value.shape[-1]))


torch.library.define(
    "ferrule::attention",
    "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p, bool is_causal,"
    " *, float? scale, bool enable_gqa) -> Tensor",
)
torch.library.define(
    "ferrule::recur",
    "(str cell, Tensor x, Tensor[] states, Tensor[] parameters, bool has_biases, int layers,"
    " float dropout, bool train, bool bidirectional, bool batch_first, Tensor? lengths)"
    " -> Tensor[]",
)
torch.library.define(
    "ferrule::ctc_loss",
    "(Tensor scores, Tensor targets, Tensor input_lengths, Tensor target_lengths, int blank,"
    " str reduction, bool zero_infinity) -> Tensor",
)
torch.library.define(
    "ferrule::nms", "(Tensor dets, Tensor scores, float iou_threshold, Tensor? groups) -> Tensor"
)
torch.library.register_fake("ferrule::attention", _attention_shape)
torch.library.register_fake("ferrule::nms", _nms_shape)
torch.library.register_fake("ferrule::recur", _recur_shapes)
torch.library.register_fake("ferrule::ctc_loss", _ctc_loss_shape)


def _recur(cell: str, *arguments: Any, **keywords: Any) -> Any:
    if keywords:
        return getattr(torch, cell)(*arguments, **keywords)
    # The overloads for packed sequences take as many arguments, but the fourth is a list.
    if isinstance(arguments[3], Sequence):
        steps, batch_sizes, state, *rest = arguments
        return tuple(packing.recur(cell, steps, batch_sizes, _listed(state), *rest))
    x, state, *rest = arguments
    return tuple(torch.ops.ferrule.recur(cell, x, _listed(state), *rest, None))


def _listed(state: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [state] if isinstance(state, Tensor) else list(state)


def _nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Any:
    return torch.ops.ferrule.nms(dets, scores, iou_threshold, None)


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int | str = "mean",
    zero_infinity: bool = False,
) -> Any:
    lengths = map(torch.as_tensor, (input_lengths, target_lengths))
    name = _REDUCTIONS[reduction] if isinstance(reduction, int) else reduction
    return torch.ops.ferrule.ctc_loss(log_probs, targets, *lengths, blank, name, zero_infinity)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    attend: Any = torch.nn.functional.scaled_dot_product_attention
    if has_free_unbacked_symbols([*query.shape, *key.shape]):
        attend = torch.ops.ferrule.attention
    return attend(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


_BY_NAME: Mapping[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _attention,
    "ctc_loss": _ctc_loss,
    "_pack_padded_sequence": packing.pack,
    "_pad_packed_sequence": packing.pad,
    **{cell: functools.partial(_recur, cell) for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
}
_STAND_INS: Mapping[object, Callable[..., Any]] = {
    **RESTATEMENTS,
    **{
        getattr(namespace, name): stand_in
        for name, stand_in in _BY_NAME.items()
        for namespace in (torch, torch.ops.aten, torch.nn.functional)
        if hasattr(namespace, name)
    },
}


@contextlib.contextmanager
def stand_ins() -> Iterator[None]:
    """While it is entered, the stand-ins are called. They can be traced, but not run."""
    with (
        patched(torch.nn.RNNBase, "check_forward_args", packing.check_arguments),
        patched(torch.nn.LSTM, "check_forward_args", packing.check_arguments),
        vision_stand_ins(),
        _StandIns(),
    ):
        yield


class _StandIns(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        _types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):  # Dynamo cannot trace looking one up
            return func(*args, **(kwargs or {}))
        operator = getattr(func, "overloadpacket", func)
        function = _STAND_INS.get(operator, func)
        if getattr(operator, "_qualified_op_name", None) == "torchvision::nms":
            function = _nms
        return function(*args, **(kwargs or {}))
