"""Loading a description from a file or a URL."""

import json
import random
import re
from copy import deepcopy

import httpx2
import pytest
from descriptions import PETS, SWAGGER, make_body_spec, make_object_schema, make_ref
from support.mock_api import capture_request, make_mock_client, make_parameter_spec, make_spec
from support.processes import run_python

from toolkit import DefinitionError
from toolkit.openapi import openapi_tools
from toolkit.testing import check


def test_operation_reference_is_resolved():
    operation = make_parameter_spec("query")["paths"]["/x"]["get"]
    description = make_spec() | {"paths": {"/x": {"get": {"$ref": "#/x-ops/a"}}}, "x-ops": {"a": operation}}
    assert capture_request(description, {"p": "a"}).url.query == b"p=a"


MULTI_FILE_DESCRIPTION = {
    "api.yaml": "openapi: 3.1.0\npaths:\n  /x:\n    $ref: paths/x.yaml\n  /out:\n    $ref: ../out.yaml\n",
    "paths/x.yaml": "get:\n  operationId: op\n  parameters:\n    - {name: p, in: query, schema: {$ref: '../t.yaml#/A'}}\n    - {name: secret, in: query}",
    "t.yaml": "A: {$ref: '#/B'}\nB: {type: number, minimum: 1., maximum: '5'}",
    "../out.yaml": "get: {}",
}


def test_references_resolve_only_inside_the_description_directory(tmp_path):
    (tmp_path / "api/paths").mkdir(parents=True)
    for name, text in MULTI_FILE_DESCRIPTION.items():
        (tmp_path / "api" / name).write_text(text)
    path = tmp_path / "api/api.yaml"
    assert capture_request(path, {"p": 2}).url.query == b"p=2" and "minimum" in capture_request(
        path, {"p": 0}
    )
    assert "maximum" in capture_request(path, {"p": 6})
    tools = openapi_tools(path, make_mock_client()[0])
    assert "outside" in tools.skipped["get_out"]
    locations = {finding.code: (finding.file, finding.line) for finding in check(tools)}
    assert locations["visible-credential"] == (str(path), 3)


@pytest.mark.parametrize("client_class", [httpx2.Client, httpx2.AsyncClient])
def test_description_url_receives_credentials_only_on_the_client_host(client_class):
    client, requests = make_mock_client(
        lambda request: httpx2.Response(200, json=make_spec()), client_class, headers={"x-key": "k"}
    )
    for port in (1, 2):
        assert "op" in openapi_tools(f"http://127.0.0.1:{port}/openapi", client)
    assert ["x-key" in request.headers for request in requests] == [True, False]


def iter_locations(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from iter_locations(node[key])


def test_mutated_description_reports_no_internal_error():
    rng, openapi_3 = random.Random(0), make_body_spec(make_object_schema(pet=make_ref("Pet")), schemas=PETS)
    openapi_3["paths"]["/y/{p}"] = make_parameter_spec("path", operationId="y", servers=[{"url": "/v1"}])[
        "paths"
    ]["/x/{p}"]
    for _ in range(600):
        description = json.loads(json.dumps(deepcopy(rng.choice([openapi_3, SWAGGER]))))
        node, key = rng.choice(list(iter_locations(description)))
        node[key] = rng.choice([None, 1, "x", True, [], {}, [1], {"a": 1}])
        try:
            tools = openapi_tools(description, make_mock_client()[0], include=lambda operation: True)
            tools.definitions()
            reasons = " ".join(tools.skipped.values())
        except DefinitionError as error:
            reasons = str(error)
        assert not re.search(r"Error\(|has no attribute|not iterable|unhashable", reasons), (key, node[key])


YAML = """\
openapi: 3.0
paths:
  /x:
    get:
      operationId: op
      summary: Café
      parameters:
        - {name: on, in: query, schema: {type: string, enum: [no, 2027-01-02, 12:30, 007, 1.10, true], default: no}}
      responses:
        200: {description: ok}
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_file_encoding_and_newlines_do_not_change_the_definition(tmp_path, encoding, newline):
    (tmp_path / "a.yaml").write_text(YAML, encoding=encoding, newline=newline)
    definition = openapi_tools(tmp_path / "a.yaml", make_mock_client()[0])["op"].definition
    assert definition["description"] == "Café"
    assert definition["input_schema"]["properties"]["on"]["enum"] == [
        "no",
        "2027-01-02",
        "12:30",
        "007",
        "1.10",
        "true",
    ]
    (tmp_path / "a.json").write_text(json.dumps(make_spec(), indent=1), encoding=encoding, newline=newline)
    assert "op" in openapi_tools(str(tmp_path / "a.json"), make_mock_client()[0])


@pytest.mark.parametrize(
    ("extra", "missing"), [("openapi", "yaml"), ("openapi", "jsonschema_rs"), ("mcp", "mcp")]
)
def test_missing_extra_reports_the_install_command(extra, missing):
    process = run_python("-c", f"import sys; sys.modules['{missing}'] = None; import toolkit.{extra}")
    assert process.stderr.endswith(f"pip install 'claude-toolkit[{extra}]'\n")


def test_import_works_without_fastapi_and_starlette():
    code = "import sys; sys.modules['fastapi'] = sys.modules['starlette'] = None; import toolkit.openapi"
    assert run_python("-c", code).stderr == ""


def test_description_on_another_host_receives_no_cookie_parameter_or_auth():
    options = {"auth": ("ada", "hunter2"), "cookies": {"session": "s"}, "params": {"api_key": "k"}}
    client, requests = make_mock_client(lambda request: httpx2.Response(200, json=make_spec()), **options)
    openapi_tools("http://127.0.0.1:2/openapi?format=json", client)
    assert requests[0].url.query == b"format=json"
    assert not requests[0].headers.keys() & {"authorization", "cookie"}
    assert client.params["api_key"] == "k"
