"""What the random graphs are meant to reach: every op of the core, and every rewrite."""

import contextlib
import logging

from ferrule.format.vocabulary import VOCABULARY
from ferrule.ir.op import registered_ops
from ferrule.passes.pipeline import rewrite_names

_UNLOGGED = {"fold_constants", "merge_common_subexpressions"}

GOALS = frozenset(
    {name for name, op in registered_ops().items() if op.__module__.startswith("ferrule.")}
    | VOCABULARY.keys()
    | set(rewrite_names()) - _UNLOGGED
)


@contextlib.contextmanager
def reached_by(graph):
    """The graph's ops, to which are added the rewrites that fire meanwhile."""
    names = {name for node in graph.body.walk() for name in (node.op.name, node.op.mnemonic)}

    def note(record):
        if record.args[1] == "replaces":
            names.add(record.args[0])
        return False

    logger = logging.getLogger("ferrule.passes.rewriter")
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addFilter(note)
    try:
        yield names
    finally:
        logger.removeFilter(note)
        logger.setLevel(level)
