"""`Tool`: a callable with its options, compiled on first use.

`registry.add(refund, timeout=5)` stores a copy with that option, so that one registry can't change another's.
"""

import re
import sys
from collections.abc import Callable, Iterator
from copy import copy, deepcopy
from itertools import starmap
from typing import Any, Self, Unpack, cast

lazy from anthropic.types import ToolParam

from toolkit._exceptions import DefinitionError, DefinitionProblem
from toolkit._extensions import INVALID_TOOL_CLASSES
from toolkit._functions import callables
from toolkit._functions.binding import Guards, reject_callback_dependencies
from toolkit._functions.commands import is_command, wrap_command
from toolkit._functions.namespace import get_enclosing_names
from toolkit._functions.parameters import FunctionSpec
from toolkit._functions.schema_builder import FunctionInputs
from toolkit._model_limits import STANDARD_LIMITS
from toolkit._options import (
    Function,
    Options,
    OptionValues,
    SharedOptions,
    filter_inherited_options,
    get_named_parameters,
    merge_options,
    validate_options,
)
from toolkit._schema.inputs import Inputs
from toolkit._text import to_ascii_name
from toolkit._tools import wrappers
from toolkit._tools.compiled import CompiledTool
from toolkit._types import JSONObject
lazy from toolkit._tools.schema_tools import SchemaInputs, SchemaSource

type _Problems = Iterator[tuple[str, str]]  # each is a cause and a fix

VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


class Tool:
    """A function as Claude sees it. It is `@tool` for a function that you can't or won't decorate.

        search = Tool(client.search, only=["query", "limit"], read_only=True)
        search.definition  # {"name": "search", "description": ..., "input_schema": ..., "strict": True}

    The function is not modified. Its problems are raised as one `DefinitionError` on first use.

    Args:
        function: A function, method, property, class, `partial`, callable object, or click or typer command.
        **options: Such as `name`, `inject`, `loaders` or `approval`. `Options` describes each.

    Attributes:
        name: The name that Claude calls it by.
        read_only: Whether it is declared to change nothing.
        tags: For `Registry.select`.
    """

    _source: SchemaSource | None = None
    _is_from_decorator = False  # so other decorators may be stacked above
    _pending_def: wrappers.PendingDef | None = None

    def __init__(self, function: Function, /, **options: Unpack[Options]) -> None:
        function = callables.wrap_property(function)
        _check_function(function)
        self._function = function  # is called
        self._signature_source = function  # provides the signature and the docstring

        metadata = wrappers.find_metadata(function)
        merged = validate_options(options)
        if metadata:
            merged = merge_options(metadata.options, merged)
        inner = wrappers.find_wrapped_tool(function)
        if inner and (inner_metadata := wrappers.find_metadata(inner)):
            inherited = inner_metadata.options
            if not (wrappers.is_declared_wrapper(function, inner) or is_command(function)):
                inherited = filter_inherited_options(inherited)  # an unknown wrapper may have side effects
            merged = merge_options(inherited, merged)
            if not metadata or callables.has_var_keyword(callables.get_declared_parameters(function)):
                metadata = inner_metadata
                self._signature_source = inner
        self._local_names = (
            metadata.local_names if metadata else get_enclosing_names(function, sys._getframe(1))
        )
        self._set_options(merged, merged)

    @classmethod
    def from_schema(
        cls,
        *,
        name: str,
        description: str,
        input_schema: JSONObject,
        handler: Callable[[JSONObject], object],
        **options: Unpack[SharedOptions],
    ) -> Self:
        """Create a tool from a JSON Schema. Requires the `jsonschema` extra.

            Tool.from_schema(
                name="tag_order",
                description="Attach a label to an order.",
                input_schema={"type": "object", "properties": {"label": {"type": "string"}}},
                handler=lambda input: tag(input.get("label")),
            )

        Args:
            name: The name that Claude calls it by.
            description: Sent unchanged.
            input_schema: Of an object. It is made strict where it can be, and is enforced as written.
            handler: A plain or async function, which receives the validated input as one dict.
            **options: Those of `Tool`, apart from `types`.
        """
        tool = cls(handler, name=name, description=description, **options)
        tool._source = SchemaSource(deepcopy(input_schema))
        return tool

    @property
    def definition(self) -> ToolParam:
        """The entry for `tools` if this is the only tool. A registry fits several into the API's limits."""
        tool = self._compile()
        is_strict = tool.strict or tool.check_tool_limits(STANDARD_LIMITS) is None
        return cast("ToolParam", tool.build_definition(is_strict))

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _set_options(self, options: OptionValues, own_options: OptionValues) -> None:
        self._options = options
        self._own_options = own_options  # without the shared ones, which may name parameters that it lacks
        self._compiled: CompiledTool | None = None
        self.name: str = options["name"] if "name" in options else _infer_name(self._signature_source)
        self.read_only = bool(options.get("read_only"))
        self.tags: frozenset[str] = frozenset(options.get("tags", ()))

    def _with_options(self, options: OptionValues, shared: bool = False) -> Self:
        """Return a copy. With `shared`, other tools get `options` too."""
        if not options:
            return self
        copied = copy(self)
        own_options = self._own_options if shared else merge_options(self._own_options, options)
        copied._set_options(merge_options(self._options, options), own_options)
        return copied

    def _with_defaults(self, options: OptionValues) -> Tool:
        """Apply a registry's `inject` and `loaders`. The tool's own entries take precedence."""
        missing = {}
        for option, values in options.items():
            own = self._options.get(option, {})
            if values.keys() - own:
                missing[option] = {**values, **own}
        return self._with_options(missing, shared=True)

    def _get_location(self) -> tuple[str, int]:
        import_location = self._source and self._source.import_location
        return import_location or callables.get_source_location(self._signature_source)

    def _create_problem(self, cause: str, fix: str) -> DefinitionProblem:
        return DefinitionProblem(cause, fix, self.name, self._get_location())

    def _compile(self) -> CompiledTool:
        if self._compiled:
            return self._compiled
        problems = list(_check_options(self.name, self._options))
        try:
            tool = self._build()
            problems += _check_strict_option(tool)
        except DefinitionError as error:
            problems += [(problem.cause, problem.fix) for problem in error.problems]
        if problems:
            raise DefinitionError(*starmap(self._create_problem, problems))
        self._compiled = tool
        return tool

    def _build(self) -> CompiledTool:
        function = self._function
        signature_source = self._signature_source
        options = self._options
        if self._is_from_decorator:
            function = wrappers.resolve_outermost_wrapper(function, self._pending_def)
        if is_command(function):
            function = signature_source = wrap_command(function)
        elif self._function is not signature_source:
            wrappers.check_wrapper_signature(self._function, signature_source)

        shared_names = frozenset(get_named_parameters(options) - get_named_parameters(self._own_options))
        own_inject = frozenset(self._own_options.get("inject", ()))
        inputs: Inputs
        if self._source:
            inputs = SchemaInputs(self._source, options, shared_names)
        else:
            unbound = getattr(function, "__func__", function)
            is_wrapped = function is not signature_source or callables.unwrap(function) is not unbound
            spec = FunctionSpec(
                signature_source, self._local_names, options, shared_names, is_wrapped, own_inject
            )
            inputs = FunctionInputs(spec)
        reject_callback_dependencies(options, own_inject)

        settings = {key: value for key, value in options.items() if key in CompiledTool.__slots__}
        settings["name"] = self.name
        return CompiledTool(
            source=self,
            function=function,
            is_async=callables.is_async(function),
            inputs=inputs,
            examples=list(_encode_examples(inputs, options)),
            location=self._get_location(),
            options=options,
            guards=Guards(options, inputs),
            **settings,
        )


