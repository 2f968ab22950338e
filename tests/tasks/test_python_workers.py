import asyncio
import os
import random
import shutil
import signal
import sys

import psutil
import pytest

from statemachine.posix import cores
from statemachine.tasks.python import pool
from tests.support.python_tasks import jobs  # noqa: F401
from tests.support.world import eventually

# ruff: noqa: F811


@pytest.mark.parametrize(("define", "sleep"), [("def", "time"), ("async def", "await asyncio")])
async def test_a_thousand_calls_wait_at_once(jobs, define, sleep):
    jobs.write(f"""
        {define} wait(n):
            note("started")
            while not os.path.exists("gate"):
                {sleep}.sleep(0.5)
            return n
    """)
    probes = [jobs.call("wait", n) for n in range(1000)]
    await eventually(lambda: len(jobs.notes("started")) == 1000)
    jobs.open_gate()
    assert [await probe.result() for probe in probes] == list(range(1000))
    assert len(jobs.notes("started")) == 1000


@pytest.mark.parametrize(
    ("define", "body"),
    [
        ("def", "hold()"),
        ("def", "while True: pass"),
        ("def", "sum(range(10**12))"),  # never lets another thread run
        ("async def", "hold()"),
    ],
)
async def test_slow_calls_hold_up_no_quick_one(jobs, define, body):
    jobs.write(f"""
        {define} slow():
            {body}
        {define} quick(n): return n
    """)
    assert await jobs.call("quick", 0).result() == 0
    probes = [jobs.call(name, n) for n in range(40) for name in ("quick", "slow")]
    assert [await probe.result() for probe in probes[::2]] == list(range(40))
    assert await jobs.call("quick", 1).result() == 1
    assert not any(probe.ended for probe in probes[1::2])
    for probe in probes[1::2]:
        jobs.runner.cancel(probe)
    assert {(await probe.outcome()).status for probe in probes[1::2]} == {"interrupted"}


async def test_computing_spreads_over_the_cores_and_spare_workers_retire(jobs, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.3)
    jobs.write("""
        def compute(n):
            note("runs")
            end = time.thread_time() + 0.02
            while time.thread_time() < end: pass
            return n
    """)
    probes = [jobs.call("compute", n) for n in range(50)]
    assert [await probe.result() for probe in probes] == list(range(50))
    workers = set(jobs.notes("runs"))
    assert len(jobs.notes("runs")) == 50
    assert len(workers) >= min(2, cores())
    await eventually(lambda: sum(map(psutil.pid_exists, workers)) <= 1)


async def test_cancelling_an_async_call_runs_its_clean_up_and_keeps_the_worker(jobs):
    jobs.write("""
        async def wait():
            try:
                note("runs"); await asyncio.sleep(60)
            finally:
                await asyncio.sleep(0); print("cleaned")
    """)
    first, second = jobs.call("wait"), jobs.call("wait")
    await eventually(lambda: len(jobs.notes("runs")) == 2)
    jobs.runner.cancel(first)
    assert (await first.outcome()).status == "interrupted"
    assert first.text() == "cleaned\n"
    assert not second.ended
    assert psutil.pid_exists(jobs.notes("runs")[0])


@pytest.mark.parametrize(
    ("define", "body"),
    [
        ("def", "subprocess.run(['setsid', 'sh', '-c', 'echo $$ >> pids; exec sleep 60'])"),
        ("async def", "subprocess.Popen('echo $$ >> pids; sleep 60', shell=True); await never()"),
        ("async def", "await asyncio.to_thread(lambda: (note('pids'), hold()))"),
        ("async def", "note('pids'); hold()"),
    ],
)
async def test_a_cancel_is_reported_only_once_nothing_of_the_call_runs(jobs, define, body):
    jobs.write(f"never = asyncio.Future\n{define} work(): {body}")
    probe = jobs.call("work")
    (pid,) = await eventually(lambda: jobs.notes("pids"))
    jobs.runner.cancel(probe)
    assert (await probe.outcome()).status == "interrupted"
    assert not psutil.pid_exists(pid)


