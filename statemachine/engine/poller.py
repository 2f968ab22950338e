"""Moves executions between the store and memory: takes up those that are due or have mail, and
lets go of those that only wait. Polling is the truth; a hint only makes it come sooner.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from time import monotonic

import msgspec

from statemachine.engine.clock import id_floor
from statemachine.engine.definitions import Definitions
from statemachine.engine.lease import EXPIRED, Lease
from statemachine.engine.live import Live, Posted
from statemachine.engine.node import Node
from statemachine.engine.peers import LOOKAHEAD, OTHERS, POLL, Peers
from statemachine.engine.records import IDENTITY, fill, read_held
from statemachine.engine.refusals import Unavailable
from statemachine.interpreter import machine
from statemachine.interpreter.run import Host, Run
from statemachine.interpreter.saving import Saved
from statemachine.interpreter.signals import AnyMessage
from statemachine.interpreter.values import Values, Wanted
from statemachine.store import tables
from statemachine.store.database import Database, Row, StoreError, Transaction

log = logging.getLogger(__name__)

INTERVAL = 0.2  # seconds between polls
ANYONE = 0.3  # this long before an execution is due, it no longer matters whose share it is
LINGER = 2.0  # an execution stays this long after its last signal, as more often follow
CROWD = 2000  # with more than this in memory, each stays so much shorter
BATCH = 500
UNBORN = 60.0  # mail can come just before its execution's first commit, so it is kept this long

_MESSAGE = msgspec.json.Decoder(AnyMessage)

_MAIL = """
    FROM inbox LEFT JOIN executions ON executions.id = inbox.execution_id
    WHERE (owner = $1 OR (owner IS NULL AND (status IS NOT NULL OR inbox.id < $2)))
"""
# This node's share from $2 on, and anyone's from $3 on.
_DUE = "wake_at <= $2 AND (wake_at <= $3 OR (substr(id, 35) >= $4 AND substr(id, 35) < $5))"
_TAKERS = f"SELECT count(*) {OTHERS} AND coalesce(draining, 0) = 0"
_PROBE = f"""
    SELECT EXISTS (SELECT 1 {_MAIL.replace("$2", "$6")})
            OR EXISTS (SELECT 1 FROM executions WHERE {_DUE}),
        (SELECT max(revision) FROM catalog),
        EXISTS (SELECT 1 {EXPIRED}),
        (SELECT count(*) {OTHERS}), ({_TAKERS}), ({_TAKERS} AND id < $1)
"""
_MAIL_FOR_OTHERS = """
    SELECT inbox.id FROM inbox JOIN executions ON executions.id = inbox.execution_id
    WHERE owner <> $1 ORDER BY inbox.id DESC LIMIT 1
"""
_TAKE = """
    UPDATE executions SET owner = $1, wake_at = NULL
    WHERE id IN (SELECT id FROM executions WHERE {} FOR UPDATE SKIP LOCKED)
    RETURNING id, identity, input,
        (SELECT coalesce(max(position), 0) FROM logs WHERE execution_id = executions.id)
