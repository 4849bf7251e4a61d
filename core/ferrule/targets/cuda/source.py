"""Writing one kernel's source: a few lines that hand views to the templates in csrc/cuda/device.

Sizes that are fixed become literals, and the others parameters. Nothing but numbers and Ferrule's
own words goes into source, so no name in a model can reach the compiler.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ferrule.ir import Dim, DType, dims
from ferrule.ir.dtypes import dtype_name
from ferrule.targets.views import View

THREADS = 256  # kThreads
_HEADER_WORDS = 3  # kFirstOperandWord
_WIDEST_ACCESS, _MAX_RUN = 16, 8

TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "uint8_t",
    "float32": "float",
    "float64": "double",
    "string": "int64_t",
    "complex64": "uint64_t",
    "complex128": "SixteenBytes",
    "int2": "scalar::Int2",
    "int4": "scalar::Int4",
    "uint2": "scalar::UInt2",
    "uint4": "scalar::UInt4",
    "float4_e2m1fn": "scalar::Float4E2M1",
    "float6_e2m3fn": "scalar::Float6E2M3",
    "float6_e3m2fn": "scalar::Float6E3M2",
    "float8_e4m3fn": "scalar::Float8E4M3",
    "float8_e4m3fnuz": "scalar::Float8E4M3UZ",
    "float8_e5m2": "scalar::Float8E5M2",
    "float8_e5m2fnuz": "scalar::Float8E5M2UZ",
    "float8_e8m0fnu": "scalar::Float8E8M0",
    "bfloat16": "scalar::BFloat16",
    "float16": "scalar::Float16",
}
"""The C++ type for each element type's name. Complex numbers are only ever moved."""


def type_of(dtype: DType) -> str:
    """The C++ type of an element."""
    return TYPES[dtype_name(dtype)]


def float_literal(number: float) -> str:
    """A number rounded to float32, whether or not it is finite."""
    (bits,) = struct.unpack("Q", struct.pack("d", number))
    return f"static_cast<float>(std::bit_cast<double>(uint64_t{{{bits:#x}u}}))"


@dataclass(frozen=True)
class Launch:
    """A kernel's source, with what a call to it takes.

    Attributes:
        name: A digest of the rest of the source, so that equal kernels are compiled once.
        parameters: The number of blocks that have work, and then the sizes that the source reads.
        seed: For a kernel that draws random numbers: its seed, or -1 for none.
    """

    name: str
    source: str
    results: Sequence[View]
    operands: Sequence[View]
    parameters: Sequence[Dim]
    seed: int | None


class Writer:
    """Spells views and sizes for one kernel, and keeps track of the parameters that they take.

    Attributes:
        views: The results and then the operands, as expressions.
    """

    def __init__(
        self,
        results: Sequence[View],
        operands: Sequence[View],
        *,
        run: int = 1,
        specialize: bool = True,
    ) -> None:
        """The kernel moves `run` elements at a time, as one where a view is aligned for that.

        Without `specialize` every size is a parameter, so that more calls share the kernel.
        """
        self._results, self._operands = results, operands
        self._run, self._specialize = run, specialize
        self._sizes: list[Dim] = []
        self._first_size = _HEADER_WORDS + len(results) + len(operands)
        self.views = [self._view(*item) for item in enumerate([*results, *operands])]

    def size(self, dim: Dim) -> str:
        """An `Index`."""
        if self._specialize and isinstance(dim, int) and abs(dim) < 2**63:
            return str(dim)
        if not self._specialize or dim not in self._sizes:
            self._sizes.append(dim)
            return f"w.at[{self._first_size + len(self._sizes) - 1}]"
        return f"w.at[{self._first_size + self._sizes.index(dim)}]"

    def point(self, sizes: Iterable[Dim]) -> str:
        """The initialiser of a `Point`."""
        return "{{" + ", ".join(map(self.size, sizes)) + "}}"

    def window(self, *parts: Sequence[Dim]) -> str:
        """A `Window`, from its shape, strides, dilations and padding in front."""
        return f"Window<{len(parts[0])}>{{{', '.join(map(self.point, parts))}}}"

    def calling(self, function: str, *arguments: str, blocks: Dim) -> Launch:
        """A kernel that passes its views, and then `arguments`, to one function."""
        listed = ",\n    ".join([*self.views, *arguments])
        return self.finish([f"{function}(\n    {listed});"], blocks)

    def finish(
        self, statements: Iterable[str], blocks: Dim, seed: int | None = None, *, resident: int = 0
    ) -> Launch:
        """A kernel with this body, and few enough registers that `resident` blocks fit an SM."""
        bounds = f"{THREADS}, {resident}" if resident else THREADS
        body = "".join(f"  {statement}\n" for statement in statements)
        rest = f"(const Words<{self._first_size + len(self._sizes)}> w) {{\n{body}}}\n"
        name = "k" + hashlib.sha256(f"{bounds}{rest}".encode()).hexdigest()[:24]
        source = f'extern "C" __global__ void __launch_bounds__({bounds}) {name}{rest}'
        return Launch(name, source, self._results, self._operands, [blocks, *self._sizes], seed)

    def _view(self, index: int, view: View) -> str:
        element = ("" if index < len(self._results) else "const ") + type_of(view.dtype)
        data = f"reinterpret_cast<{element}*>(w.at[{_HEADER_WORDS + index}])"
        shape, strides = self.point(view.shape), self.point(view.strides)
        aligned = f", {self._run}" if self._run > 1 and _is_aligned(view, self._run) else ""
        return f"View<{element}, {view.rank}{aligned}>{{{data}, {shape}, {strides}}}"


def _is_aligned(view: View, run: int) -> bool:
    """Every storage starts at a multiple of 16 bytes."""
    steps = [view.strides[axis] for axis in view.varying_axes() if axis < view.rank - 1]
    return view.strides[-1] == 1 and all(step % run == 0 for step in (view.offset, *steps))


def run_for(*views: View) -> int:
    """How many neighbours along the last axis to take at a time: up to 16 bytes of each view."""
    run = min(_MAX_RUN, *(max(_WIDEST_ACCESS // view.dtype.itemsize, 1) for view in views))
    while any(view.shape[-1] % run != 0 for view in views):
        run //= 2
    return run


def blocks_for(items: Dim, threads_each: int = 1) -> Dim:
    """How many blocks give each item its threads."""
    return dims.ceildiv(items, THREADS // threads_each)


def flat(view: View) -> View:
    """A dense view as a vector."""
    return view.restride([dims.product(view.shape)], [1])


def merged(views: Sequence[View]) -> list[View]:
    """Views of one shape with as few axes as all their strides allow, and at least one."""
    shape: list[Dim] = []
    axes: list[list[Dim]] = []  # for each axis that is left, every view's stride
    for axis, size in enumerate(views[0].shape):
        strides = [view.strides[axis] for view in views]
        if size == 1:
            continue
        if axes and axes[-1] == [stride * size for stride in strides]:
            shape[-1], axes[-1] = shape[-1] * size, strides
        else:
            shape.append(size)
            axes.append(strides)
    return [
        view.restride(shape or [1], [strides[i] for strides in axes] or [0])
        for i, view in enumerate(views)
    ]
