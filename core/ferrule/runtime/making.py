"""`compile` and `load`.

Importing the compiler takes longer than compiling a small model. So each stage is imported only if
it is needed, and the later ones while other threads read the weights.
"""
# ruff: noqa: PLC0415

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ferrule.format
from ferrule.errors import DeviceError
from ferrule.format.slabs import prefaulting
from ferrule.parallel import allowing_threads
from ferrule.progress import NOTICEABLE, shown
from ferrule.runtime.collection import collecting_seldom
from ferrule.runtime.options import Options
from ferrule.targets.threads import threads_for

if TYPE_CHECKING:
    from ferrule.frontend.plugin import Shapes
    from ferrule.frontend.state import StateOption
    from ferrule.ir import Graph
    from ferrule.runtime.model import Model

_PASSES, _LOWERING = "ferrule.passes", "ferrule.runtime.model"


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    target: str = "cpu",
    threads: int | None = None,
    precision: str | None = None,
    seed: int | None = None,
) -> Model:
    """Make a model for this machine from what `Model.save` wrote. The options are `compile`'s.

    The model does not refer to the file or the bytes afterwards.

    Raises:
        ModelError: The file is unreadable, truncated, corrupted or invalid, or changes meanwhile.
        UnsupportedError: It needs a later release of Ferrule.
    """
    options = Options(target, threads, precision=precision, seed=seed)
    with _making(options, _LOWERING), ferrule.format.opened(source) as saved:
        return _model(saved.graph, dataclasses.replace(options, opt_level=saved.opt_level))


def compile(  # noqa: A001
    source: object,
    *,
    frontend: str | None = None,
    example: Sequence[object] | Mapping[str, object] | None = None,
    shapes: Shapes | None = None,
    trust: bool = False,
    outputs: Sequence[str] | None = None,
    frontend_options: Mapping[str, str] | None = None,
    state: StateOption = None,
    target: str = "cpu",
    threads: int | None = None,
    opt_level: int = 2,
    precision: str | None = None,
    seed: int | None = None,
) -> Model:
    """Compile a model to run at every input size that it allows.

    Args:
        source: A path, bytes, a framework's own object, or a `Graph`, which is left unchanged.
            A .ferrule file may be narrowed by `shapes` and `outputs`, and optimised further.
        frontend: As for `import_model`.
        example: As for `import_model`.
        shapes: As for `import_model`.
        trust: As for `import_model`.
        outputs: As for `import_model`.
        frontend_options: As for `import_model`.
        state: As for `import_model`.
        target: Where the model runs: "cpu", "cuda" or "cuda:N".
        threads: The most that one run may use. By default, the cores that the process's affinity
            and cgroup quota allow.
        opt_level: 0 for no rewrites and no fusion, 1 for folding and clean-up, 2 for everything.
        precision: By default the model's own types, exactly. "bfloat16" lets products,
            convolutions and attention round their operands to that, and so the tensors between
            them. A GPU also takes "tf32" and "float16".
        seed: Makes random ops repeat: models with one seed give the same series of results.
    """
    options = Options(target, threads, opt_level, precision, seed)
    is_as_saved = frontend is None and outputs is None and not shapes and not frontend_options
    if is_as_saved and state is None and ferrule.format.is_saved(source):
        with _making(options, _LOWERING), ferrule.format.opened(source) as saved:
            if saved.opt_level >= options.opt_level:
                return _model(saved.graph, options)
        del saved  # with its weights, which are read again
    try:
        with (
            _making(options, _PASSES, _LOWERING),
            shown("Reading the model", delay=NOTICEABLE) as progress,
        ):
            # Importing a framework may leave this frame in a cycle, so it must not hold the graph.
            read = functools.partial(
                _imported,
                source,
                options,
                frontend=frontend,
                example=example,
                shapes=shapes,
                trust=trust,
                outputs=outputs,
                frontend_options=frontend_options,
                state=state,
            )
            return _model(_optimized(read(), options, progress), options)
    except MemoryError:
        raise DeviceError("there is not enough memory to compile the model") from None


@contextlib.contextmanager
def _making(options: Options, *later_stages: str) -> Iterator[None]:
    imports = [functools.partial(importlib.import_module, name) for name in later_stages]
    with collecting_seldom(), allowing_threads(threads_for(options.threads), meanwhile=imports):
        yield


def _imported(source: object, options: Options, **how: Any) -> Graph:
    has_spare_core = threads_for(options.threads) > 1
    with prefaulting(_size_of_file(source) if has_spare_core else 0):
        from ferrule.frontend.importing import import_model

        return import_model(source, **how)


def _size_of_file(source: object) -> int:
    with contextlib.suppress(OSError, ValueError):  # which the frontend reports
        if isinstance(source, (str, os.PathLike)):
            return Path(os.fsdecode(source)).stat().st_size
    return 0


def _optimized(graph: Graph, options: Options, progress: Callable[[str], None]) -> Graph:
    from ferrule.frontend import discovery
    from ferrule.passes import optimize

    progress("Compiling")
    optimize(graph, options.opt_level, added=discovery.installed_plugins().rewrites)
    return graph


def _model(graph: Graph, options: Options) -> Model:
    from ferrule.runtime.model import Model

    return Model(graph, options)
