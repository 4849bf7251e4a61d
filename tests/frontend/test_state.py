"""How a frontend offers state, and the cells through which it may thread that."""

import collections
import types

import numpy as np
import pytest

import ferrule
from ferrule.frontend import Framework, Snapshot, SourceInput, with_state
from ferrule.ir import FLOAT32, State, TensorType
from frontend.toy import model, node


def delay_line():
    """The result reads `older`, only `older` reads `newer`, and nothing reads `record`."""
    source = model(node("Add", "x older", "y"), node("Add", "record x", "sum"))
    following = {"older": "newer", "newer": "x", "record": "sum"}
    return with_state(source, [State(*pair, np.float32([9, 9])) for pair in following.items()])


def test_state_that_no_result_needs_is_left_out():
    assert [item.input for item in delay_line().state] == ["older", "newer"]
    session = ferrule.compile(delay_line(), state="auto").session()
    assert [session(np.float32([x, x]))[0] for x in (1, 2, 3)] == [10, 11, 4]


def test_a_glob_in_shapes_leaves_a_sources_own_state_alone():
    source = with_state(model(node("Add", "x h", "y")), [State("h", "h", np.float32(1))])
    graph = ferrule.import_model(source, shapes={"*": (3,)}, state="auto")
    assert [value.shape for value in graph.inputs.values()] == [(3,), ()]


def test_state_starts_from_an_inputs_default():
    type_ = TensorType(FLOAT32, (1,))
    inputs = {"x": SourceInput(type_), "h": SourceInput(type_, default=np.float32([5]))}
    nodes = node("Add", "x h", "sum"), node("Neg", "sum", "y")
    source = model(*nodes, inputs=inputs, outputs=["y", "sum"])
    session = ferrule.compile(source, state={"h": "sum"}).session()
    assert [session(np.float32([1]))[0] for _ in range(2)] == [-6, -7]


@pytest.mark.parametrize(
    ("change", "path", "value"),
    [
        (lambda x: setattr(x, "count", 1), "count", 1),
        (lambda x: setattr(x, "new", 1), "new", 1),
        (lambda x: x.table.update(new=1), "table.new", 1),
        (lambda x: x.items.append(1), "items", [0, 1]),
        (lambda x: x.window.append(1), "window", [1]),
    ],
)
def test_a_cell_is_filled_for_a_while(change, path, value):
    window = collections.deque([0], maxlen=1)
    root = types.SimpleNamespace(count=0, table={"old": 0}, items=[0], window=window)
    before, snapshot = repr(root), Snapshot.of(root, Framework())
    change(root)
    after, (cell,) = repr(root), snapshot.changed_cells()
    assert (cell.path, cell.get()) == (path, value)
    snapshot.restore()
    with cell.holding(value):
        assert repr(root) == after
    assert repr(root) == before
