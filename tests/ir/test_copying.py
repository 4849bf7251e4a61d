import copy
import pickle

import numpy as np
import pytest

from ferrule import InputError, ModelError, ops
from ferrule.ir import FLOAT32, INT64, Symbol, TensorType, evaluate, verify
from ferrule.ir.copying import copy_graph


def pickled(graph):
    return pickle.loads(pickle.dumps(graph))


def run(graph, x, count):
    results = evaluate(graph, {"x": np.array(x, FLOAT32), "count": np.array(count, INT64)})
    return {name: array.tolist() for name, array in results.items()}


def origins(graph):
    return [node.origins for node in graph.body.walk()]


@pytest.mark.parametrize("duplicate", [copy_graph, pickled, copy.deepcopy])
def test_a_copy_stands_alone_and_means_the_same(nested, duplicate):
    twin = duplicate(nested)
    assert (twin.metadata, origins(twin)) == (nested.metadata, origins(nested))
    verify(nested)
    nested.body.discard()
    verify(twin)
    assert run(twin, [1, -2], 5) == {"head": [1, -2, 1, -2, 1], "twice": 4}
    assert run(twin, [-3], 1) == {"head": [-3], "twice": 2}
    with pytest.raises(InputError, match="9 is too long"):
        run(twin, [1] * 9, 1)
    with pytest.raises(InputError, match="cannot take 2 elements"):
        run(twin, [-3], 2)
    bound = set().union(*(block.local_symbols() for block in twin.body.blocks()))
    assert bound.isdisjoint(twin.new_symbol() for _ in bound)


def test_a_copy_may_pin_a_size(nested):
    pinned = copy_graph(nested, [TensorType(FLOAT32, (3,)), TensorType(INT64, ())])
    verify(pinned)
    assert pinned.outputs["twice"].constant == 6
    assert run(pinned, [1, 2, 3], 4)["head"] == [1, 2, 3, 1]
    with pytest.raises(ModelError, match="20 is too long"):
        copy_graph(nested, [TensorType(FLOAT32, (20,)), TensorType(INT64, ())])


def test_a_copy_may_take_the_name_of_an_inner_symbol(nested):
    (inner,) = next(node for node in nested.body if node.regions).regions[0].binds
    renamed = copy_graph(nested, [TensorType(FLOAT32, (inner,)), TensorType(INT64, ())])
    verify(renamed)
    assert run(renamed, [1, -2], 3) == {"head": [1, -2, 1], "twice": 4}


def test_a_copy_shares_weights(builder):
    array = np.ones(1000, FLOAT32)
    builder.output("w", ops.constant(array))
    assert np.shares_memory(copy_graph(builder.graph).outputs["w"].constant, array)


def test_a_long_chain_needs_no_recursion(builder):
    x = builder.input("x", TensorType(FLOAT32, (Symbol("n"),)))
    for _ in range(20_001):
        x = -x
    builder.output("y", x)
    twin = pickled(copy_graph(builder.graph))
    verify(twin)
    assert str(twin).count("negative") == 20_001
    assert evaluate(twin, {"x": np.ones(1, FLOAT32)})["y"].tolist() == [-1]
