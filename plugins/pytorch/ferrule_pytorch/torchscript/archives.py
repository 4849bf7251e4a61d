"""Loading a TorchScript file without running anything in it.

The file holds source code, and TorchScript can read and write files. `torch.jit.load` only
compiles that code, with three exceptions: it calls `__setstate__`, it evaluates the default values
of parameters and the statements of a class's body, and it hands data to classes that are written
in C++. A file that uses one of those to call anything needs `trust`.
"""

from __future__ import annotations

import ast
import io
import math
import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ferrule import ModelError
from ferrule.frontend import printable, silenced
from ferrule.limits import MAX_EXPANDED_BYTES
from ferrule_pytorch.interop.framework import PYTORCH

_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
# Outside strings `torch.jit.save` writes nothing else. With comments, other quotes or escapes,
# Python's parser and TorchScript's could be made to read one text differently.
_PLAIN = re.compile(r"[\w \n()\[\]{}.,:=<>+\-*/%&|^~!@]*", re.ASCII)
_LITERAL_CALLS = ("annotate", "complex", "float", "torch.device")
_STORAGE_TYPES = torch.storage._storage_type_to_dtype_map()


def load(source: Path | bytes, trust: bool) -> tuple[torch.jit.ScriptModule, list[Any] | None]:
    """The module, and tensors like those that it was traced with, if the file records them."""
    data = source.read_bytes() if isinstance(source, Path) else source
    try:
        archive = torch._C.PyTorchFileReader(io.BytesIO(data))
        if not trust and (hazard := next(_hazards(data, archive), None)):
            raise ModelError(
                f"loading this TorchScript file could run code in it: {hazard}. "
                "If you trust its author, pass trust=True."
            )
        with silenced(PYTORCH):  # that TorchScript is deprecated
            module = torch.jit.load(io.BytesIO(data), map_location="cpu")
    except RuntimeError as error:
        reason = printable(str(error).strip().partition("\n")[0])
        raise ModelError(f"PyTorch cannot load this TorchScript file: {reason}") from error
    return module, _traced_inputs(archive)


def _hazards(data: bytes, archive: Any) -> Iterator[str]:
    if not data.startswith(b"PK") or data[4:8] == b"PTMF" or archive.has_record("model.json"):
        yield "it is not in the format that torch.jit.save writes"
    for name in archive.get_all_records():
        if name.lower().endswith(".py"):
            yield from _code_hazards(archive.get_record(name).decode("latin-1"))
        elif name.lower().endswith(".pkl") and b"torch.classes" in archive.get_record(name):
            yield "it holds an object of a C++ class"


def _code_hazards(code: str) -> Iterator[str]:
    if "__setstate__" in code:
        yield "it defines __setstate__"
    tree = _parsed(code)
    if tree is None:
        yield "its code is not as torch.jit.save writes it"
        return
    waiting: list[ast.AST] = [tree]
    for node in waiting:  # everything but the bodies of functions
        if isinstance(node, ast.Call) and ast.unparse(node.func) not in _LITERAL_CALLS:
            yield f"it calls {printable(ast.unparse(node.func))} outside any function"
        skipped = node.body if isinstance(node, ast.FunctionDef) else []
        waiting += [child for child in ast.iter_child_nodes(node) if child not in skipped]


def _parsed(code: str) -> ast.Module | None:
    without_strings = _STRING.sub('"', code)
    if '"""' in code or re.search(r'\w"', without_strings) or "\r" in code:
        return None
    if not _PLAIN.fullmatch(without_strings.replace('"', "")) or '"' in _STRING.sub("", code):
        return None
    try:
        with silenced(PYTORCH):  # of escapes that Python does not have
            return ast.parse(code)
    except (SyntaxError, ValueError):
        return None


def _blank(dtype: torch.dtype, _offset: int, shape: tuple[int, ...], *_rest: object) -> object:
    if math.prod(shape) * dtype.itemsize > MAX_EXPANDED_BYTES:
        raise pickle.UnpicklingError(f"a tensor of {shape}")
    return torch.zeros(shape, dtype=dtype)


class _TypesOnly(pickle.Unpickler):
    """Reads nested tensors as blank ones of the same types. It imports and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if name == "_rebuild_tensor_v2":
            return _blank
        if module == "torch.jit._pickle":
            return lambda container, *_tag: container
        if name == "OrderedDict":
            return lambda: None
        raise pickle.UnpicklingError(f"{module}.{name}")

    def persistent_load(self, key: Any) -> Any:
        return key[1]


def _traced_inputs(archive: Any) -> list[Any] | None:
    if not archive.has_record("traced_inputs.pkl"):
        return None
    try:
        methods = _TypesOnly(io.BytesIO(archive.get_record("traced_inputs.pkl"))).load()
    except pickle.UnpicklingError:
        return None
    inputs: list[Any] | None = methods.get("forward")
    return inputs
