"""toolkit beside its peers, on the same work, in one run.

pip install --group benchmark ".[mcp]"
python tests/benchmarks [tasks] [define] [calls] [results] [loop] [users] [mcp] [fastapi] [scale] [memory] [--openapi FILE]
"""

import argparse
import logging
import multiprocessing
import os
import platform
import sys
import warnings
from importlib import import_module

for name in [
    name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_", "LANGSMITH_", "OTEL_"))
]:
    del os.environ[name]
os.environ.update(
    FASTMCP_CHECK_FOR_UPDATES="off",
    FASTMCP_TELEMETRY_MODE="off",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)
sys.path.append(os.path.dirname(sys.path[0]))  # for the tests' own servers
warnings.simplefilter("ignore")
logging.disable()

SECTIONS = ["tasks", "define", "calls", "results", "loop", "users", "mcp", "fastapi", "scale", "memory"]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--openapi", metavar="FILE", help="GitHub's description, for tasks and load time")
arguments = parser.parse_args()


def run_section(name):
    section_arguments = [arguments.openapi] if name == "tasks" else []
    import_module(f"bench_{name}").main(*section_arguments)


print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
for section in arguments.sections or ([] if arguments.openapi else SECTIONS):
    # Each has its own process, since one sets Django up, and that changes where calls run.
    process = multiprocessing.get_context("fork").Process(target=run_section, args=[section])
    sys.stdout.flush()
    process.start()
    process.join()
    assert process.exitcode == 0, section
if arguments.openapi:
    import_module("bench_openapi").main(arguments.openapi)
