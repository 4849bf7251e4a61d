"""`ferrule new-frontend`. In the template's files, `$` marks a form of the frontend's name."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from ferrule.cli.signals import unwinding_on_signals
from ferrule.errors import InputError, quoted

_TEMPLATE = Path(__file__).with_name("frontend_template")
_SUFFIX = ".in"
_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_LONGEST_NAME = 32


def new_frontend(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What the frontend is called.")],
) -> None:
    """Start a frontend of your own, as a package in ./ferrule-NAME.

    It reads a tiny format, and has an example model and tests. Replace the format with yours.
    """
    with unwinding_on_signals():
        folder = write_package(name, Path())
    print(
        f"Wrote {folder}. To install and test it:\n"
        f"  cd {folder}\n"
        "  pip install -e '.[test]'\n"
        "  pytest\n"
        "docs/writing-a-frontend.md goes on from there."
    )


def write_package(name: str, parent: Path) -> Path:
    """Write a frontend's package into a new folder within `parent`, and return that folder."""
    _check_name(name)
    folder = parent / f"ferrule-{name}"
    try:
        folder.mkdir()
        try:
            _fill(folder, name)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except FileExistsError:
        raise InputError(f"{folder.name} already exists; move it or choose another name") from None
    except OSError as error:
        raise InputError(f"cannot write {folder.name}: {error.strerror}") from None
    return folder


def _check_name(name: str) -> None:
    from ferrule.frontend.selection import taken_names  # noqa: PLC0415 (it loads NumPy)

    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise InputError(
            f"{quoted(name)} cannot name a frontend. Use up to {_LONGEST_NAME} lower-case letters, "
            "digits and single hyphens, starting with a letter, as in 'acme' or 'acme-nn2'"
        )
    if name in taken_names():
        raise InputError(f"the name {quoted(name)} is taken; choose another")


def _fill(folder: Path, name: str) -> None:
    forms = {
        "name": name,
        "package": f"ferrule_{name.replace('-', '_')}",
        "Name": name.title().replace("-", ""),
    }
    for template in _TEMPLATE.rglob(f"*{_SUFFIX}"):
        relative = str(template.relative_to(_TEMPLATE)).removesuffix(_SUFFIX)
        path = folder / relative.replace("PACKAGE", forms["package"]).replace("NAME", name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(Template(template.read_text("utf-8")).substitute(forms), "utf-8")
