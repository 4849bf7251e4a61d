"""Free sizes: they work wherever the model does, and are checked wherever its trace would not."""

import io
import itertools
import math

import pytest
import sympy
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import ferrule
from ferrule_pytorch.shapes.expressions import parse_guard, to_dim
from ferrule_pytorch.tracing import effort
from harness import noise


def shapes_of(ports):
    return [tuple(map(str, port.shape)) for port in ports]


def saved(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


def test_an_example_of_size_0_or_1_frees_every_size():
    def function(x, past, bias):
        joined = torch.cat([past, x], 1)
        return (joined.transpose(0, 1).contiguous() + bias).flatten(0, 1), x[:, :2]

    example = (noise(1, 1, 3), noise(1, 0, 3), noise(7))
    shapes = {"*": ("batch", None, 3), "x": ("batch", "length", 3), "bias": (3,)}
    model = ferrule.compile(function, example=example, shapes=shapes)
    assert shapes_of(model.inputs) == [("batch", "length", "3"), ("batch", "past.1", "3"), ("3",)]
    for batch, length, past in itertools.product((0, 1, 3), repeat=3):
        inputs = noise(batch, length, 3), noise(batch, past, 3, seed=1), noise(3)
        assert_close(model(*inputs), function(*inputs))


def test_a_free_size_may_be_a_result():
    model = ferrule.compile(lambda x: x.shape, example=noise(1, 3), shapes={"x": ("n", 3)})
    assert [port.name for port in model.outputs] == ["output"]
    assert model(noise(4, 3)) == (4, 3)


def test_control_flow_in_a_traced_function():
    def function(x):
        count, y = torch.while_loop(
            lambda i, _: i < 3, lambda i, a: (i + 1, a * 2), (torch.tensor(0), x)
        )
        return count, torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,))

    model = ferrule.compile(function, example=noise(1, 2), shapes={"x": ("n", 2)})
    for x in (noise(1, 2).abs(), -noise(3, 2).abs()):
        assert_close(model(x), (torch.tensor(3), (x * 8).sin() if x.sum() > 0 else (x * 8).cos()))


def test_images_shrink_to_one_pixel():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU(), nn.Flatten(2)).eval()
    shapes = {"input": ("n", 3, "h", "w")}
    model = ferrule.compile(net, example=noise(1, 3, 8, 8), shapes=shapes)
    for shape in [(1, 3, 1, 1), (2, 3, 2, 9), (0, 3, 5, 4), (3, 3, 9, 1)]:
        assert_close(model(noise(*shape)), net(noise(*shape)))


def test_a_branch_on_size_0_or_1_takes_its_own_trace():
    def function(x):
        if x.shape[0] == 0:
            return x.new_ones(x.shape[1])
        return x[0] * 10 if x.shape[0] == 1 else x.mean(0)

    model = ferrule.compile(function, example=torch.zeros(4, 2), shapes={"x": ("n", "m")})
    for shape in itertools.product((0, 1, 3), (1, 2)):
        assert_close(model(noise(*shape)), function(noise(*shape)))


def test_a_branch_that_changes_nothing_costs_nothing():
    def function(x):
        return x.sum(0) if x.shape[0] > 1 else x.contiguous().expand(x.shape).sum(0).clone()

    graph = ferrule.import_model(function, example=noise(3, 2), shapes={"x": ("n", 2)})
    assert not any(node.regions for node in graph.body)
    model = ferrule.compile(graph)
    for size in (0, 1, 2):
        assert_close(model(noise(size, 2)), function(noise(size, 2)))


def test_a_branch_may_change_the_rank_but_not_the_type():
    def function(x):
        return x[0] if x.shape[0] == 1 else x.long() if x.shape[0] == 0 else x * 2

    model = ferrule.compile(function, example=noise(3, 2), shapes={"x": ("n", 2)})
    assert_close(model(noise(2, 2)), noise(2, 2) * 2)
    assert_close(model(noise(1, 2)), noise(1, 2)[0])
    with pytest.raises(ferrule.InputError, match=r"x\.shape\[0\] != 0"):
        model(noise(0, 2))


