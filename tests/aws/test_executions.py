"""Executions, activities and map runs, through boto3."""

import asyncio
import json

from tests.support.sfn import Sfn
from tests.support.states import distributed, fail, machine, pass_, task, wait
from tests.support.world import eventually


async def test_a_name_is_idempotent_only_while_it_runs_with_the_same_input(sfn):
    arn = await sfn.create(machine(Pause=wait(60)))
    first = await sfn.start(arn, {"n": 1}, name="once")

    assert await sfn.start(arn, {"n": 1}, name="once") == first
    assert "with another input" in await sfn.refusal(sfn.start(arn, {"n": 2}, name="once"))

    stopped = await sfn.stop_execution(executionArn=first, error="Late", cause="no need")
    execution = await sfn.describe_execution(executionArn=first)
    assert (execution["status"], execution["error"]) == ("ABORTED", "Late")
    assert execution["stopDate"] == stopped["stopDate"]
    refusal = await sfn.refusal(sfn.start(arn, {"n": 1}, name="once"))
    assert refusal.startswith("ExecutionAlreadyExists: an execution named 'once' has run already")


async def test_an_express_machine_runs_at_each_call_whatever_the_name(local_sfn):
    count = machine(Draw=pass_(Parameters={"id.$": "States.UUID()"}))
    arn = await local_sfn.create(count, type="EXPRESS")

    runs = [await local_sfn.start_sync_execution(stateMachineArn=arn, name="same") for _ in "ab"]

    assert [run["status"] for run in runs] == ["SUCCEEDED", "SUCCEEDED"]
    assert runs[0]["output"] != runs[1]["output"]


async def test_lists_and_histories_page_in_both_directions(sfn):
    arn = await sfn.create(machine(Note=pass_(Assign={"n": 1}), Stop=fail("Broken", "why")))
    started = [await sfn.start(arn, {"private": number}) for number in range(3)]
    for each in started:
        await sfn.ended(each)

    failed = await sfn.every(
        "list_executions", "executions", stateMachineArn=arn, statusFilter="FAILED"
    )
    assert [each["executionArn"] for each in failed] == started[::-1]

    def history(**fields):
        return sfn.every("get_execution_history", "events", executionArn=started[0], **fields)

    events = await history()
    assert [event["id"] for event in events] == [1, 2, 3, 4, 5]
    assert events[2]["stateExitedEventDetails"]["assignedVariables"] == {"n": "1"}
    assert events[4]["executionFailedEventDetails"] == {"error": "Broken", "cause": "why"}
    assert await history(reverseOrder=True) == events[::-1]
    assert "private" not in str(await history(includeExecutionData=False))
    bare = await sfn.describe_execution(executionArn=started[0], includedData="METADATA_ONLY")
    assert "input" not in bare


async def test_an_activity_is_answered_once_across_a_restart(sfn, world):
    activity = (await sfn.create_activity(name="pack"))["activityArn"]
    execution = await sfn.start(await sfn.create(machine(Pack=task(activity))), {"box": 1})
    taken = await sfn.get_activity_task(activityArn=activity, workerName="robot")
    assert json.loads(taken["input"]) == {"box": 1}
    token = taken["taskToken"]

    await world.crash_and_restart()
    await sfn.send_task_heartbeat(taskToken=token)
    assert (await sfn.refusal(sfn.send_task_success(taskToken=token, output="{"))).startswith(
        "InvalidOutput"
    )
    await sfn.send_task_success(taskToken=token, output='"packed"')

    assert await sfn.output(execution) == "packed"
    assert (await sfn.refusal(sfn.send_task_failure(taskToken=token))).startswith("TaskTimedOut")
    events = (await sfn.get_execution_history(executionArn=execution))["events"]
    assert events[3]["activityStartedEventDetails"] == {"workerName": "robot"}
    assert await sfn.every("list_activities", "activities") == [
        await sfn.describe_activity(activityArn=activity)
    ]
    await sfn.delete_activity(activityArn=activity)
    refusal = await sfn.refusal(sfn.get_activity_task(activityArn=activity))
    assert refusal.startswith("ActivityDoesNotExist")


