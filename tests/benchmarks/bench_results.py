"""Large results: truncation cost, and ORM rows and frames compared with a hand-written conversion."""

import tracemalloc

import pandas as pd
import polars as pl
from bench_calls import NotedRow, Row, make_peer_runners, make_rows, make_toolkit_runner
from pydantic_core import to_json
from timing import compare_timings, run_work

UNTRUNCATED = {"max_result_chars": 10**9}


def make_export_function(create_value):
    def export():
        """Return the rows."""
        return create_value()

    return export


def measure_peak_memory(runner):
    tracemalloc.start()
    run_work(runner)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def measure_truncation(kind, value_factory):
    """`value_factory(count)` returns a function that returns that many rows."""
    fitting_row_count = (
        len(
            make_toolkit_runner(make_export_function(value_factory(20_000)), {}, 1)()["content"][0][
                "content"
            ].split(value_factory.separator)
        )
        - 20
    )
    runners = {"toolkit": make_toolkit_runner(make_export_function(value_factory(fitting_row_count)), {}, 1)}
    runners |= {
        f"{count:,} rows": make_toolkit_runner(make_export_function(value_factory(count)), {}, 1)
        for count in (100 * fitting_row_count, 1_000_000)
    }
    compare_timings(
        f"A {kind} of {fitting_row_count:,} rows, which just fills the limit, and larger ones",
        runners,
        number=3,
    )
    print(
        "  peak memory:",
        *(
            f"{measure_peak_memory(runner) / measure_peak_memory(runners['toolkit']):.1f}x"
            for runner in runners.values()
        ),
    )


def make_value_factory(separator, create_value):
    def make_getter(count):
        value = create_value(count)
        return lambda: value.all() if hasattr(value, "query") and hasattr(value, "model") else value

    make_getter.separator = separator
    return make_getter


def make_columns(count):
    return {"order_id": range(count), "customer": "Acme", "total": 19.9, "quantity": 3}


def measure_untruncated(kind, result):
    async def export():
        """Return the rows."""
        return result

    # The SDK's runner and openai-agents don't turn such a result into JSON.
    peers = {
        name: runner for name, runner in make_peer_runners(export, {}, 1).items() if name != "openai-agents"
    }
    runners = {
        "toolkit": make_toolkit_runner(export, {}, 1, **UNTRUNCATED),
        "toolkit, default limit": make_toolkit_runner(export, {}, 1),
    }
    compare_timings(
        f"10,000 {kind} out, untruncated",
        runners | {"bare pydantic": lambda: to_json(result).decode()} | peers,
        number=2,
    )


def compare_with_conversion(kind, create_value, convert, **options):
    peers = make_peer_runners(make_export_function(lambda: convert(create_value())), {}, 1)
    del peers["openai-agents"]
    untruncated_runner = make_toolkit_runner(
        make_export_function(create_value), {}, 1, **UNTRUNCATED, **options
    )
    compare_timings(
        f"{kind}, untruncated; the peers get a hand-written conversion",
        {"toolkit": untruncated_runner} | peers,
    )
    size = len(untruncated_runner()["content"][0]["content"]) / len(run_work(peers["pydantic-ai"]))
    print(f"  bytes, against pydantic-ai's: {size:.2f}x")


class Shipment:
    def __init__(self, id, name, price, tags, location):
        self.id, self.name, self.price, self.tags, self.location = id, name, price, tags, location


class Account(Row):
    api_key: str = "sk-live"


def measure_relation(User, Order):
    """A thousand customers, each with three orders."""
    users = User.objects.bulk_create(User(username=f"customer {n}") for n in range(1000))
    Order.objects.bulk_create(Order(customer=user) for user in users * 3)
    customers = User.objects.filter(username__startswith="customer")

    def convert_manually(rows):
        return [
            {
                "username": user.username,
                "order_set": [{"id": order.id, "total": order.total} for order in user.order_set.all()],
            }
            for user in rows.prefetch_related("order_set")
        ]

    encoders = {User: ["username", "order_set"], Order: ["id", "total"]}
    compare_with_conversion(
        "1,000 Django rows with a relation", customers.all, convert_manually, encoders=encoders
    )


def main():
    dicts = make_rows(10_000)
    measure_untruncated("dicts", dicts)
    measure_untruncated("models", [Row(**row) for row in dicts])
    measure_untruncated("models that hold None", [NotedRow(**row) for row in dicts])
    measure_untruncated("dicts that each hold a password", [row | {"password": "hunter2"} for row in dicts])
    measure_untruncated("models that each hold a key", [Account(**row) for row in dicts])
    shipments = [Shipment(**row) for row in dicts]
    compare_with_conversion("10,000 plain objects", lambda: shipments, lambda rows: list(map(vars, rows)))
    # Only now, since under Django an async tool's result is read on the request's thread.
    from apps.django_shop.models import Order, User

    user = User.objects.create(username="benchmark")
    for _ in range(20):
        Order.objects.bulk_create(Order(customer=user) for _ in range(50_000))
    measure_truncation(
        "dict", make_value_factory("},{", lambda count: {"items": (dicts * 100)[:count], "next": "abc"})
    )
    measure_truncation(
        "pandas frame", make_value_factory("],[", lambda count: pd.DataFrame(make_columns(count)))
    )
    measure_truncation(
        "polars frame", make_value_factory("],[", lambda count: pl.DataFrame(make_columns(count)))
    )
    measure_truncation(
        "QuerySet", make_value_factory("},{", lambda count: Order.objects.filter(id__lte=count))
    )
    frame, fields = pd.DataFrame(make_columns(10_000)), ("id", "customer_id", "status", "total")
    compare_with_conversion("A 10,000-row frame", lambda: frame, lambda frame: frame.to_dict("records"))
    compare_with_conversion(
        "10,000 Django rows",
        lambda: Order.objects.filter(id__lte=10_000),
        lambda orders: [{name: getattr(order, name) for name in fields} for order in orders],
    )
    measure_relation(User, Order)
