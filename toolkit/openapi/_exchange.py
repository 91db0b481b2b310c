"""Sending a request, and converting its response to a result.

200 with JSON                       data, which is redacted and truncated like any result
404                                 an error, with the body
500                                 an error. The body may be a traceback, so it is only logged
a write with no complete response   an unknown outcome
"""

import json
import logging
import math
import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from httpx2 import Request, Response

from toolkit._exceptions import OutcomeUnknown, ToolError
from toolkit._request_credentials import NON_SECRET_HEADERS, RequestCredentials
from toolkit._results.content import Document, Image
from toolkit._results.data import JsonString, PartialText
from toolkit._results.intermediates import Envelope, parse_exact_number
from toolkit._results.redaction import Redactor
from toolkit.openapi._operations import JSON_TYPE, SAFE_METHODS, strip_type_parameters
from toolkit.openapi._service import Client, Service

log = logging.getLogger("toolkit")
PATH_EXTENSION = "toolkit_path"  # the operation's path key, on a call's request and its redirects
EVENT_STREAM_SECONDS = 60.0  # keepalive comments would prevent a read timeout indefinitely
_REDACTOR = Redactor(None)
_JSON_DECODER = json.JSONDecoder(parse_float=parse_exact_number)
_MAX_BYTES = 20_000_000
_MAX_ERROR_CHARS = 20_000
_TEXT_TYPE = re.compile(r"text/.*|.*[/+.-](csv|diff|javascript|(nd)?jsonl?|patch|raw|urlencoded|xml|yaml)")
_CONTENT_BLOCK_TYPE = re.compile("application/pdf|image/(gif|jpeg|png|webp)")
_BINARY_TYPE = re.compile("(audio|font|image|video)/.*|.*(openxmlformats|opendocument|protobuf|zip).*")
_EXPOSED_HEADER = re.compile(
    r"link|location|retry-after|content-range|.*-count|x-total.*|x-(next-|per-)?page|x-has-?more"
)
_EXPOSED_HEAD_HEADER = re.compile("content-(length|type|disposition)|etag|last-modified")
_UNSENT_ERRORS = {"ConnectError", "ConnectTimeout", "LocalProtocolError", "PoolTimeout", "ProxyError"}


