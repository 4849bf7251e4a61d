"""Trees, lookups among keys, and weighted sums of slices."""

import numpy as np

from ferrule import ops
from ferrule.ops.vision.blending import Taps, blend
from samples.sample import SPECIALS, Fixed, Sample, noise, small, spoiled


def _forest(trees, branches, width, dtype):
    """Branches that lead anywhere later, so that walks differ in length and trees share nodes."""
    generator, leaves = np.random.default_rng([trees, branches]), 11
    later = generator.integers(np.arange(branches)[:, None] + 1, branches + leaves, (branches, 2))
    return ops.Forest(
        generator.integers(-1, branches, trees, np.int32),
        generator.integers(0, 5 - width, trees, np.int32),
        generator.integers(0, 5, branches, np.int32),
        generator.choice(SPECIALS, branches).astype(dtype),
        generator.random(branches) < 0.5,
        np.where(later < branches, later, branches - later - 1).astype(np.int32),
        noise(leaves, width, dtype=dtype),
    )


def samples():
    for rows, trees, branches, width, dtype in [
        (13, 11, 40, 2, "float32"),
        (603, 8, 90, 1, "float32"),
        (1, 17, 90, 4, "float32"),
        (21, 3, 40, 1, "float64"),
        (9, 2, 0, 3, "float32"),
        (0, 2, 5, 1, "float32"),
    ]:
        forest = _forest(trees, branches, width, dtype)
        x = np.random.default_rng(rows).choice(SPECIALS, (rows, 5)).astype(dtype)
        name = f"trees-{rows}-{trees}-{branches}-{dtype}"
        yield Sample(name, lambda x, forest=forest: ops.trees(x, forest, 4), x)
    for name, keys, x in [
        ("int64", small(300, low=-200, high=200) << 40, small(9, 7, low=-250, high=250) << 40),
        ("float32", np.float32([1, np.nan, -0.0, 1]), spoiled(small(9, dtype="f4"), -np.nan, 0)),
        ("string", np.array(["é", "z", ""], object), noise(3, 4, dtype="object")),
        ("nothing", small(0), small(5)),
    ]:
        yield Sample(f"lookup-{name}", lambda x, keys=keys: ops.lookup(ops.constant(keys), x), x)
    for name, x, axis, counts in [
        ("one-axis", spoiled(noise(3, 5, 9), np.nan), 1, [3]),
        ("two-axes", noise(5, 6, 2), 0, [2, 9]),
        ("float16", noise(2, 5, dtype="float16"), 1, [2]),
    ]:
        taps = [(small(n, 4, 3, low=-1, high=5), noise(n, 1, 3)) for n in counts]
        yield Sample(
            f"blend-{name}",
            lambda x, *taps, axis=axis: blend(x, list(map(Taps, taps[::2], taps[1::2])), axis),
            x,
            *(Fixed(part) for pair in taps for part in pair),
        )
