"""The right side of an integer product, packed as csrc/cpu/integer/gemm.h describes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferrule import _native
from ferrule.ir import Array, DType, Shape, Value, dims
from ferrule.ops.movement import concrete
from ferrule.targets.arrangement import Arrangement
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.views import View

_BYTE = np.dtype(np.uint8)
_QUAD, _SUM_BYTES, _SMALL_WEIGHT = 4, 4, 64


@dataclass(frozen=True)
class _Panels:
    """An encoding of codes that `arrangement` makes `[groups..., segments, depth, columns]`."""

    arrangement: Arrangement
    multiplier: str

    @property
    def shape(self) -> Shape:
        *groups, segments, depth, columns = self.arrangement.arranged_shape
        width, unit = _native.code_panel(self.multiplier)
        rows = dims.ceildiv(segments * depth, unit) * unit + _SUM_BYTES
        return (*groups, dims.ceildiv(columns, width), rows * width)

    def encode(self, array: Array, threads: int) -> Array:
        panels = np.empty(concrete(self.shape), _BYTE)
        kernel = _native.cpu_kernel("pack_codes", "baseline", {"multiplier": self.multiplier})
        _native.run_kernel(kernel, [panels, self.arrangement.of(array)], threads)
        return panels

    def decode(self, stored: Array, shape: Shape, dtype: DType) -> Array:
        *groups, segments, depth, columns = concrete(self.arrangement.arranged_shape)
        (width, _), (panels, size) = _native.code_panel(self.multiplier), stored.shape[-2:]
        quads = stored.reshape(*groups, panels, size // width // _QUAD, width, _QUAD)
        rows = np.moveaxis(quads, (-4, -2), (-2, -1))
        matrix = rows.reshape(*groups, size // width, panels * width)
        signed = matrix[..., : segments * depth, :columns]
        return self.arrangement.undo((signed ^ np.uint8(_middle(dtype))).view(dtype), shape)


def _middle(dtype: DType) -> int:
    """The code that the kernels hold as 0."""
    return 128 if dtype == _BYTE else 0


def _is_within(codes: Value, distance: int) -> bool:
    """Whether all are known to be this near to the middle code."""
    if (array := codes.constant) is None:
        return False
    middle = _middle(codes.dtype)
    low, high = int(array.min(initial=middle)), int(array.max(initial=middle))
    return middle - distance <= low and high <= middle + distance


def right_side(
    cpu: CpuLowering, codes: Value, zero: Value, arrangement: Arrangement
) -> tuple[View, dict[str, object]]:
    """Packed codes, now if they are constant and otherwise in every run, and their attributes."""
    encoding = _Panels(arrangement, cpu.integer_set)
    attributes: dict[str, object] = {
        "multiplier": cpu.integer_set,
        "symmetric": _is_within(zero, 0),
        "small": _is_within(codes, _SMALL_WEIGHT),
    }
    if codes.is_constant:
        return cpu.encoded(codes, encoding), attributes
    source, panels = cpu.arranged_view(codes, arrangement), cpu.allocate(_BYTE, encoding.shape)
    cpu.call("pack_codes", [panels], [source], multiplier=cpu.integer_set)
    return panels, attributes
