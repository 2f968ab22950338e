"""Brings a database up to date with the numbered files in `schema/`."""

import re
from importlib.resources import files

from statemachine.store.database import Database, StoreError

_FIXES = {  # by PostgreSQL's error code
    "25006": "give the primary server, not a replica",
    "3F000": "create the schema that search_path names",
    "42501": "make the user its owner, or grant the user CREATE on its schema",
}


def scripts() -> dict[int, str]:
    folder = files(__package__) / "schema"
    found = {int(file.name.partition("_")[0]): file.read_text("utf-8") for file in folder.iterdir()}
    return {number: re.sub("--.*", "", found[number]) for number in sorted(found)}


async def migrate(database: Database) -> None:
    try:
        await _migrate(database)
    except StoreError as error:
        if fix := _FIXES.get(getattr(error.__cause__, "sqlstate", "")):
            raise StoreError(f"cannot set up the database: {error}; {fix}") from error
        raise


async def _migrate(database: Database) -> None:
    known = scripts()
    async with database.transaction() as transaction:
        await transaction.script(
            "CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY)"
        )
        applied = {row[0] for row in await transaction.query("SELECT number FROM migrations")}
        if applied - known.keys():
            raise StoreError(
                f"the database has schema {max(applied)}, from a newer statemachine, and this one "
                f"knows {max(known)}; upgrade statemachine, or restore a backup from before"
            )
        for number, sql in known.items():
            if number not in applied:
                await transaction.script(sql)
                await transaction.query("INSERT INTO migrations VALUES ($1)", number)
