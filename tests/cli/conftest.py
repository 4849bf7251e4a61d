import json
import sys
from typing import NamedTuple

import pytest

from ferrule import cli


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def words(self):
        return " ".join(self.output.split())

    @property
    def json(self):
        return json.loads(self.output, parse_constant=pytest.fail)


@pytest.fixture
def ferrule(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("FERRULE_TRACEBACK", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ferrule", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        output, errors = capsys.readouterr()
        code = stop.value.code
        return (
            Outcome(1, output, errors + code)
            if isinstance(code, str)
            else Outcome(code, output, errors)
        )

    return run
