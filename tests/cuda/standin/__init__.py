"""A stand-in for the NVIDIA driver, NVRTC, cuBLASLt and cuDNN, which runs kernels on the host.

It is for tests alone. It is written against NVIDIA's headers, and is stricter than a GPU: what
might fail or race there is a *violation* here, every time. See README.md in this folder.
"""

import contextlib
import ctypes
from collections import Counter

from cuda.standin.build import DRIVER, LIBRARIES, build, nvidia_includes

DEFAULTS = {
    "capability": 90,  # 9.0
    "devices": 2,
    "driver_version": 13000,
    "multiprocessors": 4,
    "memory_pools": True,
    "memory_limit": 16 << 30,  # on the live bytes of all devices together
    "fail_next_capture": False,
    "no_heuristics": False,  # cuBLASLt and cuDNN offer no algorithm
    "relu_drops_nan": False,  # in their epilogues
    "relu_clips_nan": False,  # to the largest float
    "relu_clips_infinity": False,
    "drops_negative_infinity": False,  # cuDNN gives 0 for what is below float16's range
    "fail_plans": False,  # cuDNN has an internal error for each engine
    "decline_launches": False,  # they, and a copy of rows, refuse what is valid
    "seed": 0,  # for the order of blocks, warps and lanes
}


class StandIn:
    """The loaded libraries, and the means to watch and to steer them."""

    def __init__(self, folder):
        self.folder = folder
        self.libraries = {name: ctypes.CDLL(str(folder / name)) for name in LIBRARIES}
        self._control = self.libraries[DRIVER]
        self._control.standin_counters.restype = ctypes.c_char_p
        self._control.standin_take_violations.restype = ctypes.c_char_p
        self._settings = {}
        self.set(**DEFAULTS)

    def set(self, **settings):
        """Changes some of `DEFAULTS`."""
        for name, value in settings.items():
            if name not in DEFAULTS:
                raise TypeError(f"the stand-in has no setting {name!r}")
            self._control.standin_set(name.encode(), ctypes.c_int64(value))
        self._settings |= settings

    @contextlib.contextmanager
    def changed(self, **settings):
        """Changes settings for the length of a `with`."""
        before = {name: self._settings[name] for name in settings}
        self.set(**settings)
        try:
            yield
        finally:
            self.set(**before)

    def counters(self):
        """Totals since the process began; README.md lists them."""
        lines = self._control.standin_counters().decode().splitlines()
        return Counter({name: int(value) for name, value in map(str.split, lines)})

    @contextlib.contextmanager
    def counting(self):
        """Gives a Counter that, after the `with`, holds the change in each counter."""
        before, change = self.counters(), Counter()
        yield change
        change.update(self.counters())
        change.subtract(before)

    def loading_code(self):
        """Python that loads the stand-in in another process, with the present settings."""
        paths = [str(self.folder / name) for name in LIBRARIES]
        return (
            "import ctypes\n"
            f"driver, *_ = map(ctypes.CDLL, {paths!r})\n"
            f"for name, value in {self._settings!r}.items():\n"
            "    driver.standin_set(name.encode(), ctypes.c_int64(value))\n"
        )

    def violations(self):
        """Finishes all work, takes the violations so far, and revives contexts that they killed."""
        return self._control.standin_take_violations().decode().splitlines()


_loaded = []


def load(folder, includes=None):
    """Builds the stand-in under `folder` unless it is there, and loads it, once for the process.

    From then on, whoever opens one of NVIDIA's libraries by name gets the stand-in's.
    """
    if not _loaded:
        _loaded.append(StandIn(build(folder, includes or nvidia_includes())))
    return _loaded[0]
