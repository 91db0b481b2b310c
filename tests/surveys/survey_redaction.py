"""Measure the errors of redaction on botocore's data, or on source and configuration files.

Run `python tests/surveys/survey_redaction.py` with botocore installed, for its pagination names and example
responses. Pass directories of installed packages instead to survey their files.
"""

import random
import re
import sys
from collections import Counter
from copy import deepcopy
from pathlib import Path

lazy from botocore.exceptions import DataNotFoundError
lazy from botocore.loaders import Loader

from toolkit._results.redaction import Redactor

TOKEN = "AAMA-EFRSURBSGhk3j9x0q2m7v1z8w4p6n5"
PASSWORD = "k3j9x0q2"
SOURCE_SUFFIXES = [".py", ".js", ".md"]
CONFIGURATION_SUFFIXES = [".yaml", ".yml", ".ini", ".cfg", ".cnf", ".properties", ".toml"]
MAX_FILE_COUNT = 2000
ENTRY = re.compile(r"(?m)^([ \t]*)[\w.-]+([ \t]*(?:=|:(?= ))[ \t]*)\S.*")


def iter_models(type_name):
    loader = Loader()
    for service in loader.list_available_services("service-2"):
        try:
            yield loader.load_service_model(service, type_name)
        except DataNotFoundError:
            continue


def iter_pagination_names():
    for model in iter_models("paginators-1"):
        for paginator in model["pagination"].values():
            paths = paginator["output_token"]
            for path in [paths] if isinstance(paths, str) else paths:
                yield path.split(" ")[0].rpartition(".")[2]


def iter_example_responses():
    for model in iter_models("examples-1"):
        for examples in model["examples"].values():
            yield from (example["output"] for example in examples if example.get("output"))


def iter_leaves(data, name=""):
    if isinstance(data, dict):
        for key, item in data.items():
            yield from iter_leaves(item, key)
    elif isinstance(data, list):
        for item in data:
            yield from iter_leaves(item, name)
    else:
        yield name, data


def print_counts(subject, names, redacted_names):
    print(f"{subject}: {len(redacted_names)} of {len(names)} redacted")
    for name, count in Counter(redacted_names).most_common():
        print(f"  {count:4} {name}")


def read_sample(directories, suffix):
    """Return the distinct texts of a seeded sample of files."""
    paths = sorted(path for directory in directories for path in Path(directory).rglob(f"*{suffix}"))
    sample = random.Random(0).sample(paths, min(len(paths), MAX_FILE_COUNT))
    return sorted({path.read_text(errors="replace") for path in sample if path.is_file()})


def insert_password(text):
    """Replace one entry of a configuration file with a password. Return None if it has no entry."""
    if not (entries := list(ENTRY.finditer(text))):
        return None
    entry = random.Random(text).choice(entries)
    return text[: entry.start()] + entry.expand(rf"\1password\2{PASSWORD}") + text[entry.end() :]


def survey_files(directories):
    redact = Redactor(None).redact_text
    for suffix in SOURCE_SUFFIXES + CONFIGURATION_SUFFIXES:
        texts = read_sample(directories, suffix)
        print(f"{suffix}: {sum(redact(text) != text for text in texts)} of {len(texts)} files changed")
        if suffix in CONFIGURATION_SUFFIXES:
            edited = list(filter(None, map(insert_password, texts)))
            print(f"  {sum(PASSWORD in redact(text) for text in edited)} of {len(edited)} passwords sent")


def survey_botocore():
    redact = Redactor(None).redact
    names = list(iter_pagination_names())
    print_counts("Pagination tokens", names, [name for name in names if redact({name: TOKEN})[name] != TOKEN])
    responses = list(iter_example_responses())
    leaves = list(iter_leaves(responses))
    pairs = zip(leaves, iter_leaves(redact(deepcopy(responses))), strict=True)
    print_counts("Example values", leaves, [before[0] for before, after in pairs if before != after])


if __name__ == "__main__":
    if sys.argv[1:]:
        survey_files(sys.argv[1:])
    else:
        survey_botocore()
