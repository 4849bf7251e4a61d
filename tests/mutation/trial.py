"""Trying one changed file. It must be refused with a `FerruleError`, or give a model that runs."""

import contextlib
import math
import resource
import signal
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

import ferrule
from ferrule.ir import STRING, Builder, TensorType, dims
from ferrule.ops.control.flow import While

MAX_MEMORY = 2**28
"""What compiling a file of a few kilobytes may add to the peak of resident memory."""

MAX_WORK = 2**21
"""A valid model may ask for any amount of work. One with more elements than this is not run."""

LOOP_SECONDS = 0.05
"""A valid loop need not end. It is interrupted after this much CPU time, and must then stop."""

FREE_SIZE = 3
STEPS = 3


@dataclass
class Case:
    """A changed file, as a function that makes its model, and the inputs of the original."""

    name: str
    build: Callable[[], ferrule.Model]
    feeds: Mapping[str, object]
    must_be_refused: bool = False


def write_anew(path, data):
    """Some file systems wait for the disk when a file is overwritten."""
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return path


class LoopInterruptedError(Exception):
    pass


def outcome(case):
    """A word for how far a case gets. Any exception is a fault."""
    peak = _peak_memory()
    try:
        model = case.build()
    except (ferrule.ModelError, ferrule.UnsupportedError, ferrule.InputError) as error:
        # Not a `DeviceError`, which means that it has asked for all the memory.
        if _hides_a_crash(error):
            raise error.__cause__ from None
        model = None
    assert _peak_memory() - peak < MAX_MEMORY, "it takes a lot of memory"
    if model is None:
        return "refused"
    assert not case.must_be_refused, "the damage goes unnoticed"
    sizes = _sizes(model, case.feeds)
    if _work(model._graph, sizes) > MAX_WORK:
        return "compiled"
    return _run(model, {port.name: _feed(port, case.feeds, sizes) for port in model.inputs})


def _hides_a_crash(error):
    """Any exception is put into words. But a plugin's reader, or lowering, should have none."""
    cause = error.__cause__
    if cause is None or isinstance(cause, ferrule.FerruleError):
        return False
    frames = traceback.walk_tb(cause.__traceback__)
    modules = (frame.f_globals["__name__"] for frame, _ in frames)
    is_lowering = any(name.startswith("ferrule.targets") for name in modules)
    return is_lowering or str(error).startswith("cannot read")


def _run(model, feeds):
    loops = any(isinstance(node.op, While) for node in model._graph.body.walk())
    try:
        with _interruption() if loops else contextlib.nullcontext():
            session = model.session()
            for _ in range(STEPS if model.state else 1):
                results = session.run(feeds)
    except LoopInterruptedError:
        return "interrupted"
    except (ferrule.InputError, ferrule.DeviceError, ferrule.UnsupportedError):
        return "run refused"  # a `ModelError` here means that a bad program was compiled
    for port in model.outputs:
        if not port.containers:
            result = results[port.name]
            pairs = zip(port.shape, result.shape, strict=True)
            assert result.dtype == port.dtype
            assert all(size == found for size, found in pairs if isinstance(size, int))
    return "ran"


@contextlib.contextmanager
def _interruption():
    def interrupt(*_):
        raise LoopInterruptedError

    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, LOOP_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _sizes(model, feeds):
    """A value for each free size of the inputs, by name."""
    return {
        size: found
        for port in model.inputs
        for size, found in zip(port.shape, getattr(feeds.get(port.name), "shape", ()), strict=False)
        if isinstance(size, str)
    }


def _work(graph, sizes):
    values, amounts = [*graph.body.parameters], []
    with Builder():  # a cost may call a shape function
        for node in graph.body.walk():
            values += node.outputs
            types = [value.type for value in node.inputs]
            amounts += [node.op.cost(*types), node.op.workspace(*types)]
    amounts += [value.size for value in values if isinstance(value.type, TensorType)]
    known = {symbol: sizes.get(symbol.name, FREE_SIZE) for symbol in dims.symbols_in(amounts)}
    return sum(abs(dims.substitute(amount, known)) for amount in amounts)


def _feed(port, feeds, sizes):
    """The original's input if it still fits, and otherwise one that does."""
    original = feeds.get(port.name)
    if port.containers:
        return original if original is not None or port.containers[0] == "optional" else []
    shape = [size if isinstance(size, int) else sizes.get(size, FREE_SIZE) for size in port.shape]
    if isinstance(original, np.ndarray) and (original.dtype, *original.shape) == (
        port.dtype,
        *shape,
    ):
        return original
    numbers = (np.arange(math.prod(shape)) % 3).reshape(shape)
    return (numbers.astype(str) if port.dtype == STRING else numbers).astype(port.dtype)
