"""Running a file in LiteRT, which `verify` compares with."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule import UnsupportedError
from ferrule.ir import STRING, Array
from ferrule_tflite.files import File


class Interpreter:
    """One signature of a file, whose tensors have these `indices` by name."""

    def __init__(self, file: File, signature: str | None, indices: Mapping[str, int]) -> None:
        self._file, self._signature, self._indices = file, signature, indices
        self._subgraph = file.entry_point(signature)
        self._calls: list[Mapping[str, Array]] = []
        self._kept: list[int] | None = None
        self._litert: Any = None

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """Within this, each call starts from the variables that the last has left."""
        try:
            yield
        finally:
            self._calls, self._kept, self._litert = [], None, None

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        """The tensors of these names. Asking for others than before replays the earlier calls."""
        wanted = {name: self._indices[name] for name in outputs if name in self._indices}
        if (kept := list(wanted.values())) != self._kept:
            self._litert, self._kept = _load(self._keeping(kept)), kept
            for earlier in self._calls:
                self._invoke(earlier)
        self._invoke(inputs)
        self._calls.append(inputs)
        return {name: self._result(index) for name, index in wanted.items()}

    def _keeping(self, indices: Sequence[int]) -> bytes:
        """The file with more outputs. LiteRT's own way to keep tensors changes its kernels."""
        own = [tensor.index for tensor in self._subgraph.outputs]
        if set(indices) <= set(own):
            return self._file.data
        outputs, data = list(dict.fromkeys([*own, *indices])), bytearray(self._file.data)
        data += bytes(-len(data) % 4)
        field = self._subgraph.record.position("outputs")
        struct.pack_into("<I", data, field, len(data) - field)
        return bytes(data) + struct.pack(f"<{1 + len(outputs)}i", len(outputs), *outputs)

    def _invoke(self, inputs: Mapping[str, Array]) -> None:
        """An input that the wanted tensors do not need may be missing."""
        given = {self._indices[name]: np.asarray(array) for name, array in inputs.items()}
        feeds = {
            x.index: given[x.index] if x.index in given else x.zeros()
            for x in self._subgraph.inputs
        }
        if self._signature is not None:
            parameters = self._file.signatures[self._signature]["inputs"]
            runner = self._litert.get_signature_runner(self._signature)
            runner(**{item["name"]: feeds[item["tensor_index"]] for item in parameters})
            return
        for index, array in feeds.items():
            self._litert.resize_tensor_input(index, array.shape)
        self._litert.allocate_tensors()
        for index, array in feeds.items():
            self._litert.set_tensor(index, array)
        self._litert.invoke()

    def _result(self, index: int) -> Array:
        array: Array = self._litert.get_tensor(index, self._subgraph.index)
        if array.dtype.kind in "OS":
            return np.array([text.decode() for text in array.flat], STRING).reshape(array.shape)
        return array


def _load(data: bytes) -> Any:
    try:
        from ai_edge_litert import interpreter  # noqa: PLC0415 (it is optional)
    except ImportError:
        raise UnsupportedError(
            "comparing with a TFLite model's own results needs LiteRT: pip install ai-edge-litert"
        ) from None
    return interpreter.Interpreter(model_content=data)
