import asyncio
import multiprocessing
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import pytest
import redis
from support import workers
from support.calls import dispatch_sync, make_tool_use
from support.journals import prune_all
from support.paths import ROOT
from support.processes import find_free_port, wait_until
from support.servers import run_redis_server

from toolkit import Dispatcher, PostgresJournal, RedisJournal, SQLiteJournal, Tool

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["anthropic", "toolkit.testing", "toolkit._conversation.conversation"])


def create_dispatcher(journal, log, **options):
    def refund(amount: int):
        log.append(amount)
        return f"refund {len(log)}"

    return Dispatcher([Tool(refund, **options)], journal=journal)


def make_refund_block(amount=5, id="toolu_1"):
    return make_tool_use("refund", {"amount": amount}, id=id)


def test_duplicate_call_replays_stored_result(dispatch, open_journal):
    log = []
    assert dispatch(create_dispatcher(open_journal(), log), make_refund_block()) == dispatch(
        create_dispatcher(open_journal(), log), make_refund_block()
    )
    assert (
        "other arguments"
        in dispatch(create_dispatcher(open_journal(), log), make_refund_block(6))[0]["content"]
    )
    assert log == [5]


def test_read_only_calls_are_not_journalled(open_journal):
    log = []
    for _ in range(2):
        dispatch_sync(create_dispatcher(open_journal(), log, read_only=True), make_refund_block())
    assert log == [5, 5]


@pytest.mark.parametrize("first", [True, False])
def test_first_of_conflicting_decisions_is_replayed(dispatch, open_journal, first):
    log = []
    dispatcher = create_dispatcher(open_journal(), log, approval=True)
    results = [
        dispatch(dispatcher, make_refund_block(), decisions={"toolu_1": decision})
        for decision in (first, not first)
    ]
    assert results[0] == results[1] == dispatch(dispatcher, make_refund_block())
    assert log == [5] * first


def test_timed_out_call_does_not_run_again(open_journal):
    release = threading.Event()
    dispatcher = Dispatcher([Tool(lambda: release.wait(30), name="f", timeout=0.05)], journal=open_journal())
    results = [dispatch_sync(dispatcher, make_tool_use("f", id="t"))[0]["content"] for _ in range(2)]
    release.set()
    assert results[0].startswith("Timed out") and results[1].startswith("Outcome unknown")


def test_prune_deletes_only_entries_older_than_cutoff(open_journal):
    journal = open_journal()
    assert journal.claim("a", "first") is None and journal.claim("a", "second") == "first"
    time.sleep(0.01)
    assert (journal.prune(2 * 86_400), journal.get("a"), prune_all(journal), journal.get("a")) == (
        0,
        "first",
        1,
        None,
    )


def test_unreachable_journal_prevents_execution(dispatch, tmp_path):
    log, deleted_journal = [], SQLiteJournal(tmp_path / "deleted_journal.db")
    (tmp_path / "deleted_journal.db").unlink()
    for journal in (deleted_journal, RedisJournal(redis.Redis("127.0.0.1", find_free_port(), retry=None))):
        assert (
            "can't be reached" in dispatch(create_dispatcher(journal, log), make_refund_block())[0]["content"]
        )
    assert not log


def test_failed_completion_still_returns_result(open_journal):
    journal, log = open_journal(), []
    journal.complete = None
    assert [
        dispatch_sync(create_dispatcher(journal, log), make_refund_block())[0]["content"][:8] for _ in "12"
    ] == [
        "refund 1",
        "Outcome ",
    ]


