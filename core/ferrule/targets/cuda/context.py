"""Lowering to a GPU's kernels."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ferrule import _native
from ferrule.ir import FLOAT32, STRING, Array, Dim, DType, Shape, Value, as_dtype
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.nodes import Return
from ferrule.ops.basic.casting import Cast
from ferrule.targets.cuda import loader
from ferrule.targets.cuda.kernels import KERNELS, Call
from ferrule.targets.cuda.source import Launch
from ferrule.targets.fusion import Group
from ferrule.targets.rounding import Rounding, before_conversion
from ferrule.targets.rules.context import RuleLowering, Rules
from ferrule.targets.schedule import KernelSpec
from ferrule.targets.views import Storage, View
from ferrule.targets.weight_layout import WeightLayout


def rounded_type(precision: str | None) -> DType:
    """What a precision lets float32 products store their operands as."""
    return FLOAT32 if precision in (None, "tf32") else as_dtype(precision)


class CudaLowering(RuleLowering):
    """Writes the source of each kernel that is called. `code` must then be loaded with them all.

    Attributes:
        capability: The GPU's, as 90 for 9.0.
        allows_tf32: Whether float32 products may round their operands for the tensor cores.
        rounded_type: What they may store their operands as.
        sources: Each distinct kernel, by name.
    """

    def __init__(
        self,
        rules: Rules,
        seed: int | None,
        gpu: _native.Gpu,
        capability: int,
        rounding: Rounding,
        precision: str | None,
    ) -> None:
        super().__init__(rules, seed)
        self.gpu, self.capability = gpu, capability
        self.rounding, self.allows_tf32 = rounding, precision == "tf32"
        self.rounded_type = rounded_type(precision)
        self.code = _native.Code(gpu)
        self.sources: dict[str, str] = {}
        self._choosers: dict[str, _native.Chooser] = {}
        self._placed: dict[tuple[Value, WeightLayout], View] = {}
        self._rounded: dict[tuple[Value, DType], Value] = {}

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

    def launch(self, label: str, launch: Launch) -> None:
        """Call a generated kernel."""
        kernel = KernelSpec(
            self.define(launch), {} if launch.seed is None else {"seed": launch.seed}
        )
        self.emit(label, kernel, launch.results, launch.operands, launch.parameters)

    def define(self, launch: Launch) -> str:
        """Have a kernel compiled, and give its name."""
        self.sources[launch.name] = launch.source
        return launch.name

    def use_library(self, name: str) -> None:
        """Open the library for "matmul" or for "conv"."""
        opener = loader.matmuls if name == "matmul" else loader.convolutions
        self._choosers[name] = opener(self.gpu.ordinal)

    def kernel_loader(self) -> _native.KernelLoader:
        return self.code.kernels(self._choosers)

    def stored_type(self, value: Value) -> DType:
        return self.rounding.stored_type(value)

    def compute(self, group: Group) -> Sequence[View] | None:
        """A rule may leave a result in 16 bits, which is widened if a reader cannot take that."""
        if (results := super().compute(group)) is None:
            return None
        return list(map(self._readable, results, group.last.outputs))

    def _readable(self, view: View, value: Value) -> View:
        if view.dtype == value.dtype or self.rounding.may_be_narrow(value):
            return view
        is_result = any(isinstance(user.op, Return) for user in value.users)  # so, row-major
        return self.dense(view, value.dtype) if is_result else self.converted(view, value.dtype)

    def converted(self, view: View, dtype: DType) -> View:
        """`view` if it has this type, and otherwise a copy that has, in the same memory order."""
        if view.dtype == dtype:
            return view
        return self.dense(view.transpose(order := view.order()), dtype).untranspose(order)

    def constant_in(self, value: Value, dtype: DType) -> Value:
        """A constant, or a conversion of one, in this type. Any other value comes back as it is."""
        source = before_conversion(value) if value.dtype == FLOAT32 else value
        if not source.is_constant or source.dtype == dtype:
            return source if source.is_constant else value
        if (source, dtype) not in self._rounded:
            with np.errstate(over="ignore"):
                rounded = np.asarray(source.constant).astype(dtype)
            self._rounded[source, dtype] = Value.literal(rounded, dtype)
        return self._rounded[source, dtype]

    def operand(self, value: Value, dtype: DType) -> View:
        """A value in this type: converted now if it is a constant, and otherwise in every run."""
        return self.converted(self.view(self.constant_in(value, dtype)), dtype)

    def place(self, value: Value, layout: WeightLayout) -> View:
        """The graph lets go of its array, so the only copy of a weight is on the GPU."""
        if (value, layout) not in self._placed:
            source = layout.of(self.strings.encode(value.constant))
            tensor = self.gpu.upload(np.require(source, None, ["C", "A"]), dtype_name(value.dtype))
            if value.dtype != STRING:
                value.relocate(functools.partial(_recover, self.gpu, tensor, value.shape, layout))
            self._placed[value, layout] = View.of(Storage(value.dtype, source.shape, tensor))
        return self._placed[value, layout]


def conversion(gpu: CudaLowering, op: Cast, group: Group) -> View:
    """The rule for a cast between float32 and 16 bits. It widens by leaving that to its readers."""
    source = gpu.view(group.last.inputs[0])
    return source if op.dtype == FLOAT32 else gpu.converted(source, op.dtype)


def _recover(gpu: _native.Gpu, tensor: _native.Tensor, shape: Shape, layout: WeightLayout) -> Array:
    return layout.undo(gpu.download(tensor), shape)
