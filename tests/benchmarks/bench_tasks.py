"""The input token cost of whole tasks, with a cold and a warm prompt cache."""

from functools import partial

import httpx2
import task_github
import task_shop
from task_clients import run_pydantic_ai, run_sdk, run_toolkit
from task_pricing import PromptCache
from task_script import ScriptedAPI

CONFIGURATIONS = {
    "toolkit": run_toolkit,
    "toolkit, tabular": partial(run_toolkit, tabular=True),
    "SDK runner": run_sdk,
    "SDK runner, cache": partial(run_sdk, cache=True),
    "SDK runner, cache and search": partial(run_sdk, cache=True, search=True),
    "pydantic-ai": run_pydantic_ai,
    "pydantic-ai, cache": partial(run_pydantic_ai, cache=True),
    "pydantic-ai, cache and search": partial(run_pydantic_ai, cache=True, search=True),
}


def main(openapi_path=None):
    tasks = task_shop.build_tasks()
    if openapi_path:
        tasks.append(task_github.build_task(openapi_path))
    for task in tasks:
        print_costs(task.title, {name: price_task(task, run) for name, run in CONFIGURATIONS.items()})


def price_task(task, run_conversation):
    """Return the costs of two conversations that share a cache, which starts empty."""
    cache = PromptCache()
    costs = []
    for questions in (task.cold_questions, task.warm_questions):
        api = ScriptedAPI(questions, cache)
        run_conversation(task, questions, httpx2.MockTransport(api.handle_request))
        assert not api.remaining_turns, f"{task.title}: {len(api.remaining_turns)} turns were not requested."
        costs.append(api.cost)
    return costs


def print_costs(title, costs):
    print(f"\nTask cost: {title}")
    print(f"  {'':<30}{'cold':>11}{'':>9}{'warm':>11}")
    for name, row in costs.items():
        pairs = zip(row, costs["toolkit"], strict=True)
        cells = [f"{cost:>11,.0f}{cost / baseline:>8.2f}x" for cost, baseline in pairs]
        print(f"  {name:<30}{''.join(cells)}")
