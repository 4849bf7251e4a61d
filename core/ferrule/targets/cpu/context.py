"""Lowering to the CPU's kernels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import _native
from ferrule.frozen import frozen
from ferrule.ir import Dim, DType, Kind, Node, Value, kind
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.nn.pooling import Pool
from ferrule.targets.cpu import depth_first
from ferrule.targets.cpu.precision import Precision
from ferrule.targets.cpu.sparsity import is_rectified
from ferrule.targets.cpu.weights import Constants
from ferrule.targets.rules.context import RuleLowering, Rules
from ferrule.targets.schedule import Call, KernelSpec
from ferrule.targets.views import View
from ferrule.targets.weight_layout import WeightLayout


@frozen
class RightMatrix:
    """What a product's call takes: an operand, or for a constant an attribute."""

    operands: list[View]
    attributes: dict[str, object]


class CpuLowering(RuleLowering):
    """Calls the kernels that csrc/cpu/kernels/kernels.h describes."""

    def __init__(
        self,
        rules: Rules,
        seed: int | None,
        loader: _native.CpuLoader,
        precision: Precision,
        *,
        fuse: bool,
    ) -> None:
        super().__init__(rules, seed)
        self.constants = Constants(loader, self.strings)
        self.precision = precision
        self._loader, self.fuse = loader, fuse
        self._finite: dict[Value, bool] = {}
        self._latest: Call | None = None
        self._layers: list[Call] = []  # what the latest call that is no copy is made of

    def call(
        self,
        kernel: str,
        results: Sequence[View],
        operands: Sequence[View] = (),
        parameters: Sequence[Dim] = (),
        **attributes: object,
    ) -> None:
        self.emit(kernel, KernelSpec(kernel, attributes), results, operands, parameters)
        calls = self._segment().calls
        if kernel == "copy":
            return
        copies = depth_first.copies_after(self._latest, calls)
        if self.fuse and copies is not None and depth_first.continues(self._layers, calls[-1]):
            self._layers.append(calls[-1])
            calls[-2 - len(copies) :] = [*copies, depth_first.fused(self._layers)]
        else:
            self._layers = [calls[-1]]
        self._latest = calls[-1]

    def kernel_loader(self) -> _native.KernelLoader:
        self.constants.let_go()
        return self._loader.kernels()

    def place(self, value: Value, layout: WeightLayout) -> View:
        return self.constants.dense(value, layout)

    def stored_type(self, value: Value) -> DType:
        rounds = value.producer is not None and isinstance(value.producer.op, (Elementwise, Pool))
        return self.precision.stored_type(value) if rounds else value.dtype

    def right_matrix(self, product: Node, layout: WeightLayout) -> RightMatrix:
        """A product's weights, which `layout` makes `[matrices..., segments, depth, columns]`."""
        value = self.precision.weights.compact(product, product.inputs[1])
        if value.is_constant:
            attributes = {
                "weights": self.constants.weights(value, layout),
                "rounds": self.precision.rounds(product),
                "skips_zeros": is_rectified(product.inputs[0]) and self.is_finite(value),
            }
            return RightMatrix([], attributes)
        return RightMatrix([self.weight_view(value, layout)], {})

    def is_finite(self, weights: Value) -> bool:
        """Zero times a weight that may not be finite is NaN, and so cannot be left out."""
        weights = self.precision.weights.stored(weights)
        if kind(weights.dtype) in Kind.INTEGER:
            return weights.is_constant
        if weights not in self._finite:
            with np.errstate(all="ignore"):
                self._finite[weights] = weights.is_constant and bool(
                    np.isfinite(np.asarray(weights.constant).sum(dtype=np.float32))
                )
        return self._finite[weights]
