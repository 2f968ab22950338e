"""A moto server on loopback. Import both fixtures into a test module and ask for `aws`."""

import os
import subprocess
import sys
import time

import pytest

from tests.support.postgres import accepts, free_port

SETTINGS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1",
}
_ADDRESS = pytest.StashKey[str]()


def environment(url):
    """Everything that a process needs to talk to the server, and to nothing else."""
    return {**SETTINGS, "AWS_ENDPOINT_URL": url}


@pytest.fixture(scope="session")
def moto_url(pytestconfig):
    # Each module that imports this fixture gets its own copy of it, so the stash does the sharing.
    if _ADDRESS not in pytestconfig.stash:
        pytestconfig.stash[_ADDRESS] = _serve(pytestconfig)
    return pytestconfig.stash[_ADDRESS]


@pytest.fixture
def aws(moto_url, monkeypatch):
    """Points this process at the server, and returns a maker of boto3 clients."""
    import boto3

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in environment(moto_url).items():
        monkeypatch.setenv(name, value)
    return boto3.Session().client


def _serve(config):
    port = free_port()
    server = subprocess.Popen(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
        env={**os.environ, **SETTINGS},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    config.add_cleanup(server.wait)
    config.add_cleanup(server.kill)
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        if accepts(("127.0.0.1", port)):
            return f"http://127.0.0.1:{port}"
        time.sleep(0.05)
    raise RuntimeError("moto's server did not start")
