"""The .ferrule file: a portable graph and its weights. `docs/format.md` specifies it."""

from ferrule.format.atomic import is_standard_output, replacing
from ferrule.format.files import Saved, is_saved, opened, read, write

__all__ = ["Saved", "is_saved", "is_standard_output", "opened", "read", "replacing", "write"]
