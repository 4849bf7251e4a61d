"""Random graphs: drawing one from a seed, and holding every way to run it against its reference."""

import contextlib
import os
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ferrule
from ferrule import _native
from ferrule.errors import InputError
from ferrule.ir import BOOL, Builder, Graph, dims, verify
from ferrule.ir.copying import copy_graph
from ferrule.passes import optimize, remove_dead_code
from ferrule.runtime.options import Options
from fuzz.bounds import Ball, UndecidedError, bound, first_difference, sharpness
from fuzz.campaign import MismatchError
from fuzz.data import STYLES, Dice, described
from fuzz.drawing import Draw
from fuzz.reach import GOALS, reached_by
from fuzz.steps import STEPS

_INSTRUCTION_SETS = _native.instruction_sets()


@dataclass(frozen=True)
class Case:
    """A graph and some feeds. The first two have the sizes that a static model is compiled for."""

    graph: Graph
    feeds: list
    seed: int

    def __str__(self):
        return "\n".join([str(self.graph), *described(self.feeds)])


def draw_case(seed, steps=STEPS):
    with Builder() as builder:
        draw = Draw(seed, builder, steps)
        for _ in range(draw.pick(1, 2) if draw.is_large else draw.pick(1, 2, 2, 3, 3, 4, 6)):
            draw.step()
        while not draw.values:
            draw.step()
        for index, value in enumerate(_outputs(draw)):
            builder.output(f"y{index}", value)
        for symbol in [each for each in draw.example if each not in builder.block.binds]:
            draw.input(BOOL, [symbol])
    graph = builder.graph
    remove_dead_code(graph)
    graph.body.parameters = _needed_inputs(graph)
    styles = ["plain", draw.pick("ties", "special", "special"), draw.pick(*STYLES)]
    sizes = [draw.example, draw.example, _other_sizes(draw)]
    return Case(
        graph, [_feed(draw, graph, *each) for each in zip(sizes, styles, strict=True)], seed
    )


def _outputs(draw):
    """The last values, and at times one from inside a pattern, which must then survive."""
    outputs = [x for x in dict.fromkeys(draw.values) if not x.users or draw.chance(0.25)]
    outputs = outputs or draw.values[-1:]
    inner = [x for node in draw.builder.block for x in node.outputs if x.users]
    if inner and draw.chance(0.25):
        outputs.append(draw.pick(*inner))
    return outputs


def _needed_inputs(graph):
    """Those that are read, and enough others to bind every symbol."""
    parameters = graph.body.parameters
    bound_symbols = set().union(*(x.symbols() for x in parameters if x.users))
    return [x for x in parameters if x.users or not x.symbols() <= bound_symbols]


def _other_sizes(draw):
    def other(size):
        return draw.weighted(
            {0: 0.5, 1: 1.5, size + 1: 2, max(size - 1, 2): 2, size + 3: 1, size: 1}
        )

    sizes = {symbol: other(size) for symbol, size in draw.example.items()}
    growth = np.prod([max(sizes[each] / max(size, 1), 1) for each, size in draw.example.items()])
    return (
        sizes
        if growth < 8
        else {each: min(sizes[each], size) for each, size in draw.example.items()}
    )


def _feed(draw, graph, sizes, style):
    return {
        name: draw.makers[name](draw, [dims.substitute(size, sizes) for size in x.shape], style)
        for name, x in graph.inputs.items()
    }


def check_case(case):
    """Raise `MismatchError` for a wrong result. Returns counts of what was compared and reached."""
    verify(case.graph)
    tally, runs = Counter(), []
    for feed in case.feeds:
        try:
            runs.append((feed, bound(case.graph, feed)))
            tally += sharpness(list(runs[-1][1].values()))
        except InputError as error:
            runs.append((feed, error))
            tally["feeds refused"] += 1
        except UndecidedError:
            tally["feeds undecided"] += 1
    tally["feeds"] += len(case.feeds)
    with reached_by(case.graph) as reached:
        _check_symbolic(case, runs)
        _check_static(case, [run for run in runs if not isinstance(run[1], InputError)])
    return tally + Counter(reached & GOALS)


