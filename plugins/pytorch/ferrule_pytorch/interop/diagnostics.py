"""Setting PyTorch's tracers up, and saying in a few lines where and why one failed."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
import traceback
import warnings
from collections.abc import Iterable, Iterator

import torch
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ferrule import FerruleError, ModelError, UnsupportedError
from ferrule.frontend import printable, silenced
from ferrule_pytorch.interop.framework import PYTORCH

_one_tracer = threading.RLock()


@contextlib.contextmanager
def tracer_settings() -> Iterator[None]:
    """One tracer at a time, since each patches PyTorch; silent; and open to sizes of 1.

    By default a tracer decides `size == 1` without leaving a guard. With these settings PyTorch's
    own code takes a path that suits every size, and the model's code leaves a guard.
    """
    with (
        _one_tracer,
        silenced(PYTORCH),
        shape_config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        torch.no_grad(),
        _without_collections(),
    ):
        yield


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """A trace keeps most of what it makes, which sets off searches of the whole heap in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def is_users(file: str) -> bool:
    """Whether a file belongs to the model, and is one that a message can point to."""
    return not PYTORCH.is_library(file) and not file.startswith("<string")


def users_line(frames: Iterable[traceback.FrameSummary]) -> str:
    """The innermost frame of the model's own, as `file:line`, or nothing."""
    own = [frame for frame in frames if is_users(frame.filename)]
    return f"{own[-1].filename}:{own[-1].lineno}" if own else ""


def running_line() -> str:
    """The innermost line of the model's own that is running, as `file:line`, or nothing."""
    frames = traceback.walk_stack(sys._getframe())
    places = ((frame.f_code.co_filename, line) for frame, line in frames)
    return next((f"{file}:{line}" for file, line in places if is_users(file)), "")


def warn(message: str) -> None:
    """Warn at the line that called Ferrule."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    depth = next((depth for depth, file in enumerate(files) if is_users(file)), 0)
    warnings.warn(message, stacklevel=depth + 2)


def tracing_failure(error: Exception, model: object = None) -> FerruleError:
    """A tracer's error, with the path of the module and the line that were running."""
    if isinstance(error, FerruleError):
        return error
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)
    ]
    lines = [f"PyTorch cannot trace the model: {cause(error)}"]
    if path := _module_path(error, model):
        lines.append(f"  in {path}")
    if frames:
        lines += [f"  at {users_line(frames)}", f"    {frames[-1].line}"]
    kind = UnsupportedError if isinstance(error, GuardOnDataDependentSymNode) else ModelError
    return kind("\n".join(lines))


def cause(error: BaseException) -> str:
    """What went wrong, in one line."""
    if isinstance(error, GuardOnDataDependentSymNode):
        return (
            "Python code depends on the values in a tensor, as range() or a loop over its rows "
            "does. Use torch.cond, torch.while_loop or torch.where, or state what holds with "
            "torch._check"
        )
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {printable(first_line)}"


def _module_path(error: Exception, model: object) -> str:
    modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
    paths = {id(module): f"{path} ({type(module).__name__})" for path, module in modules if path}
    running = (
        id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return ["", *filter(None, map(paths.get, running))][-1]