def _check_function(function: object) -> None:
    if not callable(function):
        raise DefinitionError(f"A tool needs a callable, not {type(function).__name__}. Pass a function.")
    # Calling a web form's class only constructs the form, and neither validates nor saves anything.
    cls = callables.unwrap(function)
    kind = isinstance(cls, type) and INVALID_TOOL_CLASSES.find(cls)
    if kind:
        fix = "Import the app's OpenAPI description with toolkit.openapi, or write a function that uses it."
        raise DefinitionError(DefinitionProblem(f"{cls.__name__} is {kind}, which can't be a tool.", fix))


def _check_options(name: str, options: OptionValues) -> _Problems:
    if not VALID_NAME.fullmatch(name):
        yield (
            f"the name {name!r} is invalid: the API accepts 1 to 128 letters, digits, _ and -.",
            "Set name=.",
        )
    if options.get("defer_loading") and options.get("cache_control"):
        yield "the API rejects cache_control with defer_loading=True.", "Remove one of them."
    if options.get("background_after") is not None and options.get("parallel") is False:
        yield "background_after runs the call concurrently, but parallel=False.", "Remove parallel=False."
    for caller in options.get("allowed_callers", ()):
        if not re.fullmatch(r"direct|code_execution_\d{8}", caller):
            yield (
                f"allowed_callers has the unknown caller {caller!r}.",
                "Use 'direct' or 'code_execution_<date>'.",
            )


def _check_strict_option(tool: CompiledTool) -> _Problems:
    if reason := tool.strict and tool.check_strict_support():
        yield f"strict=True, but {reason}.", "Correct that, or remove strict=True."
    if tool.strict is False and tool.inputs.recursive and tool.has_code_caller:
        cause = "strict=False sends a recursive schema, which the API rejects with a code execution caller."
        yield cause, "Remove strict=False."


def _encode_examples(inputs: Inputs, options: OptionValues) -> Iterator[object]:
    for index, example in enumerate(options.get("input_examples", ())):
        try:
            yield inputs.encode_example(example, plain=options.get("strict") is False)
        except Exception as error:
            cause = f"input_examples[{index}] is not valid: {error}."
            raise DefinitionError(DefinitionProblem(cause, "Correct the example, or remove it.")) from None


def _infer_name(function: Any) -> str:
    name = callables.get_name(function.callback if is_command(function) else function)
    # `<lambda>` is kept, and rejected at compilation, because it does not describe the tool.
    return name if name.isascii() else to_ascii_name(name, name, limit=128)
