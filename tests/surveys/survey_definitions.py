"""On real packages: the bytes of our definitions beside the peers', and whether any prose is lost.

pip install --group benchmark --group survey .
PYTHONPATH=tests python -m surveys.survey_definitions bytes [PACKAGE ...]
PYTHONPATH=tests python -m surveys.survey_definitions prose [PACKAGE ...]

No function of a package is called. The prose check shares no code with toolkit: Python's own `doctest` and `ast`
say what is code, and the words of every other line must be in the definition, in their order.
"""

import ast
import doctest
import importlib
import importlib.util
import json
import logging
import os
import re
import sys
import textwrap
import warnings
from collections import Counter
from pathlib import Path

from surveys.survey_packages import iter_callables

from toolkit import Tool

PACKAGES = ["mlflow", "docker", "github", "jira", "qdrant_client", "pandas", "tweepy", "paramiko", "redis"]

# Bytes


def get_definition_builders():
    import agents
    import anthropic
    import fastmcp.tools
    import pydantic_ai

    def make_definition(tool, schema):
        return {"name": tool.name, "description": tool.description or "", "input_schema": schema}

    return {
        "toolkit": lambda f: Tool(f).definition,
        "fastmcp": lambda f: make_definition(tool := fastmcp.tools.Tool.from_function(f), tool.parameters),
        "anthropic": lambda f: anthropic.beta_tool(f).to_dict(),
        "pydantic-ai": lambda f: make_definition(
            tool := pydantic_ai.Tool(f).tool_def, tool.parameters_json_schema
        ),
        "openai-agents": lambda f: make_definition(
            tool := agents.function_tool(f, strict_mode=False), tool.params_json_schema
        ),
    }


