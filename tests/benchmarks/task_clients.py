"""Each library's own agent loop, with its default options and with those that reduce token cost."""

import functools

import anthropic
import httpx2
import pydantic_ai
from pydantic_ai.capabilities import ToolSearch
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from task_pricing import dump_json

from toolkit import Conversation, Dispatcher

MODEL = "claude-opus-5-6"
MAX_TOKENS = 4096
CACHE_CONTROL = {"type": "ephemeral"}
SEARCH_TOOL = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
CLIENT_OPTIONS = {"api_key": "dummy", "base_url": "http://127.0.0.1:1", "max_retries": 0}

pydantic_ai.BANNER_ENABLED = False


def run_toolkit(task, questions, transport, **dispatcher_options):
    conversation = Conversation(
        create_client(transport),
        Dispatcher(task.toolkit_tools, **dispatcher_options),
        model=MODEL,
        max_tokens=MAX_TOKENS,
        system=build_system(task.system, task.has_user_breakpoint),
    )
    for question in questions:
        assert conversation.send(question.text).status == "done"


def run_sdk(task, questions, transport, cache=False, search=False):
    tools = [build_sdk_tool(tool, search) for tool in task.peer_tools]
    create_runner = functools.partial(
        create_client(transport).beta.messages.tool_runner,
        model=MODEL,
        max_tokens=MAX_TOKENS,
        system=build_system(task.system, cache or task.has_user_breakpoint),
        tools=[SEARCH_TOOL, *tools] if search else tools,
        cache_control=CACHE_CONTROL if cache else anthropic.omit,
        thread=False,  # A server-side thread has the same price, but its requests omit the history.
    )
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question.text})
        runner = create_runner(messages=list(messages))
        for message in runner:
            messages.append({"role": "assistant", "content": message.content})
            if results := runner.generate_tool_call_response():
                messages.append(results)


def run_pydantic_ai(task, questions, transport, cache=False, search=False):
    client = anthropic.AsyncAnthropic(http_client=httpx2.AsyncClient(transport=transport), **CLIENT_OPTIONS)
    agent = pydantic_ai.Agent(
        AnthropicModel(MODEL, provider=AnthropicProvider(anthropic_client=client)),
        instructions=task.system,
        tools=[build_pydantic_ai_tool(tool) for tool in task.peer_tools],
        capabilities=[ToolSearch(tools="all")] if search else [],
        model_settings={
            "max_tokens": MAX_TOKENS,
            "anthropic_cache": cache,
            "anthropic_cache_tool_definitions": cache,
            "anthropic_cache_instructions": cache or task.has_user_breakpoint,
        },
    )
    messages = []
    for question in questions:
        messages = agent.run_sync(question.text, message_history=messages).all_messages()


def create_client(transport):
    return anthropic.Anthropic(http_client=httpx2.Client(transport=transport), **CLIENT_OPTIONS)


def build_system(text, has_breakpoint):
    return [{"type": "text", "text": text, "cache_control": CACHE_CONTROL}] if has_breakpoint else text


def build_sdk_tool(tool, is_deferred):
    """The SDK requires text results. Compact JSON is the cheapest encoding that keeps the records."""

    @functools.wraps(tool.function)
    def call_tool(**arguments):
        return dump_json(tool.function(**arguments))

    return anthropic.beta_tool(
        call_tool,
        name=tool.name,
        description=tool.description,
        input_schema=tool.input_schema,
        defer_loading=is_deferred or None,
    )


def build_pydantic_ai_tool(tool):
    if tool.input_schema is None:
        return pydantic_ai.Tool(tool.function)
    return pydantic_ai.Tool.from_schema(tool.function, tool.name, tool.description, tool.input_schema)
