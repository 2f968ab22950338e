"""The product as it is shipped. What is slow to fetch is kept in pytest's cache between runs."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.needs import ROOT

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def once(folder, name, make):
    """The path that `make` fills, once across all workers."""
    path, done = folder / name, folder / f"{name}.done"
    with open(folder / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            done.touch()
    return path


@pytest.fixture(scope="session")
def cached(pytestconfig):
    return partial(once, pytestconfig.cache.mkdir("acceptance"))


@pytest.fixture(scope="session")
def wheelhouse(cached):
    return wheels_for(sys.executable, cached)


@pytest.fixture(scope="session")
def newest_python(cached):
    """Python 3.13, and its wheelhouse."""
    for folder in os.get_exec_path():
        python = Path(folder, "python3.13").resolve()
        with suppress(OSError, subprocess.CalledProcessError):  # as for pyenv's, in root's home
            subprocess.run([python, "-V"], capture_output=True, check=True, **NOBODY)
            break
    else:
        needs.missing("no python3.13 on PATH runs for a user who is not root")
    return python, wheels_for(python, cached, extras=False)


def wheels_for(python, cached, extras=True):
    """Wheels of all that it takes to build and install the project with no network."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, pins = settings["project"], ROOT / "constraints.txt"
    extras = project["optional-dependencies"] if extras else {}
    wanted = [*settings["build-system"]["requires"], *project["dependencies"]]
    wanted += [each for name in extras if name not in ("all", "dev") for each in extras[name]]
    wanted.append("async-timeout")  # redis needs it on Debian's Python, which the image test uses

    def fetch(path):
        command = [sys.executable, "-m", "pip", "--python", python, "wheel", "-q", "-c", pins]
        command += ["-w", path, *wanted]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            needs.missing(f"pip cannot fetch the dependencies: {result.stderr[-1000:]}")

    version = subprocess.check_output([python, "-VV"])
    digest = hashlib.sha256(repr((version, wanted, pins.read_text())).encode()).hexdigest()
    return cached(f"wheels-{digest[:12]}", fetch)


@pytest.fixture(scope="session")
def installed_command(wheelhouse, tmp_path_factory, worker_id):
    """From a wheel that is built and installed outside the checkout, once in each run."""

    def install(folder):
        pip, venv = [sys.executable, "-m", "pip", "--quiet"], folder / "venv"
        offline = ["--no-index", "--find-links", wheelhouse]
        subprocess.run([*pip, "wheel", *offline, "--no-deps", "-w", folder, ROOT], check=True)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        inside = ["--python", venv / "bin/python", "install", "--no-compile"]
        subprocess.run([*pip, *inside, *offline, *folder.glob("*.whl")], check=True)

    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent
    return once(shared, "installed", install) / "venv/bin/statemachine"
