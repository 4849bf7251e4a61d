"""SavedModels of TensorFlow 1 and 2, read without running any part of them.

Both hold a graph with an op that restores its variables, and perhaps one that fills its tables.
Following those two on paper tells which entry of the checkpoint each handle stands for.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import FileVersions, ReadOptions, SourceNode, printable, quoted, screen_file
from ferrule.ir import Array, Signature, Slot
from ferrule_tensorflow.formats import SAVED_MODEL_FILES
from ferrule_tensorflow.graph_defs import parse, plain_session
from ferrule_tensorflow.operations import Endpoint, Library, Operation
from ferrule_tensorflow.programs import Input, Program, choose_signature, declared_input
from ferrule_tensorflow.refusals import CHANGES_STATE, changes_state, reason_to_refuse, refuse
from ferrule_tensorflow.tensors import decode_shape, to_array
from ferrule_tensorflow.translation import Loader, Translation
from ferrule_tensorflow.variables import Variable

_INITIALIZERS = ("Assign", "AssignVariableOp", "InitializeTableV2", "LookupTableImportV2")


def saved_model_program(path: Path, options: ReadOptions) -> Program:
    """One signature of the SavedModel in a folder, which `path` is or is the graph file of."""
    if path.is_dir():
        path = next(path / name for name in SAVED_MODEL_FILES if (path / name).is_file())
        screen_file(path)
    versions = FileVersions([path, *path.parent.glob("variables/variables.*")])
    with versions.reading():
        saved = parse(saved_model_pb2.SavedModel(), path, is_text=path.suffix == ".pbtxt")
    meta_graph = _for_serving(saved.meta_graphs)
    signature = choose_signature(
        meta_graph.signature_def, options.frontend_options.get("signature")
    )
    library = Library(
        meta_graph.graph_def.library.function, meta_graph.meta_info_def.stripped_op_list.op
    )
    operations = library.graph(meta_graph.graph_def.node)
    start_up = Translation(operations, library)
    start_up.run(_start_up_operations(meta_graph))
    inputs = {name: _input(name, info) for name, info in sorted(signature.inputs.items())}
    outputs = {name: _endpoint(name, info) for name, info in sorted(signature.outputs.items())}
    tags = list(meta_graph.meta_info_def.tags)
    loaded = _Loaded(path.parent, tags, None if options.trust else start_up)
    state = _initial_state(start_up, _Checkpoint(path.parent, versions))
    handles = (item for item in operations.values() if item.op == "VarHandleOp")
    return Program(
        operations,
        library,
        inputs,
        outputs,
        loaded.run,
        Signature(_slots(inputs), _slots(outputs), "tensorflow"),
        state,
        variables={item.name: _variable(item) for item in handles if item.name in state},
        borrowing=loaded.borrowing,
    )


def _variable(handle: Operation) -> Variable:
    return Variable(handle.name, decode_shape(handle.attributes["shape"].shape))


def _for_serving(meta_graphs: Sequence[Any]) -> Any:
    if not meta_graphs:
        raise ModelError("the SavedModel holds no graph")
    return min(
        meta_graphs,
        key=lambda item: ("serve" not in item.meta_info_def.tags, len(item.meta_info_def.tags)),
    )


def _slots(names: Mapping[str, object]) -> dict[str, Slot]:
    return {name: Slot(name) for name in names}


def _endpoint(name: str, info: Any) -> Endpoint:
    if not info.name:
        raise UnsupportedError(f"the signature's {quoted(name)} is a sparse or composite tensor")
    return Endpoint.parse(info.name)


def _input(name: str, info: Any) -> Input:
    operation, port = _endpoint(name, info)
    if port:
        raise UnsupportedError(f"input {quoted(name)} feeds a later output of {quoted(operation)}")
    return Input(operation, declared_input(info.dtype, decode_shape(info.tensor_shape)))


def _start_up_operations(meta_graph: Any) -> Iterator[str]:
    """What TensorFlow's loader runs, in its order."""
    names = [meta_graph.saver_def.restore_op_name]
    if "__saved_model_init_op" in meta_graph.signature_def:
        outputs = meta_graph.signature_def["__saved_model_init_op"].outputs
        names += (info.name for info in outputs.values())
    for key in ("saved_model_main_op", "legacy_init_op"):
        if key in meta_graph.collection_def:
            names += meta_graph.collection_def[key].node_list.value
    return (Endpoint.parse(name).operation for name in names if name)


