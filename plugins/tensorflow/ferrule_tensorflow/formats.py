"""Telling the kinds of source apart, without importing TensorFlow."""

from __future__ import annotations

import codecs
import enum
import io
import re
import sys
import zipfile
from pathlib import Path

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

_HEAD = 4096
_HDF5 = b"\x89HDF\r\n\x1a\n"
_TEXT_GRAPH = re.compile(rb"(?:\s|#[^\n]*\n)*node\s*:?\s*\{")
# Field 1, a node, with its length; within that field 1, the node's name.
_FIRST_NODE = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\n([\x80-\xff]?[\x00-\x7f])")
_OP = re.compile(rb"\x12[\x01-\x7f][A-Za-z_]")


class Format(enum.Enum):
    """What a path or bytes hold."""

    GRAPH = enum.auto()
    TEXT_GRAPH = enum.auto()
    SAVED_MODEL = enum.auto()
    KERAS_ARCHIVE = enum.auto()
    KERAS_HDF5 = enum.auto()


class Kind(enum.Enum):
    """What a live object is."""

    GRAPH = enum.auto()
    FUNCTION = enum.auto()
    SIGNATURES = enum.auto()
    KERAS = enum.auto()


_BY_SUFFIX = {
    ".pbtxt": Format.TEXT_GRAPH,
    ".keras": Format.KERAS_ARCHIVE,
    ".h5": Format.KERAS_HDF5,
    ".hdf5": Format.KERAS_HDF5,
}


def format_of(source: Path | bytes) -> Format | None:
    """The format by content. Failing that the name decides, so that damage is reported."""
    if isinstance(source, bytes):
        return _by_content(source[:_HEAD], io.BytesIO(source))
    if source.is_dir():
        is_saved_model = any((source / name).is_file() for name in SAVED_MODEL_FILES)
        return Format.SAVED_MODEL if is_saved_model else None
    if source.name in SAVED_MODEL_FILES:
        return Format.SAVED_MODEL
    with source.open("rb") as file:
        head = file.read(_HEAD)
    # Other formats use ".pb" too, and begin with a version number where a graph has none.
    if source.suffix.lower() == ".pb" and not head.startswith(b"\x08"):
        return _by_content(head, source) or Format.GRAPH
    return _by_content(head, source) or _BY_SUFFIX.get(source.suffix.lower())


def _by_content(head: bytes, whole: Path | io.BytesIO) -> Format | None:
    if head.startswith(_HDF5):
        return Format.KERAS_HDF5
    if head.startswith(b"PK"):
        return Format.KERAS_ARCHIVE if _is_keras_archive(whole) else None
    if _TEXT_GRAPH.match(head.removeprefix(codecs.BOM_UTF8)):
        return Format.TEXT_GRAPH
    if node := _FIRST_NODE.match(head):
        name_length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(node[1]))
        return Format.GRAPH if _OP.match(head, node.end() + name_length) else None
    return None


def _is_keras_archive(file: Path | io.BytesIO) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return {"config.json", "metadata.json"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False


def kind_of(source: object) -> Kind | None:
    """The kind of a live object. On its PyTorch backend, a Keras model is PyTorch's."""
    keras, tf = sys.modules.get("keras"), sys.modules.get("tensorflow")
    if keras is not None and isinstance(source, keras.layers.Layer):
        return None if keras.backend.backend() == "torch" else Kind.KERAS
    if tf is None:
        return None
    if isinstance(source, (tf.Graph, tf.compat.v1.GraphDef)):
        return Kind.GRAPH
    is_trackable = isinstance(source, tf.__internal__.tracking.AutoTrackable)
    if is_trackable and hasattr(source, "signatures"):
        return Kind.SIGNATURES
    types = tf.types.experimental
    is_function = isinstance(source, (types.PolymorphicFunction, types.ConcreteFunction))
    return Kind.FUNCTION if is_function or (is_trackable and callable(source)) else None
