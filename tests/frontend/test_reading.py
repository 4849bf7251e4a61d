import numpy as np
import pytest

from ferrule import InputError, ModelError, UnsupportedError, import_model
from ferrule.frontend import SourceGraph, captured_names
from ferrule.frontend.reading import read_source
from frontend.toy import Toy, model, node, offering, run


def test_nodes_and_unsupported_operators_without_converting():
    branch = SourceGraph([], [node("Warp", "a", "c")], ["c"])
    source = model(
        node("If", "a", "y", yes=branch, no=branch),
        node("Scale", "x", "a", version=1),
        node("Dead", "x", "b"),
    )
    reading = read_source(source)
    assert [item.name for item in reading.nodes()] == ["/a", "/y"]
    found = {label: [item.name for item in nodes] for label, nodes in reading.unsupported().items()}
    assert found == {"Scale v1": ["/a"], "Warp": ["/c"]}
    assert captured_names(branch) == ["a"]


def test_one_reading_gives_many_graphs():
    reading = read_source(model(node("Neg", "x", "a"), node("Add", "a a", "y")))
    assert run(reading.convert(["a"]), x=[1]) == {"a": [-1]}
    assert reading.convert(shapes={"x": [3]}).outputs["y"].shape == (3,)
    assert run(reading.convert(), x=[1]) == {"y": [-2]}


def test_running_a_source(install):
    with pytest.raises(UnsupportedError, match="toy frontend cannot run a model"):
        read_source(b"TOY").run({})
    runner = Toy()
    runner.run = lambda _source, _model, inputs, _options: {"more": 0, "y": -inputs["x"]}
    install(toy=offering(runner))
    assert read_source(b"TOY").run({"x": np.ones(1)}, ["x", "y"]) == {"y": [-1]}
    with pytest.raises(ModelError, match="fails in its own framework: KeyError"):
        read_source(b"TOY").run({})


def test_options_that_only_the_frontend_knows(install):
    choosy = Toy()
    choosy.option_names = ["sign"]
    install(toy=offering(choosy))
    options = read_source(b"TOY", frontend_options={"sign": "-"}).options
    assert options.frontend_options == {"sign": "-"}
    with pytest.raises(InputError, match="no option 'sing'; it has 'sign'"):
        import_model(b"TOY", frontend_options={"sing": "-"})
    with pytest.raises(InputError, match="must map names to strings"):
        import_model(b"TOY", frontend_options={"sign": 1})
