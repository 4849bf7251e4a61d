"""One self-contained web page that draws a model at each stage.

Python places the cards, and a short script shows them. Text from the model reaches the page only
as JSON, and the document only as text nodes. The page's security policy lets it run that one script
and fetch nothing.
"""

from __future__ import annotations

import base64
import hashlib
import json
import string
from collections.abc import Sequence
from importlib import resources
from typing import Any

from ferrule.errors import printable
from ferrule.tools.inputs import Sizes
from ferrule.tools.inspection import Inspection
from ferrule.tools.page.cards import Card, graph_cards, kernel_cards, source_cards
from ferrule.tools.page.layout import lay_out
from ferrule.tools.quantities import count_text

__all__ = ["render"]

# These agree with page.css.
_LINE_HEIGHT, _PADDING_DOWN, _PADDING_ACROSS = 17, 14, 44
_CHARACTER_WIDTH, _TITLE_CHARACTER_WIDTH = 6.7, 8.6
_MIN_WIDTH, _MAX_WIDTH = 120, 330
_BADGE_LENGTH = 12
_MAX_SOURCES_SHOWN = 10


def render(inspection: Inspection, sizes: Sizes) -> str:
    """The page's HTML, which is all ASCII."""
    summary = inspection.summary(sizes)
    data = {
        "name": summary.name,
        "figures": summary.in_words(),
        "unsupported": {op: len(nodes) for op, nodes in summary.unsupported.items()},
        "state": _shown(
            [(name, x.type, x.output, x.update or "") for name, x in summary.state.items()]
        ),
        "metadata": _shown(list(summary.metadata.items())),
        "stages": _stages(inspection, sizes),
    }
    style, script = _asset("page.css"), _asset("page.js")
    return string.Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _stages(inspection: Inspection, sizes: Sizes) -> list[dict[str, Any]]:
    reading = inspection.subject.reading
    graph = None if inspection.refusal else inspection.subject.graph
    stages = [_stage("Source", source_cards(reading, graph))] if reading else []
    if graph:
        optimized = inspection.optimized
        stages += [
            _stage("Optimised", graph_cards(optimized, sizes)),
            _stage(
                "Kernels", kernel_cards(inspection.program, optimized, sizes), _MAX_SOURCES_SHOWN
            ),
        ]
    return stages


def _stage(title: str, cards: Sequence[Card], sources_shown: int = 1) -> dict[str, Any]:
    listed = [min(len(card.sources), sources_shown) for card in cards]
    boxes = list(map(_box, cards, listed))
    edges = [(operand, index) for index, card in enumerate(cards) for operand in card.operands]
    layout = lay_out(boxes, edges)
    return {
        "title": title,
        "size": layout.size,
        "cards": [
            _card(card) | {"box": (*corner, *box), "listed": count}
            for card, corner, box, count in zip(cards, layout.corners, boxes, listed, strict=True)
        ],
        "edges": [(*edge, route) for edge, route in zip(edges, layout.routes, strict=True)],
    }


def _box(card: Card, listed: int) -> tuple[int, int]:
    """A card's size. The browser shortens any text for which the guess is too small."""
    badge = len(card.scope) + _BADGE_LENGTH * bool(
        card.macs or card.role in ("host", "unsupported")
    )
    lines = [card.result, *(f"{o.op_type} {o.name}" for o in card.sources[:listed])]
    text = max(
        len(card.title) * _TITLE_CHARACTER_WIDTH + badge * _CHARACTER_WIDTH,
        max(map(len, lines)) * _CHARACTER_WIDTH,
    )
    width = min(max(round(text) + _PADDING_ACROSS, _MIN_WIDTH), _MAX_WIDTH)
    return width, _PADDING_DOWN + _LINE_HEIGHT * (1 + bool(card.result) + listed)


def _card(card: Card) -> dict[str, Any]:
    return {
        "role": card.role,
        "title": printable(card.title),
        "result": printable(card.result),
        "op": printable(card.op),
        "scope": card.scope,
        "macs": count_text(card.macs) if card.macs else "",
        "sources": _shown([(o.op_type, o.name, o.location) for o in card.sources]),
        "facts": _shown(card.facts),
    }


def _shown(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    return [list(map(printable, row)) for row in rows]


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="ascii")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
