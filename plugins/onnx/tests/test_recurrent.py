import numpy as np
import pytest

import ferrule
from ferrule.testing import assert_close, noise
from harness import Const, check, run_ort, single_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, WIDTH = 5, 3, 2, 4


def layer(op_type, direction="forward", lengths=None, **attributes):
    """The operands and attributes of a layer that has every optional input."""
    count, rows = 1 + (direction == "bidirectional"), GATES[op_type] * WIDTH
    shapes = [(count, rows, FEATURES), (count, rows, WIDTH), (count, 2 * rows)]
    weights = [Const(noise(*shape) / 2) for shape in shapes]
    states = [noise(count, BATCH, WIDTH, seed=seed) for seed in range(1 + (op_type == "LSTM"))]
    operands = [noise(STEPS, BATCH, FEATURES), *weights, lengths and np.int32(lengths), *states]
    if op_type == "LSTM":
        operands.append(Const(noise(count, 3 * WIDTH)))
    attributes |= {"direction": direction, "hidden_size": WIDTH, "outputs": 1 + len(states)}
    return operands, attributes


def check_layer(op_type, **options):
    operands, attributes = layer(op_type, **options)
    check(op_type, *operands, **attributes)


@pytest.mark.parametrize("lengths", [None, [2, 5, 0]])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op_type", GATES)
def test_directions_and_lengths(op_type, direction, lengths):
    check_layer(op_type, direction=direction, lengths=lengths)


@pytest.mark.parametrize("opset", [7, 14, 22])
@pytest.mark.parametrize("op_type", GATES)
def test_without_optional_inputs(op_type, opset):
    operands, attributes = layer(op_type)
    check(op_type, *operands[:3], opset=opset, **attributes)


@pytest.mark.parametrize("op_type", GATES)
def test_batch_first_layout(op_type):
    operands, attributes = layer(op_type, "bidirectional", [2, 5, 1])
    every, *last = run_ort(*single_node(op_type, *operands, **attributes))
    expected = [every.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    swapped = [x.swapaxes(0, 1) if getattr(x, "ndim", 0) == 3 else x for x in operands]
    check(op_type, *swapped, layout=1, oracle=expected, **attributes)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("RNN", {"clip": 0.4}),
        ("GRU", {"clip": 0.4}),
        ("LSTM", {"clip": 0.4}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_variants(op_type, attributes):
    check_layer(op_type, direction="bidirectional", **attributes)


@pytest.mark.parametrize(
    "name",
    [
        *("Relu", "Tanh", "Sigmoid", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh"),
        *("HardSigmoid", "Elu", "Softsign", "Softplus"),
    ],
)
def test_activations(name):
    check_layer("RNN", activations=[name], activation_alpha=[0.6], activation_beta=[0.3])


def test_only_activations_that_take_a_parameter_use_one_up():
    names = ["Sigmoid", "LeakyRelu", "ScaledTanh", "HardSigmoid", "Tanh", "Elu"]
    parameters = {"activation_alpha": [0.2, 0.7, 0.3, 1.4], "activation_beta": [1.2, 0.4]}
    check_layer("LSTM", direction="bidirectional", activations=names, **parameters)


def test_default_parameters_of_activations():
    check_layer("GRU", activations=["HardSigmoid", "LeakyRelu"])


@pytest.mark.parametrize("op_type", GATES)
def test_one_compiled_layer_serves_every_length(op_type):
    operands, attributes = layer(op_type, "bidirectional")
    model, feeds = single_node(op_type, *operands, **attributes)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "steps"
    compiled = ferrule.compile(model)
    assert str(ferrule.import_model(model).outputs["out0"].shape) == "(steps, 2, 3, 4)"
    for steps in (1, 7):
        feeds["in0"] = noise(steps, BATCH, FEATURES)
        assert_close(list(compiled.run(feeds).values()), run_ort(model, feeds))
    feeds["in0"] = noise(0, BATCH, FEATURES)
    untouched = [noise(0, 2, BATCH, WIDTH), *list(feeds.values())[1:]]
    assert_close(list(compiled.run(feeds).values()), untouched)


def test_the_input_is_multiplied_before_the_loop():
    operands, attributes = layer("LSTM")
    graph = ferrule.import_model(single_node("LSTM", *operands, **attributes)[0])
    products = [
        sum(node.op.mnemonic == "matmul" for node in block) for block in graph.body.blocks()
    ]
    assert products == [1, 1]


@pytest.mark.parametrize("lengths", [[1, 6, 2], [1, -1, 2]])
def test_lengths_must_lie_within_the_sequence(lengths):
    operands, attributes = layer("GRU", lengths=lengths)
    model, feeds = single_node("GRU", *operands, **attributes)
    with pytest.raises(ferrule.InputError, match="outside 0 to 5"):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"direction": "bidirectional"}, r"W has shape \(1, 12, 2\), but should have \(2, 12, 2\)"),
        ({"hidden_size": 5}, "W has shape"),
        ({"activations": ["Tanh"]}, "must be 2 names"),
        ({"activations": ["Tanh", "Swish"]}, "'swish'"),
        ({"input_forget": 1}, "does not read the attribute 'input_forget'"),
    ],
)
def test_bad_attributes_are_named(change, message):
    operands, attributes = layer("GRU")
    model, _ = single_node("GRU", *operands, **attributes | change)
    with pytest.raises(ferrule.FerruleError, match=message):
        ferrule.import_model(model)
