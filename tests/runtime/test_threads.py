import threading

import pytest
from support.processes import run_python, wait_until

from toolkit._runtime import threads


def test_idle_threads_exit_after_timeout(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_TIMEOUT_SECONDS", 0.01)
    barrier = threading.Barrier(20)
    futures = [
        threads.start_thread(lambda: (barrier.wait(30), threading.current_thread())[1]) for _ in range(20)
    ]
    used = {future.result() for future in futures}
    wait_until(lambda: not any(thread.is_alive() for thread in used))
    assert len(used) == 20 and threads.start_thread(lambda: 7).result(30) == 7


def test_process_exit_waits_for_thread_until_its_timeout():
    code = """if True:
        import time
        from toolkit._runtime.threads import start_thread
        start_thread(lambda: (time.sleep(0.2), print("finished")))
        start_thread(lambda: (time.sleep(100), print("abandoned")), timeout=0.1)
    """
    assert run_python("-c", code).stdout == "finished\n"


@pytest.mark.parametrize("name", ["asyncio", "pydantic.main", "pydantic.fields", "opentelemetry.trace"])
def test_dispatch_tolerates_partially_imported_library(name):
    code = f"""if True:
        import sys, types, toolkit
        sys.modules["{name}"] = types.ModuleType("{name}")  # as it is at the start of its import
        def count(n: int = 1): return {{"n": n}}
        def fail(): raise KeyboardInterrupt
        tools = toolkit.Dispatcher([count, fail], timeout=30)
        block = {{"type": "tool_use", "id": "t", "name": "count", "input": {{}}}}
        print(tools.dispatch(block)["content"][0]["content"])
        try: tools.dispatch(block | {{"name": "fail"}})
        except KeyboardInterrupt: print("interrupted")
    """
    finished = run_python("-c", code)
    assert (finished.stdout, finished.stderr) == ('{"n":1}\ninterrupted\n', "")
