"""Add files to the archive for whatever of the format it does not show yet.

    python tests/format/add_files.py

They are made from the table of samples. Commit them with the op or attribute that they are for.
"""

import math
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from ferrule.format import Saved, write
from ferrule.ir import STRING, evaluate
from ferrule.ir.dtypes import is_from_numpy
from format import archive, models
from samples import SAMPLES

MIN_NUMBERS, BEST_NUMBERS, MAX_BYTES = 4, 200, 100_000


@dataclass
class Candidate:
    name: str
    data: bytes
    arrays: dict
    words: set

    @property
    def awkwardness(self):
        """Too few numbers prove little, and too many take room."""
        return abs(math.log(sum(array.size for array in self.arrays.values()) / BEST_NUMBERS))


def file_of(graph):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "file"), Saved(graph, 0))
        return Path(folder, "file").read_bytes()


def candidates():
    """The samples that an .npz file can hold. Outputs that are sequences go unrecorded."""
    for sample in [*SAMPLES, *models.samples()]:
        graph, feeds = sample.graph(free=True)
        outputs = {k: v for k, v in evaluate(graph, feeds).items() if not isinstance(v, list)}
        outputs = {name: array for name, array in outputs.items() if is_from_numpy(array.dtype)}
        arrays = {
            k: v.astype(str) if v.dtype == STRING else v for k, v in (feeds | outputs).items()
        }
        data = file_of(graph)
        if (
            all(is_from_numpy(array.dtype) and array.size for array in arrays.values())
            and sum(array.size for array in outputs.values()) >= MIN_NUMBERS
            and len(data) + sum(array.nbytes for array in arrays.values()) <= MAX_BYTES
        ):
            name = re.sub(r"\W+", "-", sample.name.lower()).strip("-")
            yield Candidate(name, data, arrays, archive.words_in(data))


def with_state():
    graph, series = models.stateful()
    state, steps = {"total": graph.state[0].first, "past": np.zeros((0, 2), np.float32)}, []
    for feeds in series:
        results = evaluate(graph, feeds | state)
        state = {item.input: results.pop(item.output) for item in graph.state}
        steps.append(feeds | results)
    arrays = {name: np.stack([step[name] for step in steps]) for name in steps[0]}
    return Candidate("state", data := file_of(graph), arrays, archive.words_in(data))


def add(candidate):
    path = archive.PRESENT / f"{candidate.name}.ferrule"
    while path.exists():
        path = path.with_stem(f"{path.stem}-again")
    path.write_bytes(candidate.data)
    np.savez_compressed(path.with_suffix(".npz"), **candidate.arrays)
    print(f"added {path.name}")


def main():
    archive.PRESENT.mkdir(parents=True, exist_ok=True)
    if not (path := archive.PRESENT / "structured.ferrule").exists():
        path.write_bytes(file_of(models.structured()))
    shown, choices = archive.archived_words(), [*candidates(), with_state()]
    while useful := [candidate for candidate in choices if candidate.words - shown]:
        best = max(useful, key=lambda item: (len(item.words - shown), -item.awkwardness))
        add(best)
        shown |= best.words
    if missing := archive.all_words() - shown:
        sys.exit(f"No small sample in tests/samples has: {', '.join(sorted(missing))}")


if __name__ == "__main__":
    main()
