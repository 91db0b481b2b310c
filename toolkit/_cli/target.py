"""Loads the tools that TARGET names: those of a module, an OpenAPI description or a FastAPI application."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any
lazy from urllib.parse import urljoin

lazy import httpx2
lazy from fastapi import FastAPI
lazy from fastapi.testclient import TestClient

from toolkit._cli.terminal import UsageError
from toolkit._extensions import get_if_imported
from toolkit._lint.check import normalize_tools
from toolkit._tools.registry import Registry, default_registry, find_tool_members, get_members, is_dispatcher
from toolkit._tools.tool import Tool
lazy from toolkit._dispatch.dispatcher import Dispatcher
lazy from toolkit.openapi import openapi_tools
lazy from toolkit.openapi._description import load_description
lazy from toolkit.openapi._urls import get_path_prefixes

_OFFLINE_COMMANDS = ("check", "schema")


def load_target(arguments: Namespace) -> Dispatcher | Registry:
    if re.search(r"(?i)^https?://|\.(json|ya?ml)$", arguments.target):
        return _load_description(arguments)
    value = _load_object(arguments.target)
    if isinstance(value, get_if_imported("fastapi", "FastAPI", ())):
        return _load_application(value, arguments)
    is_source = isinstance(value, Registry | Tool | list | tuple) or callable(value) or is_dispatcher(value)
    if not (is_source or find_tool_members(value)):
        raise UsageError(f"{arguments.target} is a {type(value).__name__}, not a registry or a dispatcher.")
    return normalize_tools(value)


# Python modules


def _load_object(target: str) -> Any:
    module_path, colon, name = target.rpartition(":")
    if not (colon and name.isidentifier()):
        module_path, name = target, ""
    sys.path.insert(0, os.getcwd())
    try:
        is_file = module_path.endswith(".py") or os.sep in module_path
        module = _import_file(Path(module_path)) if is_file else _import_name(module_path)
        get_members(module)  # its lazy imports may exit too
    except SystemExit:
        fix = 'Move that code under `if __name__ == "__main__":`.'
        raise UsageError(f"{module_path} exits when imported. {fix}") from None
    if name:
        if not hasattr(module, name):
            raise UsageError(f"{module_path} has no attribute {name!r}.")
        return getattr(module, name)
    return _discover_tools(module, module_path)


def _import_name(name: str) -> ModuleType:
    if not all(map(str.isidentifier, name.split("."))):
        raise UsageError(f"{name!r} is not a module name or a .py file.")
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"No module named {name} in the working directory or on sys.path.") from None
        raise


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"No such file: {path}")
    path = path.absolute()
    name = path.stem
    directory = path.parent
    while (directory / "__init__.py").exists():
        name = f"{directory.name}.{name}"
        directory = directory.parent
    sys.path.insert(0, str(directory))
    if directory != path.parent:
        return import_module(name.removesuffix(".__init__"))
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"_{name}_target"
    loader: Any = SourceFileLoader(name, str(path))  # typeshed requires the removed `load_module`
    spec = spec_from_loader(name, loader)
    assert spec
    sys.modules[name] = module = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _discover_tools(module: ModuleType, module_path: str) -> object:
    """A dispatcher takes precedence over a registry, so that its policy applies."""
    members = get_members(module)
    for predicate in is_dispatcher, _is_custom_registry:
        # An object that is bound to several names counts once.
        names = {id(value): name for name, value in members.items() if predicate(value)}.values()
        if len(names) > 1:
            targets = ", ".join(f"{module_path}:{name}" for name in names)
            raise UsageError(f"The target is ambiguous. Use one of: {targets}")
        for name in names:
            return members[name]
    if find_tool_members(module):
        return module
    if not default_registry:
        raise UsageError(f"{module_path} has no @tool functions, registry or dispatcher.")
    return default_registry


def _is_custom_registry(value: object) -> bool:
    return issubclass(type(value), Registry) and value is not default_registry


# HTTP APIs


def _load_description(arguments: Namespace) -> Registry:
    target = arguments.target
    if "://" in target:
        origin = urljoin(target, "/")
    elif not os.path.isfile(target):
        raise UsageError(f"No such file: {target}")
    elif arguments.base_url or arguments.command in _OFFLINE_COMMANDS:
        origin = "http://unused.invalid/"
    else:
        raise UsageError("Specify the API's URL with --base-url.")
    client = httpx2.Client(base_url=arguments.base_url or origin, headers=_read_headers(arguments))
    description = load_description(target, client)
    if not arguments.base_url:
        client.base_url = origin + get_path_prefixes(description.document)[0].lstrip("/")
    return _import_operations(partial(openapi_tools, description, client), arguments)


def _load_application(app: FastAPI, arguments: Namespace) -> Registry:
    """The command is the application's server, so it runs the lifespan before any call."""
    if arguments.base_url:
        raise UsageError("--base-url does not apply to a FastAPI application, which is called in process.")
    headers = _read_headers(arguments)
    registry = _import_operations(partial(openapi_tools, app, headers=lambda context: headers), arguments)
    if arguments.command not in _OFFLINE_COMMANDS:
        arguments.exit_stack.enter_context(TestClient(app))
    return registry


def _import_operations(create_tools: Callable[..., Registry], arguments: Namespace) -> Registry:
    """Writes require approval, except under `check`, which would report a guard that the user never set."""
    if arguments.command == "check":
        return create_tools(include=arguments.include or (lambda operation: True))
    if arguments.command == "call" and not arguments.include:
        tools = create_tools(include=[arguments.name])
        (arguments.name,) = (tool.name for tool in tools)  # NAME may be an id such as `orders.list`
    else:
        tools = create_tools(include=arguments.include)  # by default, the read-only operations
    return tools.select(read_only=True).add(tools.select(read_only=False), approval=True)


def _read_headers(arguments: Namespace) -> dict[str, str]:
    """Parse each `NAME=VARIABLE`. The value comes from the environment, because other users can read argv."""
    headers = {}
    for option in arguments.header:
        name, _, variable = option.partition("=")
        if not variable.isidentifier():
            raise UsageError("--header must be NAME=VARIABLE, such as Authorization=API_TOKEN.")
        if variable not in os.environ:
            raise UsageError(f"The environment variable for the header {name} is not set.")
        headers[name] = value = os.environ[variable].strip()  # a value read from a file ends in a newline
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"The value for the header {name} has a non-ASCII or control character.")
    return headers
