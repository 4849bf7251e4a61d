"""Each case runs as TensorFlow 2 writes it, as it lowers that, and as TensorFlow 1 wrote it."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import ferrule
from ferrule import testing
from harness import compiled, eagerly, noise, traced
from opcases import covers

v1 = tf.compat.v1


@contextlib.contextmanager
def frames():
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def in_frames(function, *inputs):
    with frames(), tf.Graph().as_default() as graph:
        given = [v1.placeholder(x.dtype, [None] * x.ndim) for x in inputs]
        names = [tf.identity(item).name for item in tf.nest.flatten(function(*given))]
    assert "Merge" in {operation.type for operation in graph.get_operations()}
    return ferrule.import_model(graph.as_graph_def(), outputs=names)


def in_functions(function, *inputs):
    return ferrule.import_model(traced(function, *inputs, free=True))


def lowered(function, *inputs):
    frozen = convert_variables_to_constants_v2(traced(function, *inputs, free=True))
    assert "Merge" in {operation.type for operation in frozen.graph.get_operations()}
    names = [tensor.name for tensor in frozen.outputs]
    return ferrule.import_model(frozen.graph.as_graph_def(), outputs=names)


def compare(read, function, *cases):
    cases = [[np.asarray(x) for x in case] for case in cases]
    graph = read(function, *cases[0])
    for opt_level in (0, 2):
        model = ferrule.compile(graph, opt_level=opt_level)
        for case in cases:
            results = model.run(
                dict(zip(sorted(port.name for port in model.inputs), case, strict=True))
            )
            testing.assert_close(list(results.values()), eagerly(function, *case))


every_form = pytest.mark.parametrize("read", [in_functions, lowered, in_frames])
both_generations = pytest.mark.parametrize("read", [in_functions, in_frames])


@every_form
def test_branches_nested_and_in_a_row_on_one_predicate(read):
    def function(x, p, q):
        def inner():
            y = tf.cond(q, lambda: x[1:] * 2, lambda: tf.cond(p, lambda: -x, lambda: x + 9))
            return y, tf.constant(1)

        y, n = tf.cond(p, inner, lambda: (tf.concat([x, x], 0), tf.size(x)))
        return y, n, tf.cond(p, lambda: y + 1, lambda: y * y)

    compare(read, function, *[(noise(3, 2), p, q) for p in (True, False) for q in (True, False)])


@every_form
@covers("If")
def test_a_branch_that_is_not_taken_does_not_run(read):
    def function(x, index):
        return tf.cond(index < tf.size(x), lambda: tf.gather(x, index), lambda: -1.0)

    compare(read, function, (noise(3), np.int32(2)), (noise(3), np.int32(7)))


@every_form
@covers("While")
def test_nested_loops_with_a_branch_and_a_growing_tensor(read):
    def function(x, n):
        def outer(i, rows):
            def inner(j, y):
                return j + 1, tf.cond(j % 2 > 0, lambda: y * x, lambda: y + 1)

            _, row = tf.while_loop(lambda j, _: j < i, inner, [0, x])
            return i + 1, tf.concat([rows, row], 0)

        shapes = [tf.TensorShape([]), tf.TensorShape([None])]
        return tf.while_loop(lambda i, _: i < n, outer, [0, x[:0]], shape_invariants=shapes)

    compare(read, function, (noise(3), np.int32(4)), (noise(2), np.int32(0)))


@every_form
def test_a_loop_in_a_branch_whose_variables_swap(read):
    def function(a, b, p):
        def loop():
            return tf.while_loop(
                lambda a, b, _: tf.reduce_sum(a) < 50,
                lambda a, b, _: (b, a + b, a),
                (a, b, b),
                maximum_iterations=6,
            )

        return tf.cond(p, loop, lambda: (b, a, a))

    cases = [(abs(noise(2)) * scale, abs(noise(2, seed=1)) * scale) for scale in (1, 20)]
    compare(read, function, *[(*case, p) for case in cases for p in (True, False)])


@every_form
def test_map_and_scan(read):
    def function(x):
        return (
            tf.map_fn(lambda row: tf.cumsum(row) * 2, x),
            tf.scan(lambda total, row: total * 0.5 + row, x, reverse=True),
            tf.foldl(lambda total, row: total - row, x),
        )

    compare(read, function, (noise(4, 3),), (noise(1, 2),))


@both_generations
def test_an_array_written_out_of_order_and_read_where_it_is_not_written(read):
    def function(x, at):
        x = tf.ensure_shape(x, [2])
        array = tf.TensorArray(tf.float32, 5, element_shape=[2], clear_after_read=False)
        before = array.read(4)
        array = array.write(at, x + before).write(0, -x)
        array = tf.cond(at > 2, lambda: array.write(1, x * x), lambda: array)
        return array.read(at), array.gather([at, 0]), array.size(), array.stack()

    def expected(x, at):
        rows = np.zeros((5, 2), np.float32)
        rows[[at, 0, 1]] = x, -x, x * x * (at > 2)
        return [x, rows[[at, 0]], np.int32(5), rows]

    x = noise(2)
    model = ferrule.compile(read(function, x, np.int32(3)))
    for at in (2, 3):
        testing.assert_close(list(model(x, at)), expected(x, at))
    for at in (5, -1):
        with pytest.raises(ferrule.InputError, match="out of range"):
            model(x, at)


def grow_scatter_split_and_join(read):
    def function(x, order, sizes):
        def append(i, array):
            return i + 1, array.write(i, x[: i + 1])

        ragged = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
        _, ragged = tf.while_loop(lambda i, _: i < tf.size(order), append, [0, ragged])
        parts = tf.TensorArray(tf.float32, tf.size(sizes), infer_shape=False).split(x, sizes)
        shuffled = tf.TensorArray(tf.float32, tf.size(order)).scatter(order, x)
        return ragged.size(), ragged.concat(), parts.read(1), shuffled.gather(order[:2])

    cases = [(3, [2, 0, 1], [1, 2]), (2, [1, 0], [0, 1, 1])]
    compare(read, function, *[(noise(n, 2), np.int32(a), np.int32(b)) for n, a, b in cases])


@covers("""
    TensorListConcatV2 TensorListGather TensorListGetItem TensorListLength TensorListReserve
    TensorListScatterIntoExistingList TensorListSplit
