import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest
from click.testing import CliRunner

from statemachine.cli.commands.run import run as run_command
from tests.support.process import COMMAND
from tests.support.states import catch, fail, machine, map_, pass_, shell, task


def saved(folder, definition):
    path = folder / "job.asl.json"
    path.write_text(json.dumps(definition))
    return path


def run(folder, definition, *flags, **options):
    command = [*COMMAND, "run", saved(folder, definition), *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def test_the_output_alone_is_on_stdout_and_the_files_folder_is_the_workspace(tmp_path):
    work, elsewhere = tmp_path / "work", tmp_path / "elsewhere"
    work.mkdir()
    elsewhere.mkdir()
    (work / "jobs.py").write_text("def read(x):\n print('hi')\n return [x, open('note').read()]")
    definition = machine(A=shell("printf é > note", ResultPath=None), B=task("python:jobs:read"))

    result = run(work, definition, "--input", "9007199254740993", cwd=elsewhere)

    assert (result.returncode, result.stderr) == (0, "B | hi\n")
    assert json.loads(result.stdout) == [9007199254740993, "é"]
    assert list(elsewhere.iterdir()) == []


def test_problems_have_their_lines_and_only_an_error_stops_the_run(tmp_path):
    warned = run(tmp_path, machine(A=shell("echo hi", Retry=[{"ErrorEquals": ["States.Tmeout"]}])))
    refused = run(tmp_path, machine(A=shell("touch ran"), B=pass_(Next="Absent")))

    [warning, log] = warned.stderr.splitlines()
    assert (warned.returncode, log) == (0, "A | hi")
    assert warning.startswith(f"{tmp_path}/job.asl.json:1: warning: /States/A/Retry/0")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr.startswith(f"{tmp_path}/job.asl.json:1: error: ")
    assert [path.name for path in tmp_path.iterdir()] == ["job.asl.json"]


def test_a_line_that_comes_in_pieces_is_shown_whole_and_an_unended_one_is_not_lost(tmp_path):
    result = run(tmp_path, machine(A=shell(r"printf on; sleep 0.2; printf 'e\n\ntwo'")))
    assert result.stderr == "A | one\nA | \nA | two\n"


def test_the_input_can_be_a_file_as_powershell_saves_it_or_stdin(tmp_path):
    (tmp_path / "in.json").write_text('{"a":\r\n"é"}\r\n', encoding="utf-16")
    for given in ("@in.json", "-"):
        result = run(
            tmp_path, machine(A=pass_()), "--input", given, cwd=tmp_path, input='{"a":"é"}'
        )
        assert json.loads(result.stdout) == {"a": "é"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("{limit: 1}", """give JSON such as '{"limit": 10}', or @FILE"""),
        ("@absent.json", "cannot read absent.json: No such file or directory"),
        ("-", "stdin is empty"),
        ("@broken.json", "broken.json:3: "),
    ],
)
def test_an_input_that_cannot_be_read_is_a_usage_error(tmp_path, monkeypatch, given, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.json").write_text('{\n"a": 1,\n"b": oops}')
    file = saved(tmp_path, machine(A=pass_()))
    result = CliRunner().invoke(run_command, [str(file), "--input", given])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (machine(A=fail("Broken", "on\x1b[2J purpose")), "FAILED: Broken: on\\x1b[2J purpose\n"),
        (machine(A=pass_(Next="B")), "job.asl.json:1: error: /States/A/Next: no state is named"),
        (machine(A=pass_()) | {"InputSchema": {"required": ["day"]}}, "day"),
    ],
)
def test_a_failure_exits_with_1_and_says_why(tmp_path, definition, message):
    result = run(tmp_path, definition)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def test_a_variable_sets_a_flag(tmp_path):
    env = os.environ | {"STATEMACHINE_MAX_STATE_BYTES": "100"}
    result = run(tmp_path, machine(A=pass_(Result="x" * 200)), env=env)
    assert result.stderr.startswith("FAILED: States.DataLimitExceeded")


def test_ctrl_c_aborts_the_execution_and_ends_its_task(tmp_path):
    command = [*COMMAND, "run", saved(tmp_path, machine(A=shell("echo $$; exec sleep 600")))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        sleeper = psutil.Process(int(process.stderr.readline().removeprefix("A | ")))

        process.send_signal(signal.SIGINT)

        assert process.stderr.read() == "ABORTED: interrupted\n"
    assert process.returncode == 1
    sleeper.wait(10)


def test_a_terminal_shows_each_state_while_it_runs_and_counts_repeats(tmp_path):
    definition = machine(
        Hold=shell("until [ -e go ]; do sleep 0.02; done; exit 3", Catch=catch("Spread")),
        Spread=pass_(Result=list(range(150))),
        Each=map_(machine(Item=pass_()), ResultSelector={"done": True}),
    )
    screen, terminal = pty.openpty()
    command = [*COMMAND, "run", saved(tmp_path, definition)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = os.read(screen, 4096)  # it comes while the task is still held
        (tmp_path / "go").touch()
        with suppress(OSError):  # how Linux says that the terminal has closed
            while more := os.read(screen, 4096):
                shown += more
        os.close(screen)
        assert json.loads(process.stdout.read()) == {"done": True}

    assert b"\x1b[32m" in shown
    assert re.sub(r"\x1b\[\d+m|  \d+\.\d\d s", "", shown.decode()).splitlines() == [
        "… Hold",
        "✗ Hold  Shell.Failed",
        "✓ Spread",
        "… Each  150 items",
        *["✓ Item"] * 3,
        "✓ Item  10 times",
        "✓ Item  100 times",
        "✓ Each",
    ]
