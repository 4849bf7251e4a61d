r"""Regular expressions in RE2's syntax, which model formats use, restated for Python's `re`.

The two agree on most things. They differ, with no error, on what `\d`, `\s`, `\w`, `\b`, `$`,
`[[:alpha:]]` and `{,n}` mean, so those are spelt out.
"""

from __future__ import annotations

import re
import sys

from ferrule.errors import UnsupportedError

# Each class is the first and the last character of its ranges, in order.
_CLASSES = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\x00\x7f",
    "blank": "\t\t  ",
    "cntrl": "\x00\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}
_ESCAPED_CLASSES = {r"\d": _CLASSES["digit"], r"\s": "\t\n\f\r  ", r"\w": _CLASSES["word"]}
_RESPELT = {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", r"\z": r"\Z", "(?<": "(?P<", "{,": r"\{,"}

_ESCAPE = r"\\x\{[0-9a-fA-F]+\}|\\."
_NAMED_CLASS = rf"\[:\^?(?:{'|'.join(_CLASSES)}):\]"
_MEMBER = re.compile(rf"{_NAMED_CLASS}|{_ESCAPE}|[\[&|~]", re.DOTALL)
_TOKEN = re.compile(
    rf"""
    \\Q(?P<literal>.*?)(?:\\E|\Z)
    | \[(?P<members>\^?\]?(?:{_NAMED_CLASS}|\\.|[^\]\\])*)\]
    | (?P<flags>\(\?[imsU-]+[:)])
    | {_ESCAPE} | \(\?<(?![=!]) | \{{, | \$
    """,
    re.DOTALL | re.VERBOSE,
)


def translate_regex(pattern: str) -> str:
    """An RE2 pattern for Python. Unicode classes and flags that change midway are refused."""
    multiline = False

    def restate(token: re.Match[str]) -> str:
        nonlocal multiline
        text = token[0]
        if token["literal"] is not None:
            return re.escape(token["literal"])
        if token["members"] is not None:
            return f"[{_MEMBER.sub(lambda member: _member(member[0]), token['members'])}]"
        if token["flags"] is not None:
            if token.start() and (text.endswith(")") or "m" in text):
                raise UnsupportedError(f"the flags {text} must stand at the start of a pattern")
            multiline |= "m" in text.partition("-")[0]
        elif text == "$":
            return "$" if multiline else r"\Z"
        elif text.lower() in _ESCAPED_CLASSES or text.startswith(r"\x{"):
            return f"[{_member(text)}]"
        return _RESPELT.get(text, text)

    translated = _TOKEN.sub(restate, pattern)
    try:
        re.compile(translated)
    except re.error as error:
        raise UnsupportedError(f"cannot read the pattern {pattern!r}: {error.msg}") from error
    return translated


def _member(text: str) -> str:
    """An escape, named class or special character, as it is written between brackets."""
    if text.startswith("[:"):
        return _ranges(_CLASSES[text.strip("[:^]")], negated="^" in text)
    if text.lower() in _ESCAPED_CLASSES:
        return _ranges(_ESCAPED_CLASSES[text.lower()], negated=text.isupper())
    if text.startswith(r"\x{"):
        return rf"\U{int(text[3:-1], 16):08x}"
    return text if text.startswith("\\") else re.escape(text)


def _ranges(ends: str, *, negated: bool) -> str:
    edges = [ord(end) + index % 2 for index, end in enumerate(ends)]  # now half-open
    if negated:
        edges = [0, *edges, sys.maxunicode + 1]
    pairs = zip(edges[::2], edges[1::2], strict=True)
    return "".join(rf"\U{start:08x}-\U{stop - 1:08x}" for start, stop in pairs if start < stop)
