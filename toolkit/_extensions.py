"""The registries that integrations fill. The core reads them, and never imports an integration."""

import sys
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import lru_cache
from typing import Any, Protocol
lazy import json

# From a top-level package to a function that imports the plugin for its classes.
PLUGINS: dict[str, Callable[[], object]] = {}


class ClassRegistry[T](dict[str, T]):
    """Maps a class, and its subclasses, to a value.

    A key is the import path of the class, such as `polars.DataFrame`, so a plugin need not import a library.
    """

    def __init__(self) -> None:
        self.find: Callable[[type], T | None] = lru_cache(maxsize=4096)(self._find)

    def _find(self, cls: type) -> T | None:
        """Return the value of the nearest registered base of `cls`."""
        packages = PLUGINS.keys() & map(get_package, cls.__mro__)
        for package in packages:
            PLUGINS[package]()
        # From a copy, because another thread may be loading a plugin.
        paths = [path for path in self.copy() if path.partition(".")[0] in packages]
        by_class = {get_if_imported(*path.rsplit(".", 1)): self[path] for path in paths}
        return next((by_class[base] for base in cls.__mro__ if base in by_class), None)


class ModuleRegistry[T](dict[str, Callable[[], T | None]]):
    """Maps a module's name to a provider, which is called only once that module is imported."""

    def find(self) -> T | None:
        """Return the first value that a provider has. Every call runs this, so it creates no generator."""
        for module_name in self:
            if module_name in sys.modules and sys.modules[module_name] and (value := self[module_name]()):
                return value
        return None

    def iter_values(self) -> Iterator[T]:
        return filter(None, (provide() for name, provide in self.items() if sys.modules.get(name)))


def format_detail(detail: object) -> str:
    """Return an error's detail as text. Data becomes JSON, so that redaction treats it as data."""
    if isinstance(detail, dict | list):
        return json.dumps(detail, ensure_ascii=False, default=str)
    return str(detail)


class Orm(Protocol):
    refreshes_entities: bool  # whether `preload` may query even if no attribute is selected

    def is_entity(self, cls: type) -> bool: ...

    def to_record(self, entity: object) -> object:
        """Return the entity's columns as a `Record`, without fetching a relation."""

    def get_labels(self, entity: object, columns: dict[str, object]) -> dict[str, str]:
        """Return a `<name>_label` entry for each integer choice in `columns`."""

    def preload(
        self, entities: list[object], names: Collection[str], undo: ExitStack
    ) -> dict[str, list[object]]:
        """Fetch the attributes in `names` for all `entities` at once, and return each relation's values."""


