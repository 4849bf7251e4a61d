"""The files that every later release must run, and what of the format they show.

Each `NAME.ferrule` has a `NAME.npz` with its inputs and, from the ops' references, its outputs.
For a model with state, each of those has one more axis in front, for the steps of a session.
Never change or remove one: users have files like it.
"""

from pathlib import Path

from ferrule.format import migrations
from ferrule.format.attributes import REQUIRED
from ferrule.format.vocabulary import VOCABULARY
from ferrule.ir import as_dtype, dims
from ferrule.ir.dtypes import KINDS, dtype_name
from format.layout import nodes_of, take_apart

FOLDER = Path(__file__).parent / "files"
PRESENT = FOLDER / f"format-{migrations.FORMAT}"


def all_words():
    """Every op, attribute, default, choice, element type, kind of dim and field of state."""
    words = {*VOCABULARY, *(f"{dtype_name(as_dtype(name))} literal" for name in KINDS)}
    words |= {f"{tag} dim" for tag in ("size", "number", "sum", *dims.FUNCTIONS)}
    words |= {f"state.{field}" for field in ("input", "output", "first", "first left out")}
    for op, entry in VOCABULARY.items():
        for name, form in entry.attributes.items():
            words.add(f"{op}.{name}")
            words |= {f"{op}.{name}={word}" for word in form.choices if word != form.default}
            if form.default is not REQUIRED:
                words.add(f"{op}.{name} left out")
    return words


def words_in(data):
    """What a file shows. An attribute is `varied` if mistaking it for another would be seen."""
    graph = take_apart(data)[0]["graph"]
    words = {f"{item['type']['tensor']['dtype']} literal" for item in graph.get("literals", [])}
    words |= {f"{tag} dim" for entry in graph.get("dims", []) for tag in entry}
    for state in graph.get("state", []):
        words |= {f"state.{field}" for field in state}
        words |= set() if "first" in state else {"state.first left out"}
    for node in nodes_of(graph["body"]):
        op, attributes = node["op"], node.get("attributes", {})
        words.add(op)
        words |= {f"{op}.{name} left out" for name in VOCABULARY[op].attributes - attributes.keys()}
        for name, item in attributes.items():
            words.add(f"{op}.{name}")
            if isinstance(item, bool) or (isinstance(item, str) and not item.startswith("$")):
                words.add(f"{op}.{name}={item}")
            elif len(set(item)) > 1 if isinstance(item, list) else item:
                words.add(f"{op}.{name} varied")
    return words


def archived_words():
    return set().union(*(words_in(path.read_bytes()) for path in PRESENT.glob("*.ferrule")))