def test_any_other_branch_is_checked_and_names_its_line():
    def function(x):
        return x * 2 if x.shape[0] < 6 and x.shape[0] != 4 else x

    model = ferrule.compile(function, example=noise(3), shapes={"x": ("n",)})
    for size in (0, 1, 5):
        assert_close(model(noise(size)), noise(size) * 2)
    line = function.__code__.co_firstlineno + 1
    for size in (4, 6):
        with pytest.raises(ferrule.InputError, match=rf"(?s)test_shapes\.py:{line}.*= {size}"):
            model(noise(size))


def test_a_size_that_cannot_be_freed_says_why():
    def function(x):
        return sum(x[index] for index in range(x.shape[0]))

    line = function.__code__.co_firstlineno + 1
    message = rf"(?s)x\.shape\[0\] cannot be freed.* at 3.*test_shapes\.py:{line}"
    with pytest.raises(ferrule.UnsupportedError, match=message):
        ferrule.compile(function, example=noise(3, 2), shapes={"x": (None, 2)})
    with pytest.raises(ferrule.UnsupportedError, match=r"input\.shape\[1\] cannot be freed"):
        ferrule.compile(nn.Linear(2, 1).eval(), example=noise(3, 2), shapes={"input": (3, "n")})


def test_sizes_that_the_model_ties_together_are_checked():
    def function(x, y, z):
        return torch.cat([x, y]) + z

    example, shapes = (noise(0), noise(3), noise(3)), {"*": (None,)}
    model = ferrule.compile(function, example=example, shapes=shapes)
    for x, y in [(0, 1), (2, 3), (1, 0)]:
        inputs = noise(x), noise(y), noise(x + y)
        assert_close(model(*inputs), function(*inputs))
    with pytest.raises(ferrule.InputError):
        model(noise(2), noise(3), noise(4))


def test_a_recurrent_layer_takes_any_length():
    torch.manual_seed(0)
    net = nn.LSTM(3, 4, batch_first=True).eval()
    model = ferrule.compile(net, example=noise(1, 5, 3), shapes={"input": ("n", "t", 3)})
    for shape in [(1, 1, 3), (3, 7, 3)]:
        assert_close(model(noise(*shape)), net(noise(*shape)))


class Tied(nn.Module):
    def forward(self, x, pairs, extra):
        rows = extra["rows"]
        joined = (pairs.view(x.shape[0], 2) + x).t().reshape(-1)
        return joined, rows * 2 if rows.shape[0] % 3 else rows


def tied_inputs(batch, pairs, rows):
    return noise(batch, 1), noise(pairs), {"rows": noise(rows)}


@pytest.fixture(scope="module")
def tied():
    batch = Dim("batch", max=6)
    free = {"x": {0: batch}, "pairs": {0: 2 * batch}, "extra": {"rows": {0: Dim.DYNAMIC}}}
    return torch.export.export(Tied(), tied_inputs(4, 8, 5), dynamic_shapes=free)


def loaded_by_pytorch(program):
    return torch.export.load(io.BytesIO(saved(program)))


@pytest.mark.parametrize("prepare", [lambda program: program, saved, loaded_by_pytorch])
def test_what_a_program_assumes_is_checked(tied, prepare):
    model = ferrule.compile(prepare(tied))
    for sizes in [(0, 0, 1), (1, 2, 2), (6, 12, 7)]:
        assert_close(model(*tied_inputs(*sizes)), Tied()(*tied_inputs(*sizes)))
    for sizes, message in [((7, 14, 5), "<= 6"), ((3, 8, 5), "pairs"), ((3, 6, 9), "rows")]:
        with pytest.raises(ferrule.InputError, match=f"traced for sizes where .*{message}"):
            model(*tied_inputs(*sizes))


@pytest.mark.parametrize("prepare", [lambda program: program, saved])
def test_a_programs_guards_on_strides_let_0_and_1_pass_but_no_others_do(prepare):
    class Rows(nn.Module):
        def forward(self, x):
            return x.view(-1, 5) * (2 if x.shape[0] != x.shape[1] else 3)

    free = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    model = ferrule.compile(
        prepare(torch.export.export(Rows(), (noise(2, 3, 5),), dynamic_shapes=free))
    )
    for shape in [(2, 1, 5), (1, 4, 5), (0, 2, 5), (2, 0, 5)]:
        assert_close(model(noise(*shape)), noise(*shape).flatten(0, 1) * 2)
    with pytest.raises(ferrule.InputError, match="traced for sizes"):
        model(noise(1, 1, 5))