class Framework(Protocol):
    """A web framework that binds a request's connection, transaction and language to a thread."""

    def wait_on_loop[T](self, function: Callable[[], Awaitable[T]], loop: object) -> T:
        """Block while `loop` awaits `function`. Meanwhile, this thread runs its queries."""

    def run_on_request_thread[T](self, function: Callable[[], T]) -> Awaitable[T]:
        """Call a sync function, which may query, from async code."""

    async def run_as_request[T](self, work: Awaitable[T]) -> T:
        """Outside a request, give `work` a thread for its queries, and close its connections afterwards."""

    def run_on_worker_thread[T](self, function: Callable[[], T]) -> T:
        """Call `function` on a thread that has a copy of the request's context, but not its transaction."""

    def call_in_savepoints[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function` so that a failed query does not abort this thread's transactions."""

    async def await_in_savepoints[T](self, work: Coroutine[object, None, T], on_loop: bool) -> T:
        """Await `work` so that a failed query does not abort the request's transactions."""

    async def defer_until_commit(self, function: Callable[[], object], on_loop: bool) -> bool:
        """Call `function` once the request's transactions have committed. Return False if none is open."""


class GreenThreads(Protocol):
    """A library that has replaced this process's threads with greenlets."""

    def start_native_thread(self, function: Callable[[], object]) -> None: ...

    def create_loop_executor(self) -> object:
        """Return a default executor for the event loop of the current native thread."""

    def expect_native_wakeup(self) -> AbstractContextManager[Any]:
        """Return a context in which a greenlet may wait for a native thread."""


# From a value to one that is closer to JSON. See `toolkit._results.intermediates`.
ADAPTERS = ClassRegistry[Callable[[Any], object]]()
# The same for a database row that is not an entity. It only reads fields, so it may run twice.
ROW_ADAPTERS = ClassRegistry[Callable[[Any], object]]()
# The same for an HTTP response. A return model does not apply to one.
RESPONSE_ADAPTERS = ClassRegistry[Callable[[Any], object]]()
# From a view's `(response, 403)` to one response, by the class of the first item.
VIEW_TUPLE_ADAPTERS = ClassRegistry[Callable[[Any], object]]()
# From a query or a relation's manager to the list of its entities, for a return model to validate.
QUERY_LOADERS = ClassRegistry[Callable[[Any], list[Any]]]()
# From an exception to what its framework shows its own users, or to None if it stays masked.
ERROR_FORMATTERS = ClassRegistry[str | Callable[[Any], str | None]]()
# Exceptions after which the call's transaction may be lost.
DATABASE_ERRORS = ClassRegistry[bool]()
# Classes that define `__await__`, but whose instances are results already.
NON_AWAITABLES = ClassRegistry[bool]()
# From a class that is callable but can't be a tool to its description.
INVALID_TOOL_CLASSES = ClassRegistry[str]()
# For an executor that may run a task twice: from it and a task's key to an event that all workers share.
START_EVENT_FACTORIES = ClassRegistry[Callable[[Any, str], Any]]()
# For the value of a `PerCall`: a context around the call, which raises if a write is discarded.
# The stack that it receives exits after the value has been closed.
WRITE_GUARDS = ClassRegistry[Callable[[Any, ExitStack], AbstractContextManager[None]]]()
# Matched by name, because many ORMs use these names and some define such a class for each model.
NOT_FOUND_ERROR_NAMES = {"DoesNotExist", "Http404", "NoResultFound"}

ORMS = ModuleRegistry[Orm]()
FRAMEWORKS = ModuleRegistry[Framework]()
GREEN_THREADS = ModuleRegistry[GreenThreads]()
# Functions that call a sync function from async code, in a context in which an ORM allows it to query.
QUERY_RUNNERS = ModuleRegistry[Callable[[Callable[[], Any]], Awaitable[Any]]]()
# Functions that return a sentence on the side effects of an exception, or None.
ERROR_NOTES = ModuleRegistry[Callable[[BaseException], str | None]]()

get_framework = FRAMEWORKS.find


def _find_orm(cls: type) -> Orm | None:
    """Return the ORM that maps `cls`, which need not have any base class."""
    return next((orm for orm in ORMS.iter_values() if orm.is_entity(cls)), None)


find_orm: Callable[[type], Orm | None] = lru_cache(maxsize=4096)(_find_orm)


def is_framework_imported() -> bool:
    """Unlike `get_framework`, this does not require the framework to be configured."""
    return any(map(sys.modules.get, FRAMEWORKS))


async def run_where_queries_work[T](function: Callable[[], T]) -> T:
    """Call a sync function from async code. ORMs reject sync queries on an event loop."""
    framework = get_framework()
    run = framework.run_on_request_thread if framework else QUERY_RUNNERS.find()
    if run:
        return await run(function)  # type: ignore[no-any-return]
    return function()


def call_in_savepoints[T](function: Callable[..., T], *arguments: object) -> T:
    """Call `function` so that a failed query, as in a validator, does not abort the request's transaction."""
    framework = get_framework()
    if framework:
        return framework.call_in_savepoints(function, *arguments)
    return function(*arguments)


def get_error_notes(error: BaseException) -> list[str]:
    """Return the sentences that plugins add to the message of a call that raised `error`."""
    return [note for describe in ERROR_NOTES.iter_values() if (note := describe(error))]


def get_package(obj: object) -> str:
    """Return the top-level package in which a class or function was defined."""
    return str(getattr(obj, "__module__", "")).partition(".")[0]


def get_if_imported(module: str, name: str, default: object = None) -> Any:
    """A module is in `sys.modules` while another thread still imports it, and may not define `name` yet."""
    return getattr(sys.modules.get(module), name, default)
