"""How long `statemachine replay` takes for small executions, start-up included.

python -m benchmarks.replay [--executions 1000]
"""

import asyncio
import json
import os
import subprocess
from time import perf_counter

from benchmarks.stage import command_line, staged
from tests.support.process import COMMAND
from tests.support.states import choice, machine, pass_, task
from tests.support.world import TOKEN

STEPS = (
    "def price(order):\n    return {'total': order['n'] * 3}\n\ndef ship(order):\n    return 1\n"
)


def order(threshold):
    rule = {"Variable": "$.price.total", "NumericGreaterThan": threshold, "Next": "Flag"}
    return machine(
        Number=pass_(Parameters={"n.$": "$.n", "id.$": "States.UUID()"}),
        Price=task("python:orders:price", ResultPath="$.price"),
        Large=choice(rule, "Ship"),
        Flag=pass_(),
        Ship=task("python:orders:ship", ResultPath="$.shipped"),
    )


async def main(count):
    async with staged() as stage:
        (stage.server.workspace / "orders.py").write_text(STEPS)
        await stage.deploy(order(2000), "order")
        for first in range(0, count, 50):
            numbers = range(first, min(first + 50, count))
            await asyncio.gather(*(stage.output("order", {"n": n}) for n in numbers))
        file = stage.server.workspace.with_name("order.asl.json")
        command = [*COMMAND, "replay", file, "--last", str(count), "--url", stage.url]
        env = os.environ | {"STATEMACHINE_TOKEN": TOKEN}
        for what, threshold in (("unchanged", 2000), ("edited", 100)):
            file.write_text(json.dumps(order(threshold)))
            began = perf_counter()
            done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)
            print(f"{what}: {perf_counter() - began:.2f} s; {done.stdout.splitlines()[-1]}")


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--executions", type=int, default=1000)
    asyncio.run(main(parser.parse_args().executions))
