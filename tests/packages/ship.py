"""Save a small model from one frontend, with inputs and its framework's own answer.

    python ship.py FRONTEND

This writes model.ferrule, in.npz and expected.npz. Where it can, it feeds another batch size than
the model was traced with.
"""

import sys
from pathlib import Path

import numpy as np

import ferrule

# ruff: noqa: PLC0415 (an environment has one framework)

GENERATOR = np.random.default_rng(0)
IMAGES = GENERATOR.standard_normal((3, 2, 9, 7), np.float32)
FILTERS = GENERATOR.standard_normal((5, 2, 3, 3), np.float32)


def from_onnx():
    import onnx.parser
    from onnx.reference import ReferenceEvaluator

    source = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        net (float[batch, 2, 9, 7] x) => (float[batch, 5, 7, 5] y) {
            features = Conv(x, filters)
            y = Softmax<axis = 1>(features)
        }
    """)
    source.graph.initializer.append(onnx.numpy_helper.from_array(FILTERS, "filters"))
    return ferrule.compile(source), [IMAGES], ReferenceEvaluator(source).run(None, {"x": IMAGES})


def from_pytorch():
    import torch

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Conv2d(2, 5, 3), torch.nn.Softmax(1)).eval()
    images = torch.from_numpy(IMAGES)
    model = ferrule.compile(net, example=(images[:2],), shapes={"*": ("batch", 2, 9, 7)})
    return model, [IMAGES], [net(images).detach().numpy()]


def from_tensorflow():
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec((None, 9, 7, 2))])
    def net(x):
        return tf.nn.softmax(tf.nn.conv2d(x, FILTERS.transpose(2, 3, 1, 0), 1, "SAME"))

    images = IMAGES.transpose(0, 2, 3, 1)
    return ferrule.compile(net), [images], [net(images).numpy()]


def from_oneflow():
    """A graph that OneFlow saved and ran: OneFlow itself installs only on Python 3.10."""
    sys.path.append(str(Path(__file__).parents[2] / "plugins/oneflow/tests"))
    import recordings

    return ferrule.compile(recordings.SAVED / "classifier"), *recordings.runs("classifier")[0]


def from_tflite():
    sys.path.append(str(Path(__file__).parents[2] / "plugins/tflite/tests"))
    from building import const, one_op

    file = one_op("FULLY_CONNECTED", [IMAGES[0, 0], const(IMAGES[1, 1])])
    return ferrule.compile(bytes(file)), [IMAGES[2, 0]], [IMAGES[2, 0] @ IMAGES[1, 1].T]


def main():
    model, inputs, expected = globals()[f"from_{sys.argv[1]}"]()
    model.save("model.ferrule")
    for file, ports, arrays in (
        ("in", model.inputs, inputs),
        ("expected", model.outputs, expected),
    ):
        np.savez(file, **{port.name: array for port, array in zip(ports, arrays, strict=True)})


if __name__ == "__main__":
    main()
