"""YAML 1.2 as JSON values.

The values are built from the parser's events, which is where lines are known and where an alias
can be weighed before anything expands it.

libyaml parses many times quicker than ruamel.yaml, but knows only YAML 1.1. So ruamel.yaml has the
last word on whatever libyaml refuses, and on the few forms that the two read differently.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped]

from statemachine.language.data import MAX_DEPTH, Json
from statemachine.language.documents import (
    MAX_DIGITS,
    bad_number,
    duplicate_key,
    lone_surrogate,
    too_deep,
)
from statemachine.language.errors import Invalid, Problem
from statemachine.language.problems import Place, pointer

MAX_ALIASED_BYTES = 8 * 2**20
_BYTES_PER_VALUE = 8

_WORDS: dict[str, Json] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+|(0o[0-7]+|0x[0-9a-fA-F]+)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", _CORE + "str"}
_TAGS = _TEXT_TAGS | {_CORE + name for name in ("int", "float", "bool", "null", "map", "seq")}
_NEW_IN_1_2 = re.compile(
    r"[\x85\u2028\u2029\ufeff]|\t *:"
    r"|(?:^|[\s{,:]|(?<!\w)\[)(?:\?(?:\S|\s+:)|[*&][\w-]+[:?%@`]|![^\s=])"
)


class _Value(NamedTuple):
    json: Json
    size: int  # roughly its bytes as JSON
    height: int


def read_yaml(text: str) -> tuple[Json, dict[Place, int]]:
    """The document, and the line of each place in it. Raises Invalid."""
    if yaml.__with_libyaml__ and not _NEW_IN_1_2.search(text):
        with suppress(yaml.YAMLError, UnicodeError):
            return _Reader(yaml.parse(text, yaml.CBaseLoader)).document()
    return _read_1_2(text)


def _read_1_2(text: str) -> tuple[Json, dict[Place, int]]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    reader = _Reader(YAML(typ="safe", pure=True).parse(text))
    try:
        return reader.document()
    except MarkedYAMLError as error:
        raise Invalid([*reader.problems, _syntax_problem(text, error)]) from None
    except ReaderError as error:
        cause = f"YAML does not allow the character U+{error.character:04X}"
        line = text.count("\n", 0, error.position) + 1
        raise Invalid([Problem("", cause, "remove it", line)]) from None
    except (ValueError, OverflowError, AssertionError) as error:
        # The parser raises these, with no line, for an impossible escape or %YAML version.
        fix = "check the escapes and any %YAML line"
        raise Invalid([Problem("", f"not valid YAML: {error}", fix, reader.line)]) from None


def _syntax_problem(text: str, error: Any) -> Problem:
    mark = error.problem_mark or error.context_mark
    line = text[mark.index - mark.column :].partition("\n")[0]
    if "\t" in line:
        fix = "use spaces, not tabs"
    elif line.startswith("```"):
        fix = "remove the Markdown fence around the definition"
    elif "\xa0" in text:
        fix = "check the indentation, and replace no-break spaces (U+00A0) with plain ones"
    elif "{%" in line:
        fix = 'put the expression in quotes: "{% ... %}"'
    else:
        fix = "check the indentation, and quote text that holds ': ' or starts with a symbol"
    cause = f"not valid YAML at column {mark.column + 1}: {error.problem or error.context}"
    return Problem("", cause, fix, mark.line + 1)


class _Reader:
    def __init__(self, stream: Iterator[Any]) -> None:
        self.stream = stream
        self.problems: list[Problem] = []
        self.lines: dict[Place, int] = {}
        self.line = 1
        self.anchors: dict[str, _Value] = {}
        self.aliased = 0

    def document(self) -> tuple[Json, dict[Place, int]]:
        found: list[Json] = []
        for event in self.stream:
            if not hasattr(event, "anchor"):
                continue
            self.lines.setdefault((), event.start_mark.line + 1)
            value = self.value(event, ()).json
            if value is not None and found:
                line = event.start_mark.line + 1
                cause = "the file holds more than one YAML document"
                self.problems.append(Problem("", cause, "give each its own file", line))
            if value is not None:
                found.append(value)
        if self.problems:
            raise Invalid(self.problems)
        return found[0] if found else None, self.lines

    def refuse(self, place: Place, cause: str, fix: str) -> None:
        self.problems.append(Problem(pointer(place), cause, fix, self.line))

    def value(self, event: Any, place: Place) -> _Value:
        self.line = event.start_mark.line + 1
        kind = _kind(event)
        if kind == "AliasEvent":
            return self.alias(event.anchor, place)
        if event.tag is not None and event.tag not in _TAGS:
            self.refuse(place, f"the YAML tag {event.tag} has no meaning here", "write the value")
        if kind == "ScalarEvent":
            value = _Value(self.scalar(event, place), len(event.value) + _BYTES_PER_VALUE, 0)
        elif len(place) >= MAX_DEPTH:
            raise too_deep(self.line)
        elif kind == "SequenceStartEvent":
            value = self.sequence(place)
        else:
            value = self.mapping(place)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def alias(self, name: str, place: Place) -> _Value:
        if name not in self.anchors:
            fix = f"define &{name} earlier and outside this value, or quote the text"
            self.refuse(place, f"the alias *{name} has no anchor", fix)
            return _Value("", 0, 0)
        value = self.anchors[name]
        self.aliased += value.size
        if self.aliased > MAX_ALIASED_BYTES:
            cause = f"aliases expand to more than {MAX_ALIASED_BYTES // 2**20} MiB"
            self.refuse(place, cause, "repeat less, or pass the data as input")
            raise Invalid(self.problems)
        if len(place) + value.height > MAX_DEPTH:
            raise too_deep(self.line)
        return value

    def scalar(self, event: Any, place: Place) -> Json:
        text: str = event.value
        if event.tag in _TEXT_TAGS or (event.style and event.tag is None):
            # Escapes give a character beyond U+FFFF as two surrogates, which this joins.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            self.problems += lone_surrogate(text, self.line)
            return text.encode(errors="replace").decode()
        if text in _WORDS:
            return _WORDS[text]
        if match := _INTEGER.fullmatch(text):
            if len(text) <= (MAX_DIGITS // 2 if match[1] else MAX_DIGITS):
                return int(text, 0 if match[1] else 10)
        elif _FLOAT.fullmatch(text):
            if math.isfinite(number := float(text)):
                return number
        elif not _NOT_FINITE.fullmatch(text):
            return text
        self.problems.append(bad_number(place, text, self.line))
        return text

    def sequence(self, place: Place) -> _Value:
        items: list[_Value] = []
        while _kind(event := next(self.stream)) != "SequenceEndEvent":
            here = (*place, len(items))
            self.lines[here] = event.start_mark.line + 1
            items.append(self.value(event, here))
        return _holding([item.json for item in items], items)

    def mapping(self, place: Place) -> _Value:
        members: dict[str, Json] = {}
        merged: dict[str, Json] = {}
        parts: list[_Value] = []
        while _kind(event := next(self.stream)) != "MappingEndEvent":
            line = event.start_mark.line + 1
            key = self.value(event, (*place, "?"))
            name = key.json
            if not isinstance(name, str):
                name = getattr(event, "value", "?")
                self.refuse(place, f"the key {name} is not a string", "put it in quotes")
            here = (*place, name)
            if name in members:
                self.problems.append(duplicate_key(here, line))
            self.lines[here] = line
            value = self.value(next(self.stream), here)
            parts += key, value
            if name == "<<" and not getattr(event, "style", None):
                merged = self.merge(value.json, place) | merged
            else:
                members[name] = value.json
        return _holding(merged | members, parts)

    def merge(self, value: Json, place: Place) -> dict[str, Json]:
        merged: dict[str, Json] = {}
        for source in reversed(value if isinstance(value, list) else [value]):
            if isinstance(source, dict):
                merged |= source
            else:
                self.refuse(place, "<< merges only mappings", "give it an alias of a mapping")
        return merged


def _kind(event: object) -> str:
    """Each parser has its own classes, under the same names."""
    return type(event).__name__


def _holding(container: Json, parts: list[_Value]) -> _Value:
    size = _BYTES_PER_VALUE + sum(part.size for part in parts)
    return _Value(container, size, 1 + max((part.height for part in parts), default=0))
