"""Pages of a list that is held in memory."""

from collections.abc import Callable, Iterable
from heapq import nsmallest
from operator import attrgetter
from typing import TypeVar

T = TypeVar("T")


def page_after(
    items: Iterable[T], cursor: str | None, limit: int, key: Callable[[T], str] = attrgetter("name")
) -> tuple[list[T], str | None]:
    """With the next cursor. That is a key, not a position, so deleting meanwhile skips nothing."""
    found = nsmallest(limit + 1, (each for each in items if key(each) > (cursor or "")), key)
    return found[:limit], key(found[limit - 1]) if len(found) > limit else None
