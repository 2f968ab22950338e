import json
import re
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from statemachine.cli import main
from tests.support import needs
from tests.support.needs import ROOT
from tests.support.process import COMMAND, ServerProcess


def refusal(folder, *flags):
    command = [*COMMAND, "serve", "--port", "0", *flags]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return result.stderr


def test_the_first_start_makes_a_private_token_that_the_printed_curl_line_uses(tmp_path):
    needs.program("curl")
    with ServerProcess(tmp_path / "it's here", env={"STATEMACHINE_TOKEN": ""}) as server:
        line = next(line for line in server.process.stdout if "curl " in line)
        token = (server.data / "token").read_text()

        answer = subprocess.run(line, shell=True, capture_output=True, check=True).stdout

        assert json.loads(answer) == {"items": [], "next_cursor": None}
        assert token not in line + server.log.read_text()
        assert (server.data / "token").stat().st_mode & 0o777 == 0o600
        assert "another" in refusal(tmp_path, "--data", server.data)
        assert (server.data / "token").read_text() == token


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "10s"])
def test_a_lease_must_be_a_positive_number_of_seconds(seconds):
    result = CliRunner().invoke(main, ["serve", "--lease-seconds", seconds])
    assert result.exit_code == 2
    assert "Invalid value for '--lease-seconds'" in result.stderr


def test_help_loads_no_heavy_library():
    script = "import sys, statemachine.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "click" in loaded.split()
    assert {"aiohttp", "asyncpg", "jsonschema", "pydantic"} & set(loaded.split()) == set()


def test_the_docs_list_every_command_and_every_setting():
    commands = re.findall(r"^\| `([\w-]+)", (ROOT / "docs/cli.md").read_text(), re.M)
    assert set(main.commands) - set(commands) == set()
    flags = {
        each.opts[0] for each in main.commands["serve"].params if isinstance(each, click.Option)
    }
    assert flags == set(
        re.findall(r"^\| `(--[\w-]+)", (ROOT / "docs/settings.md").read_text(), re.M)
    )
