"""From any source to its program, and on to a `SourceModel`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf

from ferrule import InputError, ModelError
from ferrule.frontend import ReadOptions, SourceModel
from ferrule_tensorflow.formats import Format, Kind, format_of, kind_of
from ferrule_tensorflow.functions import concrete_program, function_program
from ferrule_tensorflow.graph_defs import graph_program, parse
from ferrule_tensorflow.programs import Program, choose_signature, translate
from ferrule_tensorflow.saved_models import saved_model_program

# Keras is imported only for its own models, since it need not be installed.
# ruff: noqa: PLC0415


def read_source(source: object, options: ReadOptions) -> SourceModel:
    """Read a file, its bytes or a live object."""
    is_stored = isinstance(source, (Path, bytes))
    found = format_of(source) if isinstance(source, (Path, bytes)) else kind_of(source)
    if "signature" in options.frontend_options and found not in (
        Format.SAVED_MODEL,
        Kind.SIGNATURES,
    ):
        raise InputError("only a SavedModel has signatures to choose from")
    program = (_stored_program if is_stored else _live_program)(source, options)
    return translate(program, options)


def _stored_program(source: Any, options: ReadOptions) -> Program:
    found = format_of(source)
    if found is Format.SAVED_MODEL:
        return saved_model_program(source, options)
    if found in (Format.KERAS_ARCHIVE, Format.KERAS_HDF5):
        from ferrule_tensorflow.keras_models import keras_program, load_model

        model = load_model(source, is_archive=found is Format.KERAS_ARCHIVE, trust=options.trust)
        return keras_program(model, options)
    if isinstance(source, Path) and source.is_dir():
        raise ModelError("the folder is not a SavedModel: it has no saved_model.pb")
    graph_def = parse(tf.compat.v1.GraphDef(), source, is_text=found is Format.TEXT_GRAPH)
    return graph_program(graph_def, options)


def _live_program(source: Any, options: ReadOptions) -> Program:
    found = kind_of(source)
    if found is Kind.GRAPH:
        graph_def = source.as_graph_def() if isinstance(source, tf.Graph) else source
        return graph_program(graph_def, options)
    if found is Kind.SIGNATURES and (options.example is None or not callable(source)):
        name = options.frontend_options.get("signature")
        return concrete_program(choose_signature(source.signatures, name))
    if found is Kind.KERAS:
        from ferrule_tensorflow.keras_models import keras_program

        return keras_program(source, options)
    if not callable(source):
        raise ModelError(f"the TensorFlow frontend cannot read a {type(source).__qualname__}")
    return function_program(source, options)
