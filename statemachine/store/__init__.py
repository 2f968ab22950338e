"""Durable storage: one narrow interface over SQLite and PostgreSQL."""

from pathlib import Path

from statemachine.store.database import Database
from statemachine.store.migrations import migrate

FILE = "statemachine.db"


async def open_database(url: str | None, folder: Path | None, lease: float = 10) -> Database:
    """PostgreSQL at `url`; else SQLite in `folder`; with neither, a temporary one."""
    database: Database
    if url is None:
        from statemachine.store.sqlite import SQLite

        database = SQLite(folder / FILE if folder else None)
    else:
        from statemachine.store.postgres import PostgreSQL

        database = await PostgreSQL.connect(url, lease)
    try:
        await migrate(database)
    except BaseException:
        await database.close()
        raise
    return database
