"""Follows `docs/writing-a-frontend.md` from its text, by the comment above each block of code.

Its `pip install` is real if FERRULE_TEST_PIP is set. Otherwise the package is only put on the path.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "writing-a-frontend.md").read_text("utf-8")
STEPS = re.findall(r"<!-- kit: (\w+) ?(\S*) -->\n```\w+\n(.*?)```", GUIDE, re.DOTALL)

COMMANDS = """
python() { "$PYTHON" "$@"; }
ferrule() { python -m ferrule "$@"; }
pytest() { python -m pytest "$@"; }
"""
REAL_PIP = 'pip() { python -m pip "$@"; }'
PATH_ONLY_PIP = r"""
pip() {
    info=ferrule_acme-0.1.0.dist-info
    mkdir $info
    printf 'Metadata-Version: 2.1\nName: ferrule-acme\nVersion: 0.1.0\n' > $info/METADATA
    { echo '[ferrule]'; grep -A1 entry-points pyproject.toml | tail -1 | tr -d '"'; } \
        > $info/entry_points.txt
}
"""


class Reader:
    """Someone who does what the guide says."""

    def __init__(self, folder):
        self._start, self._package = folder, folder / "ferrule-acme"
        self._really = bool(os.environ.get("FERRULE_TEST_PIP"))
        self._environment = {**os.environ, "PYTHON": sys.executable}
        self._environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if not self._really:
            paths = [str(self._package), *filter(None, [os.environ.get("PYTHONPATH")])]
            self._environment["PYTHONPATH"] = os.pathsep.join(paths)
        self.printed = ""

    def run(self, script, status=0):
        pip = REAL_PIP if self._really else PATH_ONLY_PIP
        self._execute(["bash", "-ec", "\n".join([COMMANDS, pip, script])], status)

    def fails(self, script):
        self.run(script, status=1)

    def python(self, code):
        self._execute([sys.executable, "-c", code], 0)

    def output(self, text):
        assert text in self.printed

    def quotes(self, text, path):
        home = ROOT if path.startswith("examples/") else self._package
        assert text in (home / path).read_text("utf-8")

    def append(self, text, path):
        with (self._package / path).open("a", encoding="utf-8") as file:
            file.write(f"\n\n{text}")

    def _execute(self, command, status):
        folder = self._package if self._package.exists() else self._start
        result = subprocess.run(
            command, cwd=folder, env=self._environment, capture_output=True, text=True, check=False
        )
        assert result.returncode == status, result.stdout + result.stderr
        self.printed = result.stdout


def test_every_block_is_a_step():
    assert len(STEPS) == GUIDE.count("```") // 2


@pytest.mark.skipif(os.name != "posix", reason="the guide's commands are for a POSIX shell")
def test_following_the_guide(tmp_path):
    reader = Reader(tmp_path)
    (_, _, first), *rest = STEPS
    reader.run(first)
    assert re.search(r"acme +ferrule-acme 0.1.0 +\.acme files", reader.printed)
    for action, path, text in rest:
        getattr(reader, action)(text, *filter(None, [path]))
