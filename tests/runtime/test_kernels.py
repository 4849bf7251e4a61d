"""Every kernel against its op's reference, under each instruction set."""

import functools

import numpy as np
import pytest

import ferrule
from ferrule.ir import evaluate
from samples import SAMPLES
from samples.sample import assert_close

HOST_SAMPLES = (
    "complex",
    "determinant",
    "format-numbers",
    "magnitude",
    "matrix-solvers",
    "parse-numbers",
    "where-complex",
)

FORMS = {
    "plain": ({}, 0),
    "fused": ({}, 2),
    "freed": ({"free": True}, 2),
    "scrambled": ({"scrambled": True}, 2),
}


@functools.cache
def expected(index):
    return list(evaluate(*SAMPLES[index].graph()).values())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("index", range(len(SAMPLES)), ids=map(str, SAMPLES))
@pytest.mark.usefixtures("isa")
def test_kernels_match_references(index, form):
    sample, (options, opt_level) = SAMPLES[index], FORMS[form]
    graph, feeds = sample.graph(**options)
    model = ferrule.compile(graph, opt_level=opt_level)
    assert_close(list(model.run(feeds).values()), expected(index), sample.atol)
    assert bool(model._program.host_kernels) == sample.name.startswith(HOST_SAMPLES)


@pytest.mark.parametrize(
    "sample", [s for s in SAMPLES if any(np.size(x) > 2000 for x in s.operands)], ids=str
)
def test_results_do_not_depend_on_the_number_of_threads(sample, monkeypatch):
    monkeypatch.setattr("ferrule._native.schedulable_cores", lambda: 64)
    graph, feeds = sample.graph()
    alone = ferrule.compile(graph, threads=1).run(feeds)
    for threads in (2, 7):
        np.testing.assert_equal(ferrule.compile(graph, threads=threads).run(feeds), alone)
