"""Redacting the credentials of a request where its response echoes them.

request     GET /orders?api_key=k3j9x0q2m7v1z8w4&index=customertransactions
result      {"next": "/orders?api_key=[hidden]&index=customertransactions&page=2"}
"""

import json
import re
from base64 import b64decode
from collections.abc import Callable, Container, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import partial, partialmethod
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from pydantic_core import SchemaSerializer, core_schema, to_jsonable_python

from toolkit._credentials import (
    MIN_TOKEN_CHARS,
    PLACEHOLDER,
    classify_name,
    is_authentication_name,
    is_identity_name,
)
from toolkit._results.data import update_json_text

NON_SECRET_HEADERS = {
    "accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent",
}  # fmt: skip
_COOKIE = r"(?<![^;\s])([^=;\s]++)=([^;]*)"
_LINK_PARAMETER = r"(?<=[?&#])([^=?&#>\s]++)=([^&>\s]*)"
_RANDOM_SEQUENCE = r"\d(?![A-Z][a-z]{2})[A-Za-z]|[a-z][A-Z](?![a-z]{2})"  # `4x` or `fP`
# `Bearer abc` has one token, and `Digest nonce="abc" key=def` two.
_TOKEN_DELIMITER = r'^[A-Za-z]+(?= )|(?:^|\s)[\w-]+=(?=[^=])|[\s"]'
_UUID_HOST_OR_NUMBER = r"[\dA-Fa-f-]{36}|[a-z\d.@-]+\.[a-z]+|\d+"


class _Credential(NamedTuple):
    name: str
    is_certain: bool  # its name, its type or a security scheme says that it is one
    escaped_forms: set[str]


@dataclass
class RequestCredentials:
    """The credentials that the application or its client sent in one call. Names are in lower case.

    Unlike `Redactor`, it knows the values themselves, and no `reveal=` sends them.

    Args:
        scheme_names: The names in the API's security schemes.
        client_parameters: The parameters that the client adds to each query.
        model_parameters: The parameters that Claude can set, which are never credentials.
    """

    scheme_names: Container[str] = ()
    client_parameters: Container[str] = ()
    model_parameters: Container[str] = ()
    _by_value: dict[str, _Credential] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return bool(self._by_value)

    def add_request(self, headers: Iterable[tuple[str, str]], query: Iterable[tuple[str, str]] = ()) -> None:
        pairs = list(query)
        for name, value in headers:
            if name.lower() == "cookie":
                pairs += re.findall(_COOKIE, value)
            elif name.lower() not in NON_SECRET_HEADERS:
                pairs.append((name, value))
        for name, value in pairs:
            if name.lower() not in self.model_parameters and self._is_credential(name, value):
                for token in re.split(_TOKEN_DELIMITER, value):
                    self._add(name, token)
                self._add(name, _decode_basic_secret(value))

    def add_injected(self, name: str, value: object, is_secret: bool = False) -> None:
        """Register the credentials in JSON data. That of a secret type is one under any `name`."""
        if isinstance(value, Mapping):
            for key, item in value.items():
                self.add_injected(str(key), item, is_secret)
        elif isinstance(value, list) and is_secret:
            for item in value:
                self.add_secret(name, item)
        elif type(value) in (str, int) and (is_secret or self._is_credential(name, str(value))):
            self._add(name, str(value), is_secret)

    add_secret = partialmethod(add_injected, is_secret=True)

    def _add(self, name: str, value: str, is_secret: bool = False) -> None:
        is_certain = is_secret or self._is_certain_name(name)
        if value and (is_certain or value not in self._by_value):
            self._by_value[value] = _Credential(name, is_certain, _get_escaped_forms(value))

    def _is_credential(self, name: str, value: str) -> bool:
        if is_identity_name(name) and name.lower() not in self.scheme_names:
            return False
        return self._has_credential_name(name, value) or _is_random(value)

    def _is_certain_name(self, name: str) -> bool:
        return name.lower() in self.scheme_names or bool(classify_name(name))

    def _has_credential_name(self, name: str, value: str) -> bool:
        if self._is_certain_name(name) or is_authentication_name(name):
            return True
        return name.endswith(("_key", "-key", "Key")) and not _is_words(value)  # not `sort_key=created_at`

    def is_secret(self, name: str, value: str) -> bool:
        """Return whether a response header, or a parameter of a link, has a credential."""
        if name.lower() in self.model_parameters:
            return False
        is_from_client = name.lower() in self.client_parameters
        return self._has_credential_name(name, value) or (is_from_client and not _is_words(value))

    def redact(self, data: object, key: str = "") -> Any:
        """Return a copy of the parsed JSON `data`, which is under `key`, without the credentials."""
        if not self._by_value:
            return data
        if isinstance(data, dict):
            return {self._replace_all(name): self.redact(item, name) for name, item in data.items()}
        if isinstance(data, list):
            return [self.redact(item, key) for item in data]
        text = str(data)
        match = self._by_value.get(text)
        if match and (key.lower() == match.name.lower() or (match.is_certain and len(text) >= 4)):
            return PLACEHOLDER
        if isinstance(data, str):
            return update_json_text(data, partial(self.redact, key=key)) or self._replace_all(data)
        return data if self._replace_all(text) == text else PLACEHOLDER

    def _replace_all(self, text: str) -> str:
        """A value that is short enough to occur by chance is replaced only after its name."""
        for value in sorted(self._by_value, key=len, reverse=True):
            name, is_certain, escaped_forms = self._by_value[value]
            for form in escaped_forms:
                if form not in text:
                    continue
                if len(value) >= (8 if is_certain else MIN_TOKEN_CHARS):
                    text = text.replace(form, PLACEHOLDER)
                else:
                    pattern = rf'(\b{re.escape(name)}(=|": ?"(\w+ )?)){re.escape(form)}(?!\w)'
                    text = re.sub(pattern, rf"\1{PLACEHOLDER}", text, flags=re.IGNORECASE)
        return text

    def redact_link(self, link: str) -> str:
        def redact_parameter(match: re.Match[str]) -> str:
            return f"{match[1]}={PLACEHOLDER}" if self.is_secret(unquote(match[1]), match[2]) else match[0]

        return re.sub(_LINK_PARAMETER, redact_parameter, re.sub(r"//[^/@\s]*+@", "//", self.redact(link)))


