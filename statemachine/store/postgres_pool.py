"""Connections to PostgreSQL, direct or through a pooler, and what is done when one hangs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar

import asyncpg

from statemachine.postgres_url import for_asyncpg
from statemachine.store.postgres_faults import connecting

log = logging.getLogger(__name__)

T = TypeVar("T")

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
NAME = {"application_name": "statemachine"}
CONNECT = 5.0  # seconds that a new connection may take
MOST = 10  # connections
PATIENCE = 0.05  # seconds of waiting for a connection, between two looks, that earn another
UNUSED = 15  # looks of the watchdog, before it closes a spare connection
LOOKS = 4  # of the watchdog, before it doubts a statement

_ABOUT = """
    SELECT pg_backend_pid(), EXISTS (
        SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)
    )
"""
_AT_WORK = """
    SELECT EXISTS (
        SELECT FROM pg_stat_activity
        WHERE application_name = 'statemachine' AND datname = current_database()
            AND state = 'active' AND coalesce(wait_event_type, '') NOT IN ('Client', 'Lock')
            AND query_start < now() - make_interval(secs => $1)
    )
"""


def _settings(lease: float, has_lz4: bool) -> dict[str, str]:
    return {
        "synchronous_commit": "on",
        # A paused node must not keep its lock on the lease past the lease itself.
        "idle_in_transaction_session_timeout": str(int(lease * 800)),
        # Shorter than the watchdog's patience, so that waiting for a lock is not taken for a hang.
        "lock_timeout": str(int(lease * 500)),
        # Every query here has an index. The busy tables swing between empty and large faster
        # than statistics follow, and a plan made while one was empty would scan all of it.
        "enable_seqscan": "off",
        "enable_bitmapscan": "off",
        "enable_hashjoin": "off",
        "enable_mergejoin": "off",
        "jit": "off",
        # The default takes longer over a wide Map's history than all else in its commit.
        **({"default_toast_compression": "lz4"} if has_lz4 else {}),
    }


@asynccontextmanager
async def lone_connection(url: str) -> AsyncIterator[Any]:
    """One outside the pool, that asks nothing of a pooler."""
    connection = await asyncpg.connect(
        url, timeout=CONNECT, command_timeout=CONNECT, statement_cache_size=0, server_settings=NAME
    )
    try:
        yield connection
    finally:
        connection.terminate()


class Pool:
    """Opens a connection only when callers have waited for one, as each is a process on the server.

    Through a pooler each transaction may get another session. So nothing is prepared by name,
    and the settings, which it would refuse at start-up, are made in every transaction.
    """

    def __init__(self, url: str, lease: float, settings: dict[str, str], pooled: bool) -> None:
        self.url = url
        self.pooled = pooled
        local = (f"; SET LOCAL {name} = {value}" for name, value in settings.items())
        self.begin = "BEGIN" + ("".join(local) if pooled else "")
        self._settings = NAME if pooled else NAME | settings
        self._size = 1
        self._room = asyncio.Semaphore(self._size)
        self._idle: list[tuple[Any, int]] = []  # each since when, the longest first
        self._waited = 0.0
        self._closed = False
        self._pause = max(lease / 5, 0.5)
        self._looks = 0
        self._waiting: dict[Any, int] = {}  # connections with a statement under way, since when
        self._watchdog = asyncio.create_task(self._watch())

    @classmethod
    async def open(cls, url: str, lease: float) -> Self:
        with connecting(url):
            url = for_asyncpg(url)
            async with lone_connection(url) as first:
                pid, has_lz4 = await first.fetchrow(_ABOUT)
                # A pooler greets its clients with a process id of its own making.
                pooled = pid != first.get_server_pid()
        return cls(url, lease, _settings(lease, has_lz4), pooled)

    async def acquire(self) -> Any:
        if self._room.locked() and self._size < MOST:
            await self._wait_or_grow()
        else:
            await self._room.acquire()
        try:
            while self._idle:
                connection, _ = self._idle.pop()
                if not connection.is_closed():
                    return connection
            if self._closed:
                raise asyncpg.InterfaceError("the store is closed")
            return await asyncpg.connect(
                self.url,
                timeout=CONNECT,
                statement_cache_size=0 if self.pooled else 200,
                server_settings=self._settings,
            )
        except BaseException:
            self._room.release()
            raise

    def release(self, connection: Any) -> None:
        if self._closed:
            connection.terminate()
        self._idle.append((connection, self._looks))
        self._room.release()

    async def _wait_or_grow(self) -> None:
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def grow() -> None:
            nonlocal timer
            if self._size < MOST:
                self._size += 1
                self._room.release()
                timer = loop.call_later(PATIENCE, grow)  # that one may go to an earlier caller

        began, timer = loop.time(), loop.call_later(PATIENCE - self._waited, grow)
        try:
            await self._room.acquire()
        finally:
            timer.cancel()
            self._waited += loop.time() - began

    async def _shrink(self) -> None:
        self._waited = 0.0
        while self._idle and self._looks - self._idle[0][1] > UNUSED:
            self._idle.pop(0)[0].terminate()
            if self._size > 1 and not self._room.locked():
                self._size -= 1
                await self._room.acquire()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].terminate()

    async def answer(self, connection: Any, statement: Awaitable[T]) -> T:
        self._waiting[connection] = self._looks
        try:
            return await statement
        except asyncio.CancelledError:
            connection.terminate()  # or its next user would wait for this answer
            raise
        finally:
            del self._waiting[connection]

    async def _watch(self) -> None:
        """A statement may take any time, as long as the server can be seen working on it.

        Looks are counted instead of seconds, so that a pause of this process blames nobody else.
        """
        while True:
            await asyncio.sleep(self._pause)
            self._looks += 1
            await self._shrink()
            if self._overdue() and not await self._at_work() and (hung := self._overdue()):
                log.error("PostgreSQL does not answer; connecting anew")
                self._close_idle()  # they took the same path
                for connection in hung:
                    connection.terminate()

    def _overdue(self) -> list[Any]:
        return [each for each, since in self._waiting.items() if self._looks - since >= LOOKS]

    async def _at_work(self) -> bool:
        try:
            async with asyncio.timeout(self._pause), lone_connection(self.url) as connection:
                return bool(await connection.fetchval(_AT_WORK, self._pause))
        except FAILURES:
            return False

    def close(self) -> None:
        self._closed = True
        self._watchdog.cancel()
        self._close_idle()
        for connection in self._waiting:
            connection.terminate()
