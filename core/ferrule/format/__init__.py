"""The .ferrule file: a portable graph and its weights. `docs/format.md` specifies it."""

from typing import TYPE_CHECKING

from ferrule.format.sniffing import is_saved
from ferrule.lazy import lazy_names

# These are imported on first use, as compiling any other kind of model needs none of them.
_HOMES = {
    **dict.fromkeys(["is_standard_output", "replacing"], "ferrule.format.atomic"),
    **dict.fromkeys(["Saved", "opened", "read", "write"], "ferrule.format.files"),
}

if TYPE_CHECKING:
    from ferrule.format.atomic import is_standard_output, replacing
    from ferrule.format.files import Saved, opened, read, write
else:
    __getattr__, __dir__ = lazy_names(globals(), _HOMES)

__all__ = ["Saved", "is_saved", "is_standard_output", "opened", "read", "replacing", "write"]
