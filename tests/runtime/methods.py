"""Running a graph by a chosen method, with proof that it was that method which ran."""

import functools

import numpy as np
import pytest

import ferrule
from ferrule import _native
from ferrule.runtime.model import program_of
from ferrule.targets.cpu import machine
from ferrule.tools.kernels import methods_of

_CAPS = {"f32_paired_avx2": "avx2", "f32_paired_avx512": "avx512", "f32_bf16x3": "amx"}
GUARDED = list(_CAPS)
PAIRED = GUARDED[:2]


def methods(model):
    """Those of its latest run, in order."""
    return list(methods_of(program_of(model)).values())


def allow(microkernel, monkeypatch):
    """Make a guarded microkernel the one to take, or skip the test. Any AVX2 can pair."""
    monkeypatch.setenv("FERRULE_ISA", _CAPS[microkernel])
    monkeypatch.setattr(machine, "loader", functools.partial(machine.loader, spare_adders=True))
    if machine.loader().microkernel("float32") != microkernel:
        pytest.skip(f"this CPU cannot run {microkernel}; `nox -s emulated` can")


def quick_and_plain(graph, feeds, method, threads=(2, 7)):
    """The first output by `method`, which is the same on any number of threads, and by plain sums.

    With no method, it is the plain microkernel that must run.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_native, "schedulable_cores", lambda: 16)
        models = [ferrule.compile(graph, threads=count) for count in (1, *threads)]
    quick, *others = (next(iter(model.run(feeds).values())) for model in models)
    for other in others:
        assert other.tobytes() == quick.tobytes()
    ran = set(methods(models[0]))
    assert method in ran if method else ran.isdisjoint([*GUARDED, "winograd"]), ran
    return quick, next(iter(ferrule.compile(graph, opt_level=1).run(feeds).values()))


def in_runs(x, model, bits):
    """Each 32 elements on a grid of their own, as the model's kernel rounds them."""
    runs = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)]).reshape(len(x), -1, 32)
    steps = np.maximum(np.abs(runs).max(-1, keepdims=True), 1e-30) * np.float32(1 / 127)
    if bits == 8 and methods(model)[0] in ("blocks_avx2", "blocks_avx512"):
        pairs = (runs * np.float32(1 / 126)).reshape(*runs.shape[:2], -1, 2).sum(-1)
        steps = np.maximum(steps, np.abs(pairs).max(-1, keepdims=True))
    return (np.rint(runs * (1 / steps)).astype(float) * steps).reshape(len(x), -1)[:, : x.shape[1]]
