"""A FastAPI application as the command's TARGET."""

import json
import os

import pytest
from support.processes import run_python

pytestmark = pytest.mark.slow
SOURCE = """
from contextlib import asynccontextmanager
from fastapi import FastAPI, Request

@asynccontextmanager
async def lifespan(app):
    print("startup")
    yield {"region": "eu"}
    print("shutdown")

app = FastAPI(lifespan=lifespan)

@app.get("/region")
def get_region(request: Request):
    return [request.state.region, request.headers.get("x-tenant")]

@app.delete("/cache")
def clear_cache():
    return ["cleared"]
"""


@pytest.fixture
def run_command(tmp_path):
    (tmp_path / "service.py").write_text(SOURCE)

    def run(command, *arguments):
        environment = os.environ | {"TENANT": "acme"}
        return run_python("-m", "toolkit", command, "service:app", *arguments, cwd=tmp_path, env=environment)

    return run


def test_schema_lists_reads_without_running_the_lifespan(run_command):
    process = run_command("schema")
    assert [tool["name"] for tool in json.loads(process.stdout)] == ["get_region"]
    assert process.stderr == ""


def test_call_runs_the_lifespan_and_sends_headers(run_command):
    process = run_command("call", "get_region", "--header", "X-Tenant=TENANT")
    assert json.loads(process.stdout) == ["eu", "acme"]
    assert process.stderr == "startup\nshutdown\n"


def test_fastapi_write_from_the_command_needs_approval(run_command):
    assert run_command("call", "clear_cache").returncode == 1
    assert json.loads(run_command("call", "clear_cache", "--yes").stdout) == ["cleared"]


def test_base_url_is_a_usage_error(run_command):
    assert "--base-url does not apply" in run_command("schema", "--base-url", "http://127.0.0.1:1").stderr
