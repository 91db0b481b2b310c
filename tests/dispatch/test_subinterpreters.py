from concurrent.futures import InterpreterPoolExecutor

import pytest
from support import interpreter_tools
from support.calls import make_tool_use
from support.paths import ROOT

from toolkit import Dispatcher

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def executor():
    setup = f"import sys; sys.path[:0] = {[str(ROOT), str(ROOT / 'tests')]}"
    with InterpreterPoolExecutor(1, initializer=exec, initargs=(setup, {})) as pool:
        yield pool


@pytest.mark.parametrize(
    "name, expected",
    [
        ("check_interpreter", '{"is_main":false}'),
        ("return_async", '{"n":1}'),
        ("yield_rows", '[{"n":1}]'),
        ("yield_rows_async", '[{"n":1}]'),
        ("yield_forever", "The tool ran, but yielded more than 100,000 items in a subinterpreter."),
        ("raise_tool_error", "No such order."),
    ],
)
def test_parallel_tool_runs_in_subinterpreter(dispatch, executor, name, expected):
    tools = Dispatcher([getattr(interpreter_tools, name)], parallel=True, executor=executor)
    assert dispatch(tools, make_tool_use(name))[0]["content"] == expected
