"""Carries committed history to the exporter process, and records how far it has come.

The commit that ends or parks a sampled execution adds a mark: history up to here is to be
exported. An execution that stays at work gets one every so often. Marks are deleted only once the
collector has the spans, so a crash repeats a batch and loses none, and while the collector is down
the backlog is rows on disk. One node exports at a time, which keeps each history in order.
"""

import asyncio
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import TYPE_CHECKING

import msgspec

from statemachine.engine.live import Live, Progress
from statemachine.engine.records import IDENTITY
from statemachine.engine.refusals import NotFound
from statemachine.observability.batches import LENGTH, Batch, Outline, Receipt, Stretch, framed
from statemachine.posix import DETACHED
from statemachine.posix.trees import task_environment
from statemachine.store.database import Change, Row, StoreError, Transaction
from statemachine.store.tables import BYTES, INT, TEXT, TIME

if TYPE_CHECKING:
    from statemachine.engine.engine import Engine

log = logging.getLogger(__name__)

INTERVAL = 0.25  # seconds between looks for marks
SWEEP = 0.5  # an execution at work is marked after one to two of these
LONGEST_PAUSE = 4.0  # between tries while the collector is down
PARTING = 2.0  # seconds that a stopping server spends on spans that can wait for its next start
MARKS = 1000  # in one batch
EVENTS = 20_000  # likewise; more than a row of history holds

ADD_MARK = Change(
    "insert", "span_marks", {"id": TEXT}, {"execution_id": TEXT, "last": INT, "created": TIME}
)
DROP_MARK = Change("delete", "span_marks", {"id": TEXT}, {})
SET_CURSOR = Change(
    "upsert", "span_cursors", {"execution_id": TEXT}, {"last": INT, "unfinished": BYTES}
)
DROP_CURSOR = Change("delete", "span_cursors", {"execution_id": TEXT}, {})

_BOOT = (
    "import sys; sys.path.append(sys.argv.pop());"
    "from statemachine.observability.exporter import main; main()"
)

_VACANT = "(node = $1 OR node NOT IN (SELECT id FROM nodes))"
_PROBE = f"SELECT node FROM span_exporter WHERE {_VACANT} AND EXISTS (SELECT 1 FROM span_marks)"
_TAKE_TURN = f"UPDATE span_exporter SET node = $1 WHERE {_VACANT} RETURNING node"
_MARKS = f"""
    SELECT id, mark.execution_id, mark.last, coalesce(span_cursors.last, 0)
    FROM span_marks AS mark LEFT JOIN span_cursors USING (execution_id) ORDER BY id LIMIT {MARKS}
"""
_EXECUTIONS = """
    SELECT id, identity, unfinished, coalesce(last, 0)
    FROM executions LEFT JOIN span_cursors ON execution_id = id WHERE id = ANY($1)
"""
_HISTORY = f"""
    SELECT history.execution_id, history.data FROM (
        SELECT execution_id, max(mark.last) AS upto, coalesce(max(span_cursors.last), 0) AS since
        FROM span_marks AS mark LEFT JOIN span_cursors USING (execution_id)
        WHERE id = ANY($1) GROUP BY execution_id
    ) AS wanted JOIN history ON history.execution_id = wanted.execution_id AND last > since
        AND last <= CASE WHEN upto < since + {EVENTS} THEN upto ELSE since + {EVENTS} END
    ORDER BY history.execution_id, last
"""


class _Undelivered(Exception):
    pass