def count_bytes(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def find_documented_functions(package):
    """Covers the public modules that importing the package loads."""
    importlib.import_module(package)
    names = sorted(name for name in sys.modules if name.partition(".")[0] == package and "._" not in name)
    return [each for each in iter_callables(package, [sys.modules[name] for name in names]) if each.__doc__]


def report_sizes(package):
    """Only the functions that every library can define count."""
    libraries = get_definition_builders()
    definition_bytes, descriptions, count = Counter(), Counter(), 0
    for function in find_documented_functions(package):
        try:
            definitions = {name: define(function) for name, define in libraries.items()}
            definition_bytes.update({name: count_bytes(each) for name, each in definitions.items()})
        except Exception:
            continue
        descriptions.update({name: count_bytes(each["description"]) for name, each in definitions.items()})
        count += 1
    print(f"\n{package}: {count} functions. Mean bytes of a definition, and of its description")
    for name, total in definition_bytes.items():
        print(
            f"  {name:<16}{total // count:>7}{descriptions[name] // count:>7}{definition_bytes['toolkit'] / total:>8.2f}x"
        )


# Prose

MARKUP = [
    r"(?::[\w.+-]+)+:(?=`)",  # a role's name
    r"(?<=`)~[\w.]*\.",  # the path that Sphinx leaves out
    r"<[^<>`]+>(?=`)",  # a link's target
    r"(?<=\])\([^\s]*\)|(?<=\])\[[\w.]+\]",  # the same, in Markdown
    r"(?<=`)_+",
]
# A line prefix that is not prose: a directive, or a parameter's name and type.
LINE_PREFIXES = [
    r"\.\. [\w-]+ ?::(?: [\d.]+)?",
    r":(?:r?type|caption|context)\b.*",
    r":\w+ [^:]*:",
    r"[\w*\\, ]+ : .*",
    r"[-* `]*\w+[`*]* ?(?:[(\[].*?[)\]])?(?:, optional)? ?(?::|--? |$)",
    r"\w+ \([^)]*$|[^(]*\):",  # a type that is wrapped
]
NUMPY_TYPE = r"(?m)^\w+: .*(?=\n +\S)"


def remove_markup(text):
    """Each line keeps its number."""
    for markup in MARKUP:
        text = re.sub(markup, lambda found: "\n" * found[0].count("\n"), text)
    return text


def split_words(text):
    return re.findall(r"[^\W_]+", text)


def is_python(lines):
    try:
        tree = ast.parse(textwrap.dedent("\n".join(lines)))
    except SyntaxError, ValueError:
        return False
    return any(
        isinstance(node, ast.Call | ast.Import | ast.ImportFrom | ast.FunctionDef) for node in ast.walk(tree)
    )


def find_code_lines(lines):
    """The numbers of the lines that are a doctest, Python, or the captioned output of an example."""
    found = set()
    for start, line in enumerate(lines):
        indent = len(line) - len(line.lstrip())
        end = start + 1
        while end < len(lines) and not lines[end][:indent].strip() and "```" not in lines[end]:
            end += 1
        before = next((each.strip() for each in reversed(lines[:start]) if each.strip()), "")
        if re.match(r"(?i)```py|\.\. (code|code-block|sourcecode):: *i?py|:caption: Output", before):
            found.update(range(start, end))
        elif line.lstrip().startswith(">>>"):
            found.update(iter_doctest_lines(lines, start))
        elif line.strip() and start not in found:
            stops = [index for index in range(end, start, -1) if index == end or not lines[index].strip()]
            found.update(
                range(start, next((index for index in stops if is_python(lines[start:index])), start))
            )
    return found


def iter_doctest_lines(lines, start):
    """An output line that ends like a sentence counts as prose with a missing blank line."""
    end = next((index for index in range(start, len(lines)) if not lines[index].strip()), len(lines))
    try:
        examples = doctest.DocTestParser().get_examples("\n".join(lines[start:end]))
    except ValueError:  # some line is indented less
        examples = []
    source = "".join(example.source for example in examples)
    for index in range(start, end):
        line = lines[index].strip()
        is_sentence = re.search(r"[a-z]+ [a-z]+[.:]$", line) and not re.match(
            r">>>|\.\.\.|Traceback|\S*(Error|Warning|Exception)", line
        )
        if line in source or not is_sentence:
            yield index


def find_lost_lines(docstring, parameters):
    """The lines of three words or more that Claude would not get."""
    scope = {}
    exec(f"def function({', '.join(f'{name}: str' for name in parameters)}): pass", scope)
    scope["function"].__doc__ = docstring
    definition = Tool(scope["function"]).definition
    properties = definition["input_schema"]["properties"].values()
    sent = "\n".join(each.get("description", "") for each in (definition, *properties))
    sent = " ".join(split_words(remove_markup(sent)))
    code = find_code_lines(docstring.split("\n"))
    if "Parameters\n---" in docstring:
        docstring = re.sub(NUMPY_TYPE, "", docstring)
    lines = [line for index, line in enumerate(remove_markup(docstring).split("\n")) if index not in code]
    prose = [split_words(re.sub(f"^ *(?:{'|'.join(LINE_PREFIXES)})", "", line)) for line in lines]
    checked = [" ".join(words) for words in prose if len(words) > 2]
    return [line for line in checked if line not in sent], len(checked)


def read_docstrings(paths):
    """Each with its function's parameters. They are read from the source, so nothing is imported."""
    found = {}
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and ast.get_docstring(node):
                names = [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)]
                found[ast.get_docstring(node)] = sorted(set(names) - {"self"})
    return found


def report_lost_prose(package):
    directory = Path(importlib.util.find_spec(package).origin).parent
    docstrings = read_docstrings(
        path for path in sorted(directory.rglob("*.py")) if "tests" not in path.parts
    )
    results = [find_lost_lines(*each) for each in docstrings.items()]
    lost = [line for lines, _ in results for line in lines]
    print(
        f"{package}: {len(docstrings)} docstrings, {sum(n for _, n in results)} lines of prose, {len(lost)} lost"
    )
    print(*(f"    {line.strip()}\n" for line in lost), sep="", end="")


if __name__ == "__main__":
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", FASTMCP_CHECK_FOR_UPDATES="off")
    warnings.simplefilter("ignore")
    logging.disable()
    for package in sys.argv[2:] or PACKAGES:
        {"bytes": report_sizes, "prose": report_lost_prose}[sys.argv[1]](package)
