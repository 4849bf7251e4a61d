"""Lowering to a GPU's kernels."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from ferrule import _native
from ferrule.ir import STRING, Array, Dim, Shape, Value
from ferrule.ir.dtypes import dtype_name
from ferrule.targets.cuda.kernels import KERNELS, Call
from ferrule.targets.cuda.source import Launch
from ferrule.targets.rules.context import RuleLowering, Rules
from ferrule.targets.schedule import KernelSpec
from ferrule.targets.views import Storage, View
from ferrule.targets.weight_layout import WeightLayout

_FLOAT16 = np.dtype(np.float16)


class CudaLowering(RuleLowering):
    """Writes the source of each kernel that is called. `code` must then be loaded with them all.

    Attributes:
        precision: The model's option.
        sources: Each distinct kernel, by name.
        matmuls, convolutions: NVIDIA's libraries, once a rule has had a use for them.
    """

    def __init__(
        self, rules: Rules, seed: int | None, gpu: _native.Gpu, precision: str | None
    ) -> None:
        super().__init__(rules, seed)
        self.gpu, self.precision = gpu, precision
        self.code = _native.Code(gpu)
        self.sources: dict[str, str] = {}
        self.matmuls: _native.Matmuls | None = None
        self.convolutions: _native.Convolutions | None = None
        self._placed: dict[tuple[Value, WeightLayout], View] = {}
        self._halves: dict[Value, Value] = {}

    def call(
        self,
        kernel: str,
        results: Sequence[View],
        operands: Sequence[View] = (),
        parameters: Sequence[Dim] = (),
        **attributes: object,
    ) -> None:
        call = Call(results, operands, parameters, self.allocate)
        for launch in KERNELS[kernel](call, **attributes):
            self.launch(kernel, launch)

    def launch(
        self,
        label: str,
        launch: Launch,
        settings: Mapping[str, object] | None = None,
        parameters: Sequence[Dim] = (),
    ) -> None:
        """Call a generated kernel. With `settings`, a library's runs where it can in its place."""
        self.sources[launch.name] = launch.source
        attributes = {} if settings is None else {"library": label, **settings}
        if launch.seed is not None:
            attributes["seed"] = launch.seed
        self.emit(
            label,
            KernelSpec(launch.name, attributes),
            launch.results,
            launch.operands,
            [*launch.parameters, *parameters],
        )

    def kernel_loader(self) -> _native.KernelLoader:
        return self.code.kernels(self.matmuls, self.convolutions)

    def in_float16(self, value: Value) -> View:
        """A float32 operand, rounded: now if it is a constant, otherwise in every run."""
        if (constant := value.constant) is None:
            return self.cast(self.view(value), _FLOAT16)
        if value not in self._halves:
            with np.errstate(over="ignore"):
                self._halves[value] = Value.literal(constant.astype(_FLOAT16), _FLOAT16)
        return self.view(self._halves[value])

    def place(self, value: Value, layout: WeightLayout) -> View:
        """The graph lets go of its array, so the only copy of a weight is on the GPU."""
        if (value, layout) not in self._placed:
            source = layout.of(self.strings.encode(value.constant))
            tensor = self.gpu.upload(np.require(source, None, ["C", "A"]), dtype_name(value.dtype))
            if value.dtype != STRING:
                value.relocate(functools.partial(_recover, self.gpu, tensor, value.shape, layout))
            self._placed[value, layout] = View.of(Storage(value.dtype, source.shape, tensor))
        return self._placed[value, layout]


def _recover(gpu: _native.Gpu, tensor: _native.Tensor, shape: Shape, layout: WeightLayout) -> Array:
    return layout.undo(gpu.download(tensor), shape)
