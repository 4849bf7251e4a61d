"""Files with recurrent layers, control flow and variables. The fuzzer starts from these too."""

import itertools

import numpy as np

from building import File, Graph, Spec, codes, const, one_op, options, result, schema, variable
from ferrule.testing import noise

NONE, RELU, RELU6, TANH = 0, 1, 3, 4
BATCH, FEATURES, UNITS = 2, 3, 5


class Weights:
    """Draws constants that all differ. With `in_bytes`, matrices are quantised."""

    def __init__(self, *, in_bytes=False):
        self._seeds, self._in_bytes = itertools.count(1), in_bytes

    def __call__(self, *shape):
        if self._in_bytes and len(shape) == 2:
            return const(codes(*shape, seed=next(self._seeds)), scale=0.005)
        return const(noise(*shape, seed=next(self._seeds)) * 0.6)


def lstm_weights(draw, *extras):
    """The 17 weights of one direction, its two states, and its four scales for layer norm."""
    width = 4 if "projection" in extras else UNITS

    def by_gate(*shape, count=4):
        return [None if i == 0 and "coupled" in extras else draw(*shape) for i in range(count)]

    recurrence = (UNITS,) if "diagonal" in extras else (UNITS, width)
    weights = [*by_gate(UNITS, FEATURES), *by_gate(*recurrence)]
    weights += by_gate(UNITS, count=3) if "peepholes" in extras else [None] * 3
    weights += by_gate(UNITS)
    weights += [draw(width, UNITS), draw(width)] if "projection" in extras else [None] * 2
    norms = by_gate(UNITS) if "norms" in extras else [None] * 4
    return weights, [variable(BATCH, width), variable(BATCH, UNITS)], norms


def steps(time_major):
    return noise(*((7, BATCH) if time_major else (BATCH, 7)), FEATURES)


def lstm(*extras, activation=TANH, in_bytes=False, **settings):
    table = options("UnidirectionalSequenceLSTM", fused_activation_function=activation, **settings)
    operands = [
        steps(table.timeMajor),
        *itertools.chain(*lstm_weights(Weights(in_bytes=in_bytes), *extras)),
    ]
    return one_op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, table)


def integer_lstm():
    """Bytes throughout, with 16 bits for the memory, as the converter writes it."""
    draw, hidden = Weights(in_bytes=True), {"scale": 2 / 255, "zero": -3}
    matrices = [draw(UNITS, width) for width in [FEATURES] * 4 + [UNITS] * 4]
    biases = [const(codes(UNITS, seed=seed) * np.int32(40), scale=1e-4) for seed in range(4)]
    states = [
        variable(BATCH, UNITS, dtype=np.int8, **hidden),
        variable(BATCH, UNITS, dtype=np.int16, scale=2**-11),
    ]
    x = Spec(codes(BATCH, 7, FEATURES), scale=0.02, zero=5)
    operands = [x, *matrices, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    table = options("UnidirectionalSequenceLSTM", fused_activation_function=TANH, cell_clip=10)
    file = one_op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, table, [result("int8", **hidden)])
    inner = [*[result()] * 4, result("int8", **hidden)]
    file.main.table.operators[0].intermediates = list(map(file.main.add, inner))
    return file


def lstm_step():
    operands = [noise(BATCH, FEATURES), *itertools.chain(*lstm_weights(Weights(), "peepholes"))]
    return one_op("LSTM", operands, options("LSTM", fused_activation_function=TANH))


def bidirectional_lstm(*extras, **settings):
    table = options("BidirectionalSequenceLSTM", fused_activation_function=TANH, **settings)
    draw = Weights()
    (forward, first, _), (backward, second, _) = (lstm_weights(draw, *extras) for _ in range(2))
    operands = [steps(table.timeMajor), *forward, *backward, *first, *second, *[None] * 9]
    results = [result()] * (2 - table.mergeOutputs)
    return one_op("BIDIRECTIONAL_SEQUENCE_LSTM", operands, table, results)