"""
_TAKE_DUE = _TAKE.format(f"{_DUE} ORDER BY wake_at LIMIT {BATCH}")
_TAKE_THESE = _TAKE.format("id = ANY($2) AND ending IS NULL AND coalesce(owner, $1) = $1")


class Poller:
    def __init__(
        self, database: Database, node: Node, peers: Peers, definitions: Definitions, host: Host
    ) -> None:
        self._database = database
        self._node = node
        self._catalog = node.catalog
        self._definitions = definitions
        self._host = host
        self.lease = Lease(database, node, peers)
        self._peers = peers
        self._swept = 0.0
        self._hinted = ""  # the newest mail that other nodes were told of
        self._turn = asyncio.Lock()
        self._polled = monotonic()
        self._failure: str | None = None

    @property
    def trouble(self) -> str | None:
        """Why timers and mail are not being seen to."""
        silent = monotonic() - self._polled > max(self._node.settings.lease_seconds / 2, 2)
        hung = "the store does not answer" if silent and not self._database.exclusive else None
        return self.lease.trouble or self._failure or hung

    async def run(self) -> None:
        with ExitStack() as stack:
            self._node.suspects.watch(stack)
            async with asyncio.TaskGroup() as group:
                group.create_task(self.lease.run())
                group.create_task(self._peers.run())
                await self._keep_polling()

    async def _keep_polling(self) -> None:
        hint = self._node.poll_now
        while True:
            hint.clear()
            try:
                await self.poll()
                self._failure, self._polled = None, monotonic()
            except Exception as error:
                if self._failure is None:
                    expected = isinstance(error, StoreError | Unavailable)
                    log.error("cannot poll the store: %s", error, exc_info=not expected)
                self._failure = str(error)
                await asyncio.sleep(INTERVAL)
            with suppress(TimeoutError):
                async with asyncio.timeout(INTERVAL):
                    await hint.wait()

    async def poll(self) -> None:
        async with self._turn:
            await self._poll()

    async def _poll(self) -> None:
        await self.lease.keep()
        node, id, peers = self._node, self._node.id, self._peers
        if id is None:
            return
        now = node.clock.now()
        unborn = id_floor(now - UNBORN)
        [found] = await self._database.query(_PROBE, id, *self._due(now), unborn)
        work, revision, expired, *others = found
        if (revision or 0) > self._catalog.revision:
            await self._catalog.refresh()
        await peers.meet(*others)
        if peers.present:
            await self._tell_of_mail(id)
        if node.draining:
            self._hand_over()
        else:
            await node.suspects.report()
            if expired:
                await self.lease.evict_expired()
        condemned = {} if node.draining else dict(node.condemned)
        if work or condemned:
            due = self._due(now)
            lives, mail = await node.writer.transact(
                lambda transaction: self._fetch(transaction, id, due, unborn, list(condemned))
            )
            if node.id == id:
                self._install(lives, mail, condemned)
        if monotonic() - self._swept >= INTERVAL:
            self._swept = monotonic()
            self._sweep()

    def _due(self, now: float) -> Row:
        """The arguments of `_DUE`."""
        node = self._node
        room = len(node.resident) < 2 * node.settings.max_active and not node.draining
        return (now + LOOKAHEAD if room else -1.0, now + ANYONE, *self._peers.share)

    async def _tell_of_mail(self, id: str) -> None:
        for (newest,) in await self._database.query(_MAIL_FOR_OTHERS, id):
            if newest != self._hinted:
                self._hinted = newest
                self._peers.hint(POLL)

    def _hand_over(self) -> None:
        """Only the executions with a task at work here need to see the drain out."""
        node = self._node
        for live in list(node.resident.values()) if self._peers.takers else ():
            run = live.run
            if not (live.accepted or live.attempts or run.running or run.stopping or run.ending):
                self._peers.hand_over(live)

    async def _fetch(
        self, transaction: Transaction, id: str, due: Row, unborn: str, condemned: list[str]
    ) -> tuple[list[Live], list[Posted]]:
        if self._node.id != id:  # it has taken a new one since, so nobody would own what this took
            return [], []
        mine = " AND owner = $1" if self._node.draining else ""
        sql = f"SELECT inbox.id, execution_id, data, status, owner {_MAIL}{mine}"
        rows = await transaction.query(f"{sql} ORDER BY 1 LIMIT {BATCH}", id, unborn)
        transaction.write(tables.DROP_MESSAGE, [row[:1] for row in rows if row[3] != "RUNNING"])
        rows = [row for row in rows if row[3] == "RUNNING" and row[0] not in self._node.applying]
        taken = list(await transaction.query(_TAKE_DUE, id, *due))
        asleep = {row[1] for row in rows if row[4] is None} | set(condemned)
        if asleep := asleep - {row[0] for row in taken}:
            taken += await transaction.query(_TAKE_THESE, id, sorted(asleep))
        mail = [(row[0], row[1], _MESSAGE.decode(row[2])) for row in rows]
        return await self._load(transaction, taken), mail

    async def _load(self, transaction: Transaction, rows: Sequence[Row]) -> list[Live]:
        if not rows:
            return []
        parts = defaultdict(list)
        sql = "SELECT execution_id, key, data FROM parts WHERE execution_id = ANY($1)"
        for id, key, data in await transaction.query(sql, [row[0] for row in rows]):
            parts[id].append((key, data))
        lives = []
        for id, identity, input, log_position in rows:
            try:
                who, wanted = IDENTITY.decode(identity), Wanted()
                version = await self._definitions.version(who.definition, who.version, transaction)
                held, saved = read_held(input, wanted), Saved(parts[id], wanted)
                await fill(transaction, id, wanted)
                run = Run(version.program, self._host, who, Values(self._host.max_bytes), held)
                saved.restore(run)
                lives.append(Live(run))
                lives[-1].log_position = log_position
            except Exception:
                # If it was storage that failed, so does the next query, and the batch is retried.
                sql = "UPDATE executions SET owner = NULL, wake_at = $2 WHERE id = $1"
                await transaction.query(sql, id, self._node.clock.now() + 60)
                log.exception("execution %s cannot be read; it is left as it is for now", id)
        return lives

    def _install(self, lives: list[Live], mail: list[Posted], condemned: dict[str, str]) -> None:
        node = self._node
        letters = defaultdict(list)
        for posted in mail:
            letters[posted[1]].append(posted)
        for id in condemned:
            del node.condemned[id]
        for live in lives:
            node.resident[live.id] = live
            node.signal(live, self._resume, live, letters.pop(live.id, ()), condemned.get(live.id))
        for id in letters.keys() & node.resident.keys():
            for posted in letters[id]:
                node.deliver(posted)
        if len(lives) >= BATCH or len(mail) >= BATCH // 2:
            node.poll_now.set()

    def _resume(self, run: Run, live: Live, mail: Sequence[Posted], doom: str | None) -> None:
        machine.resume(run, [message for _, _, message in mail])
        if doom is not None and run.ending is None:
            machine.abort(run, doom)
        # Before any timer fires: an answer that was acknowledged in time must count.
        for id, _, message in mail:
            self._node.applying.add(id)
            live.applied.append(id)
            machine.deliver(run, message)
        # An attempt whose time ran out meanwhile must not start again.
        while run.running and machine.fire_timer(run):
            pass
        if run.effects:
            self._node.changed(live)

    def _sweep(self) -> None:
        node, now = self._node, self._node.clock.now()
        least = LINGER / max(len(node.resident) / CROWD, 1)
        for live in [live for live in node.resident.values() if now - live.run.now > least]:
            run = live.run
            reload = min(run.frame_count / 100, 60)  # a wide Map costs more to take up again
            if now - run.now > least + reload and node.is_idle(live):
                due = run.due()
                if due is None or due - now > LINGER + reload + LOOKAHEAD:
                    node.park(live)
