"""Memory and threads stay flat under long use."""

import gc
import sys
import threading
from typing import Literal

from toolkit import Dispatcher, Registry


def make_block(number):
    return {"type": "tool_use", "id": f"t{number}", "name": "greet", "input": {"name": "Ada"}}


def create_user_dispatcher(number, **options):
    registry = Registry()

    @registry.tool
    def greet(name: str, tone: Literal["warm", "dry"] = "warm"):
        """Greet someone."""
        return f"{name} {number}"

    return Dispatcher(registry, **options)


def watch(title, times, work):
    readings = []
    for quarter in range(4):
        for number in range(quarter * times // 4, (quarter + 1) * times // 4):
            work(number)
        gc.collect()
        readings.append(f"{sys.getallocatedblocks():,} blocks, {threading.active_count()} threads")
    print(f"\n{title}, after each quarter", *readings, sep="\n  ")


def main():
    dispatcher = create_user_dispatcher(0)
    watch("A million dispatches", 1_000_000, lambda n: dispatcher.dispatch(make_block(n)))
    watch(
        "10,000 registries of closures",
        10_000,
        lambda n: create_user_dispatcher(n, parallel=True).dispatch([make_block(1), make_block(2)]),
    )
