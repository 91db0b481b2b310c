"""`PostgresJournal` on real servers that freeze, lock, fail over or have unusual defaults."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from support.calls import Shop, dispatch_sync, make_tool_use
from support.paths import ROOT
from support.servers import run_postgres_server

from toolkit import Dispatcher, PostgresJournal

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(60)]


@pytest.fixture(params=["conninfo", "pool"])
def create_journal(request):
    from psycopg_pool import ConnectionPool

    def create(conninfo):
        if request.param == "conninfo":
            return PostgresJournal(conninfo)
        options = {"connect_timeout": 2, "target_session_attrs": "read-write"}
        pool = stack.enter_context(ConnectionPool(conninfo, min_size=2, kwargs=options, open=True))
        pool.wait()  # `freeze` suspends only the connections that are already open
        return PostgresJournal(pool)

    with ExitStack() as stack:
        yield create


@pytest.fixture(scope="module")
def second_postgres():
    with run_postgres_server() as server:
        yield server


def dispatch_refund(journal, shop, amount):
    block = make_tool_use("refund", {"amount": amount}, id=f"toolu_{amount}")
    return dispatch_sync(Dispatcher([shop.refund], journal=journal), block)[0]["content"]


def test_frozen_server_reports_not_run_then_recovers(postgres, conninfo, create_journal, set_journal_timeout):
    shop, journal = Shop(), create_journal(conninfo)
    set_journal_timeout(0.5)
    with postgres.freeze(), ThreadPoolExecutor(20) as pool:
        results = list(pool.map(lambda amount: dispatch_refund(journal, shop, amount), range(20)))
    set_journal_timeout(10)
    assert all(result.startswith("Not run") for result in results)
    assert dispatch_refund(journal, shop, 99) == "refunded"
    assert shop.log == [99]


def test_locked_table_reports_not_run_and_leaves_no_claim(conninfo, create_journal, set_journal_timeout):
    import psycopg

    shop, journal = Shop(), create_journal(conninfo)
    with psycopg.connect(conninfo) as connection:
        connection.execute("LOCK TABLE toolkit_journal_v1")
        set_journal_timeout(0.5)
        assert dispatch_refund(journal, shop, 5).startswith("Not run")
        with pytest.raises((TimeoutError, psycopg.OperationalError)):
            journal.prune(2 * 86_400)
    set_journal_timeout(10)
    assert dispatch_refund(journal, shop, 5) == "refunded"
    assert shop.log == [5]


@pytest.mark.parametrize("level", ["read committed", "repeatable read", "serializable"])
def test_concurrent_claims_have_one_winner_at_any_default_isolation(conninfo, create_journal, level, caplog):
    option = "-c default_transaction_isolation=" + level.replace(" ", r"\\ ")
    conninfo = conninfo.replace("options='", f"options='{option} ")
    journals = [create_journal(f"{conninfo} application_name=worker_{index}") for index in range(4)]
    shop = Shop()
    with ThreadPoolExecutor(16) as pool:
        results = list(
            pool.map(lambda index: dispatch_refund(journals[index % 4], shop, index // 4), range(400))
        )
    assert sorted(shop.log) == list(range(100))
    assert all(result.startswith(("refunded", "Outcome unknown")) for result in results)
    assert caplog.text == ""


def test_read_only_server_reports_not_run_until_writable(
    postgres, conninfo, create_journal, set_journal_timeout
):
    shop, journal = Shop(), create_journal(conninfo)
    postgres.set_read_only(True)
    try:
        set_journal_timeout(0.5)
        assert dispatch_refund(journal, shop, 5).startswith("Not run")
    finally:
        postgres.set_read_only(False)
    set_journal_timeout(10)
    assert dispatch_refund(journal, shop, 6) == "refunded"
    assert shop.log == [6]


@pytest.mark.parametrize("failure", ["read-only", "stopped", "frozen"])
def test_journal_fails_over_to_second_host(
    postgres, second_postgres, conninfo, create_journal, set_journal_timeout, failure
):
    schema = re.search(r"search_path=(\w+)", conninfo)[1]
    second_postgres.query(f"CREATE SCHEMA {schema}")
    PostgresJournal(f"{conninfo} port={second_postgres.port}")  # a replica has the table
    shop = Shop()
    journal = create_journal(
        f"{conninfo} host=127.0.0.1,127.0.0.1 port={postgres.port},{second_postgres.port}"
    )
    assert dispatch_refund(journal, shop, 5) == "refunded"
    with ExitStack() as stack:
        if failure == "read-only":
            postgres.set_read_only(True)
            stack.callback(postgres.set_read_only, False)
        elif failure == "stopped":
            postgres.stop()
            stack.callback(postgres.start)
        else:
            stack.enter_context(postgres.freeze())
            set_journal_timeout(0.5)
            for amount in (1, 2):  # each open connection fails one operation
                assert dispatch_refund(journal, shop, amount).startswith("Not run")
            set_journal_timeout(10)
        assert dispatch_refund(journal, shop, 6) == "refunded"
    assert shop.log == [5, 6]
    assert "toolu_6" in second_postgres.query(f"SELECT call_id FROM {schema}.toolkit_journal_v1")


@pytest.mark.parametrize("source", ["error", "manual"])
def test_role_without_create_works_after_documented_ddl(postgres, conninfo, source):
    import psycopg

    role, schema = f"role_{os.urandom(4).hex()}", re.search(r"search_path=(\w+)", conninfo)[1]
    postgres.query(f"CREATE ROLE {role} LOGIN PASSWORD 'dummy'; GRANT USAGE ON SCHEMA {schema} TO {role}")
    restricted_conninfo = f"{conninfo} user={role} password=dummy"
    with pytest.raises(PermissionError, match="permission denied for schema") as raised:
        PostgresJournal(restricted_conninfo)
    manual = (ROOT / "docs/many-machines.md").read_text().replace("TO app;", f"TO {role};")
    text = str(raised.value) if source == "error" else manual
    with psycopg.connect(conninfo) as connection:
        connection.execute(re.search(r"(?s)CREATE TABLE IF NOT EXISTS toolkit_journal.*?GRANT.*?;", text)[0])
    journal = PostgresJournal(restricted_conninfo)
    assert dispatch_refund(journal, Shop(), 5) == "refunded"
    assert journal.prune(2 * 86_400) == 0