def rnn_weights(draw):
    return [draw(UNITS, FEATURES), draw(UNITS, UNITS), draw(UNITS), variable(BATCH, UNITS)]


def rnn(activation, time_major):
    table = options("SequenceRNN", fused_activation_function=activation, time_major=time_major)
    return one_op(
        "UNIDIRECTIONAL_SEQUENCE_RNN", [steps(time_major), *rnn_weights(Weights())], table
    )


def rnn_step():
    table = options("RNN", fused_activation_function=TANH)
    return one_op("RNN", [noise(BATCH, FEATURES), *rnn_weights(Weights())], table)


def bidirectional_rnn(**settings):
    table = options("BidirectionalSequenceRNN", fused_activation_function=TANH, **settings)
    draw = Weights()
    operands = [steps(table.timeMajor), *rnn_weights(draw), *rnn_weights(draw), *[None] * 3]
    results = [result()] * (2 - table.mergeOutputs)
    return one_op("BIDIRECTIONAL_SEQUENCE_RNN", operands, table, results)


def svdf():
    draw = Weights()
    operands = [noise(BATCH, FEATURES), draw(10, FEATURES), draw(10, 3), draw(5)]
    table = options("SVDF", rank=2, fused_activation_function=RELU)
    return one_op("SVDF", [*operands, variable(BATCH, 30)], table)


def like(array):
    return result(array.dtype, array.shape)


def handle(graph, name):
    resource = result(fields={"type": schema.TensorType.RESOURCE})
    return graph.op("VAR_HANDLE", [], options("VarHandle", shared_name=name), [resource])[0]


def with_variables(**first):
    """A file whose main graph starts by giving variables these values, once."""
    file = File()
    setup = Graph(file)
    for name, value in first.items():
        setup.op("ASSIGN_VARIABLE", [handle(setup, name), const(value)], None, [])
    file.main.op("CALL_ONCE", [], options("CallOnce", init_subgraph_index=setup.index), [])
    return file


def accumulate(graph, resource, x):
    old = graph.op("READ_VARIABLE", [resource], None, [like(VECTOR)])
    graph.op(
        "ASSIGN_VARIABLE", [resource, *graph.op("ADD", [*old, x], None, [like(VECTOR)])], None, []
    )


VECTOR = noise(3)


def running_total():
    """It reads a variable before and after a write, and another that never changes."""
    file = with_variables(total=VECTOR + 1, gain=VECTOR - 2)
    main, total = file.main, handle(file.main, "total")
    before = main.op("READ_VARIABLE", [total], None, [like(VECTOR)])
    gain = main.op("READ_VARIABLE", [handle(main, "gain")], None, [like(VECTOR)])
    accumulate(main, total, *main.op("MUL", [VECTOR, *gain], None, [like(VECTOR)]))
    main.returning(before + main.op("READ_VARIABLE", [total], None, [like(VECTOR)]))
    return file


def branch(*, writes=False):
    """One branch negates. The other squares, and may add to a variable whose handle it is given."""
    file = with_variables(total=VECTOR) if writes else File()
    main, graphs = file.main, (Graph(file), Graph(file))
    for graph, name in zip(graphs, ("SQUARE", "NEG"), strict=True):
        graph.returning(graph.op(name, [VECTOR], None, [like(VECTOR)]))
        if writes:
            graph.add(Spec(np.float32(0), fields={"type": schema.TensorType.RESOURCE}))
    extra = [handle(main, "total")] if writes else []
    if writes:
        accumulate(graphs[0], graphs[0].table.inputs[1], 0)
    table = options("If", then_subgraph_index=graphs[0].index, else_subgraph_index=graphs[1].index)
    outputs = main.op("IF", [np.array([True]), VECTOR, *extra], table, [like(VECTOR)])
    main.returning(
        outputs + (main.op("READ_VARIABLE", extra, None, [like(VECTOR)]) if writes else [])
    )
    return file


