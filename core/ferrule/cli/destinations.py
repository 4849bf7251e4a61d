"""The files that commands write, and what those may take the place of."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import typer

from ferrule.errors import InputError, printable, quoted
from ferrule.format import is_standard_output


def suffix_of(path: Path) -> str:
    """What a name says that its file holds. A link without a suffix has that of its file."""
    if not path.suffix and path.is_file() and not is_standard_output(path):
        path = path.resolve()
    return path.suffix.lower()


@dataclass(frozen=True)
class FileKind:
    """What an option writes. A file is of this kind by its suffix or by how it `starts`."""

    option: str
    suffixes: tuple[str, ...]
    starts: tuple[bytes, ...]

    def check(self, path: Path, sources: Iterable[Path | str]) -> None:
        """Refuse a path that cannot be written, or whose file should not be lost.

        Only a frontend knows which other files a model has, so any file of another kind is kept.
        """
        for source in sources:
            with contextlib.suppress(OSError):
                if path.samefile(source):
                    raise typer.BadParameter(
                        "it would overwrite the model or an input", param_hint=self.option
                    )
        try:
            problem = self._objection(path)
        except OSError as error:
            problem = error.strerror
        if problem:
            raise InputError(f"cannot write {quoted(str(path))}: {problem}")

    def _objection(self, path: Path) -> str | None:
        if path.is_dir():
            return "it is a folder"
        if is_standard_output(path) or (path.exists() and not path.is_file()):
            return self._misnaming(path)
        if path.exists() and not self._includes(path):
            return f"it exists, and is no {self.suffixes[0]} file; remove it if it is not needed"
        real = Path(os.path.realpath(path))
        if problem := self._misnaming(path) or self._misnaming(real):
            return problem
        if len({suffix_of(path), suffix_of(real)} - {""}) > 1:
            return f"it is a link to a {suffix_of(real)} file"
        folder = real.parent
        if not folder.is_dir():
            return "its folder does not exist"
        return None if os.access(folder, os.W_OK) else "its folder is not writable"

    def _misnaming(self, path: Path) -> str | None:
        """A name without a suffix promises nothing."""
        if (suffix := suffix_of(path)) in ("", *self.suffixes):
            return None
        return f"{self.option} writes {' or '.join(self.suffixes)} files, not {printable(suffix)}"

    def _includes(self, path: Path) -> bool:
        if suffix_of(path) in self.suffixes:
            return True
        with path.open("rb") as file:
            start = file.read(max(map(len, self.starts)))
        return not start or start.startswith(self.starts)
