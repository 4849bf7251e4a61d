import pytest

from passes.support import build, optimize_and_compare


@pytest.fixture(params=[False, True], ids=["static", "symbolic"])
def symbolic(request):
    return request.param


@pytest.fixture
def optimized(symbolic):
    """The ops that are left of a function at level 2, whose results must hardly change."""
    return lambda *args, **options: optimize_and_compare(build(*args, symbolic=symbolic, **options))


@pytest.fixture
def cleaned(symbolic):
    """The ops that are left of a function at level 1, whose results must not change at all."""
    return lambda *args, **options: optimize_and_compare(
        build(*args, symbolic=symbolic, **options), 1, exact=True
    )
