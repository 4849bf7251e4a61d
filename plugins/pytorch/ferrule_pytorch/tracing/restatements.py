"""PyTorch's functions that would read a value or fix a size in a trace, restated in others."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, has_free_symbols
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

_SIZE_TYPES = (torch.int32, torch.int64)
_TAKE_SIZES: Mapping[Callable[..., Any], int] = {
    **dict.fromkeys((torch.empty, torch.ones, torch.zeros), 0),
    **dict.fromkeys((torch.narrow, torch.reshape, torch.topk), 1),
    **dict.fromkeys((Tensor.new_empty, Tensor.new_ones, Tensor.new_zeros), 1),
    **dict.fromkeys((Tensor.expand, Tensor.narrow, Tensor.repeat), 1),
    **dict.fromkeys((Tensor.reshape, Tensor.topk, Tensor.view), 1),
}
"""Each with the number of arguments before its sizes."""


def _squeeze(squeeze: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Asks whether each size is 1, so that the other answer is traced too."""
    x, *named = tree_leaves((arguments, keywords.get("input", ()), keywords.get("dim", ())))
    for axis in named or range(x.ndim):
        if isinstance(axis, int) and -x.ndim <= axis < x.ndim:
            with contextlib.suppress(GuardOnDataDependentSymNode):  # then each run checks the rank
                bool(x.shape[axis] == 1)
    return squeeze(*arguments, **keywords)


def _max_pool1d(*arguments: Any, **keywords: Any) -> Any:
    """The form without indices fixes the sizes."""
    if has_free_symbols(arguments[:1]):
        return functional.max_pool1d_with_indices(*arguments, **keywords)[0]
    return functional.max_pool1d(*arguments, **keywords)


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if not isinstance(num_classes, int) or num_classes != -1:
        return functional.one_hot(tensor, num_classes)
    torch.ops.aten._assert_async.msg((tensor >= 0).all(), "one_hot takes no negative class")
    classes = torch.arange(tensor.max().item() + 1, device=tensor.device)
    return (tensor[..., None] == classes).long()


def _equal(x: Tensor, other: Tensor) -> Any:
    return x.shape == other.shape and (x == other).all().item()


def _allclose(*arguments: Any, **keywords: Any) -> Any:
    return torch.isclose(*arguments, **keywords).all().item()


def _to(x: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """Gives the tensor itself if eager mode does, so `self.table = self.table.to(x)` keeps it."""
    targets = [*arguments, *keywords.values()]
    is_there = all(
        (target.dtype, target.device) == (x.dtype, x.device)
        if isinstance(target, Tensor)
        else target in (None, x.dtype, x.device, str(x.device))
        for target in targets
    )
    return x if is_there else x.to(*arguments, **keywords)


def _with_sizes_read(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """The tensors among its sizes become numbers that data decides."""

    def size(item: Any) -> object:
        is_size = isinstance(item, Tensor) and not item.ndim and item.dtype in _SIZE_TYPES
        return item.item() if is_size else item

    count = _TAKE_SIZES[function]
    return function(*arguments[:count], *tree_map(size, arguments[count:]), **keywords)


RESTATEMENTS: Mapping[object, Callable[..., Any]] = {
    **dict.fromkeys((torch.max_pool1d, functional.max_pool1d), _max_pool1d),
    functional.one_hot: _one_hot,
    **dict.fromkeys((torch.equal, Tensor.equal), _equal),
    **dict.fromkeys((torch.allclose, Tensor.allclose), _allclose),
    Tensor.to: _to,
    **{x: functools.partial(_squeeze, x) for x in (torch.squeeze, Tensor.squeeze, Tensor.squeeze_)},
    **{x: functools.partial(_with_sizes_read, x) for x in _TAKE_SIZES},
}
