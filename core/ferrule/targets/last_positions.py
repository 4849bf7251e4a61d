"""Computing a language model's scores for as many of the last positions as a step wants.

The slice that keeps those rows is pushed down, so the vocabulary's product and most of the last
layer see no others. The count is a size of the run, so one program and one copy of the weights
serve a prompt, a draft and a plain session.
"""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import BOOL, Builder, Graph, TensorType, dims

TOKENS, SCORES = "input_ids", "logits"


def is_language_model(graph: Graph) -> bool:
    """Whether it has state, takes tokens, and gives scores as `[batch, positions, vocabulary]`."""
    scores = graph.outputs.get(SCORES)
    has_scores = scores is not None and isinstance(scores.type, TensorType) and scores.rank == 3
    is_fed_back = any(item.output == SCORES for item in graph.state)
    return has_scores and not is_fed_back and bool(graph.state) and TOKENS in graph.inputs


def keep_last_positions(graph: Graph, marker: str) -> None:
    """Add an input of shape `(count, 0)`, and give the scores of at most that many positions."""
    from ferrule.passes.pushdown import Rows, push_down  # noqa: PLC0415 (slow to import)

    place, results = graph.output_names.index(SCORES), list(graph.body.results)
    wanted = graph.new_symbol("wanted")
    Builder(graph).input(marker, TensorType(BOOL, (wanted, 0)))
    length = results[place].shape[1]
    if isinstance(length, int):
        return
    count = dims.minimum(wanted, length)
    rows = Rows(1, length - count, count)
    with Builder(graph):
        last = results[place] = ops.narrow(results[place], *rows)
    graph.body.results = results
    assert last.producer is not None
    push_down(graph, {last.producer: rows})
