"""PostgreSQL-specific behaviour. The tests that use `open_journal` run on it too."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from support.calls import Shop, dispatch_sync, make_response, make_tool_use
from support.journals import prune_all
from support.processes import find_free_port

from toolkit import Dispatcher, PostgresJournal

pytestmark = pytest.mark.heavy
REFUND = make_tool_use("refund", {"amount": 5}, id="toolu_first")


@pytest.fixture(params=["conninfo", "pool"])
def journal(request, conninfo):
    from psycopg.rows import dict_row
    from psycopg_pool import ConnectionPool

    if request.param == "conninfo":
        yield PostgresJournal(conninfo)
        return
    with ConnectionPool(conninfo, min_size=3, kwargs={"row_factory": dict_row}) as pool:
        pool.wait()
        yield PostgresJournal(pool)


def test_server_restart_preserves_entries(postgres, journal):
    shop = Shop()
    dispatcher = Dispatcher([shop.refund], journal=journal)
    dispatch_sync(dispatcher, REFUND)
    postgres.stop()
    postgres.start()
    results = dispatch_sync(dispatcher, REFUND, make_tool_use("refund", {"amount": 6}))
    assert [result["content"] for result in results] == ["refunded", "refunded"]
    assert shop.log == [5, 6]


def test_stopped_server_prevents_execution_until_restart(postgres, conninfo, set_journal_timeout):
    set_journal_timeout(1.5)
    shop = Shop()
    postgres.stop()
    try:
        dispatcher = Dispatcher([shop.refund], journal=PostgresJournal(conninfo))
        assert dispatch_sync(dispatcher, REFUND)[0]["content"].startswith("Not run")
    finally:
        postgres.start()
    assert shop.log == []
    assert dispatch_sync(dispatcher, REFUND)[0]["content"] == "refunded"


def test_password_is_absent_from_result_and_log(caplog, set_journal_timeout):
    set_journal_timeout(0.2)
    journal = PostgresJournal(f"postgresql://app:hunter2@127.0.0.1:{find_free_port()}/shop")
    [result] = dispatch_sync(Dispatcher([Shop().refund], journal=journal), REFUND)
    assert result["is_error"] and "hunter2" not in result["content"] + caplog.text


def test_claim_is_visible_to_other_connections(journal, conninfo):
    journal.claim("call", "entry")
    assert PostgresJournal(conninfo + " application_name=other").get("call") == "entry"


def test_thousand_concurrent_calls_use_one_connection(postgres, conninfo):
    shop = Shop()
    named = conninfo + " application_name=many"

    async def dispatch_all():
        dispatchers = [Dispatcher([shop.refund], journal=PostgresJournal(named)) for _ in range(20)]
        calls = [make_tool_use("refund", {"amount": n % 500}, id=f"toolu_{n % 500}") for n in range(1000)]
        await asyncio.gather(
            *(dispatchers[n % 20].adispatch(make_response(block)) for n, block in enumerate(calls))
        )

    asyncio.run(dispatch_all())
    assert sorted(shop.log) == list(range(500))
    assert postgres.query("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'many'") == [1]


def claim_all_ids(conninfo, worker):
    journal = PostgresJournal(conninfo)
    ids = [f"toolu_{n}" for n in range(300)][:: 1 if worker % 2 else -1]
    with ThreadPoolExecutor(30) as threads:
        found = threads.map(lambda id: journal.claim(id, str(worker)), ids)
        return [id for id, entry in zip(ids, found, strict=True) if entry is None]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("opened_before_the_fork", [False, True])
def test_concurrent_processes_create_table_and_claim_once(conninfo, opened_before_the_fork):
    parent_journal = opened_before_the_fork and PostgresJournal(conninfo)
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as workers:
        won = [id for ids in workers.map(claim_all_ids, [conninfo] * 4, range(4)) for id in ids]
    assert len(won) == len(set(won)) == 300
    assert prune_all(parent_journal or PostgresJournal(conninfo)) == 300


def test_invalid_id_does_not_fail_its_batch(conninfo):
    journal, barrier = PostgresJournal(conninfo), threading.Barrier(3)

    def claim(id):
        barrier.wait()
        try:
            return journal.claim(id, "entry")
        except ValueError:
            return "rejected"

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(claim, ["a\0", "fine", "x" * 9000])) == ["rejected", None, "rejected"]


def test_invalid_database_argument_and_newer_table_are_rejected(conninfo):
    import psycopg
    from psycopg_pool import AsyncConnectionPool

    with psycopg.connect(conninfo, autocommit=True) as connection:
        for invalid_database in (connection, AsyncConnectionPool(conninfo, open=False)):
            with pytest.raises(TypeError, match="connection string"):
                PostgresJournal(invalid_database)
        connection.execute("CREATE TABLE toolkit_journal_v2 ()")
    with pytest.raises(ValueError, match="newer release"):
        PostgresJournal(conninfo)


def test_sql_ascii_database_replays_result(postgres):
    postgres.query("CREATE DATABASE bare TEMPLATE template0 ENCODING 'SQL_ASCII'")
    shop = Shop()
    dispatcher = Dispatcher([shop.refund], journal=PostgresJournal(f"{postgres.conninfo} dbname=bare"))
    assert [dispatch_sync(dispatcher, REFUND)[0]["content"] for _ in range(2)] == ["refunded", "refunded"]
    assert shop.log == [5]