async def test_neighbours_of_a_cancelled_call_rerun_once_unless_at_most_once(jobs, monkeypatch):
    monkeypatch.setattr(pool, "TICK", 600)  # keeps the calls in one worker on a busy machine
    jobs.write("def wait(name): note(name); hold(); return name")
    victim, neighbour = jobs.call("wait", "victim"), jobs.call("wait", "neighbour")
    once = jobs.call("wait", "once", at_most_once=True)
    await eventually(lambda: jobs.notes("once"))
    jobs.runner.cancel(victim)
    assert (await victim.outcome()).status == (await once.outcome()).status == "interrupted"
    later = jobs.call("wait", "later")
    await eventually(lambda: jobs.notes("later") and len(jobs.notes("neighbour")) == 2)
    jobs.runner.cancel(later)
    await later.outcome()
    jobs.open_gate()
    assert await neighbour.result() == "neighbour"
    assert [len(jobs.notes(name)) for name in ("victim", "once", "neighbour")] == [1, 1, 2]


async def test_a_neighbour_that_ends_within_the_grace_is_not_rerun(jobs):
    jobs.write("def wait(gate): note('runs'); hold(gate)")
    victim, neighbour = jobs.call("wait", "never"), jobs.call("wait", "gate")
    await eventually(lambda: len(jobs.notes("runs")) == 2)
    jobs.runner.cancel(victim)
    await asyncio.sleep(0.1)
    jobs.open_gate()
    await neighbour.result()
    assert (await victim.outcome()).status == "interrupted"
    assert len(jobs.notes("runs")) == 2


async def test_only_the_call_that_kills_its_worker_fails(jobs):
    jobs.write("""
        def crash(): note("crashes"); print("last words"); time.sleep(0.05); os._exit(7)
        def wait(n): hold(); return n
    """)
    innocents = [jobs.call("wait", n) for n in range(4)]
    culprit = jobs.call("crash")
    innocents += [jobs.call("wait", n) for n in range(4, 8)]
    assert await culprit.failure() == (
        "Python.WorkerCrashed",
        "the worker exited with code 7 while it ran python:jobs:crash, 3 times in a row",
    )
    assert culprit.text() == "last words\n" * 3
    jobs.open_gate()
    assert [await probe.result() for probe in innocents] == list(range(8))


async def test_a_crash_does_not_repeat_an_at_most_once_call(jobs):
    jobs.write("def crash(): note('crashes'); os.kill(os.getpid(), 9)")
    _, cause = await jobs.call("crash", at_most_once=True).failure()
    assert "was killed by signal 9" in cause
    assert len(jobs.notes("crashes")) == 1


async def test_a_worker_that_cannot_start_is_explained(jobs):
    shutil.rmtree(jobs.folder)
    _, cause = await jobs.call("pid").failure()
    assert f"could not start in {jobs.folder}: No such file or directory" in cause


async def test_every_attempt_ends_once_under_random_cancels(jobs):
    jobs.write("""
        def plain(n): note("runs" + n); time.sleep(int(n) % 3 / 100); return n
        async def awaited(n): note("runs" + n); await asyncio.sleep(int(n) % 3 / 100); return n
    """)
    chance = random.Random(1)
    probes, cancelled = [], set()
    for n in range(600):
        probes.append(jobs.call(chance.choice(["plain", "awaited"]), str(n), at_most_once=n % 2))
        if chance.random() < 0.2 and not (probe := chance.choice(probes[-9:])).ended:
            jobs.runner.cancel(probe)
            cancelled.add(probe)
        await asyncio.sleep(chance.choice([0, 0, 0.002]))
    for probe in probes:
        await probe.outcome()
        if probe.at_most_once:
            assert len(jobs.notes(f"runs{probe.input}")) <= 1
        elif probe not in cancelled:
            assert await probe.result() == probe.input


