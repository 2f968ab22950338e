"""Reading a definition that a command was given."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from statemachine.cli.output import note

if TYPE_CHECKING:
    from statemachine.language.program import Program


def check(file: Path | str, say: Callable[[str], None] = note) -> "tuple[Program, bytes] | None":
    """Says each error and warning. Gives the program and its source, unless there is an error."""
    from statemachine.language.definition import load
    from statemachine.language.errors import Invalid, Problem

    found = None
    try:
        source = Path(file).read_bytes()
        found = load(source), source
        problems = found[0].warnings
    except OSError as error:
        problems = [Problem("", f"cannot read it: {error.strerror}", "give a file's path")]
    except Invalid as invalid:
        problems = invalid.problems
    for problem in problems:
        say(problem.located(str(file)))
    return found


def valid(file: Path) -> "Program":
    """Exits with 1 if it is not."""
    if found := check(file):
        return found[0]
    raise SystemExit(1)
