import pytest

from frontend.toy import Toy, offering


@pytest.fixture(autouse=True)
def _toy_is_installed(install):
    install(toy=offering(Toy()))
