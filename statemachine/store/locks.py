"""Moved to `statemachine.posix`."""

from statemachine.posix import try_lock

__all__ = ["try_lock"]
