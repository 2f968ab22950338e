"""Runs async functions, all on one event loop.

One task starts call after call. When a call first has to wait it keeps that task, and a new task
carries on with the queue. So a call that never waits costs no task of its own.
"""

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from time import perf_counter
from typing import Any

from statemachine.posix import has_children
from statemachine.tasks.python import wire
from statemachine.tasks.python.child.calls import QUICK_SECONDS, Calls
from statemachine.tasks.python.child.output import current_call

_TURN_SECONDS = 0.002  # then results leave, and waiting calls get their turn


class _Executor(ThreadPoolExecutor):
    """Knows which calls have a thread at work, because a cancel does not stop one."""

    def __init__(self) -> None:
        super().__init__(max_workers=1024)
        self.jobs: dict[Future[Any], int] = {}

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        job = super().submit(copy_context().run, fn, *args, **kwargs)
        self.jobs[job] = current_call.get()
        job.add_done_callback(self.jobs.pop)
        return job


@types.coroutine
def _resume(
    coroutine: Coroutine[Any, Any, Any], context: Context, awaited: Any
) -> Generator[Any, None, Any]:
    """Await a coroutine that has taken its first step, each further step in its own context."""
    while True:
        try:
            yield awaited
            thrown = None
        except BaseException as error:
            thrown = error
        try:
            if thrown is None:
                awaited = context.run(coroutine.send, None)
            else:
                awaited = context.run(coroutine.throw, thrown)
        except StopIteration as done:
            return done.value


class Awaiter:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._loop = asyncio.new_event_loop()
        self._executor = _Executor()
        self._starter: asyncio.Task[None] | None = None
        self._arrival: asyncio.Future[None] | None = None
        self._waiting: dict[int, asyncio.Task[None]] = {}
        self._cancelled: set[int] = set()

    def serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._loop.set_default_executor(self._executor)
        self._loop.add_reader(self._calls.channel.socket, self._receive)
        self._replace_starter()
        self._loop.run_forever()

    def _receive(self) -> None:
        for number in self._calls.receive():
            if task := self._waiting.get(number):
                self._cancelled.add(number)
                task.cancel()
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _replace_starter(self) -> None:
        self._starter = self._loop.create_task(self._start_calls())

    async def _start_calls(self) -> None:
        calls = self._calls
        turn_ends = perf_counter() + _TURN_SECONDS
        while True:
            while call := calls.claim():
                context = copy_context()
                if not (function := context.run(calls.prepare, call)):
                    continue
                began = perf_counter()
                try:
                    try:
                        coroutine = context.run(function.invoke, call)
                        awaited = context.run(coroutine.send, None)
                    except StopIteration as done:
                        calls.succeed(call[0], done.value)
                    else:
                        function.quick = perf_counter() - began < QUICK_SECONDS
                        return await self._finish(call, _resume(coroutine, context, awaited))
                except BaseException as error:
                    calls.fail(call, error)
                now = perf_counter()
                function.quick = now - began < QUICK_SECONDS
                if now > turn_ends:
                    break
            calls.channel.flush()
            if calls.queue:
                await asyncio.sleep(0)
            else:
                self._arrival = self._loop.create_future()
                await self._arrival
            turn_ends = perf_counter() + _TURN_SECONDS

    async def _finish(self, call: wire.Call, rest: Any) -> None:
        calls, number = self._calls, call[0]
        assert self._starter
        self._waiting[number] = self._starter
        self._replace_starter()
        self._loop.call_soon(calls.channel.flush)
        try:
            calls.succeed(number, await rest)
        except BaseException as error:
            if number not in self._cancelled:
                calls.fail(call, error)
            elif not has_children() and number not in self._executor.jobs.copy().values():
                calls.channel.post(wire.CANCELLED, number)
            # Otherwise some of its work may live on. Silence makes the engine retire this worker.
        del self._waiting[number]
        self._cancelled.discard(number)
        self._loop.call_soon(calls.channel.flush)


def serve(calls: Calls) -> None:
    Awaiter(calls).serve()
