"""The end of an execution as an event.

The commit that ends it adds a row to an outbox, and a later one publishes that. The row is written
only if some definition could want it, so that a server with no use for these pays nothing.
"""

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from statemachine.engine import definitions
from statemachine.engine.event_interest import Interest, ending_type
from statemachine.engine.event_log import PAGE, Entry
from statemachine.engine.inbox import Post
from statemachine.engine.live import Progress
from statemachine.engine.refusals import Unavailable
from statemachine.interpreter.frames import Ending
from statemachine.interpreter.run import Run
from statemachine.interpreter.values import Stored
from statemachine.language.data import Json, decode, encode
from statemachine.language.events import OWN_SOURCE
from statemachine.language.timestamps import format_timestamp
from statemachine.observability.context import traceparent
from statemachine.store.database import Change, StoreError, Transaction
from statemachine.store.tables import BYTES, INT, TEXT

if TYPE_CHECKING:
    from statemachine.engine.engine import Engine

log = logging.getLogger(__name__)

OUTPUT_BYTES = 256 << 10
TEXT_LENGTH = 32_768  # of an error's name and of its cause
ELSEWHERE = 1.0  # seconds between looks for what a dead node left in the outbox

_ADD = Change("upsert", "event_outbox", {"id": TEXT}, {"hops": INT, "data": BYTES})


class Endings:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.interest = Interest(engine.database, engine.catalog)
        self._staged = 0  # rows on their way to the outbox, and any whose commit failed
        self._look = True  # whether the outbox may have rows
        self._wake = asyncio.Event()

    def stage(self, progress: Progress) -> None:
        if progress.ended and not progress.live.gone:
            run = progress.live.run
            who, ending = run.identity, run.ending
            if ending and not who.map_run and self.interest.wants(who.definition, ending.status):
                event = _event(run, ending)
                progress.rows.append((_ADD, (event["id"], who.hops, encode(event))))
                self._staged += 1

    def observe(self, progress: Progress) -> None:
        if self._staged and progress.ended and any(change is _ADD for change, _ in progress.rows):
            self._staged -= 1
            self._look = True
            self._wake.set()

    def changed(self, kind: str, name: str) -> None:
        if kind == definitions.KIND:
            self.interest.changed(name)
            self._wake.set()

    async def run(self) -> None:
        failing = False
        while True:
            self._wake.clear()
            try:
                await self.interest.catch_up()
                await self._empty_outbox()
                failing = False
            except Exception as error:
                if not failing and not isinstance(error, StoreError | Unavailable):
                    log.exception("the ends of executions cannot be published")
                failing = True
            poll = failing or (not self._engine.database.exclusive and self.interest.may_listen)
            with suppress(TimeoutError):
                async with asyncio.timeout(ELSEWHERE if poll else None):
                    await self._wake.wait()
            self._look = self._look or poll

    async def _empty_outbox(self) -> None:
        engine = self._engine

        async def move(transaction: Transaction, post: Post) -> int:
            rows = await transaction.query(
                "DELETE FROM event_outbox WHERE id IN (SELECT id FROM event_outbox"
                f" ORDER BY id LIMIT {PAGE} FOR UPDATE SKIP LOCKED) RETURNING hops, data"
            )
            entries = [Entry(decode(data), data, hops) for hops, data in rows]
            entries.sort(key=lambda entry: (entry.document["time"], entry.document["id"]))
            await engine.events.store(transaction, post, entries)
            return len(rows)

        if self._look:
            self._look = False
            try:
                waiting = bool(await engine.database.query("SELECT 1 FROM event_outbox LIMIT 1"))
                while waiting:
                    waiting = await engine.inbox.transact(move) == PAGE
                    engine.events.announce()
            except Exception:
                self._look = True
                raise


def _event(run: Run, ending: Ending) -> dict[str, Json]:
    who, output = run.identity, ending.output
    too_large = isinstance(output, Stored) and output.size > OUTPUT_BYTES
    by = who.by or ""
    return {
        "specversion": "1.0",
        "id": f"{who.id}:{run.event_count}",  # a redriven execution ends again
        "source": OWN_SOURCE,
        "type": ending_type(ending.status),
        "subject": who.definition,
        "time": format_timestamp(ending.stopped),
        "traceparent": traceparent(who, 1),
        "data": {
            "definition": who.definition,
            "version": who.version,
            "id": who.id,
            "name": who.name,
            "status": ending.status,
            "trigger": by.removeprefix("trigger:") if by.startswith("trigger:") else None,
            "parent": who.parent,
            "trace_id": who.trace_id,
            "error": ending.error and ending.error[:TEXT_LENGTH],
            "cause": ending.cause and ending.cause[:TEXT_LENGTH],
            "output": None if output is None or too_large else output.data,
            "output_omitted": too_large,
        },
    }
