import pytest

from frontend.toy import offering
from tools.net import Net


@pytest.fixture(autouse=True)
def _net_is_installed(install):
    install(net=offering(Net()))
