"""A short task with all of GitHub's GET operations. Responses are the examples in its OpenAPI description."""

import asyncio
import json
from pathlib import Path

import httpx2
from fastmcp import FastMCP
from task_script import PeerTool, Question, Task

from toolkit.openapi import openapi_tools

BASE_URL = "http://127.0.0.1:1"
SYSTEM = "You answer questions about GitHub repositories. Look up the facts before you answer."
REPOSITORY = {"owner": "octocat", "repo": "Hello-World"}
PULL_REQUEST = REPOSITORY | {"pull_number": 1347}
ISSUE = REPOSITORY | {"issue_number": 1296}
COLD_QUESTION = Question(
    "What does pull request 1347 of octocat/Hello-World change, and is it approved?",
    [{"pulls_get": PULL_REQUEST}, {"pulls_list_files": PULL_REQUEST}, {"pulls_list_reviews": PULL_REQUEST}],
    "It changes one file, and has one approval.",
)
WARM_QUESTION = Question(
    "Summarize the discussion and the history of issue 1296 in octocat/Hello-World.",
    [{"issues_get": ISSUE}, {"issues_list_comments": ISSUE}, {"issues_list_events": ISSUE}],
    "It reports a bug, which one comment confirms. It was closed by a commit.",
)


def build_task(openapi_path):
    spec = json.loads(Path(openapi_path).read_bytes())
    spec["paths"] = {path: {"get": item["get"]} for path, item in spec["paths"].items() if "get" in item}
    examples = collect_examples(spec)
    responses = dict(examples.values())
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=responses[request.url.path]))
    return Task(
        title=f"GitHub's {len(spec['paths'])} GET operations",
        system=SYSTEM,
        toolkit_tools=openapi_tools(spec, httpx2.Client(base_url=BASE_URL, transport=transport)),
        peer_tools=build_peer_tools(spec, examples),
        cold_questions=[COLD_QUESTION],
        warm_questions=[WARM_QUESTION],
    )


def collect_examples(spec):
    """Map the name of each scripted call to its URL path and its example response."""
    turns = COLD_QUESTION.turns + WARM_QUESTION.turns
    calls = {name: arguments for turn in turns for name, arguments in turn.items()}
    examples = {}
    for path, item in spec["paths"].items():
        name = build_tool_name(item["get"])
        if name in calls:
            examples[name] = (path.format(**calls[name]), get_example(spec, item["get"]))
    return examples


def build_tool_name(operation):
    return operation["operationId"].replace("/", "_").replace("-", "_")


def get_example(spec, operation):
    example = next(iter(operation["responses"]["200"]["content"]["application/json"]["examples"].values()))
    if "$ref" in example:
        example = spec["components"]["examples"][example["$ref"].rpartition("/")[2]]
    return example["value"]


def build_peer_tools(spec, examples):
    """Neither peer reads OpenAPI, so both use FastMCP's definitions."""
    operations = [item["get"] for item in spec["paths"].values()]
    names = {operation["operationId"]: build_tool_name(operation) for operation in operations}
    server = FastMCP.from_openapi(spec, httpx2.AsyncClient(base_url=BASE_URL), mcp_names=names)
    return [
        PeerTool(build_function(tool.name, examples), tool.name, tool.description, tool.parameters)
        for tool in asyncio.run(server.list_tools())
    ]


def build_function(name, examples):
    def get_response(**arguments):
        _, example = examples[name]
        return example

    return get_response
