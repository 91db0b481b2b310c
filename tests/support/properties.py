"""Hypothesis settings for the property tests. Runs are deterministic; `SEEDS=5000` adds examples."""

import os

from hypothesis import HealthCheck, settings

SEEDS = int(os.environ.get("SEEDS", 300))


def make_settings(default_example_count: int, **options) -> settings:
    """Return settings whose `max_examples` is `default_example_count`, scaled by `SEEDS / 300`."""
    return settings(
        max_examples=max(default_example_count * SEEDS // 300, 1),
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
        **options,
    )
