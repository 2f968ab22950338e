"""Getting files onto the disk. Everything here blocks."""

import os
from pathlib import Path

from statemachine.posix import open_at_once


def sync(*paths: str | Path) -> None:
    """A file's contents, or a folder's names."""
    for path in paths:
        descriptor = open_at_once(path)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_name(path: Path, root: Path) -> None:
    """Any folder up to `root` may be new, and is durable only once its own parent is synced."""
    sync(*(root / folder for folder in path.relative_to(root).parents))


def draft_of(path: Path) -> Path:
    """Where to write a file that must appear whole. Globs and file triggers pass over the name."""
    return path.with_name(f".{os.urandom(16).hex()}.tmp")
