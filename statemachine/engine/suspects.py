"""Keeps one execution from stalling or killing node after node.

A node notes whose turn it is in a mapped file, which outlives the process. The execution named
there after a death, or one whose turn outlasted the lease, is a suspect, and every node is told.
That proves nothing, as any execution can be interrupted by SIGKILL or SIGSTOP. So a suspect's next
turns are each rehearsed in a forked copy of the process, and it is failed only if the copy dies
or runs on and on. An innocent one loses a few milliseconds.
"""

import gc
import logging
import mmap
import os
import resource
import signal
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex
from struct import Struct
from time import monotonic, process_time
from typing import Any, NoReturn

from statemachine.engine.catalog import Catalog
from statemachine.engine.live import Live
from statemachine.engine.node import Node
from statemachine.interpreter import machine
from statemachine.interpreter.run import Run
from statemachine.posix import try_lock

log = logging.getLogger(__name__)

KIND = "suspect"
REHEARSALS = 50  # that clear a suspect
AHEAD = 0.03  # seconds of steps in a rehearsal: more than any real turn is given
KEPT = 86_400.0  # seconds, for one that has too few turns left to clear itself

_NOTE = Struct("255p")  # its first byte is the length

Give = Callable[..., object]


class Runaway(Exception):
    pass


class Suspects:
    def __init__(self, node: Node, catalog: Catalog) -> None:
        self._node = node
        self._catalog = catalog
        self._lease = node.settings.lease_seconds
        self._signal = node.signal
        self._known = catalog.entries(KIND)
        self._unreported: set[str] = set()
        self._passed: Counter[str] = Counter()
        self._note: mmap.mmap | bytearray = bytearray(_NOTE.size)

    def watch(self, stack: ExitStack) -> None:
        """Stand between the node and its executions until `stack` is closed."""
        self._node.signal = self._turn  # type: ignore[method-assign]
        if (data := self._node.settings.data) is not None:
            with suppress(OSError):  # a full disk must not keep the server from starting
                self._open(data / "turns", stack)

    def _open(self, folder: Path, stack: ExitStack) -> None:
        folder.mkdir(exist_ok=True)
        for path in folder.iterdir():
            if lock := try_lock(path):  # so its node is dead
                with lock:
                    [name] = _NOTE.unpack(path.read_bytes().ljust(_NOTE.size, b"\0")[: _NOTE.size])
                    self._unreported |= {name.decode(errors="replace")} - {""}
                    path.unlink()
        path = folder / token_hex(8)
        if lock := try_lock(path):
            stack.enter_context(lock)
            stack.callback(path.unlink, missing_ok=True)
            with path.open("r+b", buffering=0) as file:
                file.write(self._note)
                self._note = mmap.mmap(file.fileno(), _NOTE.size)

    async def report(self) -> None:
        """Tell every node of the new suspects, and of those that are cleared."""
        now = self._node.clock.now()
        for name in list(self._unreported):
            log.warning("%s was running when a node stalled or died; it is watched", name)
            await self._catalog.put(KIND, name, now)
            self._unreported.discard(name)
        for name, since in list(self._known.items()):
            if self._passed[name] >= REHEARSALS or now - since > KEPT:
                await self._catalog.put(KIND, name, None)
                del self._passed[name]

    def _turn(self, live: Live, give: Give, *arguments: Any) -> None:
        # Until its first commit it has no lasting id: whatever started it will start another.
        name = live.id if live.accepted is None else live.run.identity.definition
        _NOTE.pack_into(self._note, 0, name.encode())
        suspected = name in self._known or name in self._unreported
        if suspected and not live.gone and (cause := self._rehearse(name, live, give, arguments)):
            log.error("execution %s is failed: %s", live.id, cause)
            if live.accepted is None:
                self._node.condemn(live, Runaway(cause))
            give, arguments = machine.abort, (cause,)
        began = monotonic()
        self._signal(live, give, *arguments)
        self._note[0] = 0
        if monotonic() - began > self._lease:
            self._unreported.add(name)

    def _rehearse(self, name: str, live: Live, give: Give, arguments: Any) -> str | None:
        """Why the turn must not be taken, if so."""
        if self._passed[name] >= REHEARSALS:
            return None
        seconds = self._lease / 2  # the node stands still meanwhile, and should keep its lease
        live.run.now = self._node.clock.now()
        try:
            pid = os.fork()
        except OSError:
            return None
        if pid == 0:
            _play(live.run, give, arguments, seconds)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        # SIGALRM is the end of our patience by the wall clock, which a pause can cause.
        if code >= 0 or -code in (signal.SIGALRM, signal.SIGTERM, signal.SIGINT):
            self._passed[name] += 1
            return None
        self._passed[name] = 0
        fix = "simplify its expressions, or move that work to a task"
        if -code == signal.SIGPROF:
            return f"one step stalled the server, and ran for over {seconds:g} s again; {fix}"
        return f"one step crashed the server, and did so again ({signal.strsignal(-code)}); {fix}"


def _play(run: Run, give: Give, arguments: Any, seconds: float) -> NoReturn:
    """In the copy. The interpreter does no I/O, and with no file open nothing else can."""
    try:
        gc.disable()
        signal.set_wakeup_fd(-1)
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in (signal.SIGPROF, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_REAL, seconds * 20)
        give(run, *arguments)
        until = process_time() + AHEAD
        while process_time() < until:
            if run.can_step():
                machine.step(run)
            elif not machine.fire_timer(run):
                break
    finally:
        os._exit(0)
