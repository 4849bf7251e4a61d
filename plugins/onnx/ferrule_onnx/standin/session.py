"""`InferenceSession`: a model compiled by Ferrule, behind the interface of ONNX Runtime's class."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import ferrule
from ferrule.frontend import is_saved, quoted
from ferrule_onnx.standin import errors
from ferrule_onnx.standin.binding import IOBinding
from ferrule_onnx.standin.descriptions import ModelMetadata, NodeArg
from ferrule_onnx.standin.engines import Engine, OnnxEngine
from ferrule_onnx.standin.options import RunOptions, SessionOptions, compile_options
from ferrule_onnx.standin.providers import (
    CPU,
    Provider,
    ProviderOptions,
    Providers,
    candidates,
    warn_of_fallback,
)
from ferrule_onnx.standin.values import OrtValue

_NO_FALLBACK = "session.disable_cpu_ep_fallback"


class InferenceSession:
    """A model that is ready to run, from any number of threads.

    Args:
        path_or_bytes: An ONNX model or a .ferrule file.
        sess_options: See `SessionOptions`.
        providers: The first that works here runs the whole model, and else the CPU does. Each one
            that is passed over causes a warning.
        provider_options: Only `precision`, and CUDA's `device_id` and `use_tf32`, count.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: object,
    ) -> None:
        source = _as_source(path_or_bytes)
        # These two are private in ONNX Runtime as well, but packages read them.
        self._model_path = str(source) if isinstance(source, Path) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._source, self._settings = source, sess_options or SessionOptions()
        entries = getattr(self._settings, "entries", {})
        self._falls_back = kwargs.get("enable_fallback", 1) and entries.get(_NO_FALLBACK) != "1"
        self.set_providers(providers, provider_options)
        if path := self._settings.optimized_model_filepath:
            self._engine.write(path)

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        """Compile the model anew, for the first of these that works."""
        *preferred, last = candidates(providers, provider_options)
        if preferred and not self._falls_back:
            preferred, last = [], preferred[0]
        for provider in preferred:
            try:
                return self._start(provider)
            except (errors.EPFail, errors.NotImplemented) as error:
                warn_of_fallback(provider.name, error)
        return self._start(last)

    def _start(self, provider: Provider) -> None:
        options = compile_options(self._settings) | provider.compile_options()
        try:
            if is_saved(self._source):
                self._engine = Engine(ferrule.compile(self._source, **options))
            else:
                pinned = dict(getattr(self._settings, "pinned_sizes", {}))
                self._engine = OnnxEngine(self._source, options, pinned)
        except ferrule.FerruleError as error:
            raise errors.translated(error) from None
        self._provider = provider
        self._all_outputs = [item.name for item in self._engine.outputs]

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs of these names, or else all of them."""
        if run_options is not None and getattr(run_options, "terminate", False):
            raise errors.Fail("the run is cancelled, because its options have `terminate` set")
        if isinstance(output_names, str):
            raise errors.InvalidArgument(f"`output_names` must be a list: [{output_names!r}]")
        names = (output_names is not None and list(output_names)) or self._all_outputs
        engine = self._engine
        try:
            results = engine.run(self._feeds(input_feed), names)
        except ferrule.FerruleError as error:
            raise errors.translated(error) from None
        for name, keys in engine.columns.items():
            if name in results:
                results[name] = [
                    dict(zip(keys, row, strict=True)) for row in results[name].tolist()
                ]
        return [results[name] for name in names]

    def _feeds(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if type(given) is not dict and not isinstance(given, Mapping):
            raise errors.InvalidArgument(
                f"the inputs must be a mapping from names to arrays, not a {type(given).__name__}"
            )
        feeds = {name: x.content if type(x) is OrtValue else x for name, x in given.items()}
        for name, keys in self._engine.columns.items():
            if name in feeds:
                rows = feeds[name] if isinstance(feeds[name], list) else [feeds[name]]
                if not all(isinstance(row, Mapping) for row in rows):
                    raise errors.InvalidArgument(f"input {quoted(name)} must be a dict")
                feeds[name] = [[row.get(key, 0) for key in keys] for row in rows]
        return feeds

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """`run`, with each result in an `OrtValue`."""
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on a new thread, which calls `callback(results, user_data, error_message)`."""

        def work() -> None:
            try:
                results, message = self.run(output_names, input_feed, run_options), ""
            except ferrule.FerruleError as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        """A binding with nothing bound yet."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run on what is bound."""
        iobinding.run(functools.partial(self.run, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs as they are declared, without the initializers."""
        return [item.copy() for item in self._engine.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default. The first run that gives one compiles the model again."""
        return [item.copy() for item in self._engine.overridable]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs as they are declared, with whatever more is known of their shapes."""
        return [item.copy() for item in self._engine.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, names, descriptions and key-value strings."""
        return self._engine.metadata

    def get_providers(self) -> list[str]:
        """The provider that runs the model, and then the CPU's, which ONNX Runtime always lists."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options that each of those was given."""
        name, settings = self._provider
        given = {name: {key: str(value) for key, value in settings.items()}}
        return given if name == CPU else given | {CPU: {}}

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._settings

    def disable_fallback(self) -> None:
        """Have `set_providers` raise an error where it would pass over a provider."""
        self._falls_back = False

    def enable_fallback(self) -> None:
        """Undo `disable_fallback`."""
        self._falls_back = True

    def end_profiling(self) -> str:
        """No profile is written, so its name is empty. `ferrule profile` makes one."""
        return ""


def _as_source(source: object) -> Path | bytes:
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source)
    if not isinstance(source, (str, os.PathLike)):
        raise errors.InvalidArgument(f"a model is a path or bytes, not a {type(source).__name__}")
    if not (path := Path(source).absolute()).is_file():
        raise errors.NoSuchFile(f"there is no file {str(source)!r}")
    if path.suffix == ".ort":
        raise errors.NotImplemented(
            f"{quoted(path.name)} is in ONNX Runtime's own format; give its .onnx file"
        )
    return path
