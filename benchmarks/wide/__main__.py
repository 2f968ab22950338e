"""Each feature through each interface, at a usual size and at ten times that.

python -m benchmarks.wide [ROW ...] [--through INTERFACE ...] [--postgres] [--cpu] [--scale N]

A cell has the milliseconds at both sizes, and then how the time per unit grew: up to 1 is linear.
"""

import argparse
import shutil
import tempfile
import time
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import psutil

from benchmarks.wide.features import FEATURES
from benchmarks.wide.interfaces import INTERFACES, STEPS
from tests.support.postgres import Postgres
from tests.support.process import ServerProcess


def cpu_seconds():
    """Of all that this process has started: the server, its workers, PostgreSQL and commands."""
    own = psutil.Process()
    total = sum(own.cpu_times()[2:4])
    for process in own.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class Timer:
    def __init__(self, clock):
        self._clock = clock

    def __enter__(self):
        self._began = self._clock()

    def __exit__(self, *error):
        self.ms = 1000 * (self._clock() - self._began)


def cell(feature, way, size, clock):
    usual, tenfold = Timer(clock), Timer(clock)
    feature.measure(way, size, usual)
    feature.measure(way, 10 * size, tenfold)
    growth = f"{tenfold.ms / usual.ms / 10:.1f}" if usual.ms else "?"
    return f"{usual.ms:,.0f} → {tenfold.ms:,.0f} ({growth})"


def table(options, url, folder):
    clock = cpu_seconds if options.cpu else time.perf_counter
    titles = [INTERFACES[name].title for name in options.through]
    print("|", " | ".join(["Feature", "Size", *titles]), "|")
    print("|---|" + "--:|" * (1 + len(titles)))
    for row in options.rows or FEATURES:
        feature = FEATURES[row]
        size = feature.size * options.scale
        # What the server loads at a feature's first use is no part of any one interface's time.
        feature.measure(INTERFACES["rest"](url, folder), feature.size, nullcontext())
        cells = [
            cell(feature, INTERFACES[name](url, folder), size, clock)
            if name in feature.interfaces
            else ""
            for name in options.through
        ]
        print(
            "|", " | ".join([feature.title, f"{size:,} → {10 * size:,}", *cells]), "|", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(FEATURES))
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--postgres", action="store_true", help="in place of SQLite")
    parser.add_argument("--cpu", action="store_true", help="CPU time, in place of the clock's")
    parser.add_argument("--scale", type=int, default=1, help="multiplies both sizes")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(FEATURES):
        parser.error(f"no row is named {unknown.pop()}; choose from {', '.join(FEATURES)}")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(Postgres()).new_database() if options.postgres else None
        server = ServerProcess(folder, database)
        shutil.copy(STEPS, server.workspace)
        table(options, stack.enter_context(server).url, folder)


main()
