"""Runs a subcommand, and maps its errors to an exit status."""

import importlib
import io
import json
import logging
import os
import sys
from argparse import Namespace
from contextlib import ExitStack, redirect_stdout
from traceback import TracebackException

from toolkit._cli.report import run_check
from toolkit._cli.target import load_target
from toolkit._cli.terminal import RED, STDOUT, EscapingFormatter, UsageError, print_json, print_text
from toolkit._exceptions import ContextError, DefinitionError, MissingExtraError, ToolError
from toolkit._lint.check import get_registry
from toolkit._types import JSONObject
lazy from toolkit._cli.chat import prompt_for_approval, run_repl
lazy from toolkit._dispatch.call import Call
lazy from toolkit._dispatch.dispatcher import as_dispatcher, call_once, copy_with_hooks
lazy from toolkit._results.blocks import as_text
lazy from toolkit._runtime.runtimes import SYNC, run_sync
lazy from toolkit.mcp import mcp_server


def run_command(arguments: Namespace) -> int:
    if isinstance(STDOUT, io.TextIOWrapper):
        STDOUT.reconfigure(encoding="utf-8")
    if logging.lastResort:
        logging.lastResort.setFormatter(EscapingFormatter())
    try:
        # The output of the user's code must not mix with JSON or MCP messages.
        with redirect_stdout(sys.stderr), ExitStack() as arguments.exit_stack:
            return _run_subcommand(arguments)
    except (UsageError, ContextError, DefinitionError, MissingExtraError) as error:
        print_text(f"toolkit: {error}", file=sys.stderr)
        return 1 if isinstance(error, DefinitionError) else 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader closed the pipe, as `| head` does. Prevent a second error from the flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT.fileno())
        return 1
    except Exception as error:
        print_text(_format_user_traceback(error), end="", file=sys.stderr)
        return 2


def _format_user_traceback(error: Exception) -> str:
    """Omit the frames of the command and of the import machinery."""
    exception = TracebackException.from_exception(error)
    import_paths = (os.path.dirname(__file__), "<frozen importlib", *importlib.__path__)
    exception.stack[:] = [frame for frame in exception.stack if not frame.filename.startswith(import_paths)]
    return "".join(exception.format())


def _run_subcommand(arguments: Namespace) -> int:
    match arguments.command:
        case "check":
            return run_check(arguments)
        case "call":
            return _run_call(arguments)
        case "schema":
            print_json(get_registry(load_target(arguments)).definitions(arguments.model))
        case "chat":
            run_repl(as_dispatcher(load_target(arguments)), arguments.model, _parse_context(arguments))
        case "serve":
            tools = load_target(arguments)  # before the lazy import, so that an invalid target fails quickly
            server = mcp_server(tools)
            if arguments.http:
                print(f"Serving on http://127.0.0.1:{arguments.http}/mcp")
            with redirect_stdout(sys.stderr if arguments.http else STDOUT):
                server.serve(arguments.http)
    return 0


def _run_call(arguments: Namespace) -> int:
    tool_input = _parse_json(arguments.input, "The input")
    context = _parse_context(arguments)

    def approve(call: Call) -> bool:
        if not (arguments.yes or sys.stdin.isatty()):
            raise ToolError("the call needs approval. Pass --yes to approve it.")
        return arguments.yes or prompt_for_approval(call)

    dispatcher = copy_with_hooks(as_dispatcher(load_target(arguments)), approve=approve)
    result = run_sync(call_once(dispatcher, arguments.name, tool_input, SYNC, context)).result
    content = result["content"]
    if result.get("is_error"):
        print_text(as_text(content), RED)
        return 1
    if isinstance(content, str):
        print_text(content)
    else:
        print_json(content)
    return 0


def _parse_context(arguments: Namespace) -> JSONObject:
    context = _parse_json(arguments.context or "{}", "--context")
    if not isinstance(context, dict):
        raise UsageError('--context must be a JSON object, such as {"user": "u1"}.')
    return context


def _parse_json(text: str, label: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{label} is not valid JSON: {error}") from None
