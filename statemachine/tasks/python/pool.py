"""Chooses a worker for each call, so that slow calls hold up no quick ones and use every core.

Calls go to one *front* worker. If it leaves some unstarted for too long, they are taken back, the
front moves to another worker, and the function that it was running counts as *heavy* for a while.
Calls of a heavy function wait here and are fed to the other workers, in shares that double until
a worker falls behind again.
"""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from statemachine.posix import cores
from statemachine.tasks.attempt import Attempt
from statemachine.tasks.python.worker import Owner, Worker

TICK = 0.025  # a call is late once it has waited through two
HEAVY_SECONDS = 2.0
STUCK_SECONDS = 0.25  # with no heavy call ending for this long, go beyond one worker a core
ACQUIT_SECONDS = 0.25  # how long after its blame a function may go without any worker
IDLE_SECONDS = 10.0


@dataclass(slots=True)
class Heavy:
    blamed: float = 0.0
    share: int = 1
    waiting: deque[Attempt] = field(default_factory=deque)


@dataclass(slots=True)
class Watch:
    used: float
    sent: tuple[int, int] = (0, 0)  # as of two ticks ago, and one
    loading: bool = False


def _module(attempt: Attempt) -> str:
    return attempt.resource.rpartition(":")[0]


class Pool:
    def __init__(self, owner: Owner, is_async: bool) -> None:
        self._owner = owner
        self._is_async = is_async
        self._cores = cores()
        self._most = max(16, 4 * self._cores)
        self._workers: dict[Worker, Watch] = {}
        self._front: Worker | None = None
        self._heavy: dict[str, Heavy] = {}
        self._fed = 0.0
        self._ticker: asyncio.TimerHandle | None = None
        self._sweeper: asyncio.TimerHandle | None = None

    @property
    def workers(self) -> list[Worker]:
        return list(self._workers)

    @property
    def busy(self) -> bool:
        waiting = any(heavy.waiting for heavy in self._heavy.values())
        return waiting or any(worker.calls for worker in self._workers)

    def add(self) -> Worker:
        worker = Worker(self._owner, self._is_async)
        self._workers[worker] = Watch(time.monotonic())
        if not self._sweeper:
            self._sweeper = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._sweep)
        return worker

    def remove(self, worker: Worker) -> None:
        worker.retiring = True
        del self._workers[worker]
        self.feed()

    def front(self) -> Worker:
        if not self._front or self._front.retiring:
            idle = (worker for worker in self._others() if worker.free and not worker.calls)
            self._front = next(idle, None) or self.add()
        return self._front

    def place(self, attempts: list[Attempt]) -> None:
        if self._heavy:
            attempts = self._hold_heavy(attempts)
        if attempts:
            self.front().send(attempts)
        self.feed()
        self._watch()

    def withdraw(self, attempts: set[Attempt]) -> list[Attempt]:
        """Remove and return those of `attempts` that wait here."""
        found = []
        for heavy in self._heavy.values():
            found += [attempt for attempt in heavy.waiting if attempt in attempts]
            heavy.waiting = deque(a for a in heavy.waiting if a not in attempts)
        return found

    def close(self) -> list[Attempt]:
        """Stop every worker, and return the calls that wait here."""
        for timer in (self._ticker, self._sweeper):
            if timer:
                timer.cancel()
        for worker in self._workers:
            worker.stop()
        heavies, self._heavy = self._heavy.values(), {}
        return [attempt for heavy in heavies for attempt in heavy.waiting]

    def stop_unused(self) -> None:
        for worker in self._workers:
            if not worker.used and not worker.calls:
                worker.stop()

    def feed(self) -> None:
        if not self._heavy:
            return
        waiting = [resource for resource, heavy in self._heavy.items() if heavy.waiting]
        for resource in sorted(waiting, key=self._has_a_worker):
            heavy = self._heavy[resource]
            while heavy.waiting and (worker := self._room()):
                share = [
                    heavy.waiting.popleft() for _ in range(min(heavy.share, len(heavy.waiting)))
                ]
                for attempt in share:
                    attempt.begun()
                if worker.sent and len(share) == heavy.share:
                    heavy.share *= 2
                worker.send(share)
                self._fed = time.monotonic()
                self._heavy[resource] = self._heavy.pop(resource)  # the others go first next time
                self._watch()
            patient = time.monotonic() - heavy.blamed < ACQUIT_SECONDS
            if heavy.waiting and not patient and not self._has_a_worker(resource):
                self._acquit(resource)

    def _has_a_worker(self, resource: str) -> bool:
        calls = (a for worker in self._others() for a in reversed(worker.calls.values()))
        return any(attempt.resource == resource for attempt in calls)

    def _acquit(self, resource: str) -> None:
        """Blame is a guess. A function that others have crowded out gets the front again."""
        waiting = self._heavy.pop(resource).waiting
        for attempt in waiting:
            attempt.begun()
        self.front().send(waiting)

    def _others(self) -> list[Worker]:
        return [w for w in self._workers if w is not self._front and not w.retiring]

    def _room(self) -> Worker | None:
        others = self._others()
        if free := [worker for worker in others if worker.free]:
            return min(free, key=lambda worker: len(worker.calls))
        if any(worker.loading or not worker.claimed for worker in others):
            self._fed = time.monotonic()  # they are not stuck, only starting
        stuck = time.monotonic() - self._fed > STUCK_SECONDS
        return self.add() if len(others) < (self._most if stuck else self._cores) else None

    def _hold_heavy(self, attempts: list[Attempt], first: bool = False) -> list[Attempt]:
        held = [attempt for attempt in attempts if attempt.resource in self._heavy]
        for attempt in reversed(held) if first else held:
            waiting = self._heavy[attempt.resource].waiting
            waiting.insert(0 if first else len(waiting), attempt)
            attempt.queued()
        return [attempt for attempt in attempts if attempt.resource not in self._heavy]

    def _watch(self) -> None:
        if not self._ticker:
            self._ticker = asyncio.get_running_loop().call_later(TICK, self._tick)

    def _tick(self) -> None:
        self._ticker = None
        now = time.monotonic()
        for worker, watch in list(self._workers.items()):
            due, last = watch.sent
            if worker.sent != last:
                watch.used = now
            if watch.loading and not worker.loading:
                due = last = 0  # the time went on an import, so the wait starts over
            watch.loading = worker.loading
            watch.sent = (last if worker.claimed else 0), worker.sent
            # With nothing running it is only starting up or reading, and no other would be faster.
            if next(iter(worker.calls), due) <= worker.claimed < due:
                self._relieve(worker, now)
        for resource, heavy in list(self._heavy.items()):
            if not heavy.waiting and now - heavy.blamed > HEAVY_SECONDS:
                del self._heavy[resource]
        self.feed()
        if self._heavy or any(next(reversed(w.calls), 0) > w.claimed for w in self._workers):
            self._watch()

    def _relieve(self, worker: Worker, now: float) -> None:
        claimed = worker.claimed
        # Suspects of a crash stay where they are, so that their count is not lost.
        if worker.crashes or next(reversed(worker.calls)) <= claimed:
            return
        running = worker.calls.get(claimed)
        # An import is no reason to move the calls that need it: any worker would have to do it.
        importing = _module(running) if running and worker.loading else None
        if importing and all(
            _module(a) == importing for n, a in worker.calls.items() if n > claimed
        ):
            return
        if worker is self._front:
            if len(self._others()) >= 2 * self._most:
                return
            self._front = None
        unstarted = worker.take_back()
        if importing:
            worker.send([attempt for attempt in unstarted if _module(attempt) == importing])
            unstarted = [attempt for attempt in unstarted if _module(attempt) != importing]
        elif running:
            heavy = self._heavy.setdefault(running.resource, Heavy())
            heavy.blamed, heavy.share = now, 1
            self._fed = now
        if light := self._hold_heavy(unstarted, first=True):
            self.front().send(light)

    def _sweep(self) -> None:
        self._sweeper = None
        now = time.monotonic()
        spare = self._others()
        if not self._front or self._front.retiring:
            del spare[:1]  # one stays warm
        for worker in spare:
            if not worker.calls and now - self._workers[worker].used > IDLE_SECONDS / 2:
                worker.stop()
        if len(self._workers) > 1:
            self._sweeper = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._sweep)
