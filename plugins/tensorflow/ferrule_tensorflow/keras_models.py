"""Keras 3 models, which are traced in inference mode, and their files."""

from __future__ import annotations

import dataclasses
import json
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import Example, FileVersions, ReadOptions, printable
from ferrule.ir import UNKNOWN, Slot, Symbol, TensorType
from ferrule_tensorflow import functions
from ferrule_tensorflow.functions import TREES
from ferrule_tensorflow.keras_sizes import require_no_baked_sizes
from ferrule_tensorflow.programs import Input, Program

try:
    import h5py
    import keras
except ImportError as error:
    raise UnsupportedError(f"reading this model takes Keras 3 and h5py: {error}") from None

_CARRY_CODE = frozenset({"__lambda__", "Lambda", "TFSMLayer", "TorchModuleWrapper"})
_FIRST_WITH_A_SOUND_SAFE_MODE = (3, 13)


def load_model(source: Path | bytes, *, is_archive: bool, trust: bool) -> Any:
    """The model in a `.keras` or `.h5` file."""
    _require_backend()
    suffixes = (".keras",) if is_archive else (".h5", ".hdf5")
    if isinstance(source, bytes) or source.suffix not in suffixes:  # Keras goes by the name
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "model").with_suffix(suffixes[0])
            copy.write_bytes(source if isinstance(source, bytes) else source.read_bytes())
            return load_model(copy, is_archive=is_archive, trust=trust)
    with FileVersions([source]).reading():
        return _load(source, is_archive=is_archive, trust=trust)


def _load(source: Path, *, is_archive: bool, trust: bool) -> Any:
    name = printable(source.name)
    configuration = _configuration(source, is_archive=is_archive)
    if not trust:
        _refuse_code(name, configuration)
    try:
        return keras.saving.load_model(source.resolve(), compile=False, safe_mode=not trust)
    except Exception as error:
        reason = printable(str(error).partition("Full object config")[0][:600])
        raise ModelError(f"Keras cannot load {name}: {reason}") from error


def _configuration(path: Path, *, is_archive: bool) -> object:
    try:
        if is_archive:
            with zipfile.ZipFile(path) as archive:
                return json.loads(archive.read("config.json"))
        with h5py.File(path, "r") as file:
            return json.loads(file.attrs["model_config"])
    except KeyError:
        problem = "holds no model, though perhaps its weights; load those into the model first"
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        problem = f"is damaged, or is not a Keras model: {printable(str(error))}"
    raise ModelError(f"{printable(path.name)} {problem}")


def _refuse_code(name: str, configuration: object) -> None:
    """Keras's own safe mode is on as well, but any code in the process can switch that off."""
    advice = "If you trust its source, pass trust=True"
    if found := sorted(_CARRY_CODE.intersection(_class_names(configuration)) - {"__lambda__"}):
        raise ModelError(f"{name} has a {found[0]} layer, so reading it runs code in it. {advice}")
    if "__lambda__" in _class_names(configuration):
        raise ModelError(f"{name} holds a Python function, so reading it runs code in it. {advice}")
    if _version() < _FIRST_WITH_A_SOUND_SAFE_MODE:
        raise ModelError(
            f"Keras {keras.__version__} can be made to run code by a file such as {name}. "
            f"{advice}; otherwise upgrade Keras"
        )


def _class_names(configuration: object) -> Iterator[str]:
    waiting = [configuration]
    while waiting:
        if isinstance(item := waiting.pop(), dict):
            yield str(item.get("class_name"))
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item


def _version() -> tuple[int, ...]:
    return tuple(map(int, keras.__version__.split(".")[:2]))


def _require_backend() -> None:
    if _version() < (3,) or keras.backend.backend() != "tensorflow":
        raise UnsupportedError(
            f"this takes Keras 3 on TensorFlow, but Keras {keras.__version__} runs on "
            f"{keras.backend.backend()}; set KERAS_BACKEND=tensorflow before importing it"
        )


def keras_program(model: Any, options: ReadOptions) -> Program:
    """A model or layer. A functional model's inputs and outputs have the names of its layers."""
    _require_backend()
    if not getattr(model, "inputs", None):
        return _subclass_program(model, options)
    declared = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    specs = {item.name: tf.TensorSpec(item.shape, item.dtype) for item in model.inputs}
    specs = functions.requested_specs(specs, options)
    arguments = {"inputs": TREES.mapped(declared, lambda item: specs[item.name])}
    parameters = {"inputs": TREES.plain(declared, lambda item: Slot(item.name))}
    require_no_baked_sizes(model, specs)
    concrete = functions.trace_model(
        lambda inputs: model(inputs, training=False), model, **arguments
    )
    program = functions.bound_program(concrete, parameters, specs, arguments, _layer_names(model))
    inputs = {name: _with_batch(item) for name, item in program.inputs.items()}
    return dataclasses.replace(functions.traced_anew(program, specs), inputs=inputs)


def _subclass_program(model: Any, options: ReadOptions) -> Program:
    example = Example(model.call, options.example, TREES)
    if not model.built:
        raise ModelError(f"this {type(model).__name__} has no weights yet; call or build it first")

    def infer(*positional: Any, **named: Any) -> Any:
        return model(*positional, **{"training": False, **named})

    return functions.traced_program(infer, example, options, model)


def _layer_names(model: Any) -> Sequence[str] | None:
    """The layers that give a flat result, unless one of them gives several of its tensors."""
    names = getattr(model, "output_names", ())
    if len(set(names)) != len(model.outputs):
        return None
    items = model.output if isinstance(model.output, (list, tuple)) else [model.output]
    return None if any(map(tf.nest.is_nested, items)) else list(names)


def _with_batch(item: Input) -> Input:
    """Keras means the first size of every input to be the same."""
    type_ = item.declared.type
    assert isinstance(type_, TensorType)
    if type_.shape[:1] != (UNKNOWN,):
        return item
    batched = type_.with_shape((Symbol("batch"), *type_.shape[1:]))
    return item._replace(declared=dataclasses.replace(item.declared, type=batched))
