"""`toolkit chat`."""

import json
import sys
from threading import RLock
from typing import Literal

lazy import anthropic
lazy import httpx2

from toolkit import Call, CallFinished, CallStarted, Conversation, Dispatcher, Event, Reply, TextDelta
from toolkit._cli.terminal import DIM, RED, STDOUT, YELLOW, UsageError, print_status, print_text
from toolkit._dispatch.dispatcher import copy_with_hooks
from toolkit._results.blocks import as_text
from toolkit._text import abbreviate
from toolkit._types import JSONObject

_MAX_STEP_CHARS = 300

type _LineKind = Literal["text", "status", "prompt"] | None  # None if the cursor is on an empty line


def run_repl(dispatcher: Dispatcher, model: str, context: JSONObject) -> None:
    client = anthropic.Anthropic()
    if not (client.api_key or client.auth_token or client.credentials):
        raise UsageError("No API key. Set ANTHROPIC_API_KEY, then run this again.")
    view = _ChatView()
    dispatcher = copy_with_hooks(
        dispatcher, approve=view.prompt_for_approval, on_progress=view.print_progress
    )
    conversation = Conversation(client, dispatcher, model=model)
    print_text(
        f"{model}, with {len(dispatcher.registry)} tools. Ctrl-C stops a reply, and Ctrl-D exits.", DIM
    )
    while (line := view.prompt_for_message()) is not None:
        try:
            if line.strip():
                for event in conversation.stream(line, context=context):
                    view.print_event(event)
        except KeyboardInterrupt:
            view.print_line("[interrupted]", YELLOW)
        except (anthropic.APIError, httpx2.HTTPError) as error:
            view.print_line(f"[{type(error).__name__}: {error}]", RED)


def prompt_for_approval(call: Call) -> bool:
    """Print the arguments untruncated, because the approver must see all of them."""
    defaults = call.to_dict()["defaults"]
    defaults_line = f"Defaults: {json.dumps(defaults, ensure_ascii=False)}" if defaults else ""
    lines = filter(None, [_format_call(call), defaults_line, call.preview, call.reason])
    print_text("\n" + "\n  ".join(lines), YELLOW, file=sys.stderr)
    return (_read_line("  Run it? [y/n] ") or "").strip().lower() in ("y", "yes")


def _read_line(prompt: str) -> str | None:
    try:
        return input(prompt)
    except EOFError:
        print()
        return None


def _format_call(call: Call) -> str:
    arguments = json.dumps(call.to_dict()["arguments"], ensure_ascii=False, separators=(",", ":"))
    return f"{call.name} {arguments}"


class _ChatView:
    """Prints events. Progress, from any thread, overwrites the last line."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._line_kind: _LineKind = None

    def _start_line(self, kind: _LineKind) -> None:
        """Continue the last line if it is of this `kind`. Otherwise end Claude's text, or erase a status."""
        with self._lock:
            if self._line_kind == "text" and kind != "text":
                print_text()
            if self._line_kind == "status" and kind != "status":
                print_status()
            self._line_kind = kind

    def prompt_for_message(self) -> str | None:
        self._start_line("prompt")
        return _read_line("> ")

    def prompt_for_approval(self, call: Call) -> bool:
        self._start_line("prompt")
        return prompt_for_approval(call)

    def print_progress(self, call: Call, text: str) -> None:
        with self._lock:
            if STDOUT.isatty() and self._line_kind != "prompt":
                self._start_line("status")
                print_status(f"  {call.name}: {_format_step(text)}")

    def print_line(self, text: str, style: int) -> None:
        with self._lock:
            self._start_line(None)
            print_text(text, style)

    def print_event(self, event: Event) -> None:
        match event:
            case TextDelta():
                with self._lock:
                    self._start_line("text")
                    print_text(event.text, end="")
            case CallStarted():
                self.print_line(f"  -> {abbreviate(_format_call(event.call), _MAX_STEP_CHARS)}", DIM)
            case CallFinished(call=call, outcome=outcome):
                text = _format_step(as_text(outcome.content))
                self.print_line(f"  <- {call.name}: {text}", DIM if outcome.status == "ok" else RED)
            case Reply():
                for note in event.notes:
                    self.print_line(f"[{note}]", YELLOW)
                if event.status != "done":
                    self.print_line(f"[{event.status}]", YELLOW)


def _format_step(text: str) -> str:
    return abbreviate(" ".join(text.split()), _MAX_STEP_CHARS)