@pytest.mark.heavy
def test_approval_resumed_by_sixteen_processes_runs_once(open_journal, tmp_path):
    log_path, rounds, barrier = (
        tmp_path / "log_path",
        [workers.save_pending_approval(n) for n in range(50)],
        PROCESSES.Barrier(16),
    )
    processes = [
        PROCESSES.Process(target=workers.approve_concurrently, args=(open_journal, log_path, rounds, barrier))
        for _ in range(16)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 16
    assert log_path.read_text().split() == list(map(str, range(50)))


@pytest.mark.parametrize(
    ("step", "expected_start", "refund_count"),
    [
        ("before the claim", "refunded", 1),
        ("after the claim", "Outcome unknown", 0),
        ("after the side effect", "Outcome unknown", 1),
    ],
)
def test_call_in_killed_process_runs_at_most_once(open_journal, tmp_path, step, expected_start, refund_count):
    log_path, saved_approval = tmp_path / "log_path", workers.save_pending_approval(7)
    log_path.touch()
    process = PROCESSES.Process(
        target=workers.approve_and_crash, args=(open_journal, log_path, *saved_approval, step)
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert workers.approve_call(open_journal(), log_path, *saved_approval).startswith(expected_start)
    assert log_path.read_text().split() == ["7"] * refund_count


def check_stored_sample(journal):
    log = []
    done, interrupted = dispatch_sync(
        create_dispatcher(journal, log),
        make_refund_block(id="toolu_done"),
        make_refund_block(id="toolu_cut_short"),
    )
    assert done["content"] == "refund 1" and interrupted["content"].startswith("Outcome unknown") and not log


def test_version_1_of_the_sqlite_journal_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((ROOT / "tests/fixtures/journal-v1.sql").read_text())
    check_stored_sample(SQLiteJournal(tmp_path / "old.db"))


def test_version_1_of_the_redis_journal_opens(redis_port):
    client = redis.Redis("127.0.0.1", redis_port)
    for command in (ROOT / "tests/fixtures/journal-v1.redis").read_text().splitlines():
        client.execute_command(*command.split("\t"))
    check_stored_sample(RedisJournal(client))


def test_newer_format_is_rejected(open_journal, tmp_path):
    log, journal = [], open_journal()
    journal.claim("toolu_1", '{"version": 2}')
    assert dispatch_sync(create_dispatcher(journal, log), make_refund_block())[0]["is_error"] and not log
    with closing(sqlite3.connect(tmp_path / "new.db")) as db:
        db.execute("CREATE TABLE toolkit_journal_v2 (a)")
    with pytest.raises(ValueError, match="newer release"):
        SQLiteJournal(tmp_path / "new.db")


def test_concurrent_duplicate_approval_preserves_call_order(open_journal):
    log, has_started, release = [], threading.Event(), threading.Event()

    def charge():
        has_started.set()
        release.wait(30)
        log.append("charge")

    tools = Dispatcher(
        [Tool(charge, approval=True), Tool(lambda: log.append("ship"), name="ship")], journal=open_journal()
    )
    submit = partial(
        dispatch_sync,
        tools,
        make_tool_use("charge", id="c"),
        make_tool_use("ship", id="s"),
        decisions={"c": True},
    )
    with ThreadPoolExecutor(1) as pool:
        pool.submit(submit)
        has_started.wait(30)
        assert [result["content"][:7] for result in submit()] == ["Outcome", "Not run"] and not log
        release.set()
    assert log == ["charge", "ship"]


@pytest.mark.parametrize("stop_cause", ["timeout", "cancellation"])
def test_result_after_timeout_or_cancellation_is_stored(open_journal, stop_cause):
    release, journal = threading.Event(), open_journal()
    tool = Tool(
        lambda: release.wait(30) and "late", name="f", timeout=0.05 if stop_cause == "timeout" else None
    )
    tools = Dispatcher([tool], journal=journal)
    with suppress(TimeoutError):
        asyncio.run(asyncio.wait_for(tools.adispatch(make_tool_use("f", id="t")), 0.3))
    release.set()
    wait_until(lambda: "late" in journal.get("t"))
    assert dispatch_sync(tools, make_tool_use("f", id="t"))[0]["content"] == "late"


@pytest.mark.slow
def test_thousand_calls_complete_after_redis_pause(redis_port):
    client, log = redis.Redis.from_url(f"redis://127.0.0.1:{redis_port}", socket_timeout=5), []
    tools = create_dispatcher(RedisJournal(client, prefix="stall:"), log)

    async def main():
        client.client_pause(500)
        await asyncio.gather(*(tools.adispatch(make_refund_block(n, id=f"t{n}")) for n in range(1000)))

    asyncio.run(main())
    assert sorted(log) == list(range(1000))


@pytest.mark.parametrize(
    ("setting", "value"),
    [("appendonly", "no"), ("appendfsync", "everysec"), ("maxmemory-policy", "allkeys-lru")],
)
def test_non_durable_redis_is_rejected(tmp_path, setting, value):
    with run_redis_server(tmp_path, f"--{setting}", value) as port:
        with pytest.raises(ValueError, match=f"{setting} is {value}"):
            RedisJournal(redis.Redis("127.0.0.1", port))
        assert RedisJournal(redis.Redis("127.0.0.1", port), check_server=False).claim("a", "entry") is None


@pytest.mark.heavy
def test_redis_cluster_supports_claim_and_prune(tmp_path):
    cluster = [
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        str(find_free_port()),
        "--cluster-announce-ip",
        "127.0.0.1",
    ]
    with run_redis_server(tmp_path, *cluster) as port:
        node = redis.Redis("127.0.0.1", port)
        node.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: "'ok'" in str(node.execute_command("CLUSTER INFO")))
        journal = RedisJournal(redis.RedisCluster("127.0.0.1", port))
        assert [journal.claim(key, "entry") for key in "aba"] == [None, None, "entry"]
        time.sleep(0.01)
        assert prune_all(journal) == 2


@pytest.mark.heavy
def test_version_1_of_the_postgres_journal_opens(conninfo):
    import psycopg

    with psycopg.connect(conninfo) as db:
        db.execute((ROOT / "tests/fixtures/journal-v1.postgres.sql").read_text())
    check_stored_sample(PostgresJournal(conninfo))


@pytest.mark.parametrize("approved", [False, True])
def test_duplicate_dispatch_cancels_no_call_of_first_dispatch(tmp_path, approved):
    ran, started, release = [], threading.Event(), threading.Event()

    def run_step(n: int):
        started.set()
        release.wait(30)
        ran.append(n)

    dispatcher = Dispatcher([Tool(run_step, approval=approved)], journal=SQLiteJournal(tmp_path / "calls.db"))
    calls = [make_tool_use("run_step", {"n": n}) for n in range(3)]
    decisions = {block["id"]: True for block in calls if approved}
    with ThreadPoolExecutor() as pool:
        first_dispatch = pool.submit(dispatch_sync, dispatcher, *calls, decisions=decisions)
        started.wait(30)
        duplicate_results = dispatch_sync(dispatcher, *calls, decisions=decisions)
        release.set()
        first_dispatch.result()
    assert ran == [0, 1, 2] and all("unknown" in result["content"] for result in duplicate_results)
