"""Numbers as people read them."""

from __future__ import annotations

from collections.abc import Sequence


def count_text(count: float) -> str:
    """Such as 912, 25.6 M or 4.09 G."""
    return _scaled(count, 1000, ["", "k", "M", "G", "T", "P"])


def bytes_text(count: float) -> str:
    """Such as 912 B or 97.5 MiB."""
    return _scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"])


def seconds_text(seconds: float) -> str:
    """Such as 41.0 us, 3.52 ms or 1.20 s."""
    for unit, length in (("s", 1), ("ms", 1e-3)):
        if seconds >= length:
            return f"{three_digits(seconds / length)} {unit}"
    return f"{three_digits(seconds * 1e6)} us"


def three_digits(number: float) -> str:
    """At least three digits of a number above 1, and never an exponent."""
    return f"{number:.{2 if number < 9.995 else 1 if number < 99.95 else 0}f}"


def counted(count: int, noun: str) -> str:
    """Such as 1 node or 1,024 nodes."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _scaled(count: float, base: int, units: Sequence[str]) -> str:
    power = max(power for power in range(len(units)) if not power or count >= base**power)
    number = three_digits(count / base**power) if power else f"{count:.0f}"
    return f"{number} {units[power]}".rstrip()
