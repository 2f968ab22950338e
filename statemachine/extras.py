"""What to tell someone who lacks an optional integration."""

import shlex
import sys


def missing(extra: str) -> str:
    """Completes "This needs ...".

    The command names this interpreter, whose pip keeps our installed package and adds only the
    libraries. Any other pip would fetch the unrelated project that has our name on PyPI.
    """
    command = [sys.executable, "-m", "pip", "install", f"statemachine[{extra}]"]
    return f"the {extra} extra; run {shlex.join(command)}"
