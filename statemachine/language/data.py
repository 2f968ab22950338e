"""JSON values. They are never mutated, so any part of one can be shared by another."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from itertools import accumulate
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any

MAX_DEPTH = 200

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_AS_STEPS = bytes.maketrans(b"[]", b"\x01\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_ESCAPE = re.compile(rb"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})")


def dumps(value: Json) -> str:
    return encode(value).decode()


def depth(text: bytes) -> int:
    """How deeply JSON text nests. Working on the bytes is many times quicker than a walk."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(_BRACES_AS_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"')[::2])
    levels = 0
    while brackets:
        # Each pass takes off one level, and most of what is left. Where it does not, count.
        outer = brackets.replace(b"[]", b"")
        if len(outer) > 64 + len(brackets) * 3 // 4 or len(outer) == len(brackets):
            return levels + max(accumulate(memoryview(brackets.translate(_AS_STEPS)).cast("b")))
        brackets, levels = outer, levels + 1
    return levels


def parse(text: bytes | str) -> Json:
    """Decode JSON that came from outside. Raises ValueError with the cause."""
    if isinstance(text, bytes) and text.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        text = text.decode("utf-16")  # as PowerShell saves a file
    raw = text.encode() if isinstance(text, str) else text
    try:
        value = decode(raw.removeprefix(b"\xef\xbb\xbf"))
        if len(raw) > 2 * MAX_DEPTH and depth(raw) > MAX_DEPTH:
            raise RecursionError
        return value
    except RecursionError:
        raise ValueError(f"JSON is nested more than {MAX_DEPTH} levels deep") from None
    except msgspec.DecodeError:
        # For this, the decoder says that the text is cut short.
        if half := next((each[1] for each in _ESCAPE.finditer(raw) if each[1]), None):
            cause = f"{half.decode()} is a lone surrogate, half of a character"
            raise ValueError(f"{cause}; write the whole character, or remove it") from None
        raise
