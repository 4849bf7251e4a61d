import pytest

from ferrule import ModelError, ops
from ferrule.ir import FLOAT64, Symbol, TensorType, dims, verify
from ferrule.ir.nodes import Check


def find(graph, mnemonic):
    return next(node for node in graph.body.walk() if node.op.mnemonic == mnemonic)


def wrong_type(graph):
    find(graph, "reduce").output.type = TensorType(FLOAT64, (1,))


def use_before_definition(graph):
    node = find(graph, "reduce")
    node.inputs = (find(graph, "slice").output,)


def value_escapes_its_region(graph):
    graph.body.results = (find(graph, "negative").output, graph.body.results[1])


def symbol_escapes_its_region(graph):
    inner = find(graph, "negative").output.shape
    graph.body.results = (graph.body.results[0], ops.from_dims(inner))


def producer_removed(graph):
    find(graph, "reduce").remove()


def binder_removed(graph):
    find(graph, "read_dims").remove()


def symbol_bound_twice(graph):
    find(graph, "slice").binds = (Symbol("n"),)


def stray_check(graph):
    condition = dims.less(Symbol("stray"), 3)
    graph.body.checks[condition] = Check(condition, "", (), ())


def user_forgotten(graph):
    del graph.inputs["x"].users[find(graph, "reduce")]


def removed_user_remembered(graph):
    node = find(graph, "negative")
    node.block.results = node.inputs
    node.remove()
    graph.inputs["x"].users[node] = 1


def result_disowned(graph):
    find(graph, "slice").output.producer = None


def output_unnamed(graph):
    graph.output_names.pop()


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (wrong_type, r"reduce> from Loop node 'grow' \(model.py:3\) has types"),
        (use_before_definition, "out of scope"),
        (value_escapes_its_region, "out of scope"),
        (symbol_escapes_its_region, "unbound symbol"),
        (producer_removed, "out of scope"),
        (binder_removed, "unbound symbol"),
        (symbol_bound_twice, "already bound"),
        (stray_check, "unbound symbol"),
        (user_forgotten, "not among the users"),
        (removed_user_remembered, "removed user"),
        (result_disowned, "disowns"),
        (output_unnamed, "unnamed outputs"),
    ],
)
def test_a_planted_fault_is_found(nested, plant, message):
    verify(nested)
    plant(nested)
    with pytest.raises(ModelError, match=message):
        verify(nested)


def test_verifying_changes_nothing(nested):
    before = str(nested)
    verify(nested)
    assert str(nested) == before
