"""The effect of a call on process exit, threads and the event loop."""

import asyncio
import gc
import threading
from contextlib import asynccontextmanager

import pytest
from support.calls import dispatch_async, make_tool_use
from support.paths import ROOT
from support.processes import run_python, wait_until

from toolkit import Dispatcher, Injected, PerCall, Tool

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(90)]


def run_script(code):
    process = run_python("-c", code, cwd=ROOT / "tests", timeout=60)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.split()


EXITING = """
import asyncio, time
from support.calls import MODEL
from toolkit import Conversation, Tool
from toolkit.testing import FakeClaude, call
from django.conf import settings
{setup}
def run_sync():
    time.sleep({seconds})
    print("finished")
async def run_async():
    await asyncio.sleep({seconds})
    await asyncio.to_thread(print, "finished")
def twice(run):
    def wrapped(call):
        run(call)
        time.sleep(0.2)  # with nothing on the loop
        return run(call)
    return wrapped
def around(run):
    async def wrapped(call):
        result = await run(call)
        print("unwrapped")
        return result
    return wrapped
async def main():
    claude = FakeClaude(call("job"), "Started.")
    tool = Tool({tool}, name="job", background_after=0.2)
    await Conversation(claude.async_client, [tool], model=MODEL).asend("Go", wait=False)
asyncio.run(main())
"""


@pytest.mark.parametrize("setup", ["", "settings.configure()"], ids=["bare", "django"])
@pytest.mark.parametrize(
    ("tool", "seconds", "words"),
    [
        ("run_async", 0.8, ["finished"]),
        ("run_async, wrap=[twice]", 0.8, ["finished", "finished"]),
        ("run_sync, wrap=[around]", 0.8, ["finished", "unwrapped"]),
        ("run_async, wrap=[twice], timeout=1", 600, []),
    ],
)
def test_background_call_finishes_or_times_out_at_exit(setup, tool, seconds, words):
    assert run_script(EXITING.format(setup=setup, tool=tool, seconds=seconds)) == words


def test_exit_during_submission_keeps_background_call():
    code = """if True:
        import asyncio, time
        import apps.django_shop
        from support.calls import MODEL
        from toolkit import Conversation, Tool
        from toolkit.testing import FakeClaude, call
        async def job():
            print("finished")
        def late(run):
            return lambda call: (time.sleep(0.5), run(call))[1]
        async def main(last_steps):
            claude = FakeClaude(call("job"), "Started.")
            tool = Tool(job, background_after=0, wrap=[late])
            await Conversation(claude.async_client, [tool], model=MODEL).asend("Go", wait=False)
            time.sleep(0.8)  # meanwhile, the thread asks the loop for a task
            for _ in range(last_steps):
                await asyncio.sleep(0)
        for last_steps in range(3):
            asyncio.run(main(last_steps))
    """
    assert run_script(code) == ["finished"] * 3


UNDER_GEVENT = """
from gevent import monkey
monkey.patch_all()
import asyncio
{setup}
from toolkit import Dispatcher, Tool
async def sleep_briefly():
    await asyncio.sleep(0.05)
    return await asyncio.to_thread(str, "awake")
timed = Tool(sleep_briefly, name="timed", timeout=30)
tools = Dispatcher([sleep_briefly, timed, Tool(lambda: "plain", name="plain", timeout=30)])
for name in ["plain", "sleep_briefly", "sleep_briefly", "timed"]:
    block = dict(type="tool_use", id="toolu_1", name=name, input=dict())
    print(tools.dispatch(block)["content"][0]["content"])
"""


@pytest.mark.parametrize("setup", ["", "import apps.django_shop"], ids=["bare", "django"])
def test_tools_run_with_idle_gevent_hub_and_process_exits(setup):
    assert run_script(UNDER_GEVENT.format(setup=setup)) == ["plain", "awake", "awake", "awake"]


@pytest.fixture
def django_project():
    import apps.django_shop  # noqa: F401


def test_outside_request_cancelled_call_does_not_block_loop(django_project):
    started, released = threading.Event(), threading.Event()
    was_released = []

    @asynccontextmanager
    async def session():
        yield 1

    def block_thread(db: Injected[int]):
        started.set()
        was_released.append(released.wait(10))

    async def main():
        tools = Dispatcher([block_thread], context={"db": PerCall(session)})
        task = asyncio.create_task(tools.adispatch([make_tool_use("block_thread")]))
        await asyncio.to_thread(started.wait, 30)
        task.cancel()
        await asyncio.sleep(0.1)
        released.set()
        await asyncio.to_thread(wait_until, lambda: was_released)
        await asyncio.sleep(0.1)

    asyncio.run(main())
    assert was_released == [True]


def test_query_thread_ends_with_call_outside_request(django_project):
    threads = []

    def record_thread(fails: bool):
        threads.append(threading.current_thread())
        return 1 / (not fails)

    dispatch_async(
        Dispatcher([record_thread]),
        *(make_tool_use("record_thread", {"fails": fails}) for fails in (False, False)),
    )
    gc.collect()
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
    assert len(threads) == 2


@pytest.mark.parametrize("is_async", [False, True])
def test_parallel_calls_do_not_share_requests_locals(dispatch, django_project, is_async):
    from asgiref.local import Local

    current, barrier = Local(), threading.Barrier(2, timeout=10)

    def switch_sync(tenant: str):
        current.tenant = tenant
        barrier.wait()
        return current.tenant

    async def switch_async(tenant: str):
        current.tenant = tenant
        await asyncio.to_thread(barrier.wait)
        return current.tenant

    current.tenant = "request"
    tools = Dispatcher([Tool(switch_async if is_async else switch_sync, name="switch")], parallel=True)
    results = dispatch(tools, *(make_tool_use("switch", {"tenant": tenant}) for tenant in "ab"))
    assert [result["content"] for result in results] == ["a", "b"] and current.tenant == "request"


CLOSING_LOOP = """
import asyncio, os
from support.calls import make_tool_use
from toolkit import Dispatcher, Tool
from django.conf import settings
{setup}
loop = asyncio.new_event_loop()
class Order:
    pass
async def load_order(number: int):
    loop.stop()
    await asyncio.sleep(60)
def report_error(run):
    def wrapped(call):
        try:
            return run(call)
        except Exception as error:
            print(type(error).__name__, flush=True)
            os._exit(0)
    return wrapped
def ship(order: Order):
    pass
tools = Dispatcher([Tool(ship, loaders={{Order: load_order}}, timeout=20, wrap=[report_error])])
task = loop.create_task(tools.adispatch(make_tool_use("ship", {{"order": 1}})))
loop.run_forever()
loop.close()
asyncio.run(asyncio.sleep(10))
os._exit(0)
"""


@pytest.mark.parametrize("setup", ["", "settings.configure()"], ids=["bare", "django"])
def test_thread_stops_waiting_for_a_loader_when_the_event_loop_closes(setup):
    assert run_script(CLOSING_LOOP.format(setup=setup)) == ["OutcomeUnknown"]
