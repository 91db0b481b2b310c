import json
import multiprocessing
import os
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext

import pytest
from support import workers
from support.calls import dispatch_sync, make_tool_use
from support.processes import wait_until

from toolkit import Dispatcher, PerCall, Tool
from toolkit._dispatch import executors


@contextmanager
def start_dask_cluster():
    from distributed import Client

    with Client(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        yield client.get_executor()


def create_process_pool():
    return ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn"))


EXECUTOR_FACTORIES = [create_process_pool, pytest.param(start_dask_cluster, marks=pytest.mark.heavy)]


@pytest.fixture(scope="module", params=EXECUTOR_FACTORIES)
def executor(request):
    with request.param() as started:
        yield started


@pytest.mark.slow
def test_parallel_tools_run_in_a_worker(dispatch, executor):
    tools = [
        Tool(workers.yield_pid, parallel=True),
        Tool(workers.get_pid_async, parallel=True),
        Tool(workers.yield_pid, name="sequential"),
    ]
    results = dispatch(
        Dispatcher(tools, executor=executor),
        make_tool_use("yield_pid", {"n": 1}),
        make_tool_use("get_pid_async"),
        make_tool_use("sequential", {"n": 1}),
    )
    assert [json.loads(result["content"]) == [os.getpid()] for result in results] == [False, False, True]


def test_identical_calls_both_run(executor, tmp_path):
    dispatcher = Dispatcher(
        [workers.refund], parallel=True, executor=executor, context={"log_path": tmp_path / "log"}
    )
    dispatch_sync(dispatcher, make_tool_use("refund", {"order": 1}), make_tool_use("refund", {"order": 1}))
    assert (tmp_path / "log").read_text() == "1\n1\n"


@pytest.mark.slow
def test_unpicklable_context_is_error_result_and_per_call_raises(dispatch, executor):
    dispatcher = Dispatcher([workers.refund], parallel=True, executor=executor)
    assert dispatch(
        dispatcher, make_tool_use("refund", {"order": 1}), context={"log_path": threading.Lock()}
    )[0]["is_error"]
    with pytest.raises(ValueError, match="PerCall"):
        dispatch(
            dispatcher, make_tool_use("refund", {"order": 1}), context={"log_path": PerCall(nullcontext)}
        )


@pytest.mark.parametrize("start", EXECUTOR_FACTORIES)
@pytest.mark.slow
def test_call_whose_worker_dies_runs_once(start, tmp_path):
    with start() as executor:
        tools = Dispatcher(
            [workers.refund_and_crash],
            parallel=True,
            executor=executor,
            context={"log_path": tmp_path / "log"},
        )
        (result,) = dispatch_sync(tools, make_tool_use("refund_and_crash"))
    assert result["is_error"] and "may have taken effect" in result["content"]
    assert (tmp_path / "log").read_text() == "7\n"


class UnresponsiveExecutor(Executor):
    def submit(self, function, *arguments):
        future = Future()
        future.set_running_or_notify_cancel()
        return future


def test_wait_for_a_late_result_ends_at_its_deadline(monkeypatch):
    monkeypatch.setattr(executors, "LATE_RESULT_TIMEOUT_SECONDS", 0.05)
    errors = []

    def record_error(run):
        def run_and_record(call):
            try:
                return run(call)
            except Exception as error:
                errors.append(error)

        return run_and_record

    tool = Tool(workers.yield_pid, parallel=True, timeout=0.01, wrap=[record_error])
    dispatch_sync(Dispatcher([tool], executor=UnresponsiveExecutor()), make_tool_use("yield_pid", {"n": 1}))

    wait_until(lambda: errors)
    assert isinstance(errors[0].__cause__, TimeoutError)


def test_call_that_remote_executor_cancels_at_shutdown_gets_a_result(dispatch):
    class ShutDownExecutor(Executor):
        def submit(self, function, /, *arguments):
            future = Future()
            future.cancel()  # as `ProcessPoolExecutor.shutdown(cancel_futures=True)` does to a queued call
            return future

    outcomes = []
    dispatcher = Dispatcher(
        [Tool(lambda: "ran", name="f", parallel=True, timeout=5)],
        executor=ShutDownExecutor(),
        on_result=lambda call, outcome: outcomes.append(outcome),
    )
    dispatch(dispatcher, make_tool_use("f"))
    assert [outcome.status for outcome in outcomes] == ["unknown"]
