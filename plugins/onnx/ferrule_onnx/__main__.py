"""Run a Python program with Ferrule in the place of ONNX Runtime."""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path

from ferrule_onnx.installation import install


def main() -> None:
    """Start the program as `python` would."""
    parser = argparse.ArgumentParser(
        "python -m ferrule_onnx", "%(prog)s (SCRIPT | -m MODULE) [ARGS ...]", __doc__
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module by name")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("name a script, or a module after -m")
    sys.argv[:] = program, *_ = arguments.command
    if arguments.is_module:
        install()
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not Path(program).exists():
        parser.error(f"there is no file {program!r}")
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = str(Path(program).resolve().parent)
    install()
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
