"""What data costs: JSONata beside JSONPath, and the bytes that a step stores.

python -m benchmarks.data
"""

import asyncio
import json
import statistics
import time

import asyncpg

from benchmarks.stage import INC, chain, staged
from tests.support.states import choice, machine, pass_

ROUNDS = 20

# Both go round a task, a Pass that reshapes the document, and a Choice.
JSONPATH = machine(
    Inc=INC | {"InputPath": "$.n", "ResultPath": "$.n"},
    Shape=pass_(Parameters={"n.$": "$.n", "rows.$": "$.rows", "first.$": "$.rows[0].id"}),
    More=choice({"Variable": "$.n", "NumericLessThan": ROUNDS, "Next": "Inc"}, "Done"),
    Done=pass_(OutputPath="$.n"),
)
JSONATA = {"QueryLanguage": "JSONata"} | machine(
    Inc=INC
    | {
        "Arguments": "{% $states.input.n %}",
        "Output": "{% $merge([$states.input, {'n': $states.result}]) %}",
    },
    Shape=pass_(
        Output={
            "n": "{% $states.input.n %}",
            "rows": "{% $states.input.rows %}",
            "first": "{% $states.input.rows[0].id %}",
        }
    ),
    More=choice({"Condition": f"{{% $states.input.n < {ROUNDS} %}}", "Next": "Inc"}, "Done"),
    Done=pass_(Output="{% $states.input.n %}"),
)


def document(size):
    return {"n": 0, "rows": [{"id": n, "text": "x" * 80} for n in range(size // 100)]}


async def compare_languages(api):
    names = {"JSONPath": await api.deploy(JSONPATH), "JSONata": await api.deploy(JSONATA)}
    for size in (1_000, 1_000_000):
        times = {language: [] for language in names}
        for _ in range(15):
            for language, name in names.items():
                body = json.dumps({"definition": name, "input": document(size)})
                began = time.perf_counter()
                ended = await api.post("/v1/executions", body, wait=60)
                times[language].append((time.perf_counter() - began) * 1000)
                assert ended["output"] == ROUNDS, ended["cause"]
        path, nata = map(statistics.median, times.values())
        print(f"{size:>9,} B: JSONPath {path:.1f} ms, JSONata {nata:.1f} ms ({nata / path:.2f}x)")


async def measure_storage(api):
    connection = await asyncpg.connect(api.store)

    async def totals():
        sizes = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"
        return [int(total) for total in await connection.fetchrow(sizes)]

    name = await api.deploy(chain(10))
    before = await totals()

    async def client():
        for n in range(80):
            await api.post("/v1/executions", {"definition": name, "input": n}, wait=60)

    await asyncio.gather(*(client() for _ in range(64)))
    stored, logged = (
        (now - then) / (64 * 800) for now, then in zip(await totals(), before, strict=True)
    )
    print(
        f"a step of a 10-step chain: {stored:,.0f} B of tables and indexes, {logged:,.0f} B of WAL"
    )

    edits = machine(**{f"E{n}": pass_(Result=n, ResultPath=f"$.f{n}") for n in range(100)})
    run = await api.start(edits, document(1_000_000))
    await run.output()
    sums = (
        f"(SELECT sum(length(data)) FROM {t} WHERE execution_id = $1)"
        for t in ("payloads", "history")
    )
    stored = await connection.fetchval(f"SELECT {' + '.join(sums)}", run.id)
    print(f"a 1 MB document edited by 100 states: {stored / 1e6:.2f} MB")
    await connection.close()


async def main():
    async with staged() as stage:
        await compare_languages(stage)
    async with staged(postgres=True) as stage:
        await measure_storage(stage)


if __name__ == "__main__":
    asyncio.run(main())
