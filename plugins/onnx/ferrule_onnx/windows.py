"""How ONNX spells the geometry of a sliding window."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.ir import Value, dims, require

_RULES: dict[str, ops.Padding] = {
    "VALID": "valid",
    "SAME_UPPER": "same_upper",
    "SAME_LOWER": "same_lower",
}


def padding_of(auto_pad: str, pads: Sequence[int] | None, rank: int) -> ops.Padding:
    """The padding of `rank` axes that the attributes `auto_pad` and `pads` come to.

    Exporters write `pads` beside a rule, which the specification forbids. The rule wins.
    """
    if auto_pad in ("NOTSET", ""):
        return widths_of(pads, rank)
    if auto_pad not in _RULES:
        raise ModelError(f"auto_pad cannot be {auto_pad!r}")
    return _RULES[auto_pad]


def widths_of(pads: Sequence[int] | None, rank: int) -> tuple[Sequence[int], Sequence[int]]:
    """The widths before and after each of `rank` axes, from the attribute `pads`."""
    widths = sized("pads", pads, 2 * rank, 0)
    return widths[:rank], widths[rank:]


def sized(name: str, values: Sequence[int] | None, count: int, default: int) -> tuple[int, ...]:
    """An attribute that lists `count` numbers, each of which is `default` if it is left out."""
    if values and len(values) != count:
        raise ModelError(f"{name} {list(values)} must be {count} numbers")
    return tuple(values or [default] * count)


def require_kernel_shape(weights: Value, kernel_shape: Sequence[int] | None) -> None:
    """Require that the attribute `kernel_shape`, if it is given, says what the weights do."""
    if kernel_shape:
        kernel = weights.shape[2:]
        agree = dims.all_of(*map(dims.equal, kernel, kernel_shape))
        message = "kernel_shape {} does not fit weights of shape {}"
        fits = agree if len(kernel) == len(kernel_shape) else 0
        require(fits, message, tuple(kernel_shape), weights.shape)
