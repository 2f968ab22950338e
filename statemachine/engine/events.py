"""Publishing events, and listing them."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from statemachine.engine import event_log
from statemachine.engine.event_endings import Endings
from statemachine.engine.event_log import Entry
from statemachine.engine.event_tasks import Awaiting, Publishing, give_back_late_events
from statemachine.engine.event_waits import answer_waits
from statemachine.engine.inbox import Post
from statemachine.engine.refusals import BadRequest, Busy, OverLimit, Unavailable
from statemachine.language.data import Json, encode
from statemachine.language.events import Event, check_not_own, read_event
from statemachine.store.database import Transaction

if TYPE_CHECKING:
    from statemachine.engine.engine import Engine

MAX_BATCH = 10_000
MAX_GATHERED = 50_000  # events from outside that may wait for one commit


class Events:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._endings = endings = Endings(engine)
        # All that is published during one commit goes into the next as one piece of work.
        self._gathering: tuple[list[Entry], asyncio.Task[None]] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self.listeners: list[Callable[[], None]] = []  # told when this node has stored some
        engine.runners |= {"event": Awaiting(engine.inbox), "publish": Publishing(self)}
        engine.node.stagers += (endings.stage, give_back_late_events)
        engine.node.observers.append(endings.observe)
        engine.catalog.listeners.append(endings.changed)

    async def start(self) -> None:
        self._tasks.add(asyncio.create_task(self._endings.run()))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def receive(self, documents: Sequence[Json], traceparent: str | None = None) -> int:
        """Check and publish events from outside, all or none. Returns how many were new."""
        if len(documents) > MAX_BATCH:
            raise OverLimit(f"a batch has at most {MAX_BATCH:,} events; send several batches")
        if self._engine.node.draining:
            raise Unavailable("the server is stopping; try again shortly")
        if self._gathering and len(self._gathering[0]) > MAX_GATHERED:
            raise Busy("too many events are waiting to be stored; try again shortly")
        events = []
        for index, document in enumerate(documents):
            if traceparent and isinstance(document, dict):
                document = {"traceparent": traceparent} | document
            try:
                event = read_event(document)
                check_not_own("source", event.source)
                check_not_own("type", event.type)
            except ValueError as error:
                which = f"the event at index {index}" if len(documents) > 1 else "the event"
                raise BadRequest(f"{which} is refused: {error}", "event") from None
            events.append(event)
        return await self.publish(events)

    async def publish(self, events: Sequence[Event], hops: int = 0) -> int:
        """Returns once they are on disk, with how many were not repeats. Raises Unavailable.

        `hops` is that of the execution that caused them.
        """
        documents = [event.document() for event in events]
        entries = [Entry(document, encode(document), hops) for document in documents]
        if self._gathering is None:
            batch: list[Entry] = []
            task = asyncio.create_task(self._commit(batch))
            self._gathering = batch, task
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        batch, task = self._gathering
        batch += entries
        await asyncio.shield(task)
        return sum(1 for entry in entries if entry.number)

    async def _commit(self, batch: list[Entry]) -> None:
        def seal() -> None:
            if self._gathering is not None and self._gathering[0] is batch:
                self._gathering = None

        async def work(transaction: Transaction, post: Post) -> None:
            seal()
            await self.store(transaction, post, batch)

        try:
            await self._engine.inbox.transact(work)
        finally:
            seal()
        self.announce()

    async def store(self, transaction: Transaction, post: Post, entries: Sequence[Entry]) -> None:
        """Publish within `Inbox.transact`. Call `announce` after it."""
        if fresh := await event_log.append(transaction, entries, self._engine.clock.now()):
            await answer_waits(transaction, post, fresh)

    def announce(self) -> None:
        for listener in self.listeners:
            listener()

    async def first_untriggered(self) -> int:
        """Events from this number on may have yet to start their executions."""
        if not self._endings.interest.may_trigger:
            return event_log.END
        sql = "SELECT value + 1 FROM counters WHERE name = 'triggered'"
        return int((await self._engine.database.query(sql))[0][0])

    async def page(
        self, type: str | None = None, limit: int = 100, cursor: int | None = None
    ) -> tuple[list[Entry], int | None]:
        """Newest first."""
        if type is not None and "\0" in type:
            raise BadRequest("no type holds a NUL; remove it")
        before = event_log.END if cursor is None else cursor
        entries, more = await event_log.read_back(self._engine.database, type, 0, before, limit)
        return entries, entries[-1].number if more else None
