"""How an execution holds its data, so that storing a step costs what the step changed.

A small value travels inside the frames and events that use it. A large one is stored once and
named by its number; a later one that resembles it is stored as edits to it. Edits always apply to
a whole value, never to other edits, so reading a value takes at most two rows.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import islice

import msgspec

from statemachine.language.data import MAX_DEPTH, Json, decode, depth, encode
from statemachine.language.errors import StateError

SMALL = 1024  # bytes; about what a row of its own would cost
REMEMBERED = 8  # a state has a handful of distinct values: input, arguments, result, output
_GROWING = frozenset({dict, list, str})

Path = tuple[str | int, ...]
Edit = tuple[Path] | tuple[Path, Json]  # without a value, the key is removed
Row = tuple[int, int | None, int, bytes]  # number, base, size, and the value or the edits


class Held:
    __slots__ = ()
    data: Json


class Small(msgspec.Struct, Held, array_like=True, gc=False):
    data: Json


class Stored(Held):
    __slots__ = ("data", "edited", "number", "size")

    def __init__(self, number: int, data: Json = None, size: int = 0) -> None:
        self.number = number
        self.data = data
        self.size = size
        self.edited = 0  # bytes of edits written against this value


class TooLarge(StateError):
    def __init__(self, what: str, size: int, limit: int) -> None:
        super().__init__(
            "States.DataLimitExceeded",
            f"{what} is {size:,} bytes, over the limit of {limit:,}; "
            "pass a file's name instead of its content, or raise STATEMACHINE_MAX_STATE_BYTES",
        )


pack = msgspec.json.Encoder(enc_hook=lambda stored: stored.number).encode


def size_of(held: Held) -> int:
    return held.size if isinstance(held, Stored) else len(encode(held.data))


class Values:
    """The writing side, one per execution."""

    __slots__ = ("_bases", "_recent", "count", "limit", "rows")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.count = 0
        self.rows: list[Row] = []  # not yet handed to the store
        self._recent: deque[Stored] | None = None  # most executions never need these
        self._bases: deque[Stored] | None = None

    def hold(self, data: Json, what: str | None = None) -> Held:
        """Raises TooLarge, in the words `what`, past the limit. Without `what` there is none."""
        if self._recent and type(data) in _GROWING and (similar := self._reuse(data, what)):
            return similar
        text = encode(data)
        size = len(text)
        if size > self.limit and what:
            raise TooLarge(what, size, self.limit)
        if size > 2 * MAX_DEPTH:
            _check_depth(text)
        if size <= SMALL:
            return Small(data)
        return self._store(data, size, text, None)

    def remember(self, stored: Stored, *, whole: bool) -> None:
        if self._recent is None or self._bases is None:
            self._recent, self._bases = deque(maxlen=REMEMBERED), deque(maxlen=REMEMBERED)
        self._recent.appendleft(stored)
        if whole:
            self._bases.appendleft(stored)

    def _store(self, data: Json, size: int, text: bytes, base: int | None) -> Stored:
        self.count += 1
        stored = Stored(self.count, data, size)
        self.rows.append((stored.number, base, size, text))
        self.remember(stored, whole=base is None)
        return stored

    def _reuse(self, data: Json, what: str | None) -> Held | None:
        assert self._recent is not None and self._bases is not None
        for stored in self._recent:
            if stored.data is data or (type(data) is str and stored.data == data):
                self._check(stored.size, what)
                return stored
        for base in self._bases:
            if _alike(base.data, data):
                break
        else:
            return None
        edits: list[Edit] = []
        size = base.size + _diff(base.data, data, (), edits)
        self._check(size, what)
        text = encode(edits)
        # Once the edits have cost as much as the value, a fresh copy makes them short again.
        if size <= SMALL or 2 * len(text) > size or base.edited + len(text) > base.size:
            return None
        if edits:
            base.edited += len(text)
            _check_depth(text, max(len(edit[0]) for edit in edits) - 2)
        self._bases.remove(base)
        self._bases.appendleft(base)
        if not edits:  # an equal copy, as when a task returns its input
            copy = Stored(base.number, data, size)
            self.remember(copy, whole=False)
            return copy
        return self._store(data, size, text, base.number)

    def _check(self, size: int, what: str | None) -> None:
        if size > self.limit and what:
            raise TooLarge(what, size, self.limit)


def _check_depth(text: bytes, below: int = 0) -> None:
    if depth(text) + below > MAX_DEPTH:
        cause = f"the data is nested more than {MAX_DEPTH} levels deep; flatten it"
        raise StateError("States.DataLimitExceeded", cause)


def _alike(old: Json, new: Json) -> bool:
    """Whether edits can turn one into the other, key order included, and are likely to be few."""
    if type(old) is not type(new) or not old or not new:
        return False
    if type(old) is list:
        return len(old) <= len(new) and (old[0] == new[0] or old[-1] == new[len(old) - 1])
    if type(old) is not dict:
        return False
    kept = [key for key in old if key in new]
    return 2 * len(kept) > len(old) and kept == list(islice(new, len(kept)))


def _diff(old: Json, new: Json, path: Path, edits: list[Edit]) -> int:
    """Add the edits between two containers that are alike. Returns the change in size."""
    growth = 0
    if type(old) is list:
        changed = [index for index, item in enumerate(old) if item is not new[index]]
        added: Sequence[str | int] = range(len(old), len(new))
    else:
        for key in old.keys() - new.keys():
            edits.append(((*path, key),))
            growth -= len(encode({key: old[key]})) - 1
        changed = [key for key, item in old.items() if new.get(key, item) is not item]
        added = [key for key in new if key not in old]
    for step in changed:
        before, after = old[step], new[step]
        if before != after and _alike(before, after):
            growth += _diff(before, after, (*path, step), edits)
        # Only the text tells 1 from 1.0 and true, or one key order from another.
        elif (was := encode(before)) != (text := encode(after)):
            edits.append(((*path, step), after))
            growth += len(text) - len(was)
    for key in added:
        edits.append(((*path, key), new[key]))
        growth += len(encode({key: new[key]} if type(key) is str else [new[key]])) - 1
    return growth


def _edited(base: Json, edits: list[list[Json]]) -> Json:
    root = base.copy()
    copies = {id(root)}
    for (*parents, last), *value in edits:
        node = root
        for step in parents:
            if id(node[step]) not in copies:
                node[step] = node[step].copy()
                copies.add(id(node[step]))
            node = node[step]
        if not value:
            del node[last]
        elif type(node) is list and last == len(node):
            node.append(value[0])
        else:
            node[last] = value[0]
    return root


class Wanted:
    """The reading side: hands out empty Stored values while rows decode, and fills them after."""

    def __init__(self) -> None:
        self.values: dict[int, Stored] = {}
        self.bases: dict[int, Stored] = {}

    def held(self, _type: object, packed: Json) -> Held:
        """A `dec_hook` for msgspec."""
        if isinstance(packed, list):
            return Small(packed[0])
        return self.values.setdefault(packed, Stored(packed))

    def fill(self, rows: Mapping[int, Row]) -> None:
        """`rows` has every wanted value and its base."""
        for number, stored in self.values.items():
            _, base, stored.size, text = rows[number]
            whole = self._base(rows[base or number]).data
            stored.data = _edited(whole, decode(text)) if base else whole

    def _base(self, row: Row) -> Stored:
        number, _, size, text = row
        if number not in self.bases:
            self.bases[number] = Stored(number, decode(text), size)
        return self.bases[number]
