import pytest

import ferrule
from format import models


@pytest.fixture
def saved(tmp_path):
    """Gives the bytes of the file for a graph."""

    def save(graph, **options):
        ferrule.compile(graph, **options).save(tmp_path / "saved.ferrule")
        return (tmp_path / "saved.ferrule").read_bytes()

    return save


@pytest.fixture
def linear():
    """A small model, and its weights."""
    graph, weights = models.linear()
    return ferrule.compile(graph), weights
