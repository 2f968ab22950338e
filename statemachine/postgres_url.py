"""Lets asyncpg take a URL that was written for psql.

asyncpg sends any option that it does not know to the server, which refuses the connection.
"""

import re
from urllib.parse import unquote

# These only tune libpq's own client. One that demands protection stays, and so is refused.
_TUNING = ("connect_timeout=", "keepalives", "fallback_application_name=", "sslcompression=")
_OPTIONAL = {
    f"{name}={value}"
    for name in ("channel_binding", "gssencmode")
    for value in ("prefer", "disable")
}


def for_asyncpg(url: str) -> str:
    """Raises ValueError for a port that uvloop would wrap around to some other one."""
    base, _, query = url.partition("?")
    hosts = base.partition("//")[2].rpartition("@")[2].partition("/")[0]
    ports = re.findall(r":(\d+)(?:,|$)", hosts) + re.findall(r"(?:^|&)port=(\d+)", query)
    if any(int(port) > 65535 for port in ports):
        raise ValueError("a port is over 65535")
    kept = (
        option
        for option in query.split("&")
        if not option.startswith(_TUNING) and unquote(option) not in _OPTIONAL
    )
    return f"{base}?{'&'.join(kept)}".removesuffix("?")