def _check_symbolic(case, runs):
    """The passes do not depend on the machine, so they run once for all the instruction sets."""
    dice = Dice(case.seed)
    plain = dice.pick(0, 0, 0, 1)
    graphs = {level: copy_graph(case.graph) for level in (plain, 2)}
    for level, graph in graphs.items():
        optimize(graph, level)
    configurations = [(plain, dice.pick(*_INSTRUCTION_SETS))]
    configurations += [(2, isa) for isa in _instruction_sets_for(graphs[2])]
    saved = dice.pick(*configurations, configurations[-1])
    for level, isa in configurations:
        with _configured(f"opt_level {level}, {isa}", isa):
            model = ferrule.Model(graphs[level], Options(threads=1, opt_level=level, seed=0))
            results = [_check_run(model, *run) for run in runs]
        if (level, isa) == saved:
            with _configured(f"opt_level {level}, {isa}, loaded, two threads", isa):
                _check_loaded(model, runs, results)


def _instruction_sets_for(graph):
    """Those that could run it differently: VNNI multiplies only bytes, and AMX only matrices."""
    names = {node.op.name for node in graph.body.walk()}
    if names & {"integer_matmul", "integer_conv"}:
        return _INSTRUCTION_SETS
    multiplies = bool(names & {"matmul", "conv", "attention", "packed_matmul"})
    wanted = ["baseline", "avx2", "avx512", *["amx"] * multiplies]
    return [name for name in _INSTRUCTION_SETS if name in wanted]


def _check_loaded(model, runs, results):
    """Neither a file nor the number of threads changes a bit."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.ferrule"))
        loaded = ferrule.load(path, threads=2, seed=0)
    for (feed, expected), result in zip(runs, results, strict=True):
        _check_run(loaded, feed, expected if result is None else _exactly(result))


def _exactly(item):
    if isinstance(item, dict):
        return {name: _exactly(output) for name, output in item.items()}
    return list(map(_exactly, item)) if isinstance(item, list) else Ball.exactly(item)


def _check_static(case, runs):
    is_symbolic = any(x.symbols() for x in case.graph.inputs.values())
    if not runs or not is_symbolic:
        return
    dice = Dice(case.seed + 1)
    shapes = _shapes(dice.pick(*runs)[0])
    level, threads = dice.pick(0, 2, 2, 2), dice.pick(1, 2)
    isa = dice.pick(*_INSTRUCTION_SETS)
    with _configured(f"static, opt_level {level}, {isa}, {threads} threads", isa):
        model = ferrule.compile(case.graph, shapes=shapes, opt_level=level, threads=threads)
        for feed, expected in runs:
            if _shapes(feed) == shapes:
                _check_run(model, feed, expected)


def _shapes(feed):
    return {name: x.shape for name, x in feed.items()}


@contextlib.contextmanager
def _configured(description, isa):
    previous, os.environ["FERRULE_ISA"] = os.environ.get("FERRULE_ISA", ""), isa
    try:
        yield
    except (MismatchError, ferrule.FerruleError) as error:
        raise MismatchError(f"{description}: {error}") from error
    finally:
        os.environ["FERRULE_ISA"] = previous


def _check_run(model, feed, expected):
    if isinstance(expected, InputError):
        with contextlib.suppress(InputError):
            model.run(feed)
            raise MismatchError(f"it accepts what the reference refuses: {expected}")
        return None
    before = {name: x.tobytes() for name, x in feed.items()}
    results = model.run(feed)
    if before != {name: x.tobytes() for name, x in feed.items()}:
        raise MismatchError("it writes to an input")
    for name, actual in results.items():
        if difference := first_difference(actual, expected[name]):
            raise MismatchError(f"{name}: {difference}")
    return results
