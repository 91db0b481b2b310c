"""The public interface of the tool loop."""

from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel
lazy import anthropic
lazy from anthropic.types import ContentBlockParam, MessageParam, ToolChoiceParam

from toolkit._conversation.events import Event, EventDriver, Reply, SDKUsage
from toolkit._conversation.history import History
from toolkit._conversation.loop import SaveHook, ToolLoop
from toolkit._conversation.messages import get_blocks, to_json_value
from toolkit._conversation.request import split_parameters
from toolkit._conversation.results import has_untrusted_content
from toolkit._conversation.saved_format import convert_validation_error
from toolkit._conversation.toolset import Toolset
from toolkit._conversation.transport import Transport
from toolkit._conversation.usage import to_sdk_usage
from toolkit._dispatch.dispatcher import Context, Decisions, Dispatcher
from toolkit._runtime.runtimes import ASYNC, SYNC, Runtime, run_sync
from toolkit._runtime.threads import require_running_loop
from toolkit._tools.registry import Registry
from toolkit._types import JSONObject

type Client = (
    anthropic.Anthropic
    | anthropic.AsyncAnthropic
    | anthropic.AnthropicBedrock
    | anthropic.AsyncAnthropicBedrock
    | anthropic.AnthropicBedrockMantle
    | anthropic.AsyncAnthropicBedrockMantle
    | anthropic.AnthropicVertex
    | anthropic.AsyncAnthropicVertex
)
type Tools = Dispatcher | Registry | Iterable[object]
type UserContent = str | Iterable[ContentBlockParam | Mapping[str, object] | BaseModel]
type ToolChoice = str | ToolChoiceParam | Mapping[str, object] | None

_SETTINGS = ("max_turns", "cache", "max_total_tokens")
_WRONG_CLIENT_MESSAGES = {
    SYNC: "This conversation has an async client. Use asend, astream and aresume.",
    ASYNC: "This conversation has a sync client. Use send, stream and resume.",
}


