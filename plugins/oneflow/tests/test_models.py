"""flowvision's models: live, and from saved folders in an interpreter that cannot import OneFlow.

FERRULE_PLAIN_PYTHON may name an interpreter that has Ferrule and this plugin but no OneFlow.
"""

import os
import subprocess
import sys

import numpy as np
import pytest

import ferrule
from ferrule.testing import noise

pytestmark = pytest.mark.pretrained

CONVOLUTIONAL = """resnet50 alexnet vgg16 mobilenet_v2 shufflenet_v2_x0_5 squeezenet1_0 ghostnet
    efficientnet_b0 densenet121""".split()  # noqa: SIM905
TRANSFORMERS = ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"]

RUN_SAVED = """
import sys
sys.modules["oneflow"] = sys.modules["google"] = None
import ferrule, numpy
folder, images, logits = sys.argv[1:]
numpy.save(logits, ferrule.compile(folder)(numpy.load(images)))
"""


def calibrated(name, side):
    """Fresh batch norms let activations die out, so they get the statistics of real ones."""
    import flowvision  # noqa: PLC0415
    import oneflow as flow  # noqa: PLC0415

    flow.manual_seed(0)
    net = getattr(flowvision.models, name)().eval()
    for seed, (key, tensor) in enumerate(net.named_parameters()):
        if tensor.ndim == 1:
            values = 0.1 * noise(*tensor.shape, seed=seed) + key.endswith("weight")
            tensor.data = flow.tensor(values)
        elif name in ("alexnet", "vgg16"):  # no norms: keep the variance from layer to layer
            scale = np.float32((2 * len(tensor) / tensor.numel()) ** 0.5)
            tensor.data = flow.tensor(noise(*tensor.shape, seed=seed) * scale)
    norms = [module for module in net.modules() if isinstance(module, flow.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        with flow.no_grad():
            net(flow.tensor(noise(8, 3, side, side, seed=1)))
    return net.eval()


def eager(net, images):
    import oneflow as flow  # noqa: PLC0415

    with flow.no_grad():
        return net(flow.tensor(images)).numpy()


def assert_matches(label, actual, expected):
    """The error is a share of the largest logit, which `pytest -s` shows."""
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"{label}: {error:.1e}")
    assert actual.shape == expected.shape
    assert error < 1e-4


@pytest.mark.filterwarnings("ignore:::oneflow", "ignore:::flowvision")
@pytest.mark.parametrize("name", CONVOLUTIONAL + TRANSFORMERS)
def test_model(name, tmp_path):
    import oneflow as flow  # noqa: PLC0415

    from cases import Graph  # noqa: PLC0415

    side = 224 if name in TRANSFORMERS else 64
    net, images = calibrated(name, side), noise(2, 3, side, side)
    expected = eager(net, images)
    assert np.abs(expected[0] - expected[1]).max() > 0.01 * np.abs(expected).max()
    assert_matches(f"{name}, live", ferrule.compile(net, example=(images,))(images), expected)

    other = noise(3, 3, side, side) if name in TRANSFORMERS else noise(1, 3, 75, 97)
    shape = (None, 3, side, side) if name in TRANSFORMERS else (None, 3, None, None)
    free = ferrule.compile(net, example=(images,), shapes={"*": shape})
    assert_matches(f"{name}, free sizes", free(other), eager(net, other))

    graph, files = Graph(net), [tmp_path / x for x in ("saved", "images.npy", "logits.npy")]
    graph._compile(flow.tensor(images))
    flow.save(graph, files[0])
    np.save(files[1], images)
    python = os.environ.get("FERRULE_PLAIN_PYTHON", sys.executable)
    subprocess.run([python, "-c", RUN_SAVED, *files], check=True)
    assert_matches(f"{name}, saved", np.load(files[2]), expected)
    if name == "resnet50":
        large = noise(1, 3, 480, 640)
        resized = ferrule.compile(files[0], shapes={"input": ("batch", 3, 480, 640)})
        assert_matches(f"{name}, saved, at 640x480", resized(large), eager(net, large))
