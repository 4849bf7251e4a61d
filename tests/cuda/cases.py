"""What the kernels are tested on: the op samples, and sizes on both sides of their own limits."""

import itertools
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.ir import Builder
from samples import SAMPLES
from samples.sample import Fixed, Sample, noise, small, spoiled, weights

_SAMPLES_PER_BATCH = 40


def _along_lines(x):
    axis = 1
    return [
        ops.reduce("sum", x, [axis]),
        ops.reduce("max", x, [axis]),
        ops.arg_reduce("min", x, axis),
        ops.cumulative("max", x, axis),
        ops.cumulative("sum", x * x, axis),
        ops.softmax(x, axis),
        *ops.top_k(x, 3, axis),
    ]


def _attention(zero_rows):
    return lambda *operands: ops.attention(*operands, scale=0.2, zero_rows=zero_rows)


def _limits():
    for shape in [(300, 8), (11, 9), (9, 256), (2, 257), (1, 8193), (2, 9, 33)]:
        yield Sample(f"lines-{shape}", _along_lines, spoiled(noise(*shape), np.nan, -np.inf))
    yield Sample("sum-of-many-int8", lambda x: ops.reduce("sum", x), noise(9000, dtype="int8"))
    yield Sample("all-of-many", lambda x: ops.reduce("min", x), np.ones(9000, bool))
    for size, k in [(65, 65), (300, 70), (1025, 1025)]:
        yield Sample(
            f"sort-{size}", lambda x, k=k: ops.top_k(x, k), small(2, size, dtype="float32")
        )
    yield Sample(
        "layer-norm-far-from-zero",
        lambda x: ops.layer_norm(x, weights(700), weights(700, seed=2), epsilon=1e-5),
        Fixed(noise(3, 700) + np.float32(4096)),
    )
    for dtype, combine in itertools.product(["int8", "int16", "float64"], ["multiply", "maximum"]):
        yield Sample(
            f"scatter-contended-{dtype}-{combine}",
            lambda *operands, combine=combine: ops.scatter_elements(*operands, 0, combine),
            small(7, dtype=dtype, low=1),
            small(300, low=-7, high=7),
            small(300, dtype=dtype, low=0, high=2) * 2 - 1,
        )
    masks = np.where(small(35, 70) > 0, noise(35, 70), -np.inf).astype(np.float32)
    masks[3], masks[4, :40], masks[5, 50], masks[6, 1] = -np.inf, -np.inf, np.nan, np.inf
    for zero_rows, (depth, width) in zip(
        ["none", "masked", "nan"], [(33, 65), (64, 64), (192, 192)], strict=True
    ):
        shapes = [(2, 35, depth), (1, 70, depth), (1, 70, width)]
        operands = [Fixed(noise(*shape, seed=seed)) for seed, shape in enumerate(shapes)]
        yield Sample(f"attention-in-tiles-{zero_rows}", _attention(zero_rows), *operands, masks)
    for dtype in ("int32", "float64", "float16", "bfloat16"):
        left, right = small(2, 65, 35, dtype=dtype), small(35, 70, dtype=dtype)
        yield Sample(f"matmul-in-tiles-{dtype}", ops.matmul, left, right)
        image, filters = small(1, 6, 9, 9, dtype=dtype), small(130, 3, 3, 2, dtype=dtype)
        yield Sample(
            f"conv-in-tiles-{dtype}",
            lambda x, w: ops.conv(x, w, groups=2, padding="same_upper"),
            image,
            Fixed(filters),
        )
    corners = np.abs(noise(1, 300, 4)) * np.float32(0.1) + np.tile(noise(1, 300, 2) * 9, 2)
    yield Sample(
        "suppress-more-than-a-block",
        lambda b, s: ops.suppress(
            b, s, 299, ops.constant(0.1, "float32"), ops.constant(-2, "float32")
        ),
        Fixed(corners),
        Fixed(noise(1, 1, 300)),
    )


@dataclass(frozen=True)
class Batch:
    """Samples in one graph, since each compilation has a cost of its own."""

    samples: tuple
    kind: str = "ops"

    def __str__(self):
        return f"{self.kind}:{self.samples[0]}..{self.samples[-1]}"

    def graph(self, **form):
        with Builder() as builder:
            feeds = {}
            for index, sample in enumerate(self.samples):
                feeds |= sample.add_to(builder, f"{index}.", **form)
        return builder.graph, feeds


# The samples at the limits use shared memory in every way, so compute-sanitizer picks them by name.
_KINDS = {"ops": list(SAMPLES), "limits": list(_limits())}
CASES = [*itertools.chain(*_KINDS.values())]
BATCHES = [
    Batch(tuple(samples[first : first + _SAMPLES_PER_BATCH]), kind)
    for kind, samples in _KINDS.items()
    for first in range(0, len(samples), _SAMPLES_PER_BATCH)
]

# With fixed sizes the kernels are built around literals. The other form makes each size and stride
# a parameter, and no stride the usual one.
FORMS = {"fixed": {}, "freed": {"free": True, "scrambled": True}}
