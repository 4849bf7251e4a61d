import numpy as np
import pytest

from ferrule import InputError, ModelError, UnsupportedError, import_model
from ferrule.frontend import SourceGraph
from ferrule.ir import Origin, verify
from frontend.toy import VECTOR, model, node, run


def branch(*nodes, output="z"):
    return SourceGraph([], nodes, [output])


def test_nodes_may_come_in_any_order():
    source = model(
        node("Add", "a w", "y"), node("Scale", "x", "a", by=3), constants={"w": np.float32([10])}
    )
    graph = import_model(source)
    verify(graph)
    assert run(graph, x=[1, 2]) == {"y": [13, 16]}
    assert [item.origins for item in graph.body] == [
        (Origin("/a", "Scale"),),
        (Origin("/y", "Add"),),
    ]
    assert graph.metadata == {"maker": "toy"}


def test_a_long_chain_in_reverse_order_needs_no_recursion():
    nodes = [node("Neg", f"t{i + 1}", f"t{i}") for i in range(3001)]
    graph = import_model(model(*nodes, inputs={"t3001": VECTOR}, outputs=["t0"]))
    assert run(graph, t3001=[1]) == {"t0": [-1]}


def test_what_no_output_needs_is_not_read():
    class Unreadable(dict):
        def __getitem__(self, name):
            pytest.fail(f"{name} was loaded")

    source = model(node("Warp", "x w", "a"), node("Neg", "x", "y"), constants=Unreadable(w=None))
    assert run(import_model(source), x=[1]) == {"y": [-1]}


def test_every_unsupported_operator_is_named_at_once():
    source = model(
        node("Warp", "x", "a"),
        node("Warp", "a", "b"),
        node("Scale", "b", "c", version=9, by=2),
        node("If", "c", "y", yes=branch(node("Cost", "x", "z")), no=branch(output="x")),
    )
    with pytest.raises(UnsupportedError) as caught:
        import_model(source)
    assert str(caught.value).splitlines() == [
        "the model uses 3 operators that ferrule-toy cannot convert:",
        "  Warp      2 nodes, first /a",
        "  Scale v9  1 node,  /c",
        "  Cost      1 node,  /z",
        "To add one, see docs/writing-a-frontend.md.",
    ]


def choice(if_long):
    return model(
        node("If", "long", "y", yes=branch(if_long), no=branch(node("Neg", "a", "z"))),
        node("Longer", "x", "long", than=2),
        node("Scale", "x", "a", by=2),
    )


def test_branches_see_the_tensors_around_them():
    graph = import_model(choice(node("Add", "x a", "z")))
    verify(graph)
    assert [run(graph, x=x)["y"] for x in ([1], [1, 2, 3])] == [[-2], [3, 6, 9]]


def test_only_a_live_branch_must_be_supported():
    source = choice(node("Warp", "x", "z"))
    assert run(import_model(source, shapes={"x": [1]}), x=[1]) == {"y": [-2]}
    with pytest.raises(UnsupportedError, match=r"^the model uses 1 operator that"):
        import_model(source)


def test_a_function_body_sees_only_its_arguments():
    body = SourceGraph(["p", "x"], [node("Add", "p x", "q"), node("Neg", "q", "y")], ["y"])
    graph = import_model(
        model(node("Call", "x", "a", body=body), node("Call", "a x", "y", body=body))
    )
    assert run(graph, x=[5]) == {"y": [0]}
    peeking = SourceGraph([], [node("Neg", "x", "z")], ["z"])
    with pytest.raises(ModelError, match="nothing defines the tensor 'x'"):
        import_model(model(node("Call", "", "y", body=peeking)))


def test_a_function_that_calls_itself_is_refused():
    body = SourceGraph(["p"], nodes := [], ["q"])
    nodes.append(node("Call", "p", "q", body=body))
    with pytest.raises(UnsupportedError, match="nested more than"):
        import_model(model(node("Call", "x", "y", body=body)))


@pytest.mark.parametrize(("outputs", "count"), [("y _", 0), ("y z", 1)])
def test_a_converter_knows_which_outputs_exist(outputs, count):
    graph = import_model(model(node("Both", "x", outputs)))
    assert len(list(graph.body)) == count


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ([node("Neg", "a", "y"), node("Neg", "y", "a")], ModelError, "cycle.*Neg node '/y'"),
        ([node("Add", "x y", "y")], ModelError, "cycle"),
        ([node("Neg", "ghost", "y")], ModelError, "^Neg node '/y': nothing defines .* 'ghost'"),
        ([], ModelError, "nothing defines the tensor 'y'"),
        ([node("Neg", "x", "y")] * 2, ModelError, "writes 'y', which is already defined"),
        ([node("Neg", "x", "x")], ModelError, "writes 'x', which is already defined"),
        ([node("Neg", "x", "y z")], UnsupportedError, "does not give output 1, 'z'"),
        ([node("Neg", "x", "y", fast=1)], UnsupportedError, "^Neg node '/y': .*attribute 'fast'"),
        ([node("Crash", "x", "y")], ModelError, "^Crash node '/y': IndexError"),
    ],
)
def test_a_malformed_model(nodes, error, message):
    with pytest.raises(error, match=message):
        import_model(model(*nodes))


def test_an_error_names_the_innermost_node_once_with_its_input_types():
    with pytest.raises(ModelError) as caught:
        import_model(choice(node("Reshape", "x", "z", shape=[2])), shapes={"x": [3]})
    assert str(caught.value).splitlines() == [
        "Reshape node '/z': cannot reshape (3) to (2)",
        "  its inputs: float32[3]",
    ]


def test_a_check_remembers_its_node():
    graph = import_model(model(node("Reshape", "x", "y", shape=[2])))
    assert [check.origins for check in graph.body.checks.values()] == [(Origin("/y", "Reshape"),)]


def test_outputs_cut_the_model_and_its_inputs():
    source = model(
        node("Neg", "x", "a"), node("Warp", "a other", "y"), inputs={"other": VECTOR, "x": VECTOR}
    )
    graph = import_model(source, outputs=["a", "x", "a"])
    assert list(graph.inputs) == ["x"]
    assert list(run(graph, x=[1]).items()) == [("a", [-1]), ("x", [1])]


def test_a_graph_is_copied_and_takes_the_same_options():
    graph = import_model(model(node("Neg", "x", "a"), node("Scale", "a", "y", by=2)))
    again = import_model(graph, shapes={"x": [2]}, outputs=["a"])
    assert again.outputs["a"].shape == (2,)
    assert (run(again, x=[1, 2]), run(graph, x=[1])) == ({"a": [-1, -2]}, {"y": [-2]})


@pytest.mark.parametrize(
    ("outputs", "message"),
    [(["ghost"], "has 'ghost'"), ("y", "list of names"), ([1], "list of names")],
)
def test_wrong_outputs(outputs, message):
    source = model(node("Neg", "x", "y"))
    for given in (source, import_model(source)):
        with pytest.raises(InputError, match=message):
            import_model(given, outputs=outputs)
