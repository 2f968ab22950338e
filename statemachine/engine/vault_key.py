"""Encryption at rest."""

import hashlib
import os
import secrets
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from statemachine import disk


class Key:
    def __init__(self, text: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        # A slow hash, as someone will give a passphrase.
        raw = hashlib.scrypt(os.fsencode(text), salt=b"statemachine", n=1 << 14, r=8, p=1, dklen=40)
        self._cipher = AESGCM(raw[:32])
        self.id = raw[32:].hex()  # stored beside each value, to tell a wrong key from damage

    def seal(self, data: bytes, label: str) -> str:
        """The label is authenticated too, so a value cannot be moved to another name."""
        nonce = os.urandom(12)
        return b64encode(nonce + self._cipher.encrypt(nonce, data, label.encode())).decode()

    def open(self, sealed: str, label: str) -> bytes | None:
        from cryptography.exceptions import InvalidTag

        raw = b64decode(sealed)
        try:
            return self._cipher.decrypt(raw[:12], raw[12:], label.encode())
        except InvalidTag:
            return None


def find_key(folder: Path | None, *, make: bool) -> Key | None:
    if text := os.environ.get("STATEMACHINE_KEY", "").strip():
        return Key(text)
    if folder is None:  # the store is temporary too
        return Key(secrets.token_hex(32)) if make else None
    path = folder / "key"
    if make and not path.exists():
        _make(path)
    return Key(path.read_text("utf-8-sig").strip()) if path.exists() else None


def _make(path: Path) -> None:
    """Whole and on disk before anything is encrypted with it, and never over another node's."""
    with NamedTemporaryFile("w", dir=path.parent) as file:  # its mode is 0600
        file.write(secrets.token_hex(32))
        file.flush()
        os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(file.name, path)
    disk.sync(path.parent)
