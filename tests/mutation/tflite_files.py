"""Changed TFLite files, from the plugin's tests of operators and programs."""

import contextlib
import functools
import sys
from pathlib import Path

import numpy as np

import ferrule
from mutation import changes
from mutation.trial import Case, write_anew

sys.path.append(str(Path(__file__).parents[2] / "plugins/tflite/tests"))
import cases
import programs


class Files:
    def __init__(self):
        whole = programs.STATEFUL | programs.STATELESS
        self._kinds = [case[:2] for case in cases.CASES], list(whole.items())

    def case(self, chance, folder):
        name, build = chance.choice(self._kinds[chance.random() < 0.25])
        file = build()
        data = bytes(file)
        if chance.random() < 0.3:
            data = changes.damage(chance, data)
        else:
            model = cases.schema.ModelT.InitFromPackedBuf(bytearray(data))  # cases share tables
            file.model, fields = model, list(_fields(model))
            for _ in range(changes.how_many(chance)):
                owner, field = chance.choice(fields)
                setattr(owner, field, _other(chance, getattr(owner, field)))
            with contextlib.suppress(TypeError):  # a number that its field cannot hold
                data = bytes(file)
        path = write_anew(folder / "model.tflite", data)
        build = functools.partial(ferrule.compile, path, threads=1, state="auto")
        return Case(name, build, file.main.feeds)


def _fields(table):
    """Each field that holds something, at any depth."""
    for name, content in vars(table).items():
        if hasattr(content, "Pack"):
            yield from _fields(content)
        elif content is not None:
            yield table, name
        for part in content if isinstance(content, list) else ():
            yield from _fields(part)


def _other(chance, old):
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return changes.integer(chance, old)
    if isinstance(old, float):
        return chance.choice(changes.FLOATS)
    if isinstance(old, bytes):
        return chance.choice([b"", b"t0", b"t1", b"total", b"\xff"])
    items = list(old)
    if isinstance(old, list):
        changes.rearrange(chance, items)
        return items
    if old.dtype == np.uint8 and old.size % 4 == 0:  # a constant, which may be sizes or axes
        return _other(chance, old.view(np.int32)).view(np.uint8)
    if items and chance.random() < 0.7:
        at = chance.randrange(len(items))
        items[at] = np.array(_other(chance, items[at].item())).astype(old.dtype)
    else:
        changes.rearrange(chance, items)
    return np.array(items, old.dtype)
