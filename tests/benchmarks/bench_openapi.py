"""Loading a large description and defining all its operations, each library in a process of its own."""

import subprocess
import sys

PROGRAM = """
import asyncio, json, logging, sys, time, httpx2
{imports}
logging.disable()
client, start = httpx2.AsyncClient(base_url="http://127.0.0.1:1"), time.perf_counter()
with open(sys.argv[1], "rb") as file:
    spec = json.load(file)
count = len({expression})
print(count, time.perf_counter() - start, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024)
"""
LIBRARIES = {
    "toolkit": (
        "from toolkit.openapi import openapi_tools",
        "openapi_tools(spec, client, include=lambda _: True).definitions()",
    ),
    "fastmcp": (
        "from fastmcp import FastMCP",
        "asyncio.run(FastMCP.from_openapi(spec, client).list_tools())",
    ),
}


def main(path):
    print("\nOpenAPI: load and define every operation")
    for name, (imports, expression) in LIBRARIES.items():
        command = [sys.executable, "-c", PROGRAM.format(imports=imports, expression=expression), path]
        runs = [list(map(float, subprocess.check_output(command).split())) for _ in range(3)]
        count, seconds, megabytes = min(runs)
        print(f"  {name:<10}{count:>6.0f} tools{seconds:>8.2f} s{megabytes:>7.0f} MB at peak")
