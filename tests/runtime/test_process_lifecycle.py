import os

import pytest
from support.paths import ROOT
from support.processes import run_python

pytestmark = pytest.mark.slow

# Forks each time that the first call, on another thread, is in the middle of executing a module.
FORK_PROGRAM = """
import os, queue, signal, sys, threading, time, toolkit
{definition} count(n: int): return {{"n": n}}
tools = toolkit.Dispatcher([count], timeout={timeout})
block = {{"type": "tool_use", "id": "t", "name": "count", "input": {{"n": 1}}}}
def dispatch(): return tools.dispatch(block)["content"][0]["content"]
imports, parent = queue.SimpleQueue(), os.getpid()
def pause_in_import(event, arguments):
    if event == "exec" and os.getpid() == parent:
        imports.put(True)
        time.sleep(0.002)
def fork_and_dispatch():
    if not (child := os.fork()):
        signal.alarm(5)
        os._exit(dispatch() != '{{"n":1}}')
    assert os.waitpid(child, 0)[1] == 0
sys.addaudithook(pause_in_import)
threading.Thread(target=lambda: (dispatch(), imports.put(False))).start()
if imports.get(timeout=30):
    fork_and_dispatch()
    while imports.get(timeout=30): pass
fork_and_dispatch()
print("ok")
"""

EXIT_PROGRAM = """
import asyncio, time
from support.conversations import ConversationHarness
from toolkit import Tool
from toolkit.testing import call
def sleep_sync():
    time.sleep(0.3)
    return asyncio.run(asyncio.to_thread(dict, n=1))
async def sleep_async():
    await asyncio.sleep(0.3)
    return await asyncio.to_thread(dict, n=1)
def print_result(run):
    def wrapped(call):
        outcome = run(call)
        print(outcome.value)
        return outcome
    return wrapped
tool = Tool({function}, name="job", background_after=0, wrap=[print_result])
ConversationHarness("send").start(call("job"), "Started.", tools=[tool]).send(wait=False)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
@pytest.mark.parametrize("timeout", [None, 30])
@pytest.mark.parametrize("definition", ["def", "async def"])
def test_child_forked_during_first_call_can_dispatch(definition, timeout):
    finished = run_python("-c", FORK_PROGRAM.format(definition=definition, timeout=timeout))
    assert finished.stdout == "ok\n", finished.stderr


@pytest.mark.parametrize("function", ["sleep_sync", "sleep_async"])
def test_background_call_finishes_at_exit_when_all_imports_are_lazy(function):
    program = EXIT_PROGRAM.format(function=function)
    finished = run_python("-X", "lazy_imports=all", "-c", program, cwd=ROOT / "tests")
    assert (finished.stdout, finished.stderr) == ("{'n': 1}\n", "")
