"""Changed .ferrule files. Most get right checksums, and so reach the reader and what follows."""

import copy
import functools
import itertools
import json
from typing import NamedTuple

import numpy as np

import ferrule
from ferrule.format.vocabulary import VOCABULARY
from ferrule.ir import STRING
from ferrule.ir.dtypes import KINDS
from format import archive, layout
from mutation import changes
from mutation.trial import Case, write_anew

ODD_ITEMS = [None, True, 0, -1, 10**30, 0.5, "", "$0", "{0}\x1b\ud800", [], [0], [[]], {}]
DTYPES = [*KINDS, "string", *["float32", "int64", "bool", "float64", "int32"] * 4]
OPS = list(VOCABULARY)
FUNCTIONS = ["floordiv", "mod", "min", "max", "broadcast", "select"]


class Original(NamedTuple):
    name: str
    data: bytes
    arrays: dict


class Files:
    def __init__(self):
        self._originals = list(map(_original, sorted(archive.FOLDER.glob("*/*.ferrule"))))
        descriptions = [layout.take_apart(item.data)[0] for item in self._originals]
        self._nodes = [x for item in descriptions for x in layout.nodes_of(item["graph"]["body"])]
        # A small file is tried sooner, and a change to it is likelier to matter.
        self._odds = list(
            itertools.accumulate((1000 + len(str(item))) ** -1.5 for item in descriptions)
        )

    def case(self, chance, folder):
        ((name, original, arrays),) = chance.choices(self._originals, cum_weights=self._odds)
        is_repaired = chance.random() < 0.95
        data = self._edited(chance, original, arrays) if is_repaired else original
        if not is_repaired:
            data = changes.damage(chance, data)
        path = write_anew(folder / "model.ferrule", data)
        make = ferrule.compile if chance.random() < 0.2 else ferrule.load
        build = functools.partial(make, path if chance.random() < 0.5 else data, threads=1)
        return Case(name, build, arrays, must_be_refused=not is_repaired and data != original)

    def _edited(self, chance, original, arrays):
        description, weights = layout.take_apart(original)
        editor = _Editor(chance, description["graph"], weights, self._nodes)
        if chance.random() < 0.3:
            editor.pin_inputs(arrays)
        if chance.random() < 0.08:
            text = changes.damage(chance, json.dumps(description).encode())
            return layout.put_together(text, editor.weights)
        editor.edit()
        return layout.put_together(description, editor.weights)


def _original(path):
    arrays = {}
    if path.with_suffix(".npz").exists():
        with np.load(path.with_suffix(".npz")) as file:
            arrays = {k: v.astype(STRING) if v.dtype.kind == "U" else v for k, v in file.items()}
    if "state" in layout.take_apart(path.read_bytes())[0]["graph"]:
        arrays = {name: steps[0] for name, steps in arrays.items()}
    return Original(path.stem, path.read_bytes(), arrays)


def _places(item):
    """Each list or object within `item`, once with each of its keys."""
    places, waiting = [], [item]
    for holder in waiting:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], (dict, list)):
                waiting.append(holder[key])
    return places


