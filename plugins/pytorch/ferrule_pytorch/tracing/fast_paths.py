"""Having `nn`'s transformer layers take, in a trace, the paths that they take in eager inference.

They leave their fast paths when they notice a tracer, and the results are not the same: the fast
ones read a mask of floats as booleans, and give zeros at the positions that are padding.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor

from ferrule_pytorch.tracing.patching import patched

_ORDINARY = (Tensor, nn.Parameter, FakeTensor)


@contextlib.contextmanager
def eager_paths() -> Iterator[None]:
    """Hide the tracer from the layers."""
    with (
        patched(nn.TransformerEncoder, "forward", _encoder),
        patched(nn.TransformerEncoderLayer, "forward", _unaware),
        patched(nn.MultiheadAttention, "forward", _unaware),
        patched(nn.modules.transformer, "_detect_is_causal_mask", _is_said_to_be_causal),
    ):
        yield


def _is_said_to_be_causal(_: object, _mask: object, is_causal: bool | None, _size: object) -> bool:
    """A mask that is found to be causal gives the same results, so one trace serves for both."""
    return is_causal is True


def _unaware(forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    with (
        patched(torch.overrides, "has_torch_function", _has_subclass),
        patched(nn.modules.activation, "_is_make_fx_tracing", lambda _: False),
    ):
        return forward(*arguments, **keywords)


def _has_subclass(_: object, tensors: Sequence[object]) -> bool:
    return any(isinstance(x, Tensor) and type(x) not in _ORDINARY for x in tensors)


def _encoder(
    forward: Callable[..., Tensor],
    encoder: nn.TransformerEncoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    """Eager mode packs the rows into a nested tensor, if all have their padding at the end."""
    padding = src_key_padding_mask
    if padding is None or mask is not None or not _would_nest(encoder, src):
        return forward(encoder, src, mask, padding, is_causal)
    kept = padding.logical_not()
    beyond = torch.arange(src.shape[1], device=src.device) >= kept.sum(1, keepdim=True)
    nests = (beyond != kept).all() if getattr(encoder, "mask_check", True) else kept.new_ones(())
    dropped = (beyond & nests).unsqueeze(2)
    given = _additive(padding, src) if padding.dtype is torch.bool else padding
    hidden = torch.where(nests, _additive(beyond, src), given)
    x: Tensor = src.masked_fill(dropped, 0)
    for layer in encoder.layers:
        x = layer(x, src_mask=None, is_causal=bool(is_causal), src_key_padding_mask=hidden)
    x = x.masked_fill(dropped, 0)
    return x if encoder.norm is None else encoder.norm(x)


def _would_nest(encoder: nn.TransformerEncoder, src: Tensor) -> bool:
    first = encoder.layers[0]
    parameters = list(first.parameters())
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not first.training
        and src.ndim == 3
        and not torch.is_autocast_enabled()
        and not _has_subclass(None, [src, *parameters])
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in (src, *parameters)))
    )


def _additive(hidden: Tensor, like: Tensor) -> Tensor:
    return like.new_zeros(hidden.shape).masked_fill(hidden, -torch.inf)
