"""The recorder behind language models, on plain functions, against eager mode at other sizes."""

import pytest
import torch
from torch import nn

import ferrule
from ferrule.frontend import ReadOptions, SourceGraph, SourceInput, SourceModel
from ferrule.frontend.driver import build_graph
from ferrule.ir import FLOAT32, Symbol, TensorType, dims
from ferrule_pytorch.converters import all_converters
from ferrule_pytorch.recording.comparing import Numbering
from ferrule_pytorch.recording.loops import scan
from ferrule_pytorch.recording.recorder import Recorder
from ferrule_pytorch.recording.sizes import Sizes
from ferrule_pytorch.recording.tape import Constants, Tape, Term

MORE = Symbol("more")
WIDTH = 6


class Recording:
    """Of a function of `[more + 1, WIDTH]`, which may also take the recorder."""

    def __init__(self, function, rows=3, *, takes_recorder=False):
        self.sizes, self.constants = Sizes({MORE: rows - 1}), Constants(nn.Module())
        tape = Tape(self.sizes, all_converters(), {MORE: ("x", 0, 1)})
        recorder = Recorder(tape, self.constants)
        x = recorder.tensor(Term("x", (MORE + 1, WIDTH), torch.ones(rows, WIDTH)))
        with torch.no_grad(), recorder.recording():
            result = function(recorder, x) if takes_recorder else function(x)
            with recorder.paused():
                name = recorder.variable(result).read().name
        self.graph = SourceGraph(["x"], tape.nodes, [name], self.constants.arrays)

    def imported(self):
        inputs = {"x": SourceInput(TensorType(FLOAT32, (Symbol("n"), WIDTH)))}
        options = ReadOptions(converters=all_converters())
        return build_graph(SourceModel(self.graph, inputs), options, name="f", plugin="")

    def check(self, function):
        model = ferrule.compile(self.imported())
        for rows in 1, 2, 7:
            x = torch.randn(rows, WIDTH, generator=torch.Generator().manual_seed(rows))
            with torch.no_grad():
                torch.testing.assert_close(torch.tensor(model(x.numpy())), function(x))


def through_a_chain_of_views(x):
    y = x * 2
    earlier = y[:, 1:]
    y.view(-1, 2, 3).permute(2, 0, 1)[1].add_(x[:, :2])
    return earlier + y[:, :-1]


def through_a_split(x):
    y = x.clone()
    y.split([1, 2, 3], dim=1)[1].mul_(3)
    y.chunk(2, dim=1)[1].copy_(x[:, :1])
    return y


def to_a_copy(x):
    y = x + 1
    y.t()[::2].contiguous().zero_()
    y.clone().fill_(4)
    y.double().neg_()
    return y


def to_the_last_row(x):
    y = torch.zeros(len(x[0]) - 1 + x.shape[0], WIDTH)
    y[-x.shape[0] :] = x
    y[-1] += 1
    y[:, 0] = 7
    return y


def in_another_type(x):
    y = (x * 10).long()
    y += (x > 0).to(torch.int8)
    return y.float().add_(x.double())


def with_sizes(x):
    rows = x.shape[0]
    ramp = torch.arange(rows, 3 * rows, 2)[:, None] + rows // 2
    return (x * ramp).repeat_interleave(2, 0)[-torch.sym_min(rows, 3) :].softmax(-1)


@pytest.mark.parametrize(
    "function",
    [
        through_a_chain_of_views,
        through_a_split,
        to_a_copy,
        to_the_last_row,
        in_another_type,
        with_sizes,
    ],
)
def test_a_recording_holds_at_other_sizes(function):
    Recording(function).check(function)


def test_a_write_to_a_buffer_is_seen_later_and_leaves_the_buffer_alone():
    buffer = torch.ones(WIDTH)
    recording = Recording(lambda x: (buffer[:2].add_(x.sum()), x * buffer)[1])
    assert buffer.tolist() == [1] * WIDTH
    recording.check(lambda x: x * (buffer + torch.tensor([1, 1, 0, 0, 0, 0]) * x.sum()))


def test_only_the_models_own_questions_leave_guards():
    assert not Recording(lambda x: x.t().reshape(-1, 2)[-1:] @ x[:1, :2].t()).sizes.guards
    recording = Recording(lambda x: x * 2 if x.shape[0] > 4 else x + len(x))
    region = dims.all_of(*recording.sizes.guards)
    assert [more for more in range(9) if dims.substitute(region, {MORE: more})] == [2]
    assert all(line.startswith(__file__) for line in recording.sizes.guards.values())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on the values"),
        (lambda x: x * torch.arange(x.shape[0]).max().item(), "depends on the values"),
        (lambda x: x * x.tolist()[0][0], "depends on the values"),
        (lambda x: x[x > 0], "decide the size"),
        (lambda x: x.clone().unfold(1, 2, 2).add_(1), "writes to a tensor through aten::unfold"),
    ],
)
def test_what_no_recording_can_follow_is_refused(function, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        Recording(function)


def test_python_may_read_what_never_varies():
    def function(x):
        return x * (torch.arange(4).sum().item() if torch.ones(2).all() else 0)

    Recording(function).check(function)


@pytest.mark.parametrize(
    ("special", "is_same"),
    [
        (lambda x: x.reshape(1, 2, 3) * 2, True),
        (lambda x: x.reshape(1, 2, 3) * 2.5, False),
        (lambda x: x.reshape(1, 3, 2) * 2, False),
        (lambda x: x.reshape(1, 2, 3) + 2, False),
    ],
)
def test_recordings_are_compared_at_the_size_that_one_is_for(special, is_same):
    general, numbering = Recording(lambda x: x.reshape(-1, 2, 3) * 2), Numbering({MORE: 0})
    other = Recording(special, rows=1)
    assert (numbering.of(general.graph) == numbering.of(other.graph)) == is_same


def test_a_loop_keeps_its_outer_linear_layers_outside_and_drops_an_idle_count():
    torch.manual_seed(0)
    first, inner, last = nn.Linear(WIDTH, 4), nn.Linear(4, 4), nn.Linear(4, 5)

    def step(state, count, row):
        state = torch.tanh(inner(state) + first(row))
        return state, count + 1, last(state * 2)

    def eager(x):
        state, results = torch.zeros(4), []
        for row in x:
            state, _, result = step(state, 0, row)
            results.append(result)
        return torch.stack(results) + state.sum()

    def looped(recorder, x):
        def terms(*tensors):
            return [recorder.variable(tensor).read() for tensor in tensors]

        def body(carried, rows):
            tensors = list(map(recorder.tensor, carried + rows))
            with recorder:
                *following, result = step(*tensors)
            return terms(*following), terms(result)

        start = torch.zeros(4), torch.zeros(())
        with recorder.paused():
            (state, _), (stack,) = scan(recorder.tape, body, terms(*start), terms(x))
            state, stack = recorder.tensor(state), recorder.tensor(stack)
        return stack + state.sum()

    recording = Recording(looped, takes_recorder=True)
    recording.check(eager)
    graph = recording.imported()
    [loop] = [node for node in graph.body if node.regions]
    assert [node.op.mnemonic for node in loop.regions[0]].count("matmul") == 1
