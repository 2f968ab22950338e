"""Event triggers: follow the log of events, and fire each trigger that an event matches.

One stored number says how far that has got. It moves only after the firings before it are on disk,
and a firing's claim makes it harmless when a crash or a second node goes over an event again.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from statemachine.engine import definitions, event_log
from statemachine.engine.event_log import Entry, number_at
from statemachine.engine.refusals import Busy, NotFound, Unavailable
from statemachine.language.data import Json, dumps
from statemachine.language.events import OWN_SOURCE, concerns, payload
from statemachine.language.patterns import Pattern, Test, compile_pattern, values_at
from statemachine.store.database import StoreError
from statemachine.triggers.event_loops import LoopGuard
from statemachine.triggers.firings import Verdict
from statemachine.triggers.kinds import Kind, Trigger, cancel
from statemachine.triggers.service import Triggers

log = logging.getLogger(__name__)

AT_ONCE = 500  # firings
ELSEWHERE = 0.5  # seconds between looks for events that another node stored and left

_POSITION = "(SELECT value FROM counters WHERE name = 'triggered')"
_UNTRIGGERED = (
    "events WHERE number > (SELECT CASE WHEN value > $1 THEN value ELSE $1 END"
    " FROM counters WHERE name = 'triggered') ORDER BY number"
)
_PASSING = (Busy, Unavailable, StoreError)

_Key = tuple[Json, Json]  # the type and the definition that a pattern asks for; None is any


@dataclass(frozen=True, slots=True)
class _Listener:
    trigger: Trigger
    since: int  # the first number that arrived while it existed
    matches: Pattern
    concerns: Test

    @property
    def key(self) -> _Key:
        required = self.matches.required()
        type = required.get("type")
        # Others' events that fit only in part are recorded, so their listeners must see them all.
        own = isinstance(type, str) and type.startswith(f"{OWN_SOURCE}.")
        return type, required.get("data.definition") if own else None


_Pair = tuple[_Listener, Entry, bool]  # with whether the whole pattern matches


class EventTriggers(Kind):
    def __init__(self, triggers: Triggers) -> None:
        super().__init__(triggers)
        self._listeners: dict[str, list[_Listener]] = {}  # by definition
        self._index: dict[_Key, list[_Listener]] | None = None
        self._guard = LoopGuard()
        self._wake = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def update(self, definition: str, triggers: Sequence[Trigger]) -> None:
        before = self._listeners.get(definition, ())
        known = {(each.trigger.name, each.trigger.created): each.since for each in before}
        listeners = []
        for trigger in triggers:
            since = known.get((trigger.name, trigger.created)) or await self._since(trigger)
            pattern = trigger.spec.Pattern
            tests = compile_pattern(pattern), concerns(pattern, "type", "source")
            listeners.append(_Listener(trigger, since, *tests))
        self._listeners[definition] = listeners
        if not listeners:
            del self._listeners[definition]
        self._index = None
        self._wake.set()

    async def _since(self, trigger: Trigger) -> int:
        """Events that are still to be dealt with may have come under an earlier version."""
        engine, since = self._engine, number_at(trigger.updated)
        sql = f"SELECT min(number) FROM events WHERE number > {_POSITION}"
        [(oldest,)] = await engine.database.query(sql)
        entry = engine.catalog.entries(definitions.KIND).get(trigger.definition)
        number = trigger.version
        while entry and oldest is not None and oldest < since and number > entry["first_version"]:
            number -= 1
            version = await engine.definitions.version(trigger.definition, number)
            earlier = version.program.triggers.get(trigger.name)
            if earlier is None or earlier.type != trigger.type:
                break
            since = number_at(version.created)
        return since

    async def start(self) -> None:
        self._engine.events.listeners.append(self._wake.set)
        self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        await cancel(self._task)

    async def _run(self) -> None:
        failing = False
        while True:
            self._wake.clear()
            try:
                while self._listeners and await self._follow():
                    pass
                failing = False
            except Exception as error:
                if not failing:
                    expected = isinstance(error, _PASSING)
                    log.warning("event triggers are held up: %s", error, exc_info=not expected)
                failing = True
                await asyncio.sleep(ELSEWHERE)
                continue
            alone = self._engine.database.exclusive or not self._listeners
            with suppress(TimeoutError):
                async with asyncio.timeout(None if alone else ELSEWHERE):
                    await self._wake.wait()

    async def _follow(self) -> bool:
        """Deal with a page of events. Returns whether more follow."""
        engine = self._engine
        await self._triggers.settled()
        floor = min((each.since for some in self._listeners.values() for each in some), default=0)
        entries, more = await event_log.read(engine.database, _UNTRIGGERED, floor - 1)
        if not entries:
            return False
        # Every trigger that was deployed before these events must be known before they are passed.
        if not engine.database.exclusive:
            await engine.catalog.refresh()
        await self._triggers.settled()
        pairs = self._pairs(entries)
        while some := list(islice(pairs, AT_ONCE)):
            await self._fire_all(some)
        sql = "UPDATE counters SET value = $1 WHERE name = 'triggered' AND value < $1"
        await self._triggers.execute(sql, entries[-1].number)
        return more

    def _pairs(self, entries: Sequence[Entry]) -> Iterator[_Pair]:
        if (index := self._index) is None:
            index = self._index = defaultdict(list)
            for listener in chain.from_iterable(self._listeners.values()):
                index[listener.key].append(listener)
        for entry in entries:
            event = entry.document
            own, keys = event["source"] == OWN_SOURCE, [(event["type"], None), (None, None)]
            if own:
                keys += ((event["type"], each) for each in values_at(event, "data.definition"))
            for listener in chain.from_iterable(index.get(key, ()) for key in keys):
                if entry.number < listener.since:
                    continue
                matches = listener.matches(event)
                # Not the server's own, or each end would be on every trigger's record.
                if matches or (not own and listener.concerns(event)):
                    yield listener, entry, matches

    async def _fire_all(self, pairs: list[_Pair]) -> None:
        """Only the refused are tried again: repeats of the others would take the room they need."""
        pause = 0.01
        while True:
            firings = (self._fire(*pair) for pair in pairs)
            outcomes = await asyncio.gather(*firings, return_exceptions=True)
            refused = []
            for pair, outcome in zip(pairs, outcomes, strict=True):
                if isinstance(outcome, _PASSING):
                    refused.append(pair)
                elif outcome is not None and not isinstance(outcome, NotFound):  # it was deleted
                    log.error("the trigger %s could not fire", pair[0].trigger.id, exc_info=outcome)
            if not (pairs := refused):
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, ELSEWHERE)

    async def _fire(self, listener: _Listener, entry: Entry, matches: bool) -> None:
        trigger, event = listener.trigger, entry.document
        attributes = {name: event[name] for name in event if name not in ("data", "data_base64")}
        key, details = dumps([event["source"], event["id"]]), {"Event": attributes}
        about: Json = {"key": key, "input": payload(event), "details": details, "once": True}
        if not matches:
            reason = "its type and source fit the Pattern, but the rest of it does not"
            await self._triggers.record(trigger, Verdict("filtered", reason=reason), **about)
        elif objection := self._guard.objection(trigger.id, entry):
            fix = "narrow the Pattern, or send it again to go on"
            reason = f"{objection}, which looks like a loop; {fix}"
            await self._triggers.record(trigger, Verdict("loop", reason=reason), **about)
        else:
            traceparent, identity = event.get("traceparent"), {"hops": entry.hops + 1}
            await self._triggers.fire(trigger, traceparent=traceparent, identity=identity, **about)
