"""The process between the engine and a task. Run as a script, with the standard library alone.

One small *spawner* forks a *keeper* for each command, so that the engine itself never forks. The
keeper holds one end of a control socket whose other end only the engine has. The socket exists
before the keeper does, so whenever the engine dies the keeper reads an end of file, and kills the
tree. On Linux the keeper adopts orphans, so no descendant escapes it, even through `setsid`.

On the control socket the engine sends a line of JSON, `[argv, env, cwd]`, and later may send one
byte to ask for a stop. Once the tree is gone the keeper answers `exit CODE` or `errno NUMBER`.
"""

import ctypes
import fcntl
import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NoReturn

GRACE = 2.0  # seconds from SIGTERM to SIGKILL
LINGER = 0.2  # lets a filter such as `> >(tee log)` finish after its command has
_MAX_FILES = 8
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _libc.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        if name.isdigit():
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(name))
    family = [os.getpid()]
    for pid in family:
        family += children.pop(pid, ())
    return family[1:]


class Keeper:
    def __init__(self, control: socket.socket) -> None:
        self.control = control
        self.pid = 0
        self.code: int | None = None
        self.stopping = False
        self.abandoned = False
        self.signalled, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self, files: list[int]) -> str:
        request = bytearray()
        while b"\n" not in request:
            if not (chunk := self.control.recv(1 << 20)):
                return ""
            request += chunk
        line, _, stop = request.partition(b"\n")
        self.stopping = bool(stop)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        failure, report = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            self._become(files, report, *json.loads(line))
        for file in (*files, report):
            os.close(file)
        errno = os.read(failure, 16).decode()
        while self._reap() and self.code is None and not self.stopping:
            self._pause(None)
        self._end_tree()
        return f"errno {errno}" if errno else f"exit {self.code}"

    @staticmethod
    def _become(
        files: list[int], report: int, argv: list[str], env: dict[str, str], cwd: str
    ) -> NoReturn:
        try:
            os.setsid()
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            # An ignored signal stays ignored across exec, and Python or `nohup` ignores these.
            for name in ("SIGPIPE", "SIGXFSZ", "SIGTERM", "SIGINT", "SIGQUIT", "SIGHUP"):
                signal.signal(getattr(signal, name), signal.SIG_DFL)
            report, *files = (
                fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _MAX_FILES) for file in (report, *files)
            )
            for number, file in enumerate(files):
                os.dup2(file, number)
            os.chdir(cwd)
            os.execvpe(argv[0], argv, env)
        except OSError as error:
            os.write(report, b"%d" % (error.errno or 0))
        finally:
            os._exit(127)

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _pause(self, seconds: float | None) -> None:
        watched = [self.signalled] if self.abandoned else [self.signalled, self.control.fileno()]
        for file in select.select(watched, [], [], seconds)[0]:
            data = b""
            with suppress(ConnectionError):
                data = os.read(file, 4096)
            if file != self.signalled:
                self.stopping = True
                self.abandoned = not data

    def _gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._reap():
            if self.abandoned or (left := deadline - time.monotonic()) <= 0:
                return False
            self._pause(left)
        return True

    def _signal_group(self, number: int) -> None:
        with suppress(OSError):
            os.killpg(self.pid, number)

    def _signal_strays(self, number: int) -> None:
        for pid in _descendants():
            with suppress(OSError):
                if os.getpgid(pid) != self.pid:
                    os.kill(pid, number)

    def _end_tree(self) -> None:
        if not self._gone_within(0 if self.stopping else LINGER):
            self._signal_group(signal.SIGTERM)
            # Reading all of /proc is slow, and the group is nearly always the whole tree.
            if not self._gone_within(0.05) and not self.abandoned:
                self._signal_strays(signal.SIGTERM)
                self._gone_within(GRACE)
        self._signal_group(signal.SIGKILL)
        while self._reap():
            self._signal_group(signal.SIGKILL)
            self._signal_strays(signal.SIGKILL)
            self._pause(0.02)


def _keep(files: list[int]) -> NoReturn:
    try:
        for file in files:
            os.set_inheritable(file, False)
        control = socket.socket(fileno=files[0])
        try:
            answer = Keeper(control).run(files[1:])
        except OSError as error:
            answer = f"errno {error.errno}"
        control.sendall(answer.encode())
    finally:
        os._exit(0)


def main() -> None:
    """Fork a keeper for each set of files that arrives on standard input."""
    # A service manager may signal every process at once; the engine decides when tasks stop.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the keepers
    requests = socket.socket(fileno=0)
    while files := socket.recv_fds(requests, 1, _MAX_FILES)[1]:
        with suppress(OSError):  # without a keeper the control socket closes, which the engine sees
            if not os.fork():
                os.dup2(1, 0)  # drops the keeper's copy of `requests`
                _keep(files)
        for file in files:
            os.close(file)
    with suppress(ChildProcessError):
        os.wait()


if __name__ == "__main__":
    main()
