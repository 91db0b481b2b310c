import asyncio
import os
import signal
import sys
import threading
import time
from functools import partial

import pytest
from support.calls import dispatch_sync, make_tool_use
from support.processes import run_python

from toolkit import Dispatcher, Tool, ToolError


async def raise_in_finally():
    try:
        await asyncio.sleep(60)
    finally:
        raise ConnectionError


async def suppress_cancellation():
    try:
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        return "suppressed"


@pytest.mark.parametrize("suppressing_function", [raise_in_finally, suppress_cancellation])
@pytest.mark.parametrize("role", ["tool", "policy"])
def test_suppressed_cancellation_propagates_and_skips_later_calls(suppressing_function, role):
    ran = []
    policy = [lambda call: call.name == "after" or suppressing_function()] if role == "policy" else []
    tools = [Tool(suppressing_function, name="slow"), Tool(lambda: ran.append(1), name="after")]

    async def main():
        async with asyncio.timeout(0.01):
            await Dispatcher(tools, policy=policy).adispatch([make_tool_use("slow"), make_tool_use("after")])

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert not ran


def test_timeout_or_task_group_inside_tool_does_not_cancel_turn(dispatch):
    async def time_out():
        async with asyncio.timeout(0):
            await asyncio.sleep(60)

    async def time_out_in_group():
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(time_out())
                group.create_task(asyncio.sleep(60))
        except* TimeoutError:
            pass
        return "handled"

    first, second, third = dispatch(
        Dispatcher([time_out, time_out_in_group]),
        make_tool_use("time_out"),
        make_tool_use("time_out_in_group"),
        make_tool_use("time_out"),
    )
    assert "TimeoutError" in first["content"] + third["content"] and second["content"] == "handled"


class ShutdownHandler:
    def __call__(self, *args):
        args = 3
        sys.exit(args)


@pytest.mark.parametrize(
    "handler",
    [
        lambda number, frame: sys.exit(3),
        lambda *_: sys.exit(3),
        partial(lambda code, *_: sys.exit(code), 3),
        ShutdownHandler(),
        ShutdownHandler().__call__,
    ],
    ids=["positional", "variadic", "partial", "instance", "method"],
)
@pytest.mark.parametrize("cleanup", [lambda: None, lambda: 1 / 0])
def test_signal_handler_exit_propagates_and_skips_later_calls(handler, cleanup):
    def work():
        try:
            os.kill(os.getpid(), signal.SIGUSR1)
            threading.Event().wait(30)
        finally:
            cleanup()

    ran, previous_handler = [], signal.signal(signal.SIGUSR1, handler)
    with pytest.raises(SystemExit, match="3"):
        dispatch_sync(
            Dispatcher([work, Tool(lambda: ran.append(1), name="after")]),
            make_tool_use("work"),
            make_tool_use("after"),
        )
    signal.signal(signal.SIGUSR1, previous_handler)
    assert not ran


def test_interrupt_handled_by_caller_is_not_reraised():
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        (result,) = dispatch_sync(Dispatcher([Tool(lambda: 1 / 0, name="f")]), make_tool_use("f"))
    assert "ZeroDivisionError" in result["content"]


@pytest.mark.heavy
def test_killed_greenlet_skips_later_calls():
    import gevent

    ran = []
    tools = Dispatcher(
        [Tool(lambda: gevent.sleep(60), name="slow"), Tool(lambda: ran.append(1), name="after")]
    )
    greenlet = gevent.spawn(dispatch_sync, tools, make_tool_use("slow"), make_tool_use("after"))
    gevent.sleep(0.01)
    greenlet.kill()
    assert isinstance(greenlet.value, gevent.GreenletExit) and not ran


def test_system_exit_in_subtask_does_not_stop_background_loop():
    async def exit_process():
        sys.exit(1)

    async def await_subtask():
        await asyncio.create_task(exit_process())

    async def ping():
        return "pong"

    failed, succeeded = dispatch_sync(
        Dispatcher([await_subtask, ping]), make_tool_use("await_subtask"), make_tool_use("ping")
    )
    assert "SystemExit" in failed["content"] and succeeded["content"] == "pong"


def test_call_whose_thread_fails_to_start_never_runs():
    code = """if True:
        import threading, time, toolkit
        ran, start = [], threading.Thread.start
        tools = toolkit.Dispatcher([toolkit.Tool(lambda n: ran.append(n), name="f")], parallel=True)
        calls = lambda *ns: [{"type": "tool_use", "id": f"t{n}", "name": "f", "input": {"n": n}} for n in ns]
        def fail(self): raise RuntimeError("can't start new thread")
        threading.Thread.start = fail
        assert "could not be started" in tools.dispatch(calls(1, 2))["content"][0]["content"]
        threading.Thread.start = start
        tools.dispatch(calls(3, 4))
        print(sorted(ran))
    """
    assert run_python("-c", code).stdout == "[3, 4]\n"


@pytest.mark.heavy
def test_adispatch_under_trio_raises_runtime_error():
    import trio

    with pytest.raises(RuntimeError, match="Under trio"):
        trio.run(Dispatcher([]).adispatch, [make_tool_use("f")])


def exit_with_code(code, frame):
    sys.exit(code)


def fail_in_caller():
    caller = sys._getframe(1)
    sys.exit(f"failed in {caller.f_code.co_name}")


