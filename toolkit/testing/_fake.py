"""A scripted fake of the Messages API."""

import json
import re
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
from anthropic import Anthropic, AsyncAnthropic

from toolkit._types import JSONObject
from toolkit.testing._request import Block, Request, find_blocks, get_blocks
from toolkit.testing._responses import build_json_response, build_message, build_stream_response
from toolkit.testing._rules import CHECKS
from toolkit.testing._script import Error, Step, Turn, error, turn

_CLIENT_OPTIONS: JSONObject = {"api_key": "not-a-key", "base_url": "http://127.0.0.1:1", "max_retries": 0}
_MODELS_WITH_PREFILL = r"claude-(3|[a-z]+-4-[0-5]\b)"


class FakeClaude:
    """Answers each request with the next step of its script, or with 400 where the API would.

        fake = FakeClaude(call("check_stock", reference="REF-042"), "There are 12.")
        Conversation(fake.client, [check_stock], model="claude-opus-5-6").send("Any kettles?")
        assert fake.results[0]["content"] == "12"

    Args:
        steps: Each is a string, a block such as `call(...)`, a list of those, a `turn(...)`, an `error(...)`,
            or a function from the request to a step.
        context_window: The maximum number of tokens in a request. A token is four characters.
        takes_strict: If False, strict tools are rejected, as on some platforms.

    Attributes:
        script: The remaining steps.
        requests: The body of every request, including rejected ones.
        refusals: The error message of each rejected request. A scripted `error` is not included.
        dead_urls: The URLs of images and documents whose download fails.
        expired_containers: The ids of expired containers.
        expired_files: The ids of expired files.
    """

    def __init__(self, *steps: Step, context_window: int = 1_000_000, takes_strict: bool = True) -> None:
        self.context_window = context_window
        self.takes_strict = takes_strict
        self.script = deque(steps)
        self.requests: list[JSONObject] = []
        self.refusals: list[str] = []
        self.dead_urls: set[str] = set()
        self.expired_containers: set[str] = set()
        self.expired_files: set[str] = set()
        self._scripted_containers: set[str] = set()  # returned by the script, with no code execution tool
        self._paused_turns: list[list[Block]] = []
        self._lock = threading.Lock()

    @cached_property
    def client(self) -> Anthropic:
        """The SDK's own client, on a mock transport."""
        http_client = httpx2.Client(transport=httpx2.MockTransport(self.handle))
        return Anthropic(http_client=http_client, **_CLIENT_OPTIONS)

    @cached_property
    def async_client(self) -> AsyncAnthropic:
        """The SDK's own async client, on a mock transport."""
        http_client = httpx2.AsyncClient(transport=httpx2.MockTransport(self.handle))
        return AsyncAnthropic(http_client=http_client, **_CLIENT_OPTIONS)

    @property
    def results(self) -> list[Block]:
        """Every `tool_result` in the latest request."""
        return find_blocks(self.requests[-1]["messages"], "tool_result") if self.requests else []

    def handle(self, request: httpx2.Request) -> httpx2.Response:
        """The handler for a `MockTransport` of your own."""
        return self._respond(request.url.path, request.content)

    def _respond(self, path: str, content: bytes) -> httpx2.Response:
        body = {"model": path} | json.loads(content)  # cloud platforms put the model in the URL
        request = Request(body)
        with self._lock:
            self.requests.append(body)
            if rejection := self._find_rejection(request):
                self.refusals.append(rejection.body["error"]["message"])
            step = rejection or self._pop_step(body)
            if isinstance(step, Error):
                return httpx2.Response(step.status, json=step.body)
            message = build_message(step, request)
            self._record_message(message, request)
        if body.get("stream"):
            return build_stream_response(message, step)
        return build_json_response(message, step)

    def _find_rejection(self, request: Request) -> Error | None:
        for reason in self._check_body(request):
            return error(400, reason)
        if request.token_count > self.context_window:
            return error(
                400, f"prompt is too long: {request.token_count} tokens > {self.context_window} maximum"
            )
        return self._check_container(request) or self._check_sources(request)

    def _check_body(self, request: Request) -> Iterator[str]:
        if "thread" in request.body:
            yield "FakeClaude does not support `thread`. Pass thread=False to the SDK's runner."
        for check in CHECKS:
            yield from check(request)
        if self._has_prefill(request) and not re.search(_MODELS_WITH_PREFILL, request.model):
            yield "This model does not support assistant message prefill."
        if not self.takes_strict and any(tool.get("strict") for tool in request.tools):
            yield "Organization Policy constraint violated: disallowed feature structured_outputs"

    def _has_prefill(self, request: Request) -> bool:
        """A final assistant message is no prefill if it continues a paused turn, or has a server's block."""
        message = request.messages[-1]
        blocks = get_blocks(message)
        is_paused = any(all(block in content for block in blocks) for content in self._paused_turns)
        is_from_server = any(block["type"] in ("server_tool_use", "compaction") for block in blocks)
        return message["role"] == "assistant" and not (is_paused or is_from_server)

    def _check_container(self, request: Request) -> Error | None:
        container = request.body.get("container")
        container_id = container.get("id") if isinstance(container, dict) else container
        if container_id in self.expired_containers:
            return error(404, "Container not found")
        if container and container_id not in self._scripted_containers and not _has_code_execution(request):
            return error(400, "Container identifier can only be provided when using the code execution tool")
        return None

    def _check_sources(self, request: Request) -> Error | None:
        paths = []
        for path, block in request.blocks.items():
            source = block["source"] if block["type"] in ("image", "document") else block
            if source.get("file_id") in self.expired_files:
                return error(404, f"File {source['file_id']} has expired.", error_code="file_expired")
            if source.get("url") in self.dead_urls:
                paths.append(path)
        if paths:
            return error(400, "Unable to download the file.", error_code="media_download_failed", paths=paths)
        return None

    def _pop_step(self, body: JSONObject) -> Turn | Error:
        if not self.script:
            return error(500, f"FakeClaude has no scripted reply left for request {len(self.requests)}.")
        step = self.script.popleft()
        while callable(step):
            step = step(body)
        if isinstance(step, Turn | Error):
            return step
        return turn(step) if isinstance(step, str | dict) else turn(*step)

    def _record_message(self, message: JSONObject, request: Request) -> None:
        """Record the state that later requests are validated against."""
        if message.get("container") and not _has_code_execution(request):
            self._scripted_containers.add(message["container"]["id"])
        if message["stop_reason"] in ("pause_turn", "compaction"):
            self._paused_turns.append(message["content"])

    @contextmanager
    def serve(self) -> Iterator[str]:
        """Listen on loopback, for a client in another process. Yields the base URL."""
        respond = self._respond

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                response = respond(self.path, self.rfile.read(int(self.headers["content-length"])))
                self.send_response_only(response.status_code)  # `send_response` would write an access log
                for header in response.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.content)

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()


def _has_code_execution(request: Request) -> bool:
    """Versions of the web tools after 2025 also execute code."""
    tool_types = [[tool.get("type"), tool.get("allowed_callers")] for tool in request.tools]
    return bool(re.search(r"code_execution|web_(search|fetch)_20(?!25)", str(tool_types)))
