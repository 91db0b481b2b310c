"""The values that the application supplies to a call: its context, loaded entities and request headers."""

import logging
from collections.abc import AsyncIterator, Callable, Container, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from inspect import isasyncgen, isgenerator
from typing import Any
lazy import asyncio

from toolkit._exceptions import ContextError, EntityNotFound, NotRun, ToolError
from toolkit._extensions import NOT_FOUND_ERROR_NAMES, run_where_queries_work
from toolkit._functions.callables import is_async
from toolkit._functions.loaders import Load
from toolkit._runtime.runtimes import Runtime, run_sync
from toolkit._runtime.threads import start_thread
from toolkit._text import abbreviate

log = logging.getLogger("toolkit")


@dataclass(frozen=True, slots=True)
class PerCall:
    """A context value that is opened for each call, and closed once its result has been read.

        Dispatcher(tools, context={"db": PerCall(Session)})

    Args:
        factory: Returns a context manager, or is a generator function that yields once. Either may be
            async. Tools receive the value that it yields.
    """

    factory: Callable[
        [],
        AbstractContextManager[Any] | AbstractAsyncContextManager[Any] | Iterator[Any] | AsyncIterator[Any],
    ]


class CallContext(Mapping[str, Any]):
    """`call.context`. It is read-only, and never returns a `PerCall` in place of its value.

    A policy that tests `context["user"] not in blocked` would allow the wrapper. So reading one raises.
    """

    def __init__(self, raw_values: Mapping[str, object]) -> None:
        self.raw_values = raw_values

    def __getitem__(self, key: str) -> Any:
        value = self.raw_values[key]
        if type(value) is PerCall:
            raise ContextError(
                f"{key!r} is a PerCall, which is open only while a call runs. Name it as a parameter "
                "of allow=, or pass its value in context=."
            )
        return value

    def __contains__(self, key: object) -> bool:
        return key in self.raw_values

    def __iter__(self) -> Iterator[str]:
        """Omits `PerCall` values, so that an audit hook can take `dict(call.context)`."""
        return (key for key, value in self.raw_values.items() if type(value) is not PerCall)

    def __len__(self) -> int:
        return len(list(iter(self)))


async def enter_value(value: object, stack: AsyncExitStack, runtime: Runtime) -> object:
    """Enter a `PerCall` on `stack`, and return what it yields. Return any other value unchanged."""
    if type(value) is not PerCall:
        return value
    manager = _as_context_manager(value.factory())
    if runtime.on_loop and hasattr(manager, "__aenter__"):
        return await stack.enter_async_context(manager)
    if hasattr(manager, "__enter__"):
        return stack.enter_context(manager)
    if hasattr(manager, "__aenter__"):
        return stack.enter_context(_enter_on_loop(manager, runtime))
    raise TypeError(
        f"A PerCall factory returned {type(manager).__name__}, not a context manager or generator."
    )


def _as_context_manager(value: object) -> Any:
    if isgenerator(value):
        return contextmanager(lambda: value)()
    if isasyncgen(value):
        return asynccontextmanager(lambda: value)()
    return value


@contextmanager
def _enter_on_loop(manager: AbstractAsyncContextManager[object], runtime: Runtime) -> Iterator[object]:
    """Adapt an async context manager for a sync tool. A task group must enter and exit in one task."""
    entered: Future[Any] = Future()
    exited: Future[Exception | None] = Future()

    async def hold_open() -> None:
        before = copy_context()
        async with manager as value:
            changes = [item for item in copy_context().items() if before.get(item[0]) is not item[1]]
            entered.set_result((value, changes))
            if error := await asyncio.wrap_future(exited):
                raise error

    # The call's own thread decides how long the process waits at exit.
    holder = start_thread(lambda: run_sync(runtime.to_sync().wait(hold_open())), timeout=0)
    wait([entered, holder], return_when=FIRST_COMPLETED)
    if not entered.done():
        holder.result()  # raises the error of `__aenter__`
    value, changes = entered.result()
    try:
        with ExitStack() as stack:
            for variable, current in changes:  # the function sees them, as it would on the loop
                stack.enter_context(variable.set(current))
            yield value
    except BaseException as error:
        exited.set_result(error if isinstance(error, Exception) else RuntimeError(repr(error)))
        holder.exception()  # waits for `__aexit__`
        raise
    exited.set_result(None)
    holder.result()


async def load_arguments(
    inputs: Any,
    arguments: dict[str, object],
    injected: Mapping[str, object],
    runtime: Runtime,
    names: Container[str],
    effective: Mapping[str, Any] = frozendict(),
) -> dict[str, object]:
    """Return `arguments` with entities in place of their keys, for the parameters in `names`.

    `effective` has the defaults that validation computed.
    """
    loaded: dict[str, Any] = inputs.with_defaults(arguments, names, effective)
    for name, load in inputs.loads.items():
        key = loaded.get(name)
        if name not in names or (key is None and load.inputs.by_key):
            continue
        load_entity = partial(_load_entity, load, injected, runtime)
        effective_key = effective.get(name, key)
        if load.collection_type and key is not None:
            pairs = zip(key, effective_key, strict=True)
            loaded[name] = load.collection_type([await load_entity(*pair) for pair in pairs])
        else:
            loaded[name] = await load_entity(key, effective_key)
    return loaded


async def _load_entity(
    load: Load, injected: Mapping[str, object], runtime: Runtime, key: object, effective_key: object
) -> object:
    arguments, effective = load.to_arguments(key), load.to_arguments(effective_key)
    loaded = await load_arguments(load.inputs, arguments, injected, runtime, load.inputs.names, effective)
    positional, keywords = load.inputs.bind(loaded, injected)
    try:
        entity = await call_function(partial(load.loader, *positional, **keywords), runtime)
        if entity is not None:
            return entity
    except Exception as error:
        if NOT_FOUND_ERROR_NAMES.isdisjoint(cls.__name__ for cls in type(error).__mro__):
            raise
    keys = ", ".join(f"{name} {value}" for name, value in arguments.items())
    raise EntityNotFound(f"No {load.cls.__name__} was found{abbreviate(keys and ' with ' + keys, 200)}.")


async def call_function(function: Callable[[], object], runtime: Runtime) -> Any:
    """Call a sync or async function of the application, in a context in which it may query."""
    if runtime.on_loop and not is_async(function):
        return await runtime.resolve(await run_where_queries_work(function))
    return await runtime.resolve(function())


async def get_headers(
    function: Callable[..., object] | None, context: Mapping[str, object], runtime: Runtime
) -> dict[str, str]:
    if function is None:
        return {}
    try:
        headers = dict(await call_function(partial(function, context), runtime))
        for name, value in headers.items():
            if not (isinstance(value, str) and value.isascii() and value.isprintable()):
                raise TypeError(f"headers= must give a string for {name}: one line of ASCII.")
    except ToolError as error:
        raise NotRun(str(error)) from error
    except Exception as error:
        log.error("headers= failed, so a call was not sent", exc_info=error)
        raise NotRun("Not run: the application could not supply its credentials.") from error
    return headers
