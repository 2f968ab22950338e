"""Where events meet the tasks that wait for them.

A publish matches the stored waits, and a new wait looks through the stored events. Both hold the
log's lock, so whichever comes second finds the other.

Neither looks at much that cannot match. The paths to which a pattern gives one exact value are its
*shape*, and those values make its *key*. An event is filed under the key that it has for each shape
in use with its type. A pattern of a new shape first files the events that it needs.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from msgspec import Struct, json

from statemachine.engine import event_log
from statemachine.engine.event_log import Entry, digest
from statemachine.engine.inbox import Post
from statemachine.interpreter.frames import Answer
from statemachine.interpreter.signals import Answered
from statemachine.language.data import Json, decode, encode
from statemachine.language.events import payload
from statemachine.language.patterns import compile_pattern, values_at
from statemachine.store import tables
from statemachine.store.database import Change, Row, Transaction
from statemachine.store.tables import BYTES, INT, TEXT

# Arrays multiply an event's keys. Past this it is filed under the bare shape, for all its waits.
MOST_KEYS = 1000
LOOK = 50  # events that a new wait tries in one commit; the first is nearly always the match

# An upsert, so that voiding a take also reaches one that another node is just committing.
SET_TAKE = Change(
    "upsert",
    "event_takes",
    {"execution_id": TEXT, "attempt": INT},
    {"branch": TEXT, "pattern": TEXT, "number": INT},
)
_FILE = Change("insert", "event_keys", {"key": TEXT, "number": INT}, {})
_SET_WAIT = Change("update", "tokens", {"token": TEXT}, {"event_key": TEXT, "event_wait": BYTES})
_SET_SHAPE = Change(
    "upsert", "event_shapes", {"id": TEXT}, {"type": TEXT, "paths": BYTES, "indexed_from": INT}
)

_UNTAKEN = """
    (SELECT number, (SELECT size FROM events WHERE number = event_keys.number) AS size
     FROM event_keys WHERE key = ${key} AND number >= $1 AND NOT EXISTS
        (SELECT 1 FROM event_takes WHERE branch = $2 AND number = event_keys.number)
     ORDER BY number LIMIT {limit}) AS untaken
