import numpy as np
import pytest

from harness import check

BITS = np.random.default_rng(0).integers(-1, 1, (9, 2, 7))


def by_numpy(x, axis):
    values, *indices = np.unique(x, True, True, True, axis)
    return [values, *(item.ravel().astype(np.int64) for item in indices)]


@pytest.mark.parametrize("ascending", [0, 1])
@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
@pytest.mark.parametrize("dtype", [np.int64, np.float32, str])
def test_unique(dtype, axis, ascending):
    x = (BITS[[0, 3, 1, 3, 0, 2, 8, 1, 3]][..., [4, 1, 4, 0, 1]] * np.int64([[3], [20]])).astype(
        dtype
    )
    check("Unique", x.astype(object) if dtype is str else x, outputs=4, sorted=ascending, **axis)


@pytest.mark.parametrize(
    "x",
    [
        np.float32([np.nan, 1, np.inf, np.nan, -np.inf, 0, -0.0]),
        np.uint64([2**63 + 1, 2**63, 2**63 + 1]),
        np.array([True, False, True]),
        np.float32([]),
        np.float32(7),
    ],
)
def test_special_values_and_sizes(x):
    check("Unique", x, outputs=4, oracle=by_numpy(x, None))