@pytest.mark.parametrize("work", [lambda: fail_in_caller(), lambda: exit_with_code(2, sys._getframe())])
def test_exit_from_function_with_handler_signature_is_error_result(work):
    assert "SystemExit" in dispatch_sync(Dispatcher([Tool(work, name="f")]), make_tool_use("f"))[0]["content"]


def test_exit_from_self_uninstalling_handler_propagates():
    def handle_once(number, frame):
        signal.signal(number, signal.SIG_DFL)
        sys.exit(3)

    signal.signal(signal.SIGUSR1, handle_once)
    with pytest.raises(SystemExit, match="3"):
        dispatch_sync(
            Dispatcher([Tool(lambda: signal.raise_signal(signal.SIGUSR1), name="f")]), make_tool_use("f")
        )


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_exit_from_self_uninstalling_handler_installed_after_first_turn_propagates(number):
    def restore_and_exit(*_):
        signal.signal(number, previous_handler)
        sys.exit(3)

    dispatcher = Dispatcher([Tool(lambda: signal.raise_signal(number), name="f")])
    dispatch_sync(dispatcher, make_tool_use("unknown"))
    previous_handler = signal.signal(number, restore_and_exit)
    with pytest.raises(SystemExit, match="3"):
        dispatch_sync(dispatcher, make_tool_use("f"))


def test_exit_from_self_uninstalling_handler_propagates_after_another_thread_dispatches():
    def drain_and_exit(number, frame):
        del frame
        signal.signal(number, signal.SIG_DFL)
        thread = threading.Thread(target=dispatch_sync, args=[Dispatcher([]), make_tool_use("unknown")])
        thread.start()
        thread.join()
        sys.exit(3)

    dispatcher = Dispatcher([Tool(lambda: signal.raise_signal(signal.SIGUSR1), name="f")])
    signal.signal(signal.SIGUSR1, drain_and_exit)
    with pytest.raises(SystemExit, match="3"):
        dispatch_sync(dispatcher, make_tool_use("f"))


@pytest.fixture
def send_deadline_signal():
    """A function that makes a handler raise `TimeoutError` on the main thread, once that thread waits."""

    def raise_timeout_error(number, frame):
        raise TimeoutError("the application's deadline")

    def send_signal():
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(0.1)

    previous_handler = signal.signal(signal.SIGUSR1, raise_timeout_error)
    yield send_signal
    signal.signal(signal.SIGUSR1, previous_handler)


@pytest.mark.parametrize("options", [{"parallel": True}, {"timeout": 30}], ids=["parallel", "timeout"])
def test_timeout_error_from_signal_handler_propagates_while_waiting_for_thread(send_deadline_signal, options):
    dispatcher = Dispatcher([send_deadline_signal], **options)
    with pytest.raises(TimeoutError, match="the application's deadline"):
        dispatch_sync(dispatcher, make_tool_use("send_signal"), make_tool_use("unknown"))


def test_timeout_error_from_signal_handler_cancels_async_tool(send_deadline_signal):
    async def fetch():
        await asyncio.to_thread(send_deadline_signal)
        await asyncio.sleep(5)

    (result,) = dispatch_sync(Dispatcher([fetch]), make_tool_use("fetch"))
    assert "TimeoutError" in result["content"]


class LibraryPanic(BaseException):
    pass


@pytest.mark.parametrize("rebound", [None, 7, iter(())], ids=["none", "int", "iterator"])
def test_exit_from_function_that_rebinds_varargs_is_error_result(dispatch, rebound):
    def main(*args):
        args = rebound
        sys.exit(2 if args is rebound else 0)

    (result,) = dispatch(Dispatcher([Tool(lambda: main("--help"), name="f")]), make_tool_use("f"))
    assert "SystemExit" in result["content"]


@pytest.mark.parametrize("handled", [LibraryPanic, SystemExit, asyncio.CancelledError, GeneratorExit])
def test_tool_error_raised_while_handling_base_exception_is_shown(dispatch, handled):
    def fetch():
        try:
            raise handled
        except handled as error:
            raise ToolError("The supplier is down.") from error

    assert dispatch(Dispatcher([fetch]), make_tool_use("fetch"))[0]["content"] == "The supplier is down."


def test_base_exception_from_library_is_error_result(dispatch):
    def query():
        raise LibraryPanic

    assert "LibraryPanic" in dispatch(Dispatcher([query]), make_tool_use("query"))[0]["content"]


@pytest.mark.heavy
def test_tool_error_raised_while_handling_gevent_timeout_is_shown():
    import gevent

    def fetch():
        try:
            with gevent.Timeout(0.001):
                gevent.sleep(60)
        except gevent.Timeout:
            raise ToolError("The supplier is slow.") from None

    assert dispatch_sync(Dispatcher([fetch]), make_tool_use("fetch"))[0]["content"] == "The supplier is slow."


@pytest.mark.heavy
def test_gevent_timeout_around_dispatch_propagates():
    import gevent

    with pytest.raises(gevent.Timeout), gevent.Timeout(0.01):
        dispatch_sync(Dispatcher([Tool(lambda: gevent.sleep(60), name="slow")]), make_tool_use("slow"))


def test_suppressed_cancellation_is_delivered_to_anyio_scope():
    import anyio

    async def main():
        with anyio.move_on_after(0.01) as scope:
            await Dispatcher([suppress_cancellation]).adispatch([make_tool_use("suppress_cancellation")])
        return scope.cancelled_caught

    assert asyncio.run(main())
