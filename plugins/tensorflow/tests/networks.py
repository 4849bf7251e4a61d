"""Keras models whose weights make a comparison mean something."""

import keras
import numpy as np

import ferrule
from ferrule import testing
from ferrule.runtime.model import program_of
from ferrule.targets.schedule import Segment


def enliven(model, inputs=None):
    """Draw the weights that start as zeros or ones, and fit the batch norms to `inputs`.

    With fresh statistics the activations shrink until every input gives the same output.
    """
    generator = np.random.default_rng(0)
    for weight in model.weights:
        if weight.name == "gamma" or "layer_scale" in weight.path:
            weight.assign(generator.uniform(0.5, 1.5, weight.shape))
        elif weight.name in ("beta", "bias"):
            weight.assign(generator.normal(0, 0.1, weight.shape))
    if inputs is not None:
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
            elif isinstance(layer, keras.layers.Dropout):
                layer.rate = 0.0
        model(inputs, training=True)
    return model


def assert_matches(model, *batches, rtol=1e-4, atol=1e-5):
    """Compile once, compare with eager Keras on each batch, and return the compiled model."""
    compiled = ferrule.compile(model)
    results = [compiled(batch) for batch in batches]
    for batch, result in zip(batches, results, strict=True):
        testing.assert_close(result, model(batch, training=False).numpy(), rtol, atol)
    first, second = (result.flat[: result.shape[-1]] for result in results[:2])
    assert np.abs(first - second).max() > 100 * atol, "the output hardly depends on the input"
    assert not [site.label for site in sites(compiled) if site.on_host]
    return compiled


def sites(model):
    """Every kernel call and other step of a compiled model."""
    for step in program_of(model).schedule.walk():
        yield from (call.site for call in step.calls) if isinstance(step, Segment) else [step.site]
