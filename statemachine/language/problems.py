"""Collecting and wording what is wrong with a document."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import TypeAlias
from unicodedata import normalize

from statemachine.language.data import Json, dumps
from statemachine.language.errors import Problem

Place: TypeAlias = tuple[str | int, ...]

# A suggestion compares a name with every candidate, so a file full of faults would take
# quadratic time if each got one.
_MAX_SUGGESTIONS = 50
_MAX_LISTED = 8


def pointer(place: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in place)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def show(value: Json) -> str:
    return shorten(dumps(value), 60)


def nearest(name: str, candidates: Iterable[str], cutoff: float = 0.7) -> str | None:
    folded = {_fold(candidate): candidate for candidate in candidates}
    matches = get_close_matches(_fold(name[:100]), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def _fold(name: str) -> str:
    return normalize("NFKC", name).lower()


class Report:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._suggestions = 0

    def error(self, place: Place, cause: str, fix: str = "") -> None:
        self.problems.append(Problem(pointer(place), cause, fix))

    def warn(self, place: Place, cause: str, fix: str = "") -> None:
        self.problems.append(Problem(pointer(place), cause, fix, severity="warning"))

    def suggest(self, name: str, candidates: Collection[str], otherwise: str = "") -> str:
        """The fix for a name that should have been one of `candidates`."""
        self._suggestions += 1
        if self._suggestions <= _MAX_SUGGESTIONS and (match := nearest(name, candidates)):
            if match.lower() == name.lower():
                return f"did you mean {match!r}? (case matters)"
            if _fold(match) == _fold(name):
                return f"did you mean {match!r}? (it is encoded differently; copy it)"
            return f"did you mean {match!r}?"
        if otherwise or not 0 < len(candidates) <= _MAX_LISTED:
            return otherwise or "check its spelling"
        return f"use one of: {', '.join(candidates)}"