class _Checkpoint:
    """The variables of a SavedModel. Its files are opened when the first is needed."""

    def __init__(self, folder: Path, versions: FileVersions) -> None:
        self._versions = versions
        self._prefix = folder / "variables" / "variables"
        self._reader: Any = None

    def read(self, key: str, part: str) -> Array:
        """An entry, or the `part` of it that is written as `10 4 0,5:-`: a shape, then spans."""
        try:
            with self._versions.reading():
                self._reader = self._reader or self._open()
                whole = to_array(self._reader.get_tensor(key))
        except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
            raise ModelError(
                f"cannot read {quoted(key)} from the folder 'variables': {printable(str(error))}"
            ) from None
        return whole[tuple(map(_span, part.rsplit(maxsplit=1)[-1].split(":")))] if part else whole

    def _open(self) -> Any:
        for path in sorted(self._prefix.parent.glob(f"{self._prefix.name}.*")):
            if path.is_file() and path.stat().st_size:  # a shard may well be empty
                screen_file(path)
        return tf.train.load_checkpoint(str(self._prefix))


def _span(text: str) -> slice:
    if text == "-":
        return slice(None)
    start, length = map(int, text.split(","))
    return slice(start, start + length)


def _initial_state(start_up: Translation, checkpoint: _Checkpoint) -> dict[str, list[Loader]]:
    """What is last written to each handle, unless that is something computed."""
    loaders = dict(start_up.constants.loaders)
    producers = {tensor: node.name for node in start_up.nodes for tensor in node.outputs}
    state: dict[str, list[Loader]] = {}
    for node in start_up.nodes:
        tensors = node.reads()
        if node.op_type == "RestoreV2":
            loaders.update(_restored(node, loaders, checkpoint.read))
        elif tensors and (handle := producers.get(tensors[0])) is not None:
            if node.op_type in _INITIALIZERS and all(name in loaders for name in tensors[1:]):
                state[handle] = [loaders[name] for name in tensors[1:]]
            elif node.op_type in _INITIALIZERS or changes_state(node.op_type):
                state.pop(handle, None)
    return state


def _restored(
    node: SourceNode, loaders: Mapping[str, Loader], read: Callable[[str, str], Array]
) -> Iterator[tuple[str, Loader]]:
    _, keys, parts = node.reads()
    if keys in loaders and parts in loaders:
        for tensor, key, part in zip(node.outputs, loaders[keys](), loaders[parts](), strict=True):
            yield str(tensor), functools.partial(read, key, part)


class _Loaded:
    """Runs a SavedModel in TensorFlow. It is loaded for each run, or once within `borrowing`."""

    def __init__(self, folder: Path, tags: Sequence[str], to_vet: Translation | None) -> None:
        self._folder, self._tags, self._to_vet = folder, tags, to_vet
        self._closing: contextlib.ExitStack | None = None
        self._session: Any = None

    def run(self, feeds: Mapping[str, Any], fetches: Sequence[str]) -> Sequence[Any]:
        """A `Runner`."""
        if self._closing is None:
            with self.borrowing(()):
                return self.run(feeds, fetches)
        self._session = self._session or self._load(self._closing)
        return list(self._session.run(list(fetches), feeds))

    @contextlib.contextmanager
    def borrowing(self, _written: Sequence[str]) -> Iterator[None]:
        """A `Borrowing`."""
        outer = self._closing, self._session
        try:
            with contextlib.ExitStack() as closing:
                self._closing, self._session = closing, None
                yield
        finally:
            self._closing, self._session = outer

    def _load(self, closing: contextlib.ExitStack) -> Any:
        refuse(
            (
                operation
                for operation in (self._to_vet.reached if self._to_vet else ())
                if operation.op != "RestoreV2" and reason_to_refuse(operation) != CHANGES_STATE
            ),
            "without trust=True TensorFlow may not load this model, whose start-up",
        )
        session = plain_session(tf.Graph())
        closing.callback(session.close)
        with session.graph.as_default():
            tf.compat.v1.saved_model.load(session, self._tags, str(self._folder))
        return session
