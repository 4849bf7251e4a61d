"""Saving and loading with only the calls that Python has on Windows."""

import subprocess
import sys

SCRIPT = """
import os, sys
import numpy as np

for name in ("fork", "register_at_fork", "pread", "preadv", "fchmod", "O_TMPFILE"):
    delattr(os, name)

import ferrule
from format.models import linear

graph, weights = linear(300, 700)
for _ in range(2):
    ferrule.compile(graph).save(sys.argv[1])
x = np.eye(300, dtype=np.float32)
assert np.array_equal(ferrule.load(sys.argv[1], threads=2)(x), weights)
"""


def test_a_model_is_saved_over_another_and_loaded(tmp_path):
    prelude = f"import sys; sys.path[:] = {sys.path!r}; import logging, random, threading\n"
    subprocess.run([sys.executable, "-c", prelude + SCRIPT, tmp_path / "m.ferrule"], check=True)