def test_the_guards_of_a_strict_export_find_their_inputs():
    class Scaled(nn.Module):
        def forward(self, gain, x, y):
            return x * gain, y * 2 if y.shape[0] % 3 else y

    free = (None, {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC})
    program = torch.export.export(
        Scaled(), (2, noise(4), noise(5)), dynamic_shapes=free, strict=True
    )
    model = ferrule.compile(saved(program))
    assert_close(model(2, noise(6), noise(4)), (noise(6) * 2, noise(4) * 2))
    with pytest.raises(ferrule.InputError, match=r"y\.shape\[0\] = 6"):
        model(2, noise(4), noise(6))


def test_a_programs_sizes_keep_their_names_and_may_be_renamed_or_pinned(tied):
    assert shapes_of(ferrule.compile(tied).inputs)[0] == ("batch", "1")
    model = ferrule.compile(tied, shapes={"x": (3, 1), "extra.*": ("rows",)})
    assert shapes_of(model.inputs)[::2] == [("3", "1"), ("rows",)]
    assert_close(model(*tied_inputs(3, 6, 4)), Tied()(*tied_inputs(3, 6, 4)))
    with pytest.raises(ferrule.ModelError, match="<= 6"):
        ferrule.compile(tied, shapes={"x": (7, 1)})


@pytest.mark.parametrize("size", [2, "width", None])
def test_a_programs_fixed_size_cannot_change(tied, size):
    with pytest.raises(ferrule.InputError, match=r"x\.shape\[1\].*fixed at 1"):
        ferrule.compile(tied, shapes={"x": ("batch", size)})


@pytest.mark.parametrize("prepare", [lambda program: program, saved])
def test_a_derived_size_alone_must_be_divisible(prepare):
    free = ({0: 3 * Dim("third") + 1},)
    program = torch.export.export(
        nn.Sequential(nn.Tanh(), nn.ReLU(inplace=True)), (noise(7),), dynamic_shapes=free
    )
    model = ferrule.compile(prepare(program))
    assert_close(model(noise(10)), noise(10).tanh().relu())
    with pytest.raises(ferrule.InputError, match="traced for sizes"):
        model(noise(9))


def test_an_integer_may_be_a_free_input():
    class Head(nn.Module):
        def forward(self, x, count):
            return x * count if count < 9 else x

    program = torch.export.export(Head(), (noise(3), 4), dynamic_shapes=(None, Dim.DYNAMIC))
    model = ferrule.compile(program)
    assert_close(model(noise(3), 7), noise(3) * 7)
    with pytest.raises(ferrule.InputError, match="count = 9"):
        model(noise(3), 9)


@pytest.mark.parametrize(
    "code",
    [
        "(a + 1) // 2 != b % 3",
        "math.trunc(1.5 * float(a)) >= b and not a == 4",
        "math.ceil(a / 4) < math.floor(0.1 * b * b) or max(a, 3) <= min(b, 5)",
        "round(a / 2) == abs(b - 4)",
        "a ** 2 > -b + 20",
    ],
)
def test_guards_mean_what_they_do_in_python(code):
    symbols = {name: sympy.Symbol(name, integer=True, nonnegative=True) for name in "ab"}
    guard = parse_guard(code, symbols.get)
    for a, b in itertools.product(range(12), repeat=2):
        expected = eval(code, {"a": a, "b": b, "math": math})
        assert to_dim(guard, {symbols["a"]: a, symbols["b"]: b}) == expected


def test_reasoning_about_sizes_that_runs_away_is_stopped(monkeypatch):
    def rows(image):
        side = int(image.shape[0] * (811 / min(image.shape)))
        try:
            return image.new_ones(side, side + 1, 6).view(-1, side + 1)
        except Exception:
            return image

    monkeypatch.setattr(effort, "ALLOWANCE", 20)
    monkeypatch.setattr(effort, "RESERVE", 20)
    with pytest.raises(ferrule.UnsupportedError, match=r"too long .*test_shapes.py:\d+.*ONNX"):
        ferrule.compile(rows, example=noise(5, 7), shapes={"image": ("h", "w")})
    assert ferrule.compile(rows, example=noise(5, 7))(noise(5, 7)).shape == rows(noise(5, 7)).shape
