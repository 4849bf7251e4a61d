"""Changed OneFlow folders. Each holds one operation of a saved graph, with its operands."""

import functools
import itertools
import re
import shutil
import struct
from pathlib import Path
from typing import NamedTuple

import ferrule
from mutation import changes
from mutation.trial import Case

SAVED = Path(__file__).parents[2] / "plugins/oneflow/tests/saved"

VALUE = re.compile(r"%[\w.$-]+")
OP = re.compile(r'(?<="oneflow\.)\w+')
INTEGER = re.compile(r"(?<=[ \[<x])-?\d+(?=[ ,\]>x\n])")
FLOAT = re.compile(r"(?<=[ \[])-?\d\.\d+(?:[eE][+-]\d+)?(?= : f32)|(?<= )-?\d\.\d+(?:[eE][+-]\d+)?")
WORD = re.compile(r'true|false|(?<=[x<])[fsui]+\d+(?=>)|(?<=[ \[])"[^"\n]*"')
LIST = re.compile(r"(?<=\[)[^\[\]\n]*(?=\])|(?<=\"\()[^()\n]*(?=\))")
ATTRIBUTE = re.compile(r"\w+ = (?:\[[^\]\n]*\]|[^,}\n]*)(?:, )?")
NOISE = re.compile(
    r"(?:device_name|device_tag|hierarchy|nd_sbp|output_lbns|parallel|scope_symbol_id) = "
    r"(?:#[^ ]*<.*?>(?=,)|\[[^\]]*\]|[^,}]*)(?:, )?"
)
OUTPUT = (
    '%result = "oneflow.output"({}) {{op_name = "_G_output.0.0_2"}} : () -> tensor<1xf32>\n'
    "oneflow.return %result\n}}\n}}\n"
)


class Original(NamedTuple):
    name: str
    text: str
    variables: dict


class Files:
    def __init__(self):
        folders = sorted(path.parent for path in SAVED.glob("*/model.mlir"))
        self._originals = [item for folder in folders for item in _excerpts(folder)]
        texts = "".join(item.text for item in self._originals)
        self._seen = {kind: sorted(set(kind.findall(texts))) for kind in (OP, WORD, ATTRIBUTE)}

    def case(self, chance, folder):
        name, text, variables = chance.choice(self._originals)
        if chance.random() < 0.8:  # so that most changes fall on what has a meaning
            text = NOISE.sub("", text)
        files = dict(variables)
        for _ in range(changes.how_many(chance)):
            if files and chance.random() < 0.1:
                file = chance.choice(list(files))
                files[file] = self._changed_file(chance, file, files[file])
            else:
                text = self._changed(chance, text)
        files["model.mlir"] = text.encode()
        if chance.random() < 0.1:
            files["model.mlir"] = changes.damage(chance, files["model.mlir"])
        _write(folder / "model", files)
        shapes = {"input": [None] * _rank(text)} if chance.random() < 0.15 else None
        build = functools.partial(ferrule.compile, folder / "model", shapes=shapes, threads=1)
        return Case(name, build, {})

    def _changed_file(self, chance, name, data):
        if name.endswith("meta") and chance.random() < 0.5:
            return self._changed(chance, data.decode("latin-1")).encode()
        return changes.damage(chance, data)

    def _changed(self, chance, text):
        odds = {INTEGER: 12, FLOAT: 2, WORD: 3, LIST: 3, ATTRIBUTE: 2, OP: 2, VALUE: 1, None: 1}
        (kind,) = chance.choices(list(odds), odds.values())
        if kind is None:
            changes.rearrange(chance, lines := text.split("\n"))
            return "\n".join(lines)
        if not (matches := list(kind.finditer(text))):
            return text
        match = chance.choice(matches)
        new = self._replacement(chance, kind, match[0], [other[0] for other in matches])
        return text[: match.start()] + new + text[match.end() :]

    def _replacement(self, chance, kind, old, neighbors):
        if kind is INTEGER:
            return str(changes.integer(chance, int(old)))
        if kind is FLOAT:
            number = chance.choice(changes.FLOATS)
            return chance.choice([repr(number), f"0x{struct.pack('>d', number).hex()}"])
        if kind is LIST:
            changes.rearrange(chance, items := old.split(", "))
            return ", ".join(items)
        if old in ("true", "false"):
            return "true" if old == "false" else "false"
        return chance.choice(chance.choice([neighbors, self._seen.get(kind, neighbors), [""]]))


def _excerpts(folder):
    """For each operation, a job that returns its result."""
    lines = [line.strip() for line in (folder / "model.mlir").read_text().split("\n")]
    by_value = {VALUE.match(line)[0]: line for line in lines if line.startswith("%")}
    for value, line in by_value.items():
        if OP.search(line)[0] not in ("input", "output", "variable"):
            kept = [_as_input(x, by_value[x], i) for i, x in enumerate(_operands(line))]
            if all(kept):
                result = f"{value}#0" if line.startswith(f"{value}:") else value
                text = "\n".join(["module {", "oneflow.job @G() {", *kept, line, ""])
                yield Original(
                    f"{OP.search(line)[0]} from {folder.name}",
                    text + OUTPUT.format(result),
                    _variables(folder, kept),
                )


def _operands(line):
    return dict.fromkeys(VALUE.findall(line.partition("(")[2].partition(")")[0]))


def _as_input(value, line, position):
    """A variable as it is, and for any other operation an input in the place of its result."""
    if OP.search(line)[0] == "variable":
        return line
    match = re.search(r"-> (tensor<(?:\d+x)*(\w+)>)$", line)
    codes = {"f32": 2, "f64": 3, "si8": 12, "si32": 5, "si64": 6}
    if match is None or match[2] not in codes:
        return None
    attributes = f'data_type = {codes[match[2]]} : i32, op_name = "_G_input.0.{position}_2"'
    return f'{value} = "oneflow.input"(%arg0) {{{attributes}}} : () -> {match[1]}'


def _variables(folder, lines):
    names = [re.search(r'op_name = "([^"]*)"', x)[1] for x in lines if "oneflow.variable" in x]
    files = map("/".join, itertools.product(names, ("meta", "out")))
    return {name: (folder / name).read_bytes() for name in files if (folder / name).exists()}


def _rank(text):
    first = re.search(r"oneflow\.input.*tensor<((?:\d+x)*)", text)
    return first[1].count("x") if first else 0


def _write(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
