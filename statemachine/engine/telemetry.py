"""Connects the engine to traces, metrics, the log and those who follow an execution live."""

import asyncio
import logging
import threading
from contextlib import suppress
from random import randbytes
from time import monotonic
from typing import TYPE_CHECKING

from statemachine import otel
from statemachine.engine.live import Progress
from statemachine.engine.telemetry_spans import Spans
from statemachine.engine.waiting import Waiters
from statemachine.interpreter.frames import Ending, Identity
from statemachine.language.data import Json
from statemachine.observability.context import read_traceparent
from statemachine.observability.logs import about
from statemachine.store.database import Row, StoreError

if TYPE_CHECKING:
    from statemachine.engine.engine import Engine
    from statemachine.observability.instruments import Gauge, Instruments, Series
    from statemachine.observability.sampling import Sampler

log = logging.getLogger(__name__)

PATIENCE = 2.0  # seconds for a gauge's query, and for the last push of metrics

_QUEUES = {
    "activities": "tokens WHERE activity IS NOT NULL",
    "inbox": "inbox",
    "due": "executions WHERE wake_at <= $1",
    "spans": "span_marks",
}
_DEPTHS = "SELECT " + ", ".join(f"(SELECT count(*) FROM {rows})" for rows in _QUEUES.values())
_LAG = "SELECT $1 - created FROM span_marks ORDER BY id LIMIT 1"


class Telemetry:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._trace_url = engine.settings.trace_url.strip()
        if self._trace_url and "{trace_id}" not in self._trace_url:
            self._trace_url = self._trace_url.rstrip("/") + "/trace/{trace_id}"  # as Jaeger has it
        self._sampler: Sampler | None = None
        self._spans: Spans | None = None
        self._instruments: asyncio.Future[Instruments] | None = None
        self.measures = engine.node.measures
        self.commits: Waiters[None] = Waiters()  # by execution

    async def start(self) -> None:
        node = self._engine.node
        self._loop = asyncio.get_running_loop()
        self._spans = Spans(self._engine)
        node.stagers.append(self._spans.stage)
        node.observers.append(self._observe)
        signals: tuple[otel.Signal, ...] = ("TRACES", "METRICS")
        for signal in signals:
            if otel.wanted(signal) and (obstacle := otel.obstacle(signal)):
                log.error("%s are not exported: %s", signal.lower(), obstacle)
        if otel.exported("TRACES"):
            from statemachine.observability.sampling import Sampler

            self._sampler = Sampler()
            self._spans.start()
        if otel.exported("METRICS"):
            await self._instrument()

    async def close(self) -> None:
        self.commits.dismiss()
        made, self._instruments = self._instruments, None
        # A daemon, so that a collector that is down cannot hold up the exit.
        last_push = threading.Thread(target=(await made).close, daemon=True) if made else None
        if last_push:
            last_push.start()
        until = monotonic() + PATIENCE
        if self._spans:
            await self._spans.close()
        if last_push:
            await asyncio.to_thread(last_push.join, until - monotonic())

    def trace_fields(self, traceparent: str | None) -> dict[str, Json]:
        """The fields of a new execution's Identity that place it in a trace."""
        caller = read_traceparent(traceparent) if traceparent else None
        trace, parent, sampled = caller or (randbytes(16).hex(), None, False)
        sampled = self._sampler is not None and self._sampler.samples(trace, parent, sampled)
        return {"trace_id": trace, "parent_span": parent, "sampled": sampled}

    def trace_url(self, identity: Identity) -> str | None:
        if not (self._trace_url and identity.sampled):
            return None
        return self._trace_url.replace("{trace_id}", identity.trace_id)

    def _observe(self, progress: Progress) -> None:
        live, measures = progress.live, self.measures
        self.commits.wake_all(live.id, None)
        if progress.events:
            measures.count(live.run, progress.events, progress.ended)
            if progress.ended and live.run.ending:
                _log_ending(live.run.identity, live.run.ending)
        if progress.ended or live.gone:
            measures.scheduled.pop(live.id, None)
            resident = self._engine.node.resident
            if len(measures.scheduled) > 2 * len(resident) + 1000:  # some left with no commit
                for id in measures.scheduled.keys() - resident.keys():
                    del measures.scheduled[id]

    async def scrape(self) -> bytes:
        """The metrics in Prometheus's text format."""
        return await asyncio.to_thread((await self._instrument()).scrape)

    async def _instrument(self) -> "Instruments":
        def make() -> "Instruments":
            from statemachine.observability.instruments import Instruments

            return Instruments(self.measures, self._gauges())

        if self._instruments is None:
            self._instruments = self._loop.run_in_executor(None, make)
        return await asyncio.shield(self._instruments)

    def _gauges(self) -> list["Gauge"]:
        """They are read on other threads."""
        engine, resident = self._engine, self._engine.node.resident

        def attempts() -> "Series":
            return [(sum(len(live.attempts) for live in resident.copy().values()), {})]

        def depths() -> "Series":
            for row in self._ask(_DEPTHS) or ():
                yield from ((n, {"queue": name}) for n, name in zip(row, _QUEUES, strict=True))

        def lag() -> "Series":
            rows = self._ask(_LAG)
            return [] if rows is None else [(max(rows[0][0], 0.0) if rows else 0.0, {})]

        return [
            ("ready", "", "1 if the node takes work.", lambda: [(int(not engine.trouble()), {})]),
            ("executions.active", "", "Executions in memory.", lambda: [(len(resident), {})]),
            ("tasks.active", "", "Attempts that run or wait for a worker.", attempts),
            ("queue.depth", "", "What waits in the store, for all nodes.", depths),
            ("exporter.lag", "s", "How long the oldest spans have waited for export.", lag),
        ]

    def _ask(self, sql: str) -> list[Row] | None:
        """None while storage fails, which is when the other metrics matter most."""
        query = self._engine.database.query(sql, self._engine.clock.now())
        answer = asyncio.run_coroutine_threadsafe(query, self._loop)
        with suppress(StoreError, TimeoutError):
            return list(answer.result(PATIENCE))
        answer.cancel()
        return None


def _log_ending(who: Identity, ending: Ending) -> None:
    """Causes are left out, as they can hold data."""
    bad = ending.status in ("FAILED", "TIMED_OUT") and who.map_run is None
    level = logging.WARNING if bad else logging.DEBUG
    if log.isEnabledFor(level):
        outcome = ending.status.lower().replace("_", " ")
        error = f" with {ending.error:.200}" if ending.error else ""
        log.log(level, "execution %s %s%s", who.id, outcome, error, extra=about(who))