async def test_closing_interrupts_what_runs(jobs):
    jobs.write("def wait(): note('runs'); hold()")
    running = jobs.call("wait")
    (pid,) = await eventually(lambda: jobs.notes("runs"))
    unsent = jobs.call("wait")
    await jobs.runner.close()
    assert running.events == unsent.events == ["interrupted"]
    assert not psutil.pid_exists(pid)


ENGINE = """
import asyncio, pathlib
from statemachine.tasks.python import PythonRunner
from statemachine.tasks.shell import ShellRunner
from tests.support.attempts import Probe

async def main(folder):
    shell, python = ShellRunner(folder, 1000), PythonRunner(folder, 1000)
    print(flush=True)
    while True:
        Probe("shell", {"Script": "trap '' TERM; (setsid sleep 60 &); sleep 60"}).on(shell)
        Probe("python:jobs:work").on(python)
        await asyncio.sleep(0.02)

asyncio.run(main(pathlib.Path(__import__("sys").argv[1])))
"""


@pytest.mark.parametrize("delay", [0, 0.01, 0.03, 0.06, 0.5])
async def test_every_tree_dies_with_a_killed_engine(jobs, pytestconfig, delay):
    jobs.write("def work(): subprocess.Popen(['setsid', 'sleep', '60']); sum(range(10**12))")
    env = {**os.environ, "MARK": str(jobs.folder)}

    def marked():
        found = psutil.process_iter(["environ"])
        return [p for p in found if (p.info["environ"] or {}).get("MARK") == env["MARK"]]

    engine = await asyncio.create_subprocess_exec(
        sys.executable,
        "-c",
        ENGINE,
        jobs.folder,
        env=env,
        cwd=pytestconfig.rootpath,
        stdout=asyncio.subprocess.PIPE,
    )
    assert await engine.stdout.readline() == b"\n"
    await asyncio.sleep(delay)
    if delay == 0.5:
        await eventually(lambda: len(marked()) > 10)
    engine.send_signal(signal.SIGKILL)
    await engine.wait()
    await eventually(lambda: not marked())


async def test_a_function_that_was_once_slow_is_not_shut_out_by_others(jobs, monkeypatch):
    monkeypatch.setattr(pool, "STUCK_SECONDS", 600)
    monkeypatch.setattr(pool, "HEAVY_SECONDS", 600)
    jobs.write("""
        async def sometimes(gate): hold(gate)
        async def always(): note("always"); hold("never")
    """)
    first = [jobs.call("sometimes", "gate") for _ in range(2)]
    await eventually(lambda: "queued" in first[1].events)
    jobs.open_gate()
    assert [await probe.result() for probe in first] == [None] * 2
    slow = [jobs.call("always") for _ in range(4 * cores() + 4)]
    await eventually(lambda: len(jobs.notes("always")) >= cores() and "queued" in slow[-1].events)
    await asyncio.sleep(0.3)
    assert await jobs.call("sometimes", "gate").result() is None


async def test_a_slow_import_happens_once_and_holds_up_no_other_module(jobs):
    jobs.write("note('imports'); hold()")
    (jobs.folder / "other.py").write_text("def quick(): return 'quick'")
    waiting = [jobs.call("pid") for _ in range(50)]
    await asyncio.sleep(0.4)
    assert await jobs.call("python:other:quick").result() == "quick"
    jobs.open_gate()
    assert [await probe.result() for probe in waiting] == jobs.notes("imports") * 50


async def test_a_plain_worker_that_only_met_async_functions_ends(jobs, monkeypatch):
    monkeypatch.setattr("statemachine.tasks.python.runner.UNUSED_SECONDS", 0.05)
    jobs.write("""
        note("imports")
        async def first(): return 1
        async def second(): await asyncio.sleep(0.1)
    """)
    assert await jobs.call("first").result() == 1
    await eventually(lambda: not psutil.pid_exists(jobs.notes("imports")[0]))

    used = await jobs.call("pid").result()
    await jobs.call("second").result()
    assert await jobs.call("pid").result() == used
