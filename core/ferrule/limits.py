"""What a model may ask for. A release may raise a limit, but never lowers one.

Each is far above what real models need, and keeps a small damaged file from taking all the
memory or time that there is. `docs/reliability.md` lists them. The public ones are those that a
frontend must enforce as it reads.
"""

from __future__ import annotations

__all__ = ["MAX_EXPANDED_BYTES", "MAX_INLINED_NODES", "MAX_SOURCE_NESTING"]

MAX_RANK = 32
"""The dimensions of a tensor: as many as NumPy 1 allows."""

MAX_UNDECLARED_RANK = 6
"""The dimensions of an input that declares no rank. The model is compiled for each up to here."""

MAX_RANK_CASES = 512
"""The combinations of ranks that one node's operands may have. It is imported for each."""

MAX_SIZE = 2**48
"""The length of an axis, and the elements of a tensor. Empty axes do not excuse the others."""

MAX_READ_DIMS = 2**16
"""The elements of a tensor that gives sizes, axes or bounds at run time."""

MAX_TERMS = 4096
"""The terms of a symbolic size, with its products multiplied out."""

MAX_DEGREE = 256
"""The factors of one term."""

MAX_BOUND_BITS = 2**16
"""The bits of the greatest value that a symbolic size could have."""

MAX_SOURCE_NESTING = 40
"""How deeply the subgraphs and functions of a source nest."""

MAX_FILE_NESTING = 64
"""How deeply the regions, the sequence types or the signature of a .ferrule file nest."""

MAX_INLINED_NODES = 2_000_000
"""The nodes of a source once its calls are inlined. Calling the next function twice doubles it."""

MAX_LOOP_IMPORTS = 1024
"""How often a loop's body is imported to settle its types. Each loop around it multiplies that."""

MAX_EXPANDED_BYTES = 2**32
"""What a sparse, repeated or compressed tensor may expand to, where a file gives little of it."""
