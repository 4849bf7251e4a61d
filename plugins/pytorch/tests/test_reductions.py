import math

import pytest
import torch

import ferrule
from harness import Function, check, noise

NAN, INF = math.nan, math.inf
SPECIAL = torch.tensor(
    [[1, NAN, 3, NAN, 0], [2, 2, -1, -1, 2], [-INF, -INF, 0, INF, INF], [-INF] * 5]
)


def everyday(x):
    return [
        (x.sum(), x.sum([]), x.sum((-1, 0), keepdim=True), x.sum(0, dtype=torch.float64)),
        (x.prod(), x.prod(-1, keepdim=True), x.nansum(0), torch.count_nonzero(x, -1)),
        (x.any(), x.all(0), x.any((), keepdim=True), x.all((0, -1), keepdim=True)),
    ]


def extremes(x):
    return [
        (x.max(), x.min(), x.amax(), x.amin(-1, keepdim=True), *x.aminmax(dim=0)),
        (*x.max(-1), *x.min(0, keepdim=True), x.argmax(), x.argmin(keepdim=True), x.argmin(-1)),
    ]


def moments(x):
    return [
        (x.mean(), x.mean(-1, keepdim=True), x.mean(0, dtype=torch.float64), x.logsumexp(-1)),
        (x.var(), x.std(0, unbiased=False), x.var(-1, correction=0.5, keepdim=True)),
        (torch.var_mean(x, 0, correction=0), torch.std_mean(x, -1, keepdim=True)),
    ]


def scans(x):
    return x.cumsum(-1), x.cumprod(0), *x.cummax(-1), *x.cummin(-1), *x.cummin(0)


def test_reductions_hold_at_any_size():
    others = [(noise(2, 1, 7),), (noise(4, 3, 2),)]
    check(
        lambda x: [everyday(x), extremes(x), moments(x), scans(x), x.logcumsumexp(-1)],
        noise(3, 4, 5),
        free=True,
        others=others,
    )


def test_nan_infinity_and_ties():
    check(lambda x: [everyday(x), extremes(x), scans(x), x.logsumexp(1)], SPECIAL)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32])
def test_integers_and_booleans_promote(dtype):
    check(
        lambda x: [everyday(x), scans(x), *x.max(1), x.logsumexp(0), x.sum(1, dtype=torch.bool)],
        noise(3, 4, dtype=torch.int32).to(dtype),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_accumulate_widely(dtype):
    check(
        lambda x: [x.mean(), x.var(1), x.std(), x.logsumexp(1), x.sum(1), x.norm(dim=1)],
        (noise(2, 3000) + 10).to(dtype),
        rtol=torch.finfo(dtype).eps,
    )


def test_a_scalar_takes_dim_zero():
    check(
        lambda x: [x.sum(0), x.mean(-1), x.any(0), x.var(0, correction=0), extremes(x), scans(x)],
        torch.tensor(-2.5),
    )


def test_empty_tensors():
    check(lambda x: [everyday(x), x.mean(0), x.amax(1), x.logsumexp(0), scans(x)], noise(0, 3))


def norms(x):
    orders = (0, 1, 2, 3.5, -1.5, INF, -INF)
    return [
        [torch.linalg.vector_norm(x, order, (0, -1), keepdim=order > 1) for order in orders],
        torch.linalg.vector_norm(x, dtype=torch.float64),
        torch.ops.aten.norm(x, None, [1]),
        torch.renorm(x, 3, -1, 2.5),
        torch.dist(x, x.amax(0), 1),
    ]


def test_vector_norms():
    sparse = noise(3, 4, 5).relu()
    check(norms, noise(3, 4, 5), free=True, others=[(sparse,), (noise(1, 2, 7),)])


def test_distances_between_rows():
    def distances(a, b):
        orders = (0, 0.5, 1, 2, INF)
        return [(torch.cdist(a, b, order), torch.pdist(b, order)) for order in orders]

    check(distances, noise(2, 3, 4), noise(5, 4))


def test_pdist_of_any_number_of_rows():
    check(torch.pdist, noise(5, 3), free=True, others=[(noise(3, 4),), (noise(9, 2),)])


def test_an_empty_axis_has_no_extreme():
    batch = torch.export.Dim("batch", min=0)
    program = torch.export.export(
        Function(lambda x: x.amax(0)), (noise(3, 2),), dynamic_shapes=(({0: batch},),)
    )
    with pytest.raises(ferrule.InputError, match="has no max"):
        ferrule.compile(program)(noise(0, 2))


def test_hashes_are_exact():
    def hashes(x, n):
        return torch.hash_tensor(x), torch.hash_tensor(n, 1, keepdim=True)

    check(hashes, noise(3, 5), noise(2, 7, dtype=torch.int32), rtol=0, atol=0)


def test_histograms():
    def histograms(points, weights, edges):
        return [
            torch.histogram(points, 7),
            torch.histogram(points, 4, range=(-1, 1), density=True),
            torch.histogram(points, edges),
            torch.histogram(weights * 0 + 3, 3, weight=weights),
            torch.histogramdd(points, [3, 2], weight=weights, density=True),
            torch.histogramdd(points, [2, 4], range=[-1, 1, 0, 2]),
            torch.histogramdd(points, [edges, edges * 2]),
        ]

    on_edges = (noise(40, 2) * 2).round() / 2
    check(histograms, on_edges, noise(40).abs(), torch.tensor([-1, -0.5, 0.25, 1]))


def test_segments():
    def segments(x, lengths, offsets):
        return [
            torch.segment_reduce(x, reduction, axis=1, initial=initial, **cuts)
            for reduction in ("sum", "mean", "prod", "min", "max")
            for initial, cuts in ((None, {"lengths": lengths}), (0.5, {"offsets": offsets}))
        ]

    lengths, offsets = [[2, 0, 3], [0, 4, 1]], [[1, 1, 4], [0, 2, 5]]
    check(segments, noise(2, 5, 3), torch.tensor(lengths), torch.tensor(offsets))
