import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from support.calls import MODEL, call_tool, dispatch_async, dispatch_sync, make_tool_use
from support.processes import find_free_port, require_program, wait_for_port

from toolkit import Conversation, Dispatcher
from toolkit._tools.registry import get_compiled_tools
from toolkit.mcp import connect
from toolkit.openapi import openapi_tools
from toolkit.testing import FakeClaude, call

pytestmark = pytest.mark.heavy
GITEA = """
RUN_MODE = prod
WORK_PATH = {directory}
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {directory}/gitea.db
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
[cron.update_checker]
ENABLED = false
[repository]
DISABLE_MIGRATIONS = true
[mirror]
ENABLED = false
[log]
LEVEL = Error
"""


@pytest.fixture
def gitea(tmp_path):
    """Provides the server's URL, and a token for each of two users."""
    require_program("gitea")
    (settings := tmp_path / "app.ini").write_text(
        GITEA.format(directory=tmp_path, port=(port := find_free_port()))
    )
    command = ["gitea", "--config", settings, "--work-path", tmp_path]
    options = {"env": os.environ | {"HOME": str(tmp_path)}, "cwd": tmp_path}

    def run_gitea(arguments):
        return subprocess.run(
            [*command, *arguments.split()], check=True, capture_output=True, text=True, **options
        )

    run_gitea("migrate")
    tokens = {}
    for user in ("one", "two"):
        run_gitea(
            f"admin user create --username {user} --email {user}@example.com --random-password --must-change-password=false"
        )
        tokens[user] = run_gitea(
            f"admin user generate-access-token -u {user} --scopes all --raw"
        ).stdout.split()[-1]
    with subprocess.Popen([*command, "web"], stdout=subprocess.DEVNULL, **options) as server:
        try:
            wait_for_port(port)
            yield f"http://127.0.0.1:{port}", tokens
        finally:
            server.kill()


def test_gitea_users_are_isolated(gitea):
    url, tokens = gitea
    client = httpx2.Client(base_url=f"{url}/api/v1", trust_env=False, timeout=60)
    tools = openapi_tools(
        f"{url}/swagger.v1.json",
        client,
        include=lambda operation: True,
        headers=lambda context: {"Authorization": f"token {tokens[context['signed_in']]}"},
    )
    assert len(tools) > 400 and not tools.skipped
    dispatcher, repo = Dispatcher(tools), {"owner": "one", "repo": "secret"}

    def call_as_user(user, tool, **input):
        result = dispatch_sync(dispatcher, make_tool_use(tool, input), context={"signed_in": user})[0]
        return result["content"] if result.get("is_error") else json.loads(result["content"])

    assert call_as_user("one", "createCurrentUserRepo", body={"name": "secret", "private": True})["private"]
    for n in range(3):
        call_as_user("one", "issueCreateIssue", **repo, body={"title": f"Issue {n}"})
    file = {"name": "note.txt", "text": "é"}
    assert call_as_user("one", "issueCreateIssueAttachment", **repo, index=1, attachment=file)["size"] == 2
    page = call_as_user("one", "issueListIssues", **repo, limit=2)
    assert (
        len(page["body"]) == 2
        and page["headers"]["x-total-count"] == "3"
        and "page=2" in page["headers"]["link"]
    )
    assert len(call_as_user("one", "issueListIssues", **repo, limit=2, page=2)["body"]) == 1
    with ThreadPoolExecutor(8) as pool:
        users = ["one", "two"] * 20
        assert [
            me["login"] for me in pool.map(lambda user: call_as_user(user, "userGetCurrent"), users)
        ] == users
        results = pool.map(lambda user: call_as_user(user, "repoGet", **repo), users)
        assert [str(item).startswith("HTTP 404") for item in results] == [False, True] * 20


def test_gitea_output_credentials_are_detected(gitea):
    url, tokens = gitea
    headers = {"Authorization": f"token {tokens['one']}"}
    client = httpx2.Client(base_url=f"{url}/api/v1", headers=headers, trust_env=False, timeout=60)

    def load_tools(**options):
        return openapi_tools(f"{url}/swagger.v1.json", client, include=lambda operation: True, **options)

    tools = load_tools()
    output_credentials = {tool.name: tool.inputs.output_credentials for tool in get_compiled_tools(tools)}
    assert output_credentials["userCreateToken"] == ("sha1",)
    assert output_credentials["userCreateOAuth2Application"] == ("client_secret",)
    assert output_credentials["issueListIssues"] == ()
    app = {"name": "app", "redirect_uris": [url], "confidential_client": True}
    assert '"client_secret":"[hidden]"' in call_tool(tools["userCreateOAuth2Application"], app).content
    revealing = load_tools(reveal=["client_secret"])["userCreateOAuth2Application"]
    assert '"client_secret":"gto_' in call_tool(revealing, app).content