""")
def test_lists_grow_scatter_split_and_join():
    grow_scatter_split_and_join(in_functions)


@covers("""
    TensorArrayConcatV3 TensorArrayGatherV3 TensorArrayReadV3 TensorArrayScatterV3
    TensorArraySizeV3 TensorArraySplitV3 TensorArrayV3 TensorArrayWriteV3
""")
def test_arrays_grow_scatter_split_and_join():
    grow_scatter_split_and_join(in_frames)


@covers("""
    EmptyTensorList TensorListFromTensor TensorListPopBack TensorListPushBack TensorListResize
    TensorListScatter TensorListScatterV2 TensorListSetItem TensorListStack TensorListConcat
""")
def test_a_list_as_a_stack():
    raw, any_shape = tf.raw_ops, {"element_shape": -1, "element_dtype": tf.float32}

    def function(x):
        items = raw.TensorListFromTensor(tensor=x, element_shape=-1)
        items, last = raw.TensorListPopBack(input_handle=items, **any_shape)
        items = raw.TensorListSetItem(input_handle=items, index=0, item=last * 3)
        items = raw.TensorListPushBack(input_handle=items, tensor=-last)
        fresh = raw.EmptyTensorList(max_num_elements=-1, **any_shape)
        lists = [raw.TensorListResize(input_handle=items, size=size) for size in (1, 6)]
        lists += [items, raw.TensorListPushBack(input_handle=fresh, tensor=x)]
        lists += [
            raw.TensorListScatterV2(tensor=x[:2], indices=[3, 1], element_shape=-1, num_elements=5)
        ]
        lists += [raw.TensorListScatter(tensor=x[:2], indices=[2, 0], element_shape=-1)]
        joined = raw.TensorListConcat(input_handle=items, element_dtype=tf.float32)
        return joined, [raw.TensorListStack(input_handle=item, **any_shape) for item in lists]

    compare(in_functions, function, (noise(4, 3),), (noise(2, 1),))


@covers("Case")
def test_a_case_takes_its_last_branch_when_the_index_is_out_of_range():
    def function(x, index):
        return tf.switch_case(index, [lambda: x + 1, lambda: x[::-1], lambda: x[:1], lambda: -x])

    compare(in_functions, function, *[(noise(3), np.int32(index)) for index in range(-1, 6)])


@pytest.mark.parametrize("conditions", [[0.0, -2.5], [0, 3], [np.zeros(0), np.zeros(2)]])
@covers("ToBool")
def test_a_condition_that_is_not_a_boolean(conditions):
    one, two = (tf.function(lambda n=n: tf.constant(n)).get_concrete_function() for n in (1, 2))

    def function(condition):
        branches = {"then_branch": one, "else_branch": two}
        chosen = tf.raw_ops.If(cond=condition, input=[], Tout=[tf.int32], **branches)
        return chosen, tf.raw_ops.ToBool(input=condition)

    model = compiled(function, conditions[0], free=True)
    assert [model(condition) for condition in conditions] == [[2, False], [1, True]]


@both_generations
@covers("Witness")
def test_an_assertion_in_control_flow_holds_though_nothing_reads_it(read):
    def function(x):
        with tf.control_dependencies([tf.Assert(tf.reduce_all(x > 0), ["not positive", x])]):
            return x + 1

    model = ferrule.compile(read(function, noise(2)))
    testing.assert_close(
        list(model.run({model.inputs[0].name: [1, 2]}).values()), [np.float32([2, 3])]
    )
    with pytest.raises(ferrule.InputError, match="not positive"):
        model([1, -2])


@covers("ReadVariableOp")
def test_a_weight_stays_a_constant_within_nested_loops():
    weights = tf.Variable(noise(3, 3))

    def repeat(step, x):
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, step(y)), [0, x])[1]

    def function(x):
        return repeat(lambda y: repeat(lambda z: z @ weights, y), x)

    compare(in_functions, function, (noise(2, 3),))
    graph = ferrule.import_model(traced(function, noise(2, 3)))
    (product,) = (node for node in graph.body.walk() if node.op.name == "matmul")
    assert product.inputs[1].is_constant


def test_a_frozen_graphs_outputs_are_not_the_loose_ends_of_its_frames():
    with frames(), tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [3], "x")
        halved = tf.map_fn(lambda item: tf.cond(item > 0, lambda: item / 2, lambda: item), x)
        tf.identity(halved, "y")
    results = ferrule.compile(graph).run({"x": [2, -2, 6]})
    assert list(results) == ["y"]
    assert list(results["y"]) == [1, -2, 3]


def test_a_recurrent_cell_as_tensorflow_1_unrolled_it():
    def function(x, lengths):
        steps = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)

        def step(time, state, outputs):
            new = tf.where((time < lengths)[:, None], tf.tanh(state + steps.read(time)), state)
            return time + 1, new, outputs.write(time, new)

        start = 0, tf.zeros_like(x[0]), tf.TensorArray(tf.float32, tf.shape(x)[0])
        _, state, outputs = tf.while_loop(lambda time, *_: time < tf.shape(x)[0], step, start)
        return state, outputs.stack()

    compare(
        in_frames, function, (noise(5, 2, 3), np.int32([5, 2])), (noise(1, 1, 2), np.int32([0]))
    )


def test_a_branch_that_a_constant_rules_out_may_change_state():
    with frames(), tf.Graph().as_default() as graph:
        x, mean = v1.placeholder(tf.float32, [2], "x"), v1.Variable([0.0, 1], use_resource=False)

        def train():
            with tf.control_dependencies([v1.assign_sub(mean, x)]):
                return x * 2

        is_training = v1.placeholder_with_default(False, [], "is_training")
        tf.identity(tf.cond(is_training, train, lambda: x + 1), "y")
    model = ferrule.compile(graph, outputs=["y"])
    testing.assert_close(model(noise(2, seed=1)), noise(2, seed=1) + 1)
    with pytest.raises(ferrule.UnsupportedError, match="AssignSub changes"):
        ferrule.compile(graph, outputs=["y"], shapes={"is_training": ()})


def test_a_node_within_a_loop_cannot_become_an_input():
    with frames(), tf.Graph().as_default() as graph:
        tf.while_loop(lambda i: i < 3, lambda i: tf.add(i, 1, "step"), [0])
    with pytest.raises(ferrule.InputError, match="within a branch or loop"):
        ferrule.compile(graph, shapes={"while/step": ()})
