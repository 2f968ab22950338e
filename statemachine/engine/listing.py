"""Lists of executions. Every filter is a range of an index, so none has to scan."""

from statemachine.engine.clock import ID, id_floor
from statemachine.engine.records import IDENTITY, STATUSES, Execution, read_ending
from statemachine.engine.refusals import BadRequest, check_name
from statemachine.interpreter.values import Wanted
from statemachine.store.database import Reader


async def page_of_executions(
    reader: Reader,
    *,
    definition: str | None = None,
    status: str | None = None,
    map_run: str | None = None,
    since: float = 0,
    limit: int = 100,
    cursor: str | None = None,
) -> tuple[list[Execution], str | None]:
    """Newest first. A Distributed Map's items are listed only by their `map_run`."""
    if status not in (None, *STATUSES):
        raise BadRequest(f"no status is named {status!r}; use one of {', '.join(STATUSES)}")
    if definition is not None:
        check_name(definition, "a definition")
    if map_run is not None and not ID.fullmatch(map_run):
        raise BadRequest(f"{map_run[:100]!r} is not the id of a map run")
    where = "definition = $1 AND map_run = ''" if definition and not map_run else "map_run = $1"
    ranges = " UNION ALL ".join(
        f"SELECT * FROM (SELECT id FROM executions WHERE {where} AND status = '{each}'"
        f" AND id > $2 AND id < $3 ORDER BY id DESC LIMIT $4) AS {each.lower()}"
        for each in STATUSES
        if status in (None, each)
    )
    sql = (
        f"SELECT identity, ending FROM ({ranges} ORDER BY id DESC LIMIT $4) AS page"
        " JOIN executions USING (id) ORDER BY id DESC"
    )
    between = id_floor(since), check_cursor(cursor) or "g"
    rows = await reader.query(sql, map_run or definition or "", *between, limit + 1)
    found = [
        Execution(IDENTITY.decode(identity), None, read_ending(ending, Wanted()))
        for identity, ending in rows[:limit]
    ]
    return found, found[-1].identity.id if len(rows) > limit else None


def check_cursor(cursor: str | None) -> str | None:
    if cursor is not None and not ID.fullmatch(cursor):
        raise BadRequest("the cursor is not one that this list gave; leave it out", "cursor")
    return cursor