class _Editor:
    def __init__(self, chance, graph, weights, other_nodes):
        self._chance, self._graph, self.weights = chance, graph, weights
        self._other_nodes = other_nodes
        self._nodes = list(layout.nodes_of(graph["body"]))
        self._table = graph.setdefault("dims", [])

    def pin_inputs(self, arrays):
        """Give the inputs fixed sizes, and make constants of some, for the passes to fold."""
        body = self._graph["body"]
        for parameter in list(body.get("parameters", [])):
            array, tensor = arrays.get(parameter["name"]), parameter["type"].get("tensor")
            if array is None or tensor is None:
                continue
            for dim, size in zip(tensor["shape"], array.shape, strict=True):
                if isinstance(dim, str):
                    self._table[int(dim[1:])] = {"sum": [[size]]}
            if (
                array.dtype != STRING
                and "signature" not in self._graph
                and self._chance.random() < 0.7
            ):
                body["parameters"].remove(parameter)
                self._graph.setdefault("literals", []).append(parameter)
                parameter["offset"] = len(self.weights)
                self.weights += array.tobytes() + bytes(-array.nbytes % 64)

    def edit(self):
        """Edits that need the description to be well formed come first."""
        odds = {
            self._attribute: 8,
            self._type: 4,
            self._wiring: 3,
            self._op: 3,
            self._dim: 2,
            self._weight: 1,
            self._state: 8 if "state" in self._graph else 0,
            self._anything: 4,
        }
        edits = self._chance.choices(list(odds), odds.values(), k=changes.how_many(self._chance))
        for edit in sorted(edits, key=lambda edit: edit == self._anything):
            edit()

    def _attribute(self):
        self._vary_within([node["attributes"] for node in self._nodes if "attributes" in node])

    def _type(self):
        declared = self._graph["body"].get("parameters", []) + self._graph.get("literals", [])
        self._vary_within([item["type"].get("tensor", {}) for item in declared])

    def _wiring(self):
        lists = [node["operands"] for node in self._nodes if node.get("operands")]
        lists += [self._graph["body"]["results"]] * bool(self._graph["body"].get("results"))
        if lists and self._chance.random() < 0.7:
            operands = self._chance.choice(lists)
            operands[self._chance.randrange(len(operands))] = self._chance.randint(0, max(operands))
        elif lists:
            changes.rearrange(self._chance, self._chance.choice(lists))

    def _op(self):
        """Another op, with attributes that suit it."""
        if self._nodes:
            node, other = self._chance.choice(self._nodes), self._chance.choice(self._other_nodes)
            node.update(op=other["op"], attributes=copy.deepcopy(other.get("attributes", {})))

    def _dim(self):
        """Put a new expression in the place of an old one, or among the attributes."""
        chance, place = self._chance, self._chance.randint(0, len(self._table))
        operands = [
            f"${chance.randrange(place)}" if place and chance.random() < 0.7 else self._integer(1)
            for _ in range(3)
        ]
        tag = chance.choice([*FUNCTIONS, "sum", "sum"])
        content = {"sum": [operands[:2], operands[2:]], "select": operands}.get(tag, operands[:2])
        self._table[place : place + 1] = [{tag: content}]
        if place + 1 == len(self._table):
            self._attribute()

    def _weight(self):
        if self.weights:
            at = self._chance.randrange(0, len(self.weights), 64) + 8 * self._chance.randrange(3)
            patch = (self._integer(0) % 2**64).to_bytes(8, "little")
            self.weights = self.weights[:at] + patch + self.weights[at + 8 :]

    def _state(self):
        """Pair other ends, or start from another value."""
        chance, state = self._chance, self._graph["state"]
        choices = {
            "input": [item["name"] for item in self._graph["body"]["parameters"]],
            "output": self._graph["outputs"],
            "first": range(-1, 12),
        }
        if state and chance.random() < 0.8:
            field = chance.choice(list(choices))
            chance.choice(state)[field] = chance.choice(choices[field] or [""])
        else:
            changes.rearrange(chance, state)

    def _anything(self):
        if places := _places(self._graph):
            holder, key = self._chance.choice(places)
            match self._chance.randrange(4):
                case 0:
                    del holder[key]
                case 1:
                    holder[key] = copy.deepcopy(self._chance.choice(ODD_ITEMS))
                case 2:
                    other, other_key = self._chance.choice(places)
                    holder[key] = copy.deepcopy(other[other_key])
                case _:
                    self._vary(holder, key)

    def _vary_within(self, parts):
        if places := [place for part in parts for place in _places(part)]:
            self._vary(*self._chance.choice(places))

    def _vary(self, holder, key):
        """Change an item to another of its kind."""
        chance, old = self._chance, holder[key]
        if isinstance(old, list):
            changes.rearrange(chance, old)
        elif isinstance(old, bool):
            holder[key] = not old
        elif isinstance(old, float):
            holder[key] = chance.choice(changes.FLOATS)
        elif key in ("dtype", "op"):
            holder[key] = chance.choice(DTYPES if key == "dtype" else OPS)
        elif isinstance(old, str) and not old.startswith("$"):
            forms = (entry.attributes.get(key) for entry in VOCABULARY.values())
            holder[key] = chance.choice([word for x in forms if x for word in x.choices] or ["x"])
        elif self._table and chance.random() < 0.2:
            holder[key] = (
                f"${chance.choice([len(self._table) - 1, chance.randrange(len(self._table))])}"
            )
        else:
            holder[key] = self._integer(old if isinstance(old, int) else 2)

    def _integer(self, old):
        return changes.integer(self._chance, old)
