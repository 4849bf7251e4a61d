import numpy as np
import pytest

from ferrule import InputError, ModelError, import_model
from ferrule.frontend import SourceInput
from ferrule.ir import FLOAT32, Symbol, TensorType
from frontend.toy import model

MATRIX = SourceInput(TensorType(FLOAT32, (1, 3)))
INPUTS = {"past.0": MATRIX, "past.1": MATRIX, "x[0]": MATRIX}


def imported_shapes(shapes, inputs=INPUTS):
    graph = import_model(model(inputs=inputs, outputs=list(inputs)), shapes=shapes)
    return [value.shape for value in graph.inputs.values()]


def test_sizes_are_pinned_or_freed():
    shapes = {"past.0": ("batch", np.int64(0)), "x[0]": [7, "batch"]}
    assert imported_shapes(shapes) == [(Symbol("batch"), 0), (1, 3), (7, Symbol("batch"))]


def test_each_unnamed_size_is_its_own():
    sizes = {size for shape in imported_shapes({"*": (None, None)}) for size in shape}
    assert len(sizes) == 6


def test_an_unnamed_size_does_not_take_a_name_that_a_later_input_uses():
    first, second, _ = imported_shapes({"past.0": (None, 3), "past.1": ("past.0.0", 3)})
    assert first[0] != second[0]


def test_a_name_outranks_a_glob_and_a_later_glob_an_earlier():
    shapes = {"past.1": (5, 5), "*": (6, 6), "past.*": (7, 7)}
    assert imported_shapes(shapes) == [(7, 7), (5, 5), (6, 6)]


def test_an_input_without_a_rank_asks_for_one():
    inputs = {"x": SourceInput(TensorType(FLOAT32, ()), ranked=False)}
    with pytest.raises(ModelError, match=r"no declared rank.*shapes=\{'x': "):
        imported_shapes(None, inputs)
    assert imported_shapes({"x": (2, 2, 2)}, inputs) == [(2, 2, 2)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"y*": (1, 3)}, "has 'y\\*', but the inputs are 'past.0', 'past.1'"),
        ({"past.0": (3,)}, r"1 sizes, but it is float32\[1, 3\]"),
        ({"past.0": "ab"}, "a tuple of sizes"),
        ({"past.0": 3}, "a tuple of sizes"),
        ([(1, 3)], "must map input names"),
        *[({"*": (size, 3)}, "a count, a name or None") for size in (-1, 1.5, True, "", 2**60)],
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(InputError, match=message):
        imported_shapes(shapes)
