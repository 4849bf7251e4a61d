"""The saved folders, and what OneFlow gave for their inputs."""

import base64
import json
from pathlib import Path

import numpy as np

SAVED = Path(__file__).parent / "saved"


def encoded(array):
    little = array.astype(array.dtype.newbyteorder("<"))
    return [little.dtype.str, array.shape, base64.b64encode(little.tobytes()).decode()]


def decoded(dtype, shape, data):
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)


def runs(name):
    """Pairs of inputs and outputs, both in order."""
    recorded = json.loads((SAVED / f"{name}.json").read_text())
    return [[[decoded(*item) for item in part] for part in run] for run in recorded]
