"""Keeps one execution from stalling or killing node after node.

A node notes whose turn it is in a mapped file, which outlives the process. The execution named
there after a death, or one whose turn outlasted the lease, is a suspect, and every node is told.
That proves nothing, as any execution can be interrupted by SIGKILL or SIGSTOP. So a suspect's next
turns are each rehearsed in a forked copy of the process, and it is failed only if the copy dies
or runs on and on. An innocent one loses a few milliseconds.
"""

import logging
import mmap
import signal
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex
from struct import Struct
from time import process_time
from typing import Any

from statemachine.engine.catalog import Catalog
from statemachine.engine.clock import Clock
from statemachine.engine.settings import Settings
from statemachine.interpreter import machine
from statemachine.interpreter.run import Run
from statemachine.posix import OUT_OF_TIME, rehearse, try_lock

log = logging.getLogger(__name__)

KIND = "suspect"
REHEARSALS = 50  # that clear a suspect
AHEAD = 0.03  # seconds of steps in a rehearsal: more than any real turn is given
KEPT = 86_400.0  # seconds, for one that has too few turns left to clear itself

NOTE = Struct("255p")  # its first byte is the length

Give = Callable[..., object]


class Runaway(Exception):
    pass


class Suspects:
    def __init__(self, catalog: Catalog, settings: Settings, clock: Clock) -> None:
        self.note: mmap.mmap | bytearray = bytearray(NOTE.size)  # whose turn it is
        self.patience = settings.lease_seconds  # with one turn
        self.names: set[str] = set()
        self._catalog = catalog
        self._data = settings.data
        self._clock = clock
        self._unreported: set[str] = set()
        self._passed: Counter[str] = Counter()
        catalog.listeners.append(self._changed)

    def watch(self, stack: ExitStack) -> None:
        """Read the notes of dead nodes, and keep this node's in a file until `stack` is closed."""
        if self._data is not None:
            with suppress(OSError):  # a full disk must not keep the server from starting
                self._open(self._data / "turns", stack)

    def _open(self, folder: Path, stack: ExitStack) -> None:
        folder.mkdir(exist_ok=True)
        for path in folder.iterdir():
            if lock := try_lock(path):  # so its node is dead
                with lock:
                    [name] = NOTE.unpack(path.read_bytes().ljust(NOTE.size, b"\0")[: NOTE.size])
                    if name:
                        self.add(name.decode(errors="replace"))
                    path.unlink()
        path = folder / token_hex(8)
        if lock := try_lock(path):
            stack.enter_context(lock)
            stack.callback(path.unlink, missing_ok=True)
            with path.open("r+b", buffering=0) as file:
                file.write(self.note)
                self.note = mmap.mmap(file.fileno(), NOTE.size)

    def add(self, name: str) -> None:
        self._unreported.add(name)
        self.names.add(name)

    def _changed(self, kind: str, _: str) -> None:
        if kind == KIND:
            self.names = self._unreported.union(self._catalog.entries(KIND))

    async def report(self) -> None:
        """Tell every node of the new suspects, and of those that are cleared."""
        now = self._clock.now()
        for name in list(self._unreported):
            log.warning("%s was running when a node stalled or died; it is watched", name)
            await self._catalog.put(KIND, name, now)
            self._unreported.discard(name)
        for name, since in list(self._catalog.entries(KIND).items()):
            if self._passed[name] >= REHEARSALS or now - since > KEPT:
                await self._catalog.put(KIND, name, None)
                del self._passed[name]

    def rehearse(self, name: str, run: Run, give: Give, arguments: Any) -> str | None:
        """Why the turn must not be taken, if so."""
        if name not in self.names or self._passed[name] >= REHEARSALS:
            return None
        seconds = self.patience / 2  # the node stands still meanwhile, and should keep its lease
        try:
            code = rehearse(lambda: _play(run, give, arguments), seconds)
        except OSError:
            return None
        if not code:
            self._passed[name] += 1
            return None
        self._passed[name] = 0
        if code == OUT_OF_TIME:
            what = f"stalled the server, and ran for over {seconds:g} s again"
        else:
            what = f"crashed the server, and did so again ({signal.strsignal(-code)})"
        log.error("execution %s is failed: one step %s", run.identity.id, what)
        return f"one step {what}; simplify its expressions, or move that work to a task"


def _play(run: Run, give: Give, arguments: Any) -> None:
    """In the copy. The interpreter does no I/O, and with no file open nothing else can."""
    give(run, *arguments)
    until = process_time() + AHEAD
    while process_time() < until:
        if run.can_step():
            machine.step(run)
        elif not machine.fire_timer(run):
            break
