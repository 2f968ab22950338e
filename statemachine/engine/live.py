"""An execution in a node's memory, and the rows that commit its progress."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from statemachine.engine.clock import Alarm
from statemachine.engine.writer import Rows
from statemachine.interpreter import saving
from statemachine.interpreter.run import Event, Run
from statemachine.interpreter.signals import AnyMessage, Dispatch, Effect, Expect, Send, Withdraw
from statemachine.interpreter.values import pack
from statemachine.language.data import encode
from statemachine.observability.context import traceparent
from statemachine.store import tables
from statemachine.store.database import Change, Row

if TYPE_CHECKING:
    from statemachine.engine.attempts import LiveAttempt
    from statemachine.engine.node import Node

Posted = tuple[str, str, AnyMessage]  # the inbox row's id, the execution's, and the message


class Live:
    __slots__ = (
        *("id", "run", "accepted", "claim", "rows", "attempts", "applied", "logs", "log_position"),
        *("alarm", "alarm_at", "parking", "wake_at", "gone"),
    )

    def __init__(self, run: Run) -> None:
        self.id = run.identity.id
        self.run = run
        # Until its first commit: resolves to this execution's id, or that of the claim's holder.
        self.accepted: asyncio.Future[str] | None = None
        self.claim: str | None = None
        self.rows: Rows = []  # more to write with the next commit
        self.attempts: dict[int, LiveAttempt] = {}
        self.applied: list[str] = []  # inbox rows to delete with the next commit
        self.logs: list[LiveAttempt] = []  # the attempts with output to write
        self.log_position = 0
        self.alarm: Alarm | None = None
        self.alarm_at = 0.0
        self.parking = False  # leaves memory with the next commit
        self.wake_at: float | None = None  # when it is taken up again, if before its timers
        self.gone = False  # no longer this node's: signals for it are dropped


class Progress:
    """All that one execution did since its last commit: a `writer.Unit`."""

    __slots__ = (
        *("node", "live", "rows", "claim", "awaited"),
        *("events", "effects", "posted", "applied", "ended"),
    )

    def __init__(self, node: "Node", live: Live) -> None:
        run, id = live.run, live.id
        self.node = node
        self.live = live
        self.awaited = live.accepted is not None
        self.claim = (live.claim, id) if self.awaited and live.claim else None
        # Only once: by the time that a cancelled attempt's last output comes, it may be redriven.
        self.ended = run.ending is not None and not live.gone
        self.posted: list[Posted] = []
        # The last has the id `run.event_count`, as that is now. An empty list stays with the run.
        self.events: Sequence[Event] = run.events or ()
        rows = self.rows = live.rows
        live.rows = []

        if self.awaited or self.ended or live.parking:
            rows.append(self._execution_row())
        if run.pages or run.events:
            for key, data in saving.take_parts(run):
                if data is not None:
                    rows.append((tables.SET_PART, (id, key, data)))
                elif not self.awaited:
                    rows.append((tables.DROP_PART, (id, key)))
            for last, data in saving.take_history(run):
                rows.append((tables.ADD_HISTORY, (id, last, data)))
        if run.values.rows:
            rows += ((tables.ADD_PAYLOAD, (id, *row)) for row in run.values.rows)
            run.values.rows = []
        if run.map_runs:
            changed, run.map_runs = run.map_runs, {}
            rows += ((tables.SET_MAP_RUN, (key, id, encode(changed[key]))) for key in changed)
        if live.logs:
            for attempt in live.logs:
                rows += attempt.take_log()
            live.logs = []
        self.applied, live.applied = live.applied, []
        for message in self.applied:
            rows.append((tables.DROP_MESSAGE, (message,)))
        self.effects: list[Effect] = run.effects
        run.effects = []
        for effect in self.effects:
            if type(effect) is not Dispatch:
                self._stage_effects()
                break
        for stage in node.stagers:
            stage(self)

    def _execution_row(self) -> tuple[Change, Row]:
        live, run = self.live, self.live.run
        progress: tuple[object, ...]
        if run.ending is not None:
            progress = (run.ending.status, pack(run.ending), None, None)
        elif live.parking:
            progress = ("RUNNING", None, None, live.wake_at or run.due())
        else:
            progress = ("RUNNING", None, self.node.id, None)
        if not self.awaited:
            return tables.SET_EXECUTION, (live.id, *progress)
        who = run.identity
        fixed = (who.id, who.definition, who.map_run or "", encode(who), pack(run.input))
        return tables.ADD_EXECUTION, (*fixed, *progress)

    def _stage_effects(self) -> None:
        """Add the effects that are themselves rows."""
        expected: dict[str | None, Expect] = {}
        for effect in self.effects:
            if isinstance(effect, Expect):
                expected[effect.call.token] = effect
            elif isinstance(effect, Withdraw) and expected.pop(effect.token, None) is None:
                self.rows.append((tables.DROP_TOKEN, (effect.token,)))
            elif isinstance(effect, Send):
                posted = (self.node.ids.new(), effect.execution, effect.message)
                self.posted.append(posted)
                self.rows.append((tables.ADD_MESSAGE, (*posted[:2], encode(effect.message))))
        for token, effect in expected.items():
            activity = task = None
            if effect.resource.kind == "activity":
                activity, task = effect.resource.name, encode(self._activity_task(effect))
            row = (token, self.live.id, effect.call.attempt, encode(effect.state))
            self.rows.append((tables.ADD_TOKEN, (*row, self.live.run.now, activity, task)))

    def _activity_task(self, effect: Expect) -> dict[str, object]:
        call, who = effect.call, self.live.run.identity
        return {
            "input": call.arguments.data,
            "definition": who.definition,
            "state": effect.state,
            "retry_count": effect.retry_count,
            "idempotency_key": f"{who.id}:{call.attempt}",
            "at_most_once": effect.at_most_once,
            "heartbeat_seconds": call.heartbeat,
            "traceparent": traceparent(who, call.attempt),
        }

    def committed(self) -> None:
        self.node.committed(self)

    def lost(self, winner: str) -> None:
        self.node.forget(self.live, winner)

    def failed(self, error: Exception) -> None:
        self.node.applying.difference_update(self.applied)
        self.node.condemn(self.live, error)
