"""The project that the pages take for granted: what their examples name but do not show."""

import re
import sqlite3
from contextlib import closing

from tests.support.needs import ROOT
from tests.support.postgres import free_port
from tests.support.world import TOKEN

# How pages write a server's address.
SERVER = r"(http://)?(127\.0\.0\.1|localhost):8080|https://\w+\.example\.com"

# The input of an example definition, and of one that makes a graph of its items.
INPUT = {
    "day": "2026-03-01",
    "files": ["a.csv"],
    "word": "total",
    "RowCount": 1,
    "customer": "a",
}
STEPS = [{"name": "a", "depends_on": []}, {"name": "b", "depends_on": ["a"]}]

# Any function of such a module exists, and returns its input.
STAND_IN = """
def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return lambda input: input
"""
ETL = """
from pathlib import Path

def extract(file=None, **rest):
    if file:
        Path(file).touch()
    return rest

def split(source, folder):
    Path(folder, "0.csv").write_text(Path(source).read_text())
    return [f"{folder}/0.csv"]
"""
ORDERS = """
StartAt: Hold?
States:
  Hold?:
    {Type: Choice, Choices: [{Variable: $.hold, IsPresent: true, Next: Hold}], Default: Publish}
  Hold: {Type: Task, Resource: "activity:NAME", End: true}
  Publish: {Type: Pass, Parameters: {id.$: $.id}, End: true}
"""
JOB = '{"StartAt": "Done", "States": {"Done": {"Type": "Succeed"}}}'
ROLE = "arn:aws:iam::123456789012:role/any"
FILES = {
    **{f"{module}.py": STAND_IN for module in ("geo", "jobs", "orders", "steps")},
    "etl.py": ETL + STAND_IN,
    "plot.py": "open('out/plot.html', 'w').close()",
    "orders.asl.yaml": ORDERS,
    **{f"{name}.asl.yaml": JOB for name in ("job", "report", "extra", "flows/flow")},
    "draft.json": JOB,
    "order.json": '{"id": 7}',
    "input.json": '{"limit": 10}',
    "report.txt": "total\n",
    "inbox/orders.csv": "id\n7\n",
    "out/store.csv": "store\n",
}


class Project:
    """A workspace with its server, where `orders` has one failed and one waiting execution."""

    def __init__(self, world, page):
        self.world, self._demo_port = world, str(free_port())
        for name, text in FILES.items():
            world.write(name, text)
        # Pages name a blueprint from the top of the checkout, or from its own folder.
        (world.workspace / "definitions").symlink_to(".")
        self._page = (ROOT / page).read_text()
        for path in ROOT.glob("definitions/[!.]*.*"):
            named = re.search(rf"\b{path.name.partition('.')[0]}(\.asl|/triggers)", self._page)
            if named or path.suffix != ".yaml":
                world.write(path.name, path.read_text().replace("8765", self._demo_port))
        with closing(sqlite3.connect(world.workspace / "warehouse.db")) as warehouse:
            warehouse.executescript(
                "CREATE TABLE orders (id); CREATE TABLE sales (store, amount, day);"
            )
        (world.workspace / ".statemachine").symlink_to(world.settings.data)
        (world.settings.data / "token").write_text(TOKEN)

    async def fill(self):
        connection = {"value": {"Url": "sqlite:///warehouse.db"}}
        status, answer = await self.world.request("PUT", "/v1/connections/warehouse", connection)
        assert status < 300, answer
        if made := re.search(r"create-state-machine --name (\S+)", self._page):  # by the AWS CLI
            express = {"name": made[1], "type": "EXPRESS", "roleArn": ROLE, "definition": JOB}
            target = {"X-Amz-Target": "AWSStepFunctions.CreateStateMachine"}
            await self.world.request(
                "POST", "/", express, headers=target | {"X-Amz-Security-Token": TOKEN}
            )
        await self.world.start("orders", {"hold": True})
        self.execution = (await self.world.run("orders"))["id"]
        if "--to order.test.yaml" in self._page:
            order = await self.world.start("order", {"order": 7})
            paid = {"id": "1", "source": "bank", "type": "order.paid", "data": {"order": 7}}
            await self.world.post("/v1/events", paid)
            self.execution = (await order.ended())["id"]

    def localised(self, text):
        """With this server's address, and a real execution for each placeholder."""
        text = re.sub(SERVER, self.world.url, text).replace("8765", self._demo_port)
        return re.sub(r"\$?\b(EXECUTION_)?ID\b", self.execution, text)
