"""Folders that `flow.save(graph)` wrote. Nothing here needs OneFlow or protobuf."""

from __future__ import annotations

from pathlib import Path

from ferrule.frontend import ReadOptions, SourceModel, Trees, input_types
from ferrule.ir import Signature
from ferrule_oneflow.jobs import with_means
from ferrule_oneflow.ports import Place, nested_arguments, nested_results
from ferrule_oneflow.saved.folders import read_folder
from ferrule_oneflow.saved.sizes import resizable


def read_saved(folder: Path, options: ReadOptions) -> SourceModel:
    """The model in a folder."""
    job, input_places, output_places = read_folder(folder)
    job, trees = with_means(job), Trees()
    parameters, names = trees.named_parameters(_parameters(input_places))
    results, output_names = trees.named_results(
        nested_results(dict.fromkeys(output_places, Trees.VALUE))
    )
    graph, inputs = job.graph(names)
    if list(input_types(inputs, options.shapes, names).values()) != list(job.inputs.values()):
        graph, _ = resizable(job).graph(names)
    signature = Signature(parameters, results, "oneflow")
    return SourceModel(graph, inputs, output_names=output_names, signature=signature)


def _parameters(places: list[Place]) -> dict[str, object]:
    """A folder has the names of keyword arguments alone. The others are `input`, `input.1`."""
    positional, named = nested_arguments(dict.fromkeys(places, Trees.VALUE))
    stem = "input"
    while stem in named:
        stem += "_"
    return {f"{stem}.{i}" if i else stem: tree for i, tree in enumerate(positional)} | named
