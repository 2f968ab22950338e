"""Runs an expression in a helper process, where it can be stopped.

Nothing can interrupt a native call, and a native library aborts when memory runs out. The helper
is started on first use, has a CPU timer and a memory cap, and is replaced when either ends it.
To its caller this is still a pure function: JSON in, JSON out.
"""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pkgutil import resolve_name

from statemachine import posix
from statemachine.language.data import Json, decode, encode
from statemachine.language.values import LIMITS

MEMORY = 2**30  # bytes for one expression, besides those for its data
_PER_BYTE = 40  # of JSON text, once Python and the library have each made values of it
# jsonatapy's allocator would reserve a gigabyte at once, which counts against the cap.
_ENV = {"MIMALLOC_ARENA_RESERVE": "32MiB", "RUST_BACKTRACE": "0"}
_RETIRE_AT = 2**27  # bytes of growth
_NO_MEMORY = "it ran out of memory; simplify it, or move that work to a task"
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class _Helper:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: bytes) -> bytes | int:
        """The reply, or the helper's exit code if it died."""
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-I", "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={k: v for k, v in os.environ.items() if not k.startswith("STATEMACHINE_")} | _ENV,
            **posix.DETACHED,
        )
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(request + b"\n")
                process.stdin.flush()
            reply = process.stdout.readline()
        except BaseException:  # or the next caller would get this one's reply
            self.close()
            raise
        if reply.endswith(b"\n"):
            return reply
        code = process.wait()
        self.close()
        return code

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


_helper = _Helper()
posix.after_fork(_helper.forget)
atexit.register(_helper.close)


def apart(function: Callable[..., Json], *arguments: Json) -> Json:
    """Calls a module's function. Raises ValueError if it does, or if it passes a limit."""
    name = f"{function.__module__}:{function.__name__}"
    request = encode((name, LIMITS, arguments))
    with _helper.lock:
        try:
            reply = _helper.ask(request)
            if reply in (0, *posix.KILLED):  # with 0, it retired
                reply = _helper.ask(request)
        except OSError as error:
            raise ValueError(f"no process could be started to run it ({error})") from None
    if reply == posix.OUT_OF_TIME:
        raise ValueError(
            f"it reached its timeout of {LIMITS.seconds:g} s of CPU time; simplify it, "
            "or raise STATEMACHINE_MAX_EXPRESSION_SECONDS"
        )
    if isinstance(reply, int):
        raise ValueError(_NO_MEMORY)
    result, fault = decode(reply)
    if fault is not None:
        raise ValueError(fault)
    return result


def serve() -> None:
    for library in ("jsonatapy", "jsonpath"):  # not on an expression's time
        import_module(library)
    posix.become_expendable()
    started_with = posix.peak_memory()
    for request in sys.stdin.buffer:
        posix.limit_memory(MEMORY + _PER_BYTE * len(request))
        sys.stdout.buffer.write(_answer(request) + b"\n")
        sys.stdout.buffer.flush()
        if posix.peak_memory() > started_with + _RETIRE_AT:
            return  # so that the memory goes back


def _answer(request: bytes) -> bytes:
    name, limits, arguments = decode(request)
    for field, value in limits.items():
        setattr(LIMITS, field, value)
    function = resolve_name(name)
    posix.limit_cpu_time(LIMITS.seconds)
    try:
        reply = encode((function(*arguments), None))
        if len(reply) > (most := max(LIMITS.characters, 2 * len(request))):
            raise ValueError(f"its result is over the limit of {most:,} bytes")
    except (ValueError, TypeError, RecursionError) as error:
        reply = encode((None, str(error) or _NO_MEMORY))
    posix.limit_cpu_time(0)
    return reply
