"""The worker's end of the socket. Any thread may send."""

import os
import socket
import threading
from collections import deque
from typing import Any

from statemachine.language.data import encode
from statemachine.posix import after_fork
from statemachine.tasks.python import wire


class Channel:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=wire.SOCKET_FILE)
        self.socket.set_inheritable(False)
        self.socket.setblocking(True)
        self.counters = wire.map_counters(wire.COUNTER_FILE)
        os.close(wire.COUNTER_FILE)
        self.outbox: deque[bytes] = deque()
        self.forked = False
        self._turn = threading.RLock()
        self._sending = False
        self._lines = wire.Lines()
        after_fork(self._leave)

    def _leave(self) -> None:
        """A task has forked. Only the worker itself may use the socket."""
        self.forked = True
        self.socket.close()

    def receive(self) -> list[list[wire.Call]]:
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            os._exit(1)
        if not data:
            os._exit(0)
        return self._lines.feed(data)

    def post(self, kind: int, number: int, value: Any = None) -> None:
        self.outbox.append(encode((kind, number, value)) + b"\n")

    def send(self, kind: int, number: int, value: Any = None) -> None:
        """Blocks while the engine is behind, which bounds the memory that a noisy task takes."""
        if not self.forked:
            self.post(kind, number, value)
            self.flush()

    def flush(self) -> None:
        if self.forked:  # a forked copy has returned from the task's function
            os._exit(0)
        outbox = self.outbox
        with self._turn:  # also waits for what another thread is sending
            if self._sending or not outbox:  # a finaliser or signal handler can print in mid-send
                return
            self._sending = True
            try:
                self.socket.sendall(b"".join([outbox.popleft() for _ in range(len(outbox))]))
            except OSError:
                os._exit(1)
            finally:
                self._sending = False
