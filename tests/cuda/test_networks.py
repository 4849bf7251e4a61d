"""Whole models, against the NumPy references."""

import numpy as np
import pytest

import ferrule
from cuda.networks import NETWORKS
from ferrule.ir import evaluate
from ferrule.runtime.model import program_of
from ferrule.runtime.session import watched_step

pytestmark = pytest.mark.usefixtures("gpu")

# Of the largest element. TF32 and float16 both keep 11 bits of each operand, and bfloat16 keeps 8.
ERRORS = {None: 1e-5, "tf32": 5e-3, "float16": 5e-3, "bfloat16": 4e-2}


@pytest.mark.parametrize(
    ("opt_level", "precision"), [(0, None), (0, "float16"), *((2, name) for name in ERRORS)]
)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_runs_at_two_sizes_and_again_from_its_graph(name, opt_level, precision):
    graph, sizes = NETWORKS[name]()
    model = ferrule.compile(graph, target="cuda", opt_level=opt_level, precision=precision)
    for feeds in sizes:
        for step in range(3):  # launched, captured and replayed, each time on other data
            rolled = {key: np.roll(value, step, -1) for key, value in feeds.items()}
            results = model.run(rolled)
            for output, expected in evaluate(graph, rolled).items():
                assert expected.std() > 0.1
                tolerance = ERRORS[precision] * np.abs(expected).max()
                np.testing.assert_allclose(results[output], expected, 0, tolerance, strict=True)


@pytest.mark.parametrize("precision", ERRORS)
def test_the_libraries_compute_in_the_precision_that_is_asked_for(standin, precision):
    graph, (feeds, _) = NETWORKS["resnet"]()
    model = ferrule.compile(graph, target="cuda", precision=precision)
    model.run(feeds)  # planning tries some algorithms
    with standin.counting() as change:
        watched_step(model.session(), feeds, [])
    assert change["convolutions"] == change[f"convolutions_{precision or 'float32'}"] == 11
    assert change["matmuls"] == change[f"matmuls_{precision or 'float32'}"] == 1


@pytest.mark.parametrize("precision", ERRORS)
def test_a_transformer_layer_is_eight_kernels(precision):
    graph, (feeds, _) = NETWORKS["bert"]()
    model, timings = ferrule.compile(graph, target="cuda", precision=precision), []
    watched_step(model.session(), feeds, timings)
    labels = " ".join(program_of(model).sites[site].label for site, *_ in timings)
    layer = "matmul attention matmul layer_norm matmul elementwise matmul layer_norm"
    assert f"{layer} {layer}" in labels
    assert all(seconds >= 0 for _, seconds, _ in timings)