"""
_CANDIDATES = "(SELECT * FROM {} UNION ALL SELECT * FROM {}) AS either ORDER BY number".format(
    *(_UNTAKEN.format(key=key, limit=LOOK + 1) for key in (3, 4))
)


class Wait(Struct, array_like=True):
    execution: str
    attempt: int
    branch: str
    pattern: Json


_WAIT = json.Decoder(Wait)


@dataclass(frozen=True, slots=True)
class _Shape:
    type: str
    paths: list[str]
    id: str

    def key(self, values: Sequence[Json]) -> str:
        return self.id + digest(values)

    def keys(self, entry: Entry) -> list[str]:
        choices = [values_at(entry.document, path) for path in self.paths]
        if prod(map(len, choices)) > MOST_KEYS:
            return [self.id]
        return [self.key(values) for values in product(*choices)]


async def answer_waits(transaction: Transaction, post: Post, entries: Sequence[Entry]) -> None:
    """File new events, and give each stored wait the first that it matches."""
    types = sorted({"", *(entry.document["type"] for entry in entries)})
    sql = "SELECT type, paths, id FROM event_shapes WHERE type = ANY($1)"
    shapes = defaultdict(list)
    for type, paths, id in await transaction.query(sql, types):
        shapes[type].append(_Shape(type, decode(paths), id))
    filed = defaultdict(list)
    for entry in entries:
        for shape in shapes[""] + shapes[entry.document["type"]]:
            for key in shape.keys(entry):
                filed[key].append(entry)
    if not filed:
        return
    transaction.write(_FILE, [(key, entry.number) for key in filed for entry in filed[key]])

    # A locked token is being withdrawn, by a commit that may next want the log's lock.
    sql = "SELECT token, event_key, event_wait FROM tokens"
    sql += " WHERE event_key IS NOT NULL AND {} FOR UPDATE SKIP LOCKED"
    rows = list(await transaction.query(sql.format("event_key = ANY($1)"), list(filed)))
    bare = {shape.id for some in shapes.values() for shape in some} & filed.keys()
    for id in bare:
        within = sql.format("event_key > $1 AND event_key < $2")
        rows += await transaction.query(within, id, id + "g")
    answers = {}
    for token, key, stored in rows:
        wait = _WAIT.decode(stored)
        candidates = filed.get(key, [])
        if wide := filed.get(key[: len(key) // 2]):
            candidates = sorted(candidates + wide, key=lambda entry: entry.number)
        matches = compile_pattern(wait.pattern)
        if found := next((each for each in candidates if matches(each.document)), None):
            answers[token] = wait, found
    _answer(transaction, post, answers)


def _answer(transaction: Transaction, post: Post, answers: dict[str, tuple[Wait, Entry]]) -> None:
    takes: list[Row] = []
    for wait, entry in answers.values():
        takes.append(
            (wait.execution, wait.attempt, wait.branch, digest(wait.pattern), entry.number)
        )
        post(wait.execution, Answered(wait.attempt, Answer(payload(entry.document))))
    if takes:
        transaction.write(SET_TAKE, takes)
        transaction.write(tables.DROP_TOKEN, [(token,) for token in answers])


class Arrival:
    """A wait on its way in. Raises ValueError for a bad pattern."""

    def __init__(self, token: str, wait: Wait, floor: int, cause: str | None) -> None:
        self._token = token
        self._wait = wait
        self.floor = floor  # the first number that it may take
        self._cause = cause  # the identity of the event that started the execution
        self._matches = compile_pattern(wait.pattern)
        required = self._matches.required()
        paths, type = sorted(required), required.get("type")
        # The type only narrows what is looked at, so one that no event can have is left out.
        type = type if isinstance(type, str) and type.isprintable() and len(type) <= 512 else ""
        self.shape = _Shape(type, paths, digest((type, paths)))
        self.key = self.shape.key([required[path] for path in paths])

    async def step(self, transaction: Transaction, post: Post, last: int) -> int | None:
        """Answer it or store it. If a page was not enough for that, returns the next `floor`."""
        wait = self._wait
        rows = await transaction.query(
            "SELECT (SELECT indexed_from FROM event_shapes WHERE id = $2),"
            " (SELECT max(number) FROM event_takes WHERE branch = $3 AND pattern = $4)"
            " FROM tokens WHERE token = $1 AND event_key IS NULL",
            *(self._token, self.shape.id, wait.branch, digest(wait.pattern)),
        )
        if not rows:  # it was stored, answered or withdrawn already
            return None
        [(indexed_from, taken)] = rows
        # A wait takes the earliest match, so none is left before the last that this pattern took.
        floor = max(self.floor, (taken or 0) + 1)
        unfiled = indexed_from is None or floor < indexed_from
        if unfiled and await self._file_earlier(transaction, floor, indexed_from or last + 1):
            return floor
        if floor <= last:
            arguments = (floor, wait.branch, self.key, self.shape.id)
            entries, more = await event_log.read(transaction, _CANDIDATES, *arguments, limit=LOOK)
            for entry in entries:
                if self._matches(entry.document) and entry.identity != self._cause:
                    _answer(transaction, post, {self._token: (wait, entry)})
                    return None
            if more:
                return entries[-1].number + 1
        self.store(transaction)
        return None

    def store(self, transaction: Transaction) -> None:
        transaction.write(_SET_WAIT, [(self._token, self.key, encode(self._wait))])

    async def _file_earlier(self, transaction: Transaction, floor: int, before: int) -> bool:
        """Returns whether more are left."""
        shape = self.shape
        entries, more = await event_log.read_back(transaction, shape.type, floor, before)
        rows = [(key, entry.number) for entry in entries for key in shape.keys(entry)]
        transaction.write(_FILE, rows)
        indexed_from = entries[-1].number if more else min(floor, before)
        transaction.write(_SET_SHAPE, [(shape.id, shape.type, encode(shape.paths), indexed_from)])
        return more


async def arrive(transaction: Transaction, post: Post, arrivals: list[Arrival]) -> list[int | None]:
    """A `step` of each. Most come before their event, which three queries show for them all."""
    last = await event_log.lock(transaction)
    shapes = list({each.shape.id for each in arrivals})
    sql = "SELECT id, indexed_from FROM event_shapes WHERE id = ANY($1)"
    filed_from = {row[0]: row[1] for row in await transaction.query(sql, shapes)}
    sql = "SELECT key FROM event_keys WHERE key = ANY($1) AND number >= $2 LIMIT $3"
    keys, floor = shapes + [each.key for each in arrivals], min(each.floor for each in arrivals)
    rows = await transaction.query(sql, keys, floor, len(keys))
    with_events = {row[0] for row in rows} if len(rows) < len(keys) else set(keys)
    floors: list[int | None] = []
    for each in arrivals:
        filed = filed_from.get(each.shape.id, event_log.END) <= each.floor
        if filed and with_events.isdisjoint((each.key, each.shape.id)):
            each.store(transaction)
            floors.append(None)
        else:
            floors.append(await each.step(transaction, post, last))
    return floors
