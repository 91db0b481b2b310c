"""Define a tool for every public function and method of some real packages. None is ever called.

pip install --group survey .
PYTHONPATH=tests python -m surveys.survey_packages [PACKAGE ...]
"""

import importlib
import importlib.util
import inspect
import pkgutil
import re
import sys
import warnings
from collections import Counter
from pathlib import Path
from types import MethodType

from toolkit import DefinitionError, Registry, Tool

PACKAGES = [
    "github",
    "jira",
    "docker",
    "qdrant_client",
    "opensearchpy",
    "pendulum",
    "stripe",
    "paramiko",
    "tweepy",
]
CHECKER = Path(__file__).parents[3] / "shared" / "check_tools.py"


def iter_modules(package):
    root = importlib.import_module(package)
    yield root
    for module_info in pkgutil.walk_packages(
        getattr(root, "__path__", []), package + ".", onerror=lambda _: None
    ):
        # stripe keeps each public class in a private module, and exports it lazily.
        if not re.search(r"\.(tests?\b|__)" if package == "stripe" else r"\.(_|tests?\b)", module_info.name):
            try:
                yield importlib.import_module(module_info.name)
            except Exception:
                continue  # it needs an optional dependency


def iter_callables(package, modules):
    seen = set()
    for module in modules:
        for name, member in list(vars(module).items()):
            if name.startswith("_") or not (inspect.isfunction(member) or inspect.isclass(member)):
                continue
            if member.__module__.partition(".")[0] == package and id(member) not in seen:
                seen.add(id(member))
                yield from iter_methods(member) if inspect.isclass(member) else [member]


def iter_methods(cls):
    for name, member in vars(cls).items():
        if not name.startswith("_") and isinstance(member, staticmethod | classmethod):
            yield getattr(cls, name)
        elif not name.startswith("_") and inspect.isfunction(member):
            yield MethodType(member, cls)  # the class substitutes for an instance


def survey_package(package, find_problems):
    counts, reasons = Counter(), Counter()
    for function in iter_callables(package, iter_modules(package)):
        counts["callables"] += 1
        try:
            registry = Registry([Tool(function)])
            (planned,) = registry.plan().values()
        except DefinitionError as error:
            is_unsupported = any("JSON can't carry" in problem.cause for problem in error.problems)
            counts["unsupported"] += is_unsupported
            cause = re.sub(r"parameter '\w+': |`.*", "", error.problems[0].cause)
            reasons["error: " + cause[:70]] += not is_unsupported
            continue
        for model in ("", "claude-opus-5-6"):
            assert not (problems := find_problems(registry.definitions(model), model)), (function, problems)
        counts.update(
            tools=1,
            strict=planned.strict,
            strict_on_latest=registry.plan("claude-opus-5-6")[planned.name].strict,
        )
        if not (planned := registry.plan("claude-opus-5-6")[planned.name]).strict:
            reasons["not strict: " + re.sub(r"\d+|^\S+ (?=can be)", "", planned.reason)[:40]] += 1
    return counts, reasons


def format_row(name, counts):
    supported, tools = counts["callables"] - counts["unsupported"], counts["tools"]
    ratios = (tools / supported, counts["strict"] / tools, counts["strict_on_latest"] / tools)
    shares = "".join(f"{ratio:>10.1%}" for ratio in ratios)
    return f"{name:<16}{counts['callables']:>10}{counts['unsupported']:>10}{shares}"


def main(packages):
    warnings.simplefilter("ignore")
    spec = importlib.util.spec_from_file_location("check_tools", CHECKER)
    checker = importlib.util.module_from_spec(spec)
    if CHECKER.exists():
        spec.loader.exec_module(checker)
    else:
        print("The independent schema check is absent, so definitions are only counted.")
    total = Counter()
    print(f"{'':<16}{'callables':>10}{'not JSON':>10}{'tools':>10}{'strict':>10}{'on 5.6':>10}")
    for package in packages:
        counts, reasons = survey_package(package, getattr(checker, "problems", lambda *_: []))
        total += counts
        print(
            format_row(package, counts),
            *(f"    {n:>4} {reason}" for reason, n in reasons.most_common(6)),
            sep="\n",
        )
    print(format_row("all", total))


if __name__ == "__main__":
    main(sys.argv[1:] or PACKAGES)
