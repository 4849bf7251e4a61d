"""Random ONNX models: drawing one from a seed, checking it, and making it smaller."""

import contextlib
from collections import Counter
from dataclasses import dataclass

from onnx import ModelProto, numpy_helper, printer

import ferrule
from ferrule.ir import evaluate
from fuzz.bounds import UndecidedError, bound, first_difference, sharpness
from fuzz.campaign import MismatchError
from fuzz.data import Dice, described
from fuzz_onnx.sketch import Sketch, assemble, names_read, run_onnx_runtime
from fuzz_onnx.steps import STEPS


@dataclass(frozen=True)
class Case:
    """A model and some feeds, of which ONNX Runtime takes at least the first."""

    model: ModelProto
    feeds: list
    seed: int

    def __str__(self):
        lines = [line[:1000] for line in printer.to_text(self.model).splitlines()]
        return "\n".join([*lines, *described(self.feeds)])


def draw_case(seed, steps=STEPS):
    sketch = Sketch(seed, steps)
    for _ in range(sketch.pick(1, 2, 3, 3, 4, 6)):
        sketch.step()
    while not sketch.nodes:
        sketch.step()
    read = {name for node in sketch.nodes for name in names_read([node])}
    results = [name for node in sketch.nodes for name in node.output]
    outputs = [name for name in results if name not in read or sketch.chance(0.15)]
    model, feed = assemble(sketch.nodes, outputs, sketch.arrays, sketch.constants, sketch.opset)
    free = _free_sizes(sketch, model)
    choices = {size: [size + 1, size + 2, size, *[1] * sketch.may_shrink] for size in free}
    other = {size: sketch.pick(*choices[size]) for size in free}
    feeds = [
        {
            name: sketch.makers[name](sketch, [sizes.get(size, size) for size in x.shape], style)
            for name, x in feed.items()
        }
        for sizes, style in (({}, sketch.pick("ties", "special")), (other, "plain"))
    ]
    return Case(model, [feed, *feeds], seed)


def _free_sizes(sketch, model):
    """Some sizes become a name wherever data has them. Axes and indices keep their shapes."""
    data = [x for x in model.graph.input if x.name not in sketch.literals]
    dimensions = [dim for x in data for dim in x.type.tensor_type.shape.dim]
    free = [size for size in sorted({dim.dim_value for dim in dimensions}) if sketch.chance(0.4)]
    for dim in dimensions:
        if dim.dim_value in free:
            dim.dim_param = f"n{dim.dim_value}"
    return free


def check_case(case):
    """ONNX Runtime and the compiled models must both lie within the imported graph's bounds."""
    tally, dice = Counter(feeds=len(case.feeds)), Dice(case.seed)
    answers = run_onnx_runtime(case.model, case.feeds)
    shapes = _shapes(case.feeds[0])
    runs = [
        (feed, answer)
        for feed, answer in zip(case.feeds, answers, strict=True)
        if answer is not None and (_shapes(feed) == shapes or _is_valid(case.model, feed))
    ]
    tally["feeds refused"] += len(case.feeds) - len(runs)
    trials = {
        "symbolic": (None, runs),
        "static": (shapes, [run for run in runs if _shapes(run[0]) == shapes]),
    }
    for (name, (pins, own)), level in zip(trials.items(), dice.shuffled([0, 2]), strict=True):
        try:
            graph = ferrule.import_model(case.model, shapes=pins)
            model = ferrule.compile(graph, opt_level=level, threads=1)
            for feed, answer in own:
                tally += _check_run(graph, model, feed, answer)
        except (MismatchError, ferrule.FerruleError) as error:
            raise MismatchError(f"{name}, opt_level {level}: {error}") from error
    return tally


def _shapes(feed):
    return {name: x.shape for name, x in feed.items()}


def _is_valid(model, feed):
    """A model may not hold at other sizes than it was drawn for, though ONNX Runtime runs it."""
    try:
        evaluate(ferrule.import_model(model, shapes=_shapes(feed)), feed)
    except (ferrule.ModelError, ferrule.InputError):
        return False
    return True


def _check_run(graph, model, feed, answer):
    try:
        balls = bound(graph, feed, foreign=True)
    except UndecidedError:
        return Counter(["runs undecided"])
    for engine, results in (("ONNX Runtime", answer), ("the model", model.run(feed))):
        for name, ball in balls.items():
            if difference := first_difference(results[name], ball):
                raise MismatchError(f"{engine} against the reference: {name}: {difference}")
    return sharpness(list(balls.values()))


def smaller_cases(case):
    """With one feed, and then with a run of the nodes, the shortest first."""
    if len(case.feeds) > 1:
        yield from (Case(case.model, [feed], case.seed) for feed in case.feeds)
        return
    graph, opset = case.model.graph, case.model.opset_import[0].version
    constants = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
    given, nodes = case.feeds[0] | constants, list(graph.node)
    every = [name for node in nodes for name in node.output]
    whole, feed = assemble(nodes, every, given, constants, opset)
    arrays = given | (run_onnx_runtime(whole, [feed])[0] or {})
    for length in range(1, len(nodes)):
        for start in range(len(nodes) + 1 - length):
            part = nodes[start : start + length]
            with contextlib.suppress(KeyError):
                model, feed = assemble(part, part[-1].output, arrays, constants, opset)
                yield Case(model, [feed], case.seed)
