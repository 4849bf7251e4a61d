"""The page without a browser: its layout, its data, and that names stay text."""

import itertools
import json
import random
from html.parser import HTMLParser

import pytest

from ferrule import ops
from ferrule.errors import printable
from ferrule.ir import BOOL, FLOAT32, Builder, TensorType
from ferrule.tools.page.layout import LONGEST_ROUTE, lay_out
from frontend.toy import node
from tools.net import HOSTILE, drawn, hostile, perceptron


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags = []
        self.feed(drawn(source))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.tags and self.tags[-1][1].get("id") == "model" and data.strip():
            self.model = json.loads(data)
            self.stages = {stage["title"]: stage for stage in self.model["stages"]}

    def links(self, stage):
        cards, edges = (self.stages[stage][key] for key in ("cards", "edges"))
        return {(cards[start]["title"], cards[end]["title"]) for start, end, _ in edges}


def test_a_fused_kernel_shows_its_source_nodes():
    page = Page(perceptron())
    assert list(page.stages) == ["Source", "Optimised", "Kernels"]
    chain = ["x", "matmul(add, maximum)", "matmul(tanh)", "softmax", "y"]
    assert page.links("Kernels") == set(itertools.pairwise(chain))
    fused = page.stages["Kernels"]["cards"][1]
    assert [name for _, name, _ in fused["sources"]] == ["/product", "/biased", "/hidden"]


def test_names_add_no_markup():
    page = Page(hostile())
    assert page.tags == Page(perceptron()).tags
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    assert page.stages["Kernels"]["cards"][0]["title"] == HOSTILE[0]
    (host,) = (card for card in page.stages["Kernels"]["cards"] if card["role"] == "host")
    assert host["sources"][0][1] == printable(HOSTILE[3])


def test_a_model_with_unsupported_operators_is_drawn_from_its_source():
    page = Page(perceptron(node("Warp", "y", "z"), outputs=["z"]))
    assert list(page.stages) == ["Source"]
    assert [c["title"] for c in page.stages["Source"]["cards"] if c["role"] == "unsupported"] == [
        "Warp"
    ]


@pytest.mark.parametrize("stage", ["Optimised", "Kernels"])
def test_regions_are_drawn_before_the_node_that_runs_them(stage):
    with Builder() as builder:
        x, test = (
            builder.input(*i)
            for i in (("x", TensorType(FLOAT32, (3,))), ("test", TensorType(BOOL, ())))
        )
        chosen = ops.if_else(test, lambda: [ops.softmax(x)], lambda: [-x])
        builder.output("y", ops.while_loop(test, chosen, lambda y: [test, ops.softmax(y)])[0])
    page = Page(builder.graph)
    path = ["x", "softmax", "if", "carried values", "softmax", "while", "y"]
    assert page.links(stage) >= set(itertools.pairwise(path))
    scopes = [c["scope"] for c in page.stages[stage]["cards"] if c["title"] == "softmax"]
    assert scopes == ["if true", "in a loop"]


@pytest.mark.parametrize("count", [0, 1, 2, 30, 300])
def test_boxes_do_not_overlap_and_edges_run_between_them(count):
    chance = random.Random(count)
    sizes = [(chance.randint(40, 200), chance.randint(20, 90)) for _ in range(count)]
    edges = sorted(
        {
            (max(end - chance.choice([1, 1, 2, 3, 9]), 0), end)
            for end in range(1, count)
            for _ in range(chance.randint(0, 3))
        }
    )
    layout = lay_out(sizes, edges)
    boxes = [(x, y, x + w, y + h) for (x, y), (w, h) in zip(layout.corners, sizes, strict=True)]
    for left, top, right, bottom in boxes:
        assert 0 <= left < right <= layout.size[0]
        assert 0 <= top < bottom <= layout.size[1]
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    for (start, end), route in zip(edges, layout.routes, strict=True):
        assert boxes[start][3] < boxes[end][1]
        if route:
            assert (route[0][1], route[-1][1]) == (boxes[start][3], boxes[end][1])
        for x, y in route[2:-1]:
            assert not any(box[0] <= x <= box[2] and box[1] <= y <= box[3] for box in boxes)


def test_only_very_long_edges_have_no_route():
    count = LONGEST_ROUTE + 2
    edges = [(0, count - 2), (0, count - 1), *itertools.pairwise(range(count))]
    routes = lay_out([(10, 10)] * count, edges).routes
    assert [index for index, route in enumerate(routes) if not route] == [1]