@dataclass
class Exchange:
    """One request and its response. Call `send`, and then `create_result`."""

    _service: Service
    _request: Request
    _credentials: RequestCredentials
    _pinned_headers: dict[str, str]  # from `headers=`. They replace those that `auth` sets

    async def send(self, client: Client, max_chars: float) -> None:
        """`client` is this call's copy. Its hook lists are shared with the original, so they are replaced."""
        self._origin = self._request.url
        self._origin_headers = set(self._request.headers.items())
        self._is_write = self._request.method not in SAFE_METHODS
        hooks = [*client.event_hooks["request"], self._service.adapt_callback(self._isolate_credentials)]
        client.event_hooks = client.event_hooks | {"request": hooks}
        try:
            self._response: Response = await self._service.runtime.resolve(
                client.send(self._request, stream=True)
            )
            await self._read_body(max_chars)
        except Exception as error:
            if self._is_write and self._may_have_arrived(error):
                raise OutcomeUnknown(
                    f"Outcome unknown: no complete response ({type(error).__name__}). "
                    "It may have taken effect."
                ) from error
            raise

    async def _isolate_credentials(self, request: Request) -> None:
        """Keep the call's headers on the origin, remove them for other origins, and record the credentials.

        The client calls it after its `auth`, and after each redirect.
        """
        headers = request.headers
        if request.url.netloc == self._origin.netloc and request.url.scheme in (self._origin.scheme, "https"):
            headers.update(self._pinned_headers)
            self._origin_headers.update(headers.items())
        else:
            # A request that `auth` creates, such as a token request, keeps its own credentials.
            is_redirect = PATH_EXTENSION in request.extensions
            for name in headers.keys() - NON_SECRET_HEADERS:
                if is_redirect or name == "cookie" or (name, headers[name]) in self._origin_headers:
                    del headers[name]
        self._credentials.add_request(headers.items(), request.url.params.multi_items())

    def _may_have_arrived(self, error: Any) -> bool:
        class_names = {cls.__name__ for cls in type(error).__mro__}  # httpx and httpx2 have separate classes
        if "RequestError" not in class_names:
            return False
        # If the unsent request is a redirect, the server received the original.
        return class_names.isdisjoint(_UNSENT_ERRORS) or error.request is not self._request

    async def _read_body(self, max_chars: float) -> None:
        response = self._response
        media_type = self._media_type = strip_type_parameters(response.headers.get("content-type", ""))
        max_bytes = max_chars * 4  # more text would be truncated
        if response.status_code >= 300:
            max_bytes = _MAX_ERROR_CHARS * 4  # a credential at the limit must be whole to be redacted
        elif _CONTENT_BLOCK_TYPE.fullmatch(media_type) or JSON_TYPE.fullmatch(media_type):
            max_bytes = _MAX_BYTES
        deadline = monotonic() + EVENT_STREAM_SECONDS if media_type == "text/event-stream" else math.inf
        is_async = self._service.runtime.on_loop
        self._data = bytearray()
        self._is_complete = False
        try:
            chunks: Any = response.aiter_bytes() if is_async else response.iter_bytes()
            while len(self._data) <= max_bytes and not self._is_complete and monotonic() < deadline:
                chunk = await anext(chunks, None) if is_async else next(chunks, None)
                self._is_complete = chunk is None
                self._data += chunk or b""
        finally:
            close = response.aclose if is_async else response.close
            await self._service.runtime.resolve(close())

    def create_result(self, declared_headers: Container[str]) -> Envelope:
        self._check_redirect_method()
        status = self._response.status_code
        headers = {
            name: self._credentials.redact_link(value)
            for name, value in self._response.headers.items()
            if _EXPOSED_HEADER.fullmatch(name)
            or name in declared_headers
            or (self._request.method == "HEAD" and _EXPOSED_HEAD_HEADER.fullmatch(name))
            if not self._credentials.is_secret(name, value)
        }
        if status >= 300:
            raise self._create_error(status, f" Headers: {json.dumps(headers)}" if headers else "")
        metadata = {}
        if headers or (status == 202 and self._data):
            metadata = {"status": status, "headers": headers}
        with suppress(ValueError):
            return Envelope(self._parse_body(), metadata)
        notice = f"HTTP {status}, with no body."
        if self._data:
            media_type = self._credentials.redact(self._media_type)
            notice = f"HTTP {status}. The body ({media_type}) is too large or of a kind that can't be shown."
        return Envelope(notice, metadata, is_notice=True)

    def _check_redirect_method(self) -> None:
        """A client follows a 301, 302 or 303 with a GET, whose success doesn't imply that of the original."""
        method = self._request.method
        if self._response.request.method == method:
            return
        redirect = [hop for hop in self._response.history if hop.request.method == method][-1]
        status = redirect.status_code
        if status == 303 and self._response.is_success:
            return  # "See Other": the request succeeded, and this is its result
        location = self._credentials.redact_link(redirect.headers["location"])
        message = f"The service redirected the {method} to {location} (HTTP {status}), which made it a GET."
        log.error("%s Check the client's base_url.", _REDACTOR.redact_message(message))
        if status == 301 or not self._is_write:
            raise ToolError(f"{message} It was not carried out.")
        # A 302 may point to the result of a write, or to a login page.
        raise OutcomeUnknown(f"{message} It may have taken effect.")

    def _create_error(self, status: int, suffix: str) -> ToolError:
        redacted = PartialText(self._credentials.redact(self._decode_body()), None)
        is_truncated = not self._is_complete or len(redacted.text) > _MAX_ERROR_CHARS
        if is_truncated:  # `format_error` redacts a complete body, but can't parse a truncated one
            _REDACTOR.redact(redacted)
        text = redacted.text[:_MAX_ERROR_CHARS]
        if self._response.is_client_error:
            return ToolError(f"HTTP {status}: {text}{' [truncated]' if is_truncated else ''}{suffix}")
        path = self._credentials.redact(self._response.url.path)
        log.error(
            "%s %s returned HTTP %s: %r",
            self._request.method,
            path,
            status,
            _REDACTOR.redact_message(text)[:2000],
        )
        if not self._is_write:
            return ToolError(f"The service answered HTTP {status}.{suffix}")
        error_class = OutcomeUnknown if status in (502, 504) else ToolError  # these come from a gateway
        return error_class(f"The service answered HTTP {status}. It may have taken effect.{suffix}")

    def _decode_body(self) -> str:
        return self._data.decode(self._response.encoding or "utf-8", "replace").removeprefix("\ufeff")

    def _parse_body(self) -> object:
        """Raise `ValueError` if the body is empty, too large or binary."""
        media_type = self._media_type
        if _CONTENT_BLOCK_TYPE.fullmatch(media_type):
            block_class = Document if media_type == "application/pdf" else Image
            return block_class(bytes(self._data))
        text = self._decode_body()
        if JSON_TYPE.fullmatch(media_type):
            if not self._is_complete:
                raise ValueError(media_type)  # as text, it would bypass `result=` and redaction
            with suppress(ValueError, RecursionError):
                value = self._credentials.redact(_JSON_DECODER.decode(text))
                return JsonString(value) if type(value) is str else value
        whole_characters = text if self._is_complete else text[:-1]  # truncation may split the last character
        is_binary = _BINARY_TYPE.fullmatch(media_type) or re.search("[\0-\b\ufffd]", whole_characters)
        if not text or (is_binary and not _TEXT_TYPE.fullmatch(media_type)):
            raise ValueError(media_type)
        text = self._credentials.redact(text)
        return text if self._is_complete else PartialText(text, None)