def _decode_basic_secret(header: str) -> str:
    """Return the secret in a `Basic` header: the password, or an API key that is sent as the user name."""
    if not header.startswith("Basic "):
        return ""
    try:
        user, _, password = b64decode(header.removeprefix("Basic ")).decode().partition(":")
    except ValueError:
        return ""
    if user == password:  # a user name is ordinary data in a response
        return ""
    if not password or (_is_random(user) and not _is_random(password)):
        return user
    return password


def _get_escaped_forms(value: str) -> set[str]:
    """Return `value` as URLs and the JSON encoders of Python, PHP and .NET write it."""
    in_json = (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
    return {value, quote(value, safe=""), value.replace("/", "\\/"), value.replace("+", "\\u002B"), *in_json}


def _is_random(value: str) -> bool:
    if re.fullmatch(_UUID_HOST_OR_NUMBER, value) or not re.search(r"[^\W_]{12}", value):
        return False
    return len(re.findall(_RANDOM_SEQUENCE, value)) > 1 or bool(re.search(r"[\dA-Fa-f]{16}", value))


def _is_words(value: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_.-]{3,}", value)) and not _is_random(value)


_MASK = "**********"
_ANY_SERIALIZER = SchemaSerializer(core_schema.any_schema())


def serialize_with_secrets(name: str, value: Any, on_secret: Callable[[str, object], None]) -> object:
    """Return `value` as JSON data, with the value of each `SecretStr`, `SecretBytes` or `Secret` in it.

    `on_secret` receives each secret's serialized value, after its key, or `name` if it has no key.
    """

    def unmask(key: str, serialized: object, original: object) -> object:
        match serialized, original:
            case _ if _is_secret(original) and serialized in (_MASK, str(original)):
                return serialize_with_secrets(key, original, on_secret)
            case list(), Set() as members if any(map(_is_secret, members)):
                return serialize_with_secrets(key, original, on_secret)
            case list() as items, (list() | tuple()) as originals if len(items) == len(originals):
                return list(map(partial(unmask, key), items, originals, strict=True))
            case dict() as entries, Mapping() as mapping:
                by_key = dict(zip(to_jsonable_python(dict.fromkeys(mapping)), mapping.values(), strict=False))
                return {key: unmask(key, item, by_key.get(key)) for key, item in entries.items()}
        return serialized

    if type(value) in (str, int):
        return value
    if _is_secret(value):
        revealed = serialize_with_secrets(name, value.get_secret_value(), on_secret)
        on_secret(name, revealed)
        return revealed
    if isinstance(value, list | tuple | Set):
        return [serialize_with_secrets(name, item, on_secret) for item in value]
    # JSON mode applies the serializers of a model. Python mode has the same structure, and keeps the secrets.
    return unmask(name, to_jsonable_python(value), _ANY_SERIALIZER.to_python(value, by_alias=True))


def _is_secret(value: object) -> bool:
    return hasattr(type(value), "get_secret_value")
