"""Run a .ferrule file over a Parquet data set with Ray Data. It needs `pip install "ray[data]"`.

    python examples/batch_on_ray.py MODEL.ferrule INPUT OUTPUT [--workers N] [--address HOST:PORT]

INPUT has a column for each of the model's inputs, and each row is one item of a batch. OUTPUT gets
a column for each of the model's outputs in their place, beside INPUT's other columns. The workers
need Ferrule's core and nothing else: the model reaches them through Ray's object store.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ferrule

Batch = dict[str, NDArray[Any]]

# ruff: noqa: PLC0415 (Ray reads its settings when it is imported)


class Predictor:
    """Loads the model once in each worker, and runs it on batches of any length."""

    def __init__(self, file: Any, threads: int) -> None:
        import ray

        # Ray gives a worker its CPUs only on paper, so Ferrule must be told how many are its own.
        self._model = ferrule.load(ray.get(file).data, threads=threads)

    def __call__(self, batch: Batch) -> Batch:
        """The batch with outputs in place of inputs."""
        rest = dict(batch)
        feeds = {port.name: _dense(rest.pop(port.name)) for port in self._model.inputs}
        return rest | self._model.run(feeds)


def _dense(column: NDArray[Any]) -> NDArray[Any]:
    """Ray hands over a column of lists as an array of arrays."""
    if column.dtype == object and len(column) and isinstance(column[0], np.ndarray):
        return np.stack([_dense(row) for row in column])
    return column


@contextlib.contextmanager
def private_cluster(cpus: int) -> Iterator[None]:
    """A cluster on this machine that talks to no other."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks the clouds' metadata services where it is, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        os.environ.update(
            HOME=home,
            PYTHONUSERBASE=site.getuserbase(),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this means loopback only
        )
        import ray

        with ray.init("local", num_cpus=cpus, include_dashboard=False):
            yield


def main() -> None:
    """Score the data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--address", help="a running cluster; by default a private one is started")
    arguments = parser.parse_args()
    file = np.fromfile(arguments.model, np.uint8)

    with contextlib.ExitStack() as stack:
        if arguments.address is None:  # with a CPU to spare for reading and writing
            stack.enter_context(private_cluster(arguments.workers * arguments.threads + 1))
        import ray

        if arguments.address is not None:
            ray.init(arguments.address)
        ray.data.read_parquet(arguments.input).map_batches(
            Predictor,
            fn_constructor_args=(ray.put(file), arguments.threads),
            compute=ray.data.ActorPoolStrategy(size=arguments.workers),
            num_cpus=arguments.threads,
            batch_size=arguments.batch_size,
        ).write_parquet(arguments.output)


if __name__ == "__main__":
    main()
