"""A value that differs from call to call, as PyTorch's functions meet it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ferrule.frontend import Unknown

_IN_PLACE = re.compile(r".*[^_]_|__setitem__|__i(?!nt_|ndex|nvert|ter)[a-z]+__")


def written_by(function: object, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """What a call of one of PyTorch's functions writes to, if anything."""
    name = getattr(function, "__name__", "").partition(".")[0]
    if arguments and (_IN_PLACE.fullmatch(name) or keywords.get("inplace")):
        return arguments[0]
    return keywords.get("out")


class TorchUnknown(Unknown):
    """A function of it is unknown too, unless that would be written to a tensor."""

    __slots__ = ()

    @classmethod
    def __torch_function__(
        cls, func: object, _types: object, args: Any = (), kwargs: Any = None
    ) -> Unknown:
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        unknown = next(leaf for leaf in leaves if isinstance(leaf, cls))
        target = written_by(func, args, kwargs or {})
        if target is not None and not isinstance(target, cls):
            unknown.demand()
        return unknown
