import numpy as np
import pytest
from onnx import parser

import ferrule
from ferrule.testing import check, noise


def capsules(attributes):
    return parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.acme": 1]>
        capsules (float[batch, 5, 7] x) => (float[batch, 5, 7] y) {{
            active = Relu(x)
            y = com.acme.Squash<{attributes}>(active)
        }}
    """)


@pytest.mark.parametrize("axis", [1, -1])
def test_squash_among_built_in_operators(axis):
    def by_definition(inputs):
        x = np.maximum(inputs["x"], 0)
        length = np.linalg.norm(x, axis=axis, keepdims=True)
        direction = np.divide(x, length, out=np.zeros_like(x), where=length > 0)
        return [length**2 / (1 + length**2) * direction]

    others = [{"x": noise(0, 5, 7)}, {"x": np.zeros((1, 5, 7), np.float32)}]
    check(capsules(f"axis={axis}"), {"x": noise(3, 5, 7)}, others=others, expected=by_definition)


def test_an_attribute_that_it_does_not_know_is_refused():
    with pytest.raises(ferrule.UnsupportedError, match="does not read the attribute 'epsilon'"):
        ferrule.compile(capsules("epsilon=0.1"))