def test_saved_conversation_with_all_gitea_tools_is_small(gitea):
    url, tokens = gitea
    headers = {"Authorization": f"token {tokens['one']}"}
    client = httpx2.Client(base_url=f"{url}/api/v1", headers=headers, trust_env=False, timeout=60)
    tools = Dispatcher(openapi_tools(f"{url}/swagger.v1.json", client, include=lambda operation: True))
    fake = FakeClaude(call("getVersion"), "That one.", "Still that one.")
    chat = Conversation(fake.client, tools, model=MODEL)
    chat.send("Which version is it?")
    assert len(tools.registry) > 400 and len(chat.to_json()) < 20_000
    Conversation.from_json(chat.to_json(), fake.client, tools).send("And now?")
    assert fake.requests[-1]["tools"] == fake.requests[0]["tools"]


def test_gitea_write_to_a_renamed_repository_reports_the_redirect(gitea):
    url, tokens = gitea
    headers = {"Authorization": f"token {tokens['one']}"}
    client = httpx2.Client(base_url=f"{url}/api/v1", headers=headers, trust_env=False, follow_redirects=True)
    tools = openapi_tools(f"{url}/swagger.v1.json", client, include=["issueCreateIssue"])
    client.post("/user/repos", json={"name": "old"}).raise_for_status()
    client.patch("/repos/one/old", json={"name": "new"}).raise_for_status()
    result = call_tool(tools["issueCreateIssue"], {"owner": "one", "repo": "old", "body": {"title": "t"}})
    assert "(HTTP 301), which made it a GET. It was not carried out." in result.content
    assert (result.status, client.get("/repos/one/new/issues").json()) == ("error", [])


def test_flask_restx_responds_with_json_despite_its_xml_default():
    from flask import Flask, make_response
    from flask_restx import Api, Resource, fields

    api = Api(app := Flask("shop"), default_mediatype="application/xml")
    as_xml = {"application/xml": lambda data, code, headers: make_response("<order/>", code)}
    api.representations = as_xml | api.representations

    @api.route("/order")
    class Order(Resource):
        @api.marshal_with(api.model("Order", {"number": fields.Integer}))
        def get(self):
            return {"number": 7}

    client = httpx2.Client(transport=httpx2.WSGITransport(app), base_url="http://localhost")
    assert client.get("/order").text == "<order/>"
    description = client.get("/swagger.json", headers={"Accept": "application/json"}).json()
    assert call_tool(openapi_tools(description, client)["get_order"], {}).value == {"number": 7}


def test_flask_restx_operations_are_callable():
    from flask import Flask
    from flask_restx import Api, Resource, fields
    from werkzeug.datastructures import FileStorage

    api = Api(app := Flask("shop"))
    upload = api.parser().add_argument("file", type=FileStorage, location="files", required=True)

    @api.route("/orders/<int:number>")
    class Order(Resource):
        @api.expect(api.model("Order", {"note": fields.String(required=True)}), validate=True)
        def put(self, number):
            return [number, api.payload]

        @api.expect(upload)
        def post(self, number):
            return [upload.parse_args()["file"].read().decode()]

    client = httpx2.Client(transport=httpx2.WSGITransport(app), base_url="http://localhost")
    tools = openapi_tools("http://localhost/swagger.json", client, include=["put_order", "post_order"])
    assert call_tool(tools["put_order"], {"number": 1, "note": "n"}).value == [1, {"note": "n"}]
    assert call_tool(tools["post_order"], {"number": 1, "file": {"name": "a", "text": "b"}}).value == ["b"]


@pytest.mark.parametrize("run", [dispatch_sync, dispatch_async])
def test_reference_git_server_tools_are_callable(tmp_path, run):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "new.txt").write_text("new")
    with connect([sys.executable, "-m", "mcp_server_git"], inject=["repo_path"]) as tools:
        result = run(Dispatcher(tools), make_tool_use("git_status"), context={"repo_path": str(tmp_path)})[0]
        assert "new.txt" in result["content"] and not tools.skipped
