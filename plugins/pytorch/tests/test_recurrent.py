import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

import ferrule
from ferrule import InputError
from ferrule_pytorch.tracing.stand_ins import stand_ins
from harness import agrees, check, noise

pytestmark = pytest.mark.filterwarnings(
    "ignore:LSTM with projections", "ignore:The tensor attributes self._flat_weights"
)

LAYERS = {
    "lstm": lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True, dropout=0.5),
    "projected lstm": lambda: nn.LSTM(3, 5, 2, bias=False, proj_size=2),
    "gru": lambda: nn.GRU(3, 4, 2, bidirectional=True),
    "tanh": lambda: nn.RNN(3, 4, bias=False, batch_first=True),
    "relu": lambda: nn.RNN(3, 4, 2, nonlinearity="relu"),
}


@pytest.fixture(params=LAYERS)
def layer(request):
    torch.manual_seed(0)
    return LAYERS[request.param]().eval().requires_grad_(False)


def test_a_layer_continues_from_its_states(layer):
    check(lambda x: layer(x, layer(x)[1]), noise(2, 2, 3))


def test_the_length_and_the_batch_are_free(layer):
    free = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    with stand_ins():
        program = torch.export.export(layer, (noise(4, 2, 3),), dynamic_shapes=free)
    model = ferrule.compile(program)
    for x in noise(7, 5, 3), noise(1, 1, 3):
        actual = [torch.from_numpy(item) for item in model.run({"input": x}).values()]
        torch.testing.assert_close(actual, torch.utils._pytree.tree_leaves(layer(x)))


def test_cells():
    torch.manual_seed(0)
    lstm, *others = nn.LSTMCell(3, 4), nn.GRUCell(3, 4), nn.RNNCell(3, 4, False, "relu")

    def function(x, state):
        return lstm(x, (state, -state)), [cell(x, state) for cell in others]

    check(function, noise(2, 3), noise(2, 4))


def test_dropout_in_training_is_refused():
    with pytest.raises(ferrule.UnsupportedError, match="eval"):
        ferrule.compile(torch.export.export(nn.GRU(3, 4, 2, dropout=0.5), (noise(2, 2, 3),)))


@pytest.mark.parametrize(
    ("layers", "is_sorted"),
    [
        (torch.nn.LSTM(3, 4, 2, bidirectional=True), False),
        (torch.nn.LSTM(3, 4, bidirectional=True, proj_size=2), True),
        (torch.nn.GRU(3, 4), True),
    ],
)
def test_packed_sequences(layers, is_sorted):
    def function(x, lengths):
        packed, last = layers(rnn.pack_padded_sequence(x, lengths, enforce_sorted=is_sorted))
        return rnn.pad_packed_sequence(packed, True, -1.0), packed.data, last

    layers.eval()
    lengths = [[5, 3, 2], [4, 4, 1], [1, 1, 1]] if is_sorted else [[2, 5, 3], [1, 4, 4]]
    model = agrees(function, *([noise(5, 3, 3), torch.tensor(each)] for each in lengths))
    with pytest.raises(InputError, match="length of a packed sequence"):
        model(noise(5, 3, 3), torch.tensor([3, 2, 0]))
