"""What the benchmarks share: a real server on a new store, and what it uses of the machine."""

import argparse
import shutil
import tempfile
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import psutil

from tests.support.postgres import Postgres
from tests.support.process import ServerProcess
from tests.support.states import machine, task
from tests.support.world import Api

WORKSPACE = Path(__file__).with_name("workspace")
INC = task("python:steps:inc")


def chain(steps):
    return machine(**{f"Step{n}": INC for n in range(steps)})


def command_line(description):
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


class Stage(Api):
    """A client, with the server that it calls. `store` is a PostgreSQL URL or SQLite's file."""

    def __init__(self, server, database):
        super().__init__(server.url)
        self.server = server
        self.store = database or server.data / "statemachine.db"

    def start_again(self):
        self.server.start()
        self.url = self.server.url

    def processes(self):
        """The server first."""
        server = psutil.Process(self.server.process.pid)
        return [server, *server.children(recursive=True)]

    def megabytes(self):
        """The resident memory of each process."""
        return [info.rss / 1e6 for info in _each(self.processes(), psutil.Process.memory_info)]

    def cpu_seconds(self):
        return sum(sum(times[:4]) for times in _each(self.processes(), psutil.Process.cpu_times))


def _each(processes, read):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield read(process)


@asynccontextmanager
async def staged(postgres=False, **options):
    """`statemachine serve`, on a copy of the benchmarks' workspace. It takes `flags` and `env`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(WORKSPACE, folder / "workspace")
        database = stack.enter_context(Postgres()).new_database() if postgres else None
        stage = Stage(stack.enter_context(ServerProcess(folder, database, **options)), database)
        async with stage.http:
            yield stage
