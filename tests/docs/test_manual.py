"""The manual's snippets run, and its links lead somewhere.

A `python` or `sh` block runs if the line above its fence is `<!-- test: NEEDS -->`, where NEEDS is
`core` or a frontend's name. The environment variable MANUAL_NEEDS says whose blocks to run, and is
`core` by default. A block that readers need not see goes inside the comment, before the `-->`.

A page's blocks run in order, in one process and one new folder. That starts with `model.ferrule`,
which takes `x` as float32[batch, 4] and gives `y` as float32[batch, 3], and `in.npz` with an `x` of
two rows. For `onnx` the same model is there as `model.onnx`.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import ferrule
from format.models import linear
from samples.sample import noise

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = os.environ.get("MANUAL_NEEDS", "core")
KNOWN_NEEDS = {"core", *(path.name for path in (ROOT / "plugins").iterdir())}

BLOCK = re.compile(
    r"<!-- test: (?P<needs>\w+)(?: -->)?\n\s*```(?P<language>python|sh)\n(?P<code>.*?)^ *```",
    re.DOTALL | re.MULTILINE,
)


def program_for(page):
    """Python that runs a page's blocks. A traceback shows the page's own lines."""
    text, lines = page.read_text(), []
    for block in BLOCK.finditer(text):
        code = "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        if block["needs"] == NEEDS and block["language"] == "python":
            lines.append(f"exec(compile({code!r}, {str(page)!r}, 'exec'))")
        elif block["needs"] == NEEDS:
            command = ["bash", "-e", "-o", "pipefail", "-c", code, page.name]
            lines.append(f"__import__('subprocess').run({command!r}, check=True)")
    return "\n".join(lines)


def furnish(folder):
    graph, weights = linear()
    ferrule.compile(graph).save(folder / "model.ferrule")
    np.savez(folder / "in.npz", x=noise(2, 4))
    if NEEDS == "onnx":
        import onnx.parser  # noqa: PLC0415

        model = onnx.parser.parse_model("""
            <ir_version: 9, opset_import: ["": 18]>
            model (float[batch, 4] x) => (float[batch, 3] y) {y = MatMul(x, weights)}
        """)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
        onnx.save(model, folder / "model.onnx")


@pytest.fixture(scope="module")
def search_path(tmp_path_factory):
    """One on which `python` and `ferrule` are this environment's."""
    folder = tmp_path_factory.mktemp("bin")
    for name, arguments in {"python": "", "ferrule": "-m ferrule"}.items():
        script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n'
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.parametrize("page", list(filter(program_for, PAGES)), ids=lambda page: page.name)
def test_a_pages_snippets_run(page, tmp_path, search_path):
    (folder := tmp_path / "folder").mkdir()
    furnish(folder)
    (tmp_path / "snippets.py").write_text(program_for(page), "utf-8")
    finished = subprocess.run(
        [sys.executable, tmp_path / "snippets.py"],
        cwd=folder,
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_mark_is_on_a_block_that_some_session_runs(page):
    text = page.read_text()
    needs = [block["needs"] for block in BLOCK.finditer(text)]
    assert len(needs) == len(re.findall(r"<!--\s*test\b", text))
    assert set(needs) <= KNOWN_NEEDS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!\w+:)([^)#]+)", prose):
        assert (page.parent / link).exists(), link