class Spans:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._node = engine.node
        self._database = engine.database
        self._measures = engine.node.measures
        self._payloads = engine.settings.trace_payloads
        self._unmarked: dict[Live, int] = {}  # with the number of sweeps that each has seen
        self._process: asyncio.subprocess.Process | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._closing = asyncio.Event()

    def start(self) -> None:
        self._tasks = [asyncio.create_task(self._pump()), asyncio.create_task(self._sweep())]

    def stage(self, progress: Progress) -> None:
        """Runs where nothing is exported too, as another node may have sampled the execution."""
        live = progress.live
        if not live.run.identity.sampled or (progress.ended and not progress.events):
            return
        if (
            progress.ended
            or live.parking
            or (self._tasks and self._unmarked.setdefault(live, 0) > 1)
        ):
            self._unmarked.pop(live, None)
            mark = (self._node.ids.new(), live.id, live.run.event_count, self._node.clock.now())
            progress.rows.append((ADD_MARK, mark))

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP)
            self._unmarked = {live: n + 1 for live, n in self._unmarked.items() if not live.gone}
            for live, sweeps in self._unmarked.items():
                if sweeps > 1:
                    self._node.changed(live)

    async def close(self) -> None:
        if not self._tasks:
            return
        self._closing.set()
        if self._database.exclusive:  # no other node will, and a private store is about to go
            private = self._engine.settings.data is None
            await asyncio.wait(self._tasks[:1], timeout=None if private else PARTING)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._end_process()

    async def _pump(self) -> None:
        pause = INTERVAL
        while True:
            closing = self._closing.is_set()
            try:
                while await self._export():
                    pass
            except Exception as error:
                self._measures.export_failures += 1
                if self._closing.is_set():
                    return log.error("some spans were not exported: %s", error)
                if pause == INTERVAL:
                    unexpected = not isinstance(error, _Undelivered | StoreError)
                    message = "spans cannot be exported, and are kept until they can: %s"
                    log.warning(message, error, exc_info=unexpected)
                pause = min(2 * pause, LONGEST_PAUSE)
                await self._give_way()
            else:
                if pause > INTERVAL:
                    log.info("spans are being exported again")
                pause = INTERVAL
            if closing:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._closing.wait()

    async def _give_way(self) -> None:
        """Another node may be able to reach the collector."""
        if not self._database.exclusive:
            with suppress(StoreError):
                async with self._database.transaction() as transaction:
                    sql = "UPDATE span_exporter SET node = '' WHERE node = $1"
                    await transaction.query(sql, self._node.id)

    async def _export(self) -> bool:
        """Export one batch. Returns whether it was full."""
        database, shared = self._database, not self._database.exclusive
        node = self._node.id if shared else None
        turn = await database.query(_PROBE, node or "")
        if not turn or (shared and node is None):
            return False
        # In a transaction, SQLite reads on the loop. A thread would wait for the GIL at each row.
        async with database.transaction(node) as transaction:
            if shared and turn[0][0] != node and not await transaction.query(_TAKE_TURN, node):
                return False
            waiting = await transaction.query(_MARKS)
            marks = _batch_of(waiting)
            stretches = await _read(transaction, marks)
        outlines = await self._outlines(list(stretches.values()))
        receipt = await self._deliver(Batch(outlines, list(stretches.values()), self._payloads))
        self._measures.spans += receipt.spans
        if receipt.refused:
            self._measures.spans_refused += receipt.refused
            message = "the collector refused %d spans as invalid or too large; its log may say why"
            log.error(message, receipt.refused)
        cursors = list(zip(stretches.items(), receipt.cursors, strict=True))
        done = [
            (id,)
            for id, execution, last, since in marks
            if last <= since + EVENTS or execution not in stretches  # its history may be deleted
        ]
        # Under the lease, so that a node that was replaced cannot move a cursor back.
        async with database.transaction(node) as transaction:
            transaction.write(DROP_MARK, done)
            transaction.write(SET_CURSOR, [(id, *at) for (id, _), at in cursors if at[1]])
            spent = [(id,) for (id, stretch), at in cursors if stretch.last and not at[1]]
            transaction.write(DROP_CURSOR, spent)
        return len(done) < len(waiting) or len(waiting) == MARKS

    async def _outlines(self, stretches: list[Stretch]) -> list[Outline]:
        places: dict[tuple[str, int], int] = {}
        for stretch in stretches:
            who = IDENTITY.decode(stretch.identity)
            stretch.outline = places.setdefault((who.definition, who.version), len(places))
        outlines = [Outline() for _ in places]
        for outline, version in zip(outlines, places, strict=True):
            with suppress(NotFound):
                outline.add((await self._engine.definitions.version(*version)).program.document)
        return outlines

    async def _deliver(self, batch: Batch) -> Receipt:
        if self._process is None:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-c", _BOOT, str(Path(__file__).parents[2])),
                stdin=PIPE,  # it ends when this closes, so also when the server is killed
                stdout=PIPE,
                env=task_environment(),
                **DETACHED,
            )
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        try:
            requests.write(framed(batch))
            [length] = LENGTH.unpack(await answers.readexactly(LENGTH.size))
            receipt = msgspec.msgpack.decode(await answers.readexactly(length), type=Receipt)
        except (OSError, EOFError, RuntimeError):  # the last is uvloop's, for a closed pipe
            await self._end_process()
            raise _Undelivered("the exporter process ended") from None
        if receipt.trouble:
            raise _Undelivered(f"{receipt.trouble}; check OTEL_EXPORTER_OTLP_ENDPOINT")
        return receipt

    async def _end_process(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


def _batch_of(marks: Sequence[Row]) -> Sequence[Row]:
    """The first marks that together cover no more than a batch's events, and at least one."""
    reached: dict[str, int] = {}
    events = 0
    for count, (_, execution, last, since) in enumerate(marks):
        before = reached.setdefault(execution, since)
        reached[execution] = max(last, before)
        events += reached[execution] - before
        if count and events > EVENTS:
            return marks[:count]
    return marks


async def _read(transaction: Transaction, marks: Sequence[Row]) -> dict[str, Stretch]:
    found = await transaction.query(_EXECUTIONS, list({mark[1] for mark in marks}))
    stretches = {row[0]: Stretch(row[1], 0, row[2], row[3], []) for row in found}
    for id, data in await transaction.query(_HISTORY, [mark[0] for mark in marks]):
        stretches[id].rows.append(data)
    return {id: stretch for id, stretch in stretches.items() if stretch.rows}
