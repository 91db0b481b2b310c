"""Timing helpers. Rounds are interleaved, so system load affects all candidates. The minimum is reported."""

import asyncio
import gc
import inspect
import time

LOOP = asyncio.new_event_loop()


def run_work(work):
    result = work()
    return LOOP.run_until_complete(result) if inspect.isawaitable(result) else result


def measure_seconds(work, number=1, clock=time.perf_counter):
    """Return the mean duration of one run of `work`, which may be async."""

    async def repeat():
        start = clock()
        for _ in range(number):
            await work()
        return clock() - start

    gc.collect()
    if inspect.iscoroutinefunction(work):
        return LOOP.run_until_complete(repeat()) / number
    start = clock()
    for _ in range(number):
        work()
    return (clock() - start) / number


def compare_timings(title, candidates, number=1, rounds=7, measure=measure_seconds):
    # One full collection of the heap that all these libraries load would outweigh the work itself.
    gc.collect()
    gc.freeze()
    best = dict.fromkeys(candidates, float("inf"))
    for _ in range(rounds):
        for name, work in candidates.items():
            best[name] = min(best[name], measure(work, number))
    report(title, best)


def report(title, best):
    print(f"\n{title}")
    for name, duration in best.items():
        print(f"  {name:<22}{format_duration(duration):>11}{duration / best['toolkit']:>9.2f}x")


def format_duration(duration):
    return f"{duration * 1e6:.1f} µs" if duration < 1e-3 else f"{duration * 1e3:.1f} ms"
