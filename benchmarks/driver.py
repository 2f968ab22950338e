"""statemachine as one more peer: `serve` on default settings, called over HTTP.

The workloads and their timing are the peers' harness's, so every engine is measured alike.
"""

import json
import os
import sys
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import aiohttp
import uvloop

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "shared" / "peers"))

import harness  # noqa: E402

# The harness would size the folder above our environment, which may hold anything.
harness.INSTALL = Path(sys.prefix)

TOKEN = "benchmark"
PACE = 1.0  # seconds in which each accepted execution must end, so that no backlog can count


def definitions(function):
    step = {"Type": "Task", "Resource": f"python:steps:{function}"}

    def chain(steps):
        states = {f"S{n}": step | {"Next": f"S{n + 1}"} for n in range(1, steps)}
        return {"StartAt": "S1", "States": states | {f"S{steps}": step | {"End": True}}}

    each = {"Type": "Map", "ItemProcessor": chain(1), "End": True}
    lengths = (1, harness.LATENCY_STEPS, harness.CHAIN_STEPS)
    fanout = {"StartAt": "Each", "States": {"Each": each}}
    return {"fanout": fanout} | {f"chain{steps}": chain(steps) for steps in lengths}


class StateMachine(harness.Peer):
    name = "statemachine"
    version = version("statemachine")
    variants = ("sqlite", "postgres", "sqlite-async", "postgres-async")

    async def start(self, stack):
        port = stack.port(1)
        command = [harness.BIN / "statemachine", "serve", HERE / "workspace", "--port", port]
        if self.variant.startswith("postgres"):
            command += ["--database", stack.postgres()]
        stack.spawn("server", *command, env=os.environ | {"STATEMACHINE_TOKEN": TOKEN})
        harness.wait_for_port(port)
        self.url = f"http://{harness.HOST}:{port}/v1"
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), headers={"Authorization": f"Bearer {TOKEN}"}
        )
        function = "inc_async" if self.variant.endswith("async") else "inc"
        for name, definition in definitions(function).items():
            await self.request("POST", f"/definitions/{name}", definition)

    async def request(self, method, path, body=None):
        async with self.http.request(method, self.url + path, json=body) as response:
            text = await response.text()
        if not response.ok:
            raise RuntimeError(f"{response.status} {text}")
        return json.loads(text)

    async def run(self, definition, input):
        body = {"definition": definition, "input": input}
        return (await self.request("POST", "/executions?wait=60", body))["output"]

    async def chain(self, x, steps):
        return await self.run(f"chain{steps}", x)

    async def fanout(self, items):
        return await self.run("fanout", list(range(items)))

    async def submit(self, x):
        body = {"definition": "chain1", "input": x}
        return (await self.request("POST", "/executions", body))["id"]

    async def result(self, id):
        run = await self.request("GET", f"/executions/{id}?wait=60")
        began, ended = (datetime.fromisoformat(run[key]) for key in ("started_at", "stopped_at"))
        if (ended - began).total_seconds() > PACE:
            raise RuntimeError(f"execution did not keep pace: one took {ended - began}")
        return run["output"]


if __name__ == "__main__":
    harness.main(StateMachine, uvloop.run)
