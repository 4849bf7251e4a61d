"""The .ferrule file: a portable graph and its weights. `docs/format.md` specifies it."""

from ferrule.format.atomic import replacing
from ferrule.format.files import Saved, is_saved, opened, read, write

__all__ = ["Saved", "is_saved", "opened", "read", "replacing", "write"]
