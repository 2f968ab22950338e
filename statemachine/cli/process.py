"""Running the engine as this process's job."""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import Collection, Coroutine
from typing import Any, TypeVar

import click

from statemachine import posix
from statemachine.engine.refusals import Refusal
from statemachine.language.errors import Invalid
from statemachine.observability.logs import FORMATS
from statemachine.store.database import StoreError

T = TypeVar("T")


def run_engine(main: Coroutine[Any, Any, T], level: int) -> T:
    try:
        _set_up_log(level)
    except click.UsageError:
        main.close()  # or Python warns that it never ran
        raise
    posix.allow_open_files(65_536)  # a wide Map has a pipe or a socket open for each item
    # Steps make many short-lived objects and no cycles, so frequent collections find nothing.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    gc.enable()  # a command may have turned it off for its imports
    try:
        return asyncio.run(main)
    except (StoreError, Refusal, Invalid) as error:
        raise click.ClickException(str(error)) from None


def _set_up_log(level: int) -> None:
    format = _choice("log_format", FORMATS)
    chosen = _choice("log_level", ("debug", "info", "warning", "error"))
    handler = logging.StreamHandler()
    handler.setFormatter(FORMATS[format or ("text" if sys.stderr.isatty() else "json")]())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("statemachine").setLevel(chosen.upper() or level)


def _choice(setting: str, choices: Collection[str]) -> str:
    """A command that has no flags for the settings still heeds the variable."""
    command = click.get_current_context(silent=True)
    variable, flags = f"STATEMACHINE_{setting.upper()}", command.params if command else {}
    given: str = flags.get(setting, os.environ.get(variable, "")).strip().lower()
    if given and given not in choices:
        place = f"--{setting.replace('_', '-')} or {variable}"
        raise click.UsageError(f"{place} is {given!r}; use one of {', '.join(choices)}")
    return given


def stop_signal() -> asyncio.Event:
    """Set by the first SIGTERM or Ctrl-C. A second one ends the process at once."""
    stop = asyncio.Event()
    posix.on_stop_signal(asyncio.get_running_loop(), stop.set)
    return stop
