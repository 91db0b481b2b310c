import asyncio

import pytest

from toolkit._exceptions import OutcomeUnknown
from toolkit._runtime import tasks
from toolkit._runtime.runtimes import SyncRuntime, run_sync


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_wait_on_loop_that_closes_raises_outcome_unknown(monkeypatch):
    class ClosingLoop(asyncio.SelectorEventLoop):
        def call_soon_threadsafe(self, *arguments):
            super().call_soon_threadsafe(*arguments)
            self.close()

    monkeypatch.setattr(tasks, "get_framework", lambda: None)
    loop = ClosingLoop()
    with pytest.raises(OutcomeUnknown):
        run_sync(SyncRuntime(loop).wait(loop.create_future()))