async def test_a_map_run_is_described_listed_and_widened(sfn, world):
    each = distributed(machine(Pause=wait(60)), MaxConcurrency=1, Label="boxes")
    execution = await sfn.start(await sfn.create(machine(Each=each)), [1, 2, 3])

    async def runs():
        return (await sfn.list_map_runs(executionArn=execution))["mapRuns"]

    [run] = await eventually(runs)
    arn = run["mapRunArn"]
    counts = (await sfn.describe_map_run(mapRunArn=arn))["itemCounts"]
    assert (counts["running"], counts["pending"], counts["total"]) == (1, 2, 3)

    await sfn.update_map_run(mapRunArn=arn, maxConcurrency=3)

    async def all_started():
        items = await sfn.every("list_executions", "executions", mapRunArn=arn)
        return len(items) == 3 and items

    items = await eventually(all_started)
    await world.advance(60)
    assert await sfn.output(execution) == [1, 2, 3]
    assert {await sfn.output(item["executionArn"]) for item in items} == {1, 2, 3}
    assert items[0]["stateMachineArn"].endswith(":orders/boxes")
    described = await sfn.describe_map_run(mapRunArn=arn)
    assert (described["status"], described["maxConcurrency"]) == ("SUCCEEDED", 3)
    assert described["executionCounts"]["succeeded"] == 3


async def test_a_token_reaches_only_its_role_and_its_definitions(local_sfn, local):
    admin = local_sfn
    mine = await admin.create(machine(A=pass_()), "mine")
    theirs = await admin.create(machine(A=pass_()), "theirs")
    hidden = await admin.start(theirs)
    _, token = await local.engine.access.create_token("clerk", "operator", ["mine"])
    clerk, stranger = Sfn(local, token), Sfn(local, "wrong")

    assert await clerk.output(await clerk.start(mine, 1)) == 1
    assert [each["name"] for each in (await clerk.list_state_machines())["stateMachines"]] == [
        "mine"
    ]
    for call, code in [
        (clerk.start(theirs), "AccessDeniedException"),
        (clerk.describe_execution(executionArn=hidden), "AccessDeniedException"),
        (
            clerk.describe_execution(executionArn=hidden.replace("theirs", "mine")),
            "ExecutionDoesNotExist",
        ),
        (clerk.delete_state_machine(stateMachineArn=mine), "AccessDeniedException"),
        (clerk.test_state(definition='{"Type": "Succeed"}'), "AccessDeniedException"),
        (stranger.list_state_machines(), "UnrecognizedClientException"),
    ]:
        assert (await clerk.refusal(call)).startswith(code)


async def test_a_named_execution_outlives_its_state_machine(sfn):
    arn = await sfn.create(machine(A=pass_()))
    execution = await sfn.start(arn, 7, name="kept")
    await sfn.delete_state_machine(stateMachineArn=arn)
    assert await sfn.output(execution) == 7


async def test_a_stopped_execution_is_redriven_once_for_each_client_token(sfn):
    arn = await sfn.start(await sfn.create(machine(Pause=wait(60))), {})
    refusal = await sfn.refusal(sfn.redrive_execution(executionArn=arn))
    assert refusal.startswith("ExecutionNotRedrivable: it is RUNNING")
    await sfn.stop_execution(executionArn=arn)
    assert (await sfn.describe_execution(executionArn=arn))["redriveStatus"] == "REDRIVABLE"

    repeats = (sfn.redrive_execution(executionArn=arn, clientToken="once") for _ in range(2))
    first, again = await asyncio.gather(*repeats)

    assert first["redriveDate"] == again["redriveDate"]
    execution = await sfn.describe_execution(executionArn=arn)
    assert (execution["status"], execution["redriveCount"]) == ("RUNNING", 1)
    assert execution["redriveStatusReason"] == "Execution is RUNNING and cannot be redriven"
    listing = sfn.list_executions(
        stateMachineArn=execution["stateMachineArn"], redriveFilter="REDRIVEN"
    )
    assert (await sfn.refusal(listing)).startswith("ValidationException: redriveFilter")
    stopping = sfn.stop_execution(executionArn=arn, cause="x" * 32_769)
    assert "length <= 32768" in await sfn.refusal(stopping)
