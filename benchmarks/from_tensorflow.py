"""Time Keras models in Ferrule beside `tf.function`, with and without XLA.

    python benchmarks/from_tensorflow.py

The weights are random. All three run in this process, taking turns, on one image.
"""

from __future__ import annotations

import functools
import statistics
import sys
import time
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

import ferrule
from accuracy import distance, in_float64, is_accurate, warn_if_peers_disagree
from engines import median_seconds

THREADS, ROUNDS, SECONDS_PER_TURN, SECONDS_TO_SETTLE = 2, 15, 0.3, 0.1


def network(name: str) -> keras.Model:
    """A Keras application with batch norms that are fitted, so that no activation vanishes."""
    net = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    for layer in net.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    net(images(4), training=True)
    return net


def images(count: int) -> tf.Tensor:
    """Seeded noise."""
    return tf.random.stateless_uniform([count, 224, 224, 3], [count, 0], maxval=255)


def contenders(name: str) -> list[Callable[[], object]]:
    """Each way of running a model. Each takes a tensor and gives an array."""
    net, image = network(name), images(1)
    infer = functools.partial(net, training=False)
    models = [
        ferrule.compile(net, threads=THREADS),
        tf.function(infer).get_concrete_function(image),
        tf.function(infer, jit_compile=True).get_concrete_function(image),
    ]

    def run(model: Callable[[tf.Tensor], tf.Tensor]) -> object:
        return model(image).numpy()

    graph = ferrule.import_model(net)
    exact = in_float64(graph, dict.fromkeys(graph.inputs, image.numpy()))
    ours, *others = errors = [distance([np.asarray(run(model))], exact) for model in models]
    warn_if_peers_disagree(name, others)
    if not is_accurate(ours, others):
        sys.exit(f"Ferrule is much further from float64 than TensorFlow on {name}: {errors}.")
    return [functools.partial(run, model) for model in models]


def main() -> None:
    """Print a Markdown table."""
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    keras.utils.set_random_seed(0)
    print("| Model | Ferrule, ms | `tf.function`, ms | With XLA, ms |")
    print("|---" * 4 + "|")
    for name in ("ResNet50", "MobileNetV2", "EfficientNetB0"):
        runs = contenders(name)
        samples: list[list[float]] = [[] for _ in runs]
        for _ in range(ROUNDS):
            for run, times in zip(runs, samples, strict=True):
                time.sleep(SECONDS_TO_SETTLE)
                times.append(1000 * median_seconds(run, SECONDS_PER_TURN))
        ours, plain, xla = map(statistics.median, samples)
        print(f"| {name} | {ours:.1f} | {plain:.1f} | {xla:.1f} |")


if __name__ == "__main__":
    main()
