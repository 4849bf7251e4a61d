"""A plugin's own ops and rewrites."""

import re
import types
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Op
from ferrule.passes import optimize, rewrite_names
from ferrule.rewriting import Rewrites, capture, node
from ferrule.testing import assert_close, check, noise
from frontend import toy
from frontend.toy import Toy, model, offering, plugin

REFERENCE = Path(__file__).parents[2] / "docs" / "hooks.md"


@dataclass(frozen=True)
class Sorted(Op):
    name = "acme.sorted"

    def infer(self, x):
        return x

    def reference(self, x):
        return np.sort(x)


@dataclass(frozen=True)
class Cube(Op):
    name = "acme.cube"

    def infer(self, x):
        return x

    def decompose(self, x):
        return x * x * x


def converting(function):
    converters = ConverterMap()
    converters.add("Own")(function)
    return plugin(ferrule_converters=lambda: converters)


def rewriting(function):
    rewrites = Rewrites()
    rewrites.add(node("negative", capture("x")))(function)
    return plugin(ferrule_rewrites=lambda: rewrites)


@pytest.mark.parametrize(("op", "meaning"), [(Sorted(), np.sort), (Cube(), lambda x: x**3)])
def test_an_op_runs_by_its_reference_or_by_its_decomposition(install, op, meaning):
    install(toy=offering(Toy()), acme=converting(lambda x: ops.apply(op, x)))
    source = model(toy.node("Neg", "x", "a"), toy.node("Own", "a", "b"), toy.node("Neg", "b", "y"))
    others = [{"x": noise(0)}]
    check(source, {"x": noise(9)}, others=others, expected=lambda case: [-meaning(-case["x"])])


@pytest.mark.parametrize(
    ("level", "disabled", "fires"),
    [(2, [], True), (1, [], False), (2, ["acme.precise_logarithm"], False)],
)
def test_the_rewrite_of_the_reference(install, level, disabled, fires):
    acme = types.ModuleType("acme")
    exec(re.findall(r"```python\n(.*?)```", REFERENCE.read_text(), re.DOTALL)[0], vars(acme))
    plugins = install(toy=offering(Toy()), own=converting(lambda x: ops.log(1 + x)), acme=acme)
    assert rewrite_names(plugins.rewrites)[-1] == "acme.precise_logarithm"
    graph = ferrule.import_model(model(toy.node("Own", "x", "y")))
    optimize(graph, level, disabled=disabled, added=plugins.rewrites)
    assert ("log1p" in str(graph)) == fires


def test_compile_applies_a_rewrite_and_verify_blames_it(install):
    def mistaken(x):
        return abs(x)

    install(toy=offering(Toy()), acme=rewriting(mistaken))
    assert_close(ferrule.compile(b"TOY")([2.0]), np.float32([2]))
    report = ferrule.verify(ferrule.import_model(b"TOY"), {"x": [2.0]})
    assert list(report.finding.rewrites) == ["acme.mistaken"]


@pytest.mark.parametrize("function", [lambda x: x.shape[9], lambda x: None])
def test_a_rewrite_that_crashes_is_named(install, function):
    install(toy=offering(Toy()), acme=rewriting(function))
    with pytest.raises(ferrule.UnsupportedError, match=r"rewrite 'acme.<lambda>' of a plugin fail"):
        ferrule.compile(b"TOY")
    assert ferrule.compile(b"TOY", opt_level=1)([2.0]) == [-2]


def test_a_pattern_of_an_unknown_op():
    with pytest.raises(ValueError, match="no op called 'matmull'"):
        node("matmull")
