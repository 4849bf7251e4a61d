"""Reading a .pt2 archive.

`torch.export.load` unpickles without restriction and runs the guards' code. Here the archive is
opened by hand: weights are raw bytes, the sample input is left unread, guards are only parsed, and
PyTorch is given the graph once `vetting` has passed it.
"""

from __future__ import annotations

import importlib
import io
import json
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.export import ExportedProgram, ModuleCallSignature
from torch.utils import _pytree as pytree

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import ReadOptions, SourceModel, printable, quoted
from ferrule.limits import MAX_EXPANDED_BYTES
from ferrule_pytorch.exported.programs import read_program
from ferrule_pytorch.interop.diagnostics import tracer_settings
from ferrule_pytorch.interop.formats import opened
from ferrule_pytorch.interop.trees import field_names
from ferrule_pytorch.pt2.vetting import needs_trust, vet

_USEFUL_METADATA = ("stack_trace", "nn_module_stack")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, ValueError)


def read_archive(source: Path | bytes, options: ReadOptions) -> SourceModel:
    """Read the program in an archive."""
    try:
        with opened(source) as file, zipfile.ZipFile(file) as zipped:
            archive = _Archive(zipped, options.trust)
            text = archive.read(f"models/{archive.model}.json")
            if b"torch.ops.quantized_decomposed." in text:  # PyTorch defines them only on request
                importlib.import_module("torch.ao.quantization.fx._decomposed")
            document = json.loads(text, object_hook=_tidied)
            call = _take_call(document["graph_module"])
            if not options.trust:
                vet(document, options.converters)
            weights, constants = archive.tensors("weights"), archive.tensors("constants")
    except _DAMAGE as error:
        raise ModelError(f"the .pt2 archive is damaged: {printable(str(error))}") from error
    return read_program(_deserialized(document, weights, constants), options, call)


class _Archive:
    def __init__(self, zipped: zipfile.ZipFile, trust: bool) -> None:
        self._zipped, self._trust = zipped, trust
        self._members = {name.partition("/")[2]: name for name in zipped.namelist()}
        self._storages: dict[str, torch.Tensor] = {}
        models = [Path(name).stem for name in self._members if name.startswith("models/")]
        if len(models) != 1 and "model" not in models:
            raise UnsupportedError(
                f"the archive holds {len(models)} exported programs; Ferrule reads one that "
                "torch.export.save wrote"
            )
        self.model = "model" if "model" in models else models[0]
        if "byteorder" in self._members and self.read("byteorder") != b"little":
            raise UnsupportedError("the archive was written on a big-endian machine")

    def read(self, name: str) -> bytes:
        return self._zipped.read(self._members[name])

    def tensors(self, kind: str) -> dict[str, Any]:
        """The "weights" or the "constants", by name."""
        stem = f"data/{kind}/{self.model}"
        if f"{stem}.pt" in self._members:  # PyTorch 2.8 pickles them together
            return dict(self._unpickled(f"{stem}.pt"))
        entries = json.loads(self.read(f"{stem}_{kind}_config.json"))["config"]
        return {name: self._tensor(f"data/{kind}", entry) for name, entry in entries.items()}

    def _tensor(self, folder: str, entry: dict[str, Any]) -> object:
        name, meta = f"{folder}/{entry['path_name']}", entry["tensor_meta"]
        if entry["use_pickle"]:
            return self._unpickled(name)
        dtype = serialize.deserialize_scalar_type(meta["dtype"])
        shape, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
        if 0 in shape:
            tensor = torch.empty(shape, dtype=dtype)
        else:
            if name not in self._storages:
                self._storages[name] = torch.frombuffer(
                    bytearray(self.read(name)), dtype=torch.uint8
                )
            elements = self._storages[name].view(dtype)
            tensor = elements.as_strided(shape, strides, meta["storage_offset"]["as_int"])
            if tensor.nbytes > max(MAX_EXPANDED_BYTES, elements.nbytes):
                raise UnsupportedError(f"the strides of {quoted(name)} repeat it to {tuple(shape)}")
        return torch.nn.Parameter(tensor, requires_grad=False) if entry["is_param"] else tensor

    def _unpickled(self, name: str) -> Any:
        content = self.read(name)
        if not content:
            return {}
        try:
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=not self._trust)
        except pickle.UnpicklingError as error:
            if self._trust:
                raise
            raise needs_trust(f"the pickle {quoted(name)}") from error


def _tidied(item: dict[str, Any]) -> dict[str, Any]:
    """Move a device to the CPU, and drop the notes on a node that PyTorch would look up."""
    if item.keys() == {"type", "index"}:
        return {"type": "cpu", "index": None}
    if isinstance(item.get("target"), str):
        notes = item["metadata"]
        item["metadata"] = {key: notes[key] for key in _USEFUL_METADATA if key in notes}
    return item


def _take_call(module: dict[str, Any]) -> ModuleCallSignature:
    """How the program is called. PyTorch would paste that into code, so it is left a flat call."""
    call = module["module_call_graph"][0]["signature"]
    arguments, results = (_plain_tree(json.loads(call[key])[1]) for key in ("in_spec", "out_spec"))
    flat_arguments, flat_results = (
        tuple(pytree.tree_leaves(tree)) for tree in (arguments, results)
    )
    flat_call = {
        "inputs": [],
        "outputs": [],
        "in_spec": pytree.treespec_dumps(pytree.tree_structure((flat_arguments, {}))),
        "out_spec": pytree.treespec_dumps(pytree.tree_structure(flat_results)),
    }
    module["module_call_graph"] = [{"fqn": "", "signature": flat_call}]
    module["metadata"], module["treespec_namedtuple_fields"] = {}, {}
    in_spec, out_spec = map(pytree.tree_structure, (arguments, results))
    return ModuleCallSignature([], [], in_spec, out_spec, call.get("forward_arg_names"))


def _deserialized(
    document: dict[str, Any], weights: dict[str, Any], constants: dict[str, Any]
) -> ExportedProgram:
    try:
        with tracer_settings():
            return serialize.ExportedProgramDeserializer().deserialize(
                serialize._dict_to_dataclass(schema.ExportedProgram, document), weights, constants
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(f"PyTorch cannot load the program: {printable(cause)}") from error


def _plain_tree(node: dict[str, Any]) -> Any:
    """A saved structure, with no need for its classes, or for the modules that define them."""
    if node["type"] is None:
        return 0
    branches = list(map(_plain_tree, node["children_spec"]))
    context = node["context"]
    if isinstance(context, dict):  # a defaultdict's
        context = context.get("dict_context")
    elif isinstance(context, str) and context.startswith("["):
        context = json.loads(context, object_hook=lambda member: member.get("name"))  # of an enum
    if (keys := field_names(context, len(branches))) is not None:
        return dict(zip(keys, branches, strict=True))
    return branches if node["type"] == "builtins.list" else tuple(branches)
