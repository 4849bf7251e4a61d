"""An update copies its tensor only where something else still needs the old value."""

import pytest

from runtime.in_place_cases import CASES, check


@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@pytest.mark.parametrize("name", CASES)
def test_updates(name, free):
    check(name, free=free)
