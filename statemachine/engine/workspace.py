"""Keeps the definitions of a folder deployed as its files change."""

import asyncio
import logging
import os
import re
from pathlib import Path
from time import thread_time

from statemachine.engine.definitions import Definitions
from statemachine.engine.refusals import Refusal, Unavailable
from statemachine.language.errors import Invalid, Problem
from statemachine.store.database import StoreError

log = logging.getLogger(__name__)

INTERVAL = 0.5  # seconds between looks

Stamp = tuple[Path, int, int]  # with its time of change and its size

_FILE = re.compile(r"([^.].*)\.asl\.(json|ya?ml)")


def definition_name(path: Path) -> str | None:
    match = _FILE.fullmatch(path.name)
    return match[1] if match else None


def definition_files(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for name in sorted(os.listdir(folder)):
        if (match := _FILE.fullmatch(name)) and (path := folder / name).is_file():
            found.setdefault(match[1], []).append(path)
    return found


def _stamp(path: Path) -> Stamp:
    stat = path.stat()
    return path, stat.st_ctime_ns, stat.st_size


class Workspace:
    def __init__(self, folder: Path, definitions: Definitions) -> None:
        self._folder = folder
        self._definitions = definitions
        self._seen: dict[str, list[Stamp]] = {}
        self._pause = INTERVAL

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(self._pause)
            await self.load()

    async def load(self) -> None:
        """A file with problems is reported, and its last good version stays."""
        try:
            changed, seconds = await asyncio.to_thread(self._scan)
            self._pause = max(INTERVAL, 20 * seconds)  # a huge folder must not eat a core
            for name, stamps in sorted(changed.items()):
                await self._deploy(name, [path for path, _, _ in stamps])
                self._seen[name] = stamps
        except (Unavailable, StoreError, OSError):
            pass  # the next look tries again, and the engine reports failing storage

    def _scan(self) -> tuple[dict[str, list[Stamp]], float]:
        """The definitions whose files changed, and the CPU time that it took to find them."""
        began = thread_time()
        files = definition_files(self._folder)
        found = {name: list(map(_stamp, paths)) for name, paths in files.items()}
        changed = {name: stamps for name, stamps in found.items() if stamps != self._seen.get(name)}
        return changed, thread_time() - began

    async def _deploy(self, name: str, paths: list[Path]) -> None:
        path, *others = paths
        if others:
            log.error("%s: error: %s has the same name; remove one", path, others[0].name)
            return
        try:
            version, created = await self._definitions.deploy(name, path.read_bytes())
            problems = version.program.warnings
            if created:
                log.info("loaded %s as version %d", name, version.number)
        except Invalid as invalid:
            problems = invalid.problems
        except Unavailable:
            raise
        except (Refusal, OSError) as error:
            problems = [Problem("", str(error))]
        for problem in problems:
            level = logging.ERROR if problem.severity == "error" else logging.WARNING
            log.log(level, "%s", problem.located(str(path)))