def loop(*, writes=False):
    """A countdown that lengthens a vector, carries a constant, and may add to a variable."""
    file = with_variables(total=VECTOR) if writes else File()
    main, test, body = file.main, Graph(file), Graph(file)
    carried = [np.int32(3), noise(2), VECTOR]
    count, _, _ = map(test.add, carried)
    test.returning(test.op("GREATER", [count, const(0)], None, [result("bool")]))
    count, grown, fixed = map(body.add, carried)
    if writes:
        accumulate(body, handle(body, "total"), fixed)
    count = body.op("SUB", [count, const(1)], None, [result("int32")])
    grown = body.op("CONCATENATION", [grown, fixed], options("Concatenation"))
    body.returning([*count, *grown, fixed])
    table = options("While", cond_subgraph_index=test.index, body_subgraph_index=body.index)
    outputs = main.op("WHILE", [*carried[:2], const(VECTOR)], table, list(map(like, carried)))
    if writes:
        outputs += main.op("READ_VARIABLE", [handle(main, "total")], None, [like(VECTOR)])
    main.returning(outputs[1:])
    return file


def composite():
    file = File()
    body = Graph(file)
    body.returning(body.op("TANH", [VECTOR], None, [like(VECTOR)]))
    table = options("StableHLOComposite", name="acme.squash", decomposition_subgraph_index=1)
    table.compositeAttributes = [0]
    file.main.returning(file.main.op("STABLEHLO_COMPOSITE", [VECTOR], table, [like(VECTOR)]))
    return file


def vocabulary():
    def table(graph):
        types = {"key_dtype": schema.TensorType.STRING, "value_dtype": schema.TensorType.INT64}
        resource = result(shape=[1], fields={"type": schema.TensorType.RESOURCE})
        return graph.op("HASHTABLE", [], options("Hashtable", table_id=4, **types), [resource])

    file = with_variables()
    setup = Graph(file)
    entries = const(["a", "über", ""]), const([7, 8, 9], np.int64)
    setup.op("HASHTABLE_IMPORT", [*table(setup), *entries], None, [])
    file.main.table.operators[0].builtinOptions.initSubgraphIndex = setup.index
    main, words = file.main, np.array(["über", "b", "", "a"], object)
    found = main.op(
        "HASHTABLE_FIND", [*table(main), words, const([-1], np.int64)], None, [result("int64")]
    )
    main.returning(found + main.op("HASHTABLE_SIZE", table(main), None, [result("int64")]))
    return file


STATEFUL = {
    "lstm": lstm,
    "lstm, time major and clipped": lambda: lstm(time_major=True, cell_clip=0.4),
    "lstm, coupled": lambda: lstm("coupled", "peepholes", activation=RELU6),
    "lstm, projected": lambda: lstm("projection", "peepholes", proj_clip=0.5),
    "lstm, normalised": lambda: lstm("norms", "peepholes"),
    "lstm, diagonal": lambda: lstm("diagonal", diagonal_recurrent_tensors=True),
    "lstm step": lstm_step,
    "bidirectional lstm": lambda: bidirectional_lstm(merge_outputs=True),
    "bidirectional lstm, apart": lambda: bidirectional_lstm(
        "projection", cell_clip=0.5, time_major=False
    ),
    "rnn": lambda: rnn(RELU, time_major=False),
    "rnn, linear": lambda: rnn(NONE, time_major=True),
    "rnn step": rnn_step,
    "bidirectional rnn": bidirectional_rnn,
    "bidirectional rnn, merged": lambda: bidirectional_rnn(time_major=True, merge_outputs=True),
    "svdf": svdf,
    "variables": running_total,
    "a write in a branch": lambda: branch(writes=True),
    "a write in a loop": lambda: loop(writes=True),
}
STATELESS = {"branch": branch, "loop": loop, "composite": composite, "vocabulary": vocabulary}
