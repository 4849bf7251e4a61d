"""Every op has a shape function and a reference, and they agree, whether sizes are known or not."""

import pytest

from ferrule.ir import Op, evaluate, verify
from ferrule.ir.op import registered_ops
from ferrule.targets.expansion import decomposition, expanded
from samples import SAMPLES
from samples.sample import assert_close

CORE_OPS = [op for op in registered_ops().values() if op.__module__.startswith("ferrule.")]


@pytest.fixture(scope="module")
def sampled():
    graphs = [sample.graph(free=True)[0] for sample in SAMPLES]
    return {type(node.op) for graph in graphs for node in graph.body.walk()}


@pytest.mark.parametrize("op", CORE_OPS, ids=lambda op: op.name)
def test_an_op_has_a_shape_function_a_reference_and_samples(op, sampled):
    assert op.infer is not Op.infer
    assert op.reference is not Op.reference
    assert op in sampled


@pytest.mark.parametrize("sample", SAMPLES, ids=str)
def test_shape_functions_and_decompositions_agree_with_references(sample):
    graph, feeds = sample.graph()
    expected = evaluate(graph, feeds)  # which holds each result against its inferred type
    freed, _ = sample.graph(free=True)
    fed_window = sample.name.startswith("conv-fed")  # decomposing it takes a window of fixed shape
    decomposed = expanded(graph if fed_window else freed, lambda _: decomposition, fold=False)
    for other in (freed, decomposed):
        verify(other)
        assert_close(list(evaluate(other, feeds).values()), list(expected.values()), sample.atol)
