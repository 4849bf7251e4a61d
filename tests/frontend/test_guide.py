"""The code in the guide to writing a frontend."""

import re
import types
from pathlib import Path

import numpy as np

import ferrule
from frontend.toy import Toy, model, node, offering

GUIDE = Path(__file__).parents[2] / "docs" / "writing-a-frontend.md"


def example(index):
    module = types.ModuleType("example")
    exec(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[index], vars(module))
    return module


def test_adding_an_operator(install):
    install(onnx=offering(Toy("onnx")), acme=example(0))
    squash = ferrule.compile(model(node("com.acme::Squash", "x", "y", limit=3.0)))
    np.testing.assert_allclose(squash([1.0, -9.0]), 3 * np.tanh([1 / 3, -3]), 1e-6)


def test_a_new_format(install):
    install(chain=example(1))
    assert ferrule.compile(["relu", "double"])([-1, 2]).tolist() == [0, 4]