class Conversation:
    """Sends messages to Claude and runs its calls. The history stays valid however a turn ends.

        chat = Conversation(Anthropic(), [check_stock], model="claude-opus-5-6")
        print(chat.send("Is the blue kettle in stock?").text)

    Args:
        client: Any client of the SDK. With an async one, use `asend`, `astream` and `aresume`.
        tools: A `Dispatcher`, a `Registry`, or a list of functions and of server tools' definitions.
        model: The model's id.
        max_tokens: The token limit of one response.
        max_turns: The request limit of one `send`.
        messages: Earlier messages to start from.
        cache: Whether to enable prompt caching.
        compact: Have the API summarise earlier messages: at 150,000 tokens, or at this many.
        max_total_tokens: No request is made once this many have been used.
        save: Receives the text of `to_json` before and after a turn's calls. It may be
            async, and must commit on its own. If it raises, nothing more runs.
        create_params: Passed to the SDK's `messages.create`, such as `system`.
    """

    def __init__(
        self,
        client: Client,
        tools: Tools,
        *,
        model: str,
        max_tokens: int = 16_000,
        max_turns: int = 25,
        messages: Iterable[MessageParam | Mapping[str, object] | BaseModel] = (),
        cache: bool = True,
        compact: bool | int = False,
        max_total_tokens: int | None = None,
        save: SaveHook | None = None,
        **create_params: object,
    ) -> None:
        saved, parameters = split_parameters(
            create_params | {"model": model, "max_tokens": max_tokens}, compact
        )
        with convert_validation_error():
            history = History(
                parameters=saved,
                max_turns=max_turns,
                max_total_tokens=max_total_tokens,
                cache=cache,
                messages=to_json_value(messages),
            )
        toolset = Toolset(tools, Transport(client, parameters))
        self._initialize(history, toolset, save)
        toolset.get_definitions(history, toolset.names)  # validates the tools
        toolset.record_names(history)
        untrusted_tools = {tool.name for tool in toolset.pipeline.compiled if tool.untrusted}
        history.untrusted = has_untrusted_content(get_blocks(history.messages), untrusted_tools)
        if history.repair_pairs():
            history.add_note(
                "Calls and results in the earlier messages were repaired, so that the API accepts them."
            )

    def _initialize(self, history: History, toolset: Toolset, save: SaveHook | None) -> None:
        self._history = history
        self._loop = ToolLoop(history, toolset, save)
        self._driver = EventDriver()

    @property
    def messages(self) -> list[JSONObject]:
        """The history, as plain JSON. Treat it as read-only."""
        return list(self._history.messages)

    @property
    def usage(self) -> SDKUsage:
        """The SDK's `Usage`, summed over every request that this conversation has made."""
        return to_sdk_usage(self._history.usage)

    @property
    def context_tokens(self) -> int:
        """The context size at the last response."""
        return self._history.context_tokens

    @property
    def max_total_tokens(self) -> int | None:
        """The limit on `usage`. Raise it to resume after `over_budget`."""
        return self._history.max_total_tokens

    @max_total_tokens.setter
    def max_total_tokens(self, tokens: int | None) -> None:
        self._history.configure(max_total_tokens=tokens)

    def set_tools(self, tools: Tools) -> None:
        """Replace the tools, from the next `send` on. The guards stay, unless a new `Dispatcher` is given."""
        current = self._loop.next_toolset or self._loop.toolset
        toolset = Toolset(tools, current.transport, like=current.dispatcher)
        toolset.get_definitions(self._history, toolset.names)  # validates the tools
        self._loop.next_toolset = toolset

    def send(
        self,
        content: UserContent,
        *,
        context: Context = None,
        tool_choice: ToolChoice = None,
        wait: bool = True,
    ) -> Reply:
        """Send a message, and run Claude's calls until it has answered. Declines any pending calls.

        Args:
            content: Text, or a list of content blocks.
            context: Values for injected parameters and for `allow`, such as the user.
            tool_choice: `"auto"`, `"any"`, `"none"`, a tool's name, or the API's dict.
            wait: With False, it returns when Claude ends its turn, even if background calls are running.
        """
        return run_sync(self._driver.run(self._get_loop(SYNC).send(content, tool_choice, context, wait)))

    async def asend(
        self,
        content: UserContent,
        *,
        context: Context = None,
        tool_choice: ToolChoice = None,
        wait: bool = True,
    ) -> Reply:
        """`send`, for an async client."""
        return await self._driver.run(self._get_loop(ASYNC).send(content, tool_choice, context, wait))

    def resume(self, decisions: Decisions = None, *, context: Context = None, wait: bool = True) -> Reply:
        """Continue after a pause for approval, an error, an interrupt or `max_turns`. Nothing runs twice.

        Args:
            decisions: By call id: True, False, a reason to decline, an `Approve` or an `Answer`.
            context: That of the user who made the request, not of the approver. If it lacks a key that
                was read for the pending calls, `ValueError` is raised.
            wait: As for `send`.
        """
        return run_sync(self._driver.run(self._get_loop(SYNC).resume(decisions, context, wait)))

    async def aresume(
        self, decisions: Decisions = None, *, context: Context = None, wait: bool = True
    ) -> Reply:
        """`resume`, for an async client."""
        return await self._driver.run(self._get_loop(ASYNC).resume(decisions, context, wait))

    def stream(
        self,
        content: UserContent,
        *,
        context: Context = None,
        tool_choice: ToolChoice = None,
        wait: bool = True,
    ) -> Generator[Event]:
        """`send`, as events. The last is the `Reply`."""
        return self._driver.iter_events(
            lambda: self._get_loop(SYNC).send(content, tool_choice, context, wait, is_streaming=True)
        )

    def astream(
        self,
        content: UserContent,
        *,
        context: Context = None,
        tool_choice: ToolChoice = None,
        wait: bool = True,
    ) -> AsyncGenerator[Event]:
        """`stream`, for an async client."""
        return self._driver.aiter_events(
            lambda: self._get_loop(ASYNC).send(content, tool_choice, context, wait, is_streaming=True)
        )

    def stream_resume(
        self, decisions: Decisions = None, *, context: Context = None, wait: bool = True
    ) -> Generator[Event]:
        """`resume`, as events."""
        return self._driver.iter_events(
            lambda: self._get_loop(SYNC).resume(decisions, context, wait, is_streaming=True)
        )

    def astream_resume(
        self, decisions: Decisions = None, *, context: Context = None, wait: bool = True
    ) -> AsyncGenerator[Event]:
        """`stream_resume`, for an async client."""
        return self._driver.aiter_events(
            lambda: self._get_loop(ASYNC).resume(decisions, context, wait, is_streaming=True)
        )

    def _get_loop(self, runtime: Runtime) -> ToolLoop:
        if self._loop.runtime is not runtime:
            raise TypeError(_WRONG_CLIENT_MESSAGES[runtime])
        if runtime.on_loop:
            require_running_loop()
        return self._loop

    def to_json(self) -> str:
        """Return the whole state, for `from_json`. It has no context, headers or tokens."""
        return self._loop.to_json()

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        client: Client,
        tools: Tools,
        *,
        save: SaveHook | None = None,
        **create_params: Any,
    ) -> Self:
        """Load the text of `to_json`, in any process. Raises `ValueError` if it is corrupt.

        Args:
            text: The saved text.
            client: Any client of the SDK.
            tools: Where to find the tools that the conversation had. None is added: use `set_tools`.
            save: As for a new conversation.
            create_params: They override the saved ones, except for `system`.
        """
        history = History.from_json(text)
        system = create_params.pop("system", None)
        if system and to_json_value(system) != history.parameters.get("system"):
            history.add_note("system= was ignored, because it differs from the saved system prompt.")
        compact = create_params.pop("compact", False)
        history.configure(**{name: create_params.pop(name) for name in _SETTINGS if name in create_params})
        saved, parameters = split_parameters(history.parameters | create_params, compact)
        history.configure(parameters=saved)
        toolset = Toolset(tools, Transport(client, parameters))
        toolset.restore_names(history)
        chat = cls.__new__(cls)
        chat._initialize(history, toolset, save)
        return chat
