"""Connections to PostgreSQL, direct or through a pooler, and what is done when one hangs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar

import asyncpg

from statemachine.store.postgres_faults import connecting

log = logging.getLogger(__name__)

T = TypeVar("T")

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
NAME = {"application_name": "statemachine"}
CONNECT = 5.0  # seconds that a new connection may take
LOOKS = 4  # of the watchdog, before it doubts a statement

_AT_WORK = """
    SELECT EXISTS (
        SELECT FROM pg_stat_activity
        WHERE application_name = 'statemachine' AND datname = current_database()
            AND state = 'active' AND coalesce(wait_event_type, '') NOT IN ('Client', 'Lock')
            AND query_start < now() - make_interval(secs => $1)
    )
"""


def _settings(lease: float) -> dict[str, str]:
    return {
        "synchronous_commit": "on",
        # A paused node must not keep its lock on the lease past the lease itself.
        "idle_in_transaction_session_timeout": str(int(lease * 800)),
        # Shorter than the watchdog's patience, so that waiting for a lock is not taken for a hang.
        "lock_timeout": str(int(lease * 500)),
        # Every query here has an index. The busy tables swing between empty and large faster
        # than statistics follow, and a plan made while one was empty would scan all of it.
        "enable_seqscan": "off",
        "enable_hashjoin": "off",
        "enable_mergejoin": "off",
        "jit": "off",
    }


async def _keep_session(connection: Any) -> None:
    """Saves the pool's usual round trip on release: we leave no state in a session."""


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


def drop(connection: Any) -> None:
    """Closing it rolls back, whatever state it is in."""
    with suppress(asyncpg.InterfaceError):  # it is closed already
        connection.terminate()


class Pool:
    """Through a pooler each transaction may get another session. So nothing is prepared by name,
    and the settings, which it would refuse at start-up, are made in every transaction.
    """

    def __init__(self, url: str, lease: float, pool: Any, pooled: bool) -> None:
        self.url = url
        self.pooled = pooled
        self.acquire: Callable[[], Any] = pool.acquire
        local = (f"; SET LOCAL {name} = {value}" for name, value in _settings(lease).items())
        self.begin = "BEGIN" + ("".join(local) if pooled else "")
        self._pool = pool
        self._pause = max(lease / 5, 0.5)
        self._looks = 0
        self._waiting: dict[Any, int] = {}  # connections with a statement under way, since when
        self._watchdog = asyncio.create_task(self._watch())

    @classmethod
    async def open(cls, url: str, lease: float) -> Self:
        with connecting(url):
            async with lone_connection(url) as first:
                # A pooler greets its clients with a process id of its own making.
                pooled = await first.fetchval("SELECT pg_backend_pid()") != first.get_server_pid()
        pool = await asyncpg.create_pool(
            url,
            min_size=0,
            max_size=10,
            max_queries=1 << 62,
            timeout=CONNECT,
            reset=_keep_session,
            statement_cache_size=0 if pooled else 200,
            server_settings=NAME if pooled else NAME | _settings(lease),
        )
        return cls(url, lease, pool, pooled)

    async def answer(self, connection: Any, statement: Awaitable[T]) -> T:
        self._waiting[connection] = self._looks
        try:
            return await statement
        except asyncio.CancelledError:
            drop(connection)  # or its release would wait for a server that may never answer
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
            if self._overdue() and not await self._at_work() and (hung := self._overdue()):
                log.error("PostgreSQL does not answer; connecting anew")
                await self._pool.expire_connections()  # the idle ones took the same path
                for connection in hung:
                    drop(connection)

    def _overdue(self) -> list[Any]:
        return [each for each, since in self._waiting.items() if self._looks - since >= LOOKS]

    async def _at_work(self) -> bool:
        try:
            async with asyncio.timeout(self._pause), lone_connection(self.url) as connection:
                return bool(await connection.fetchval(_AT_WORK, self._pause))
        except FAILURES:
            return False

    def close(self) -> None:
        self._watchdog.cancel()
        self._pool.terminate()
