import json
import os

import pytest
from jsonschema import Draft202012Validator
from support.calls import EARLIER_MODEL, MODEL, decode_argument, make_echo_function
from support.fake_api import ExtendedFakeClaude
from support.generators import ANY, TypeGenerator, generate_registry
from support.paths import ROOT, load_schema_checker
from support.processes import run_python

from toolkit import Tool

SEEDS = int(os.environ.get("SEEDS", 300))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_value_has_a_strict_form_that_decodes_to_it(seed):
    types = TypeGenerator(seed)
    annotation, make = types.generate_type(1 + seed % 4) if seed % 20 else ANY
    values = [make(types.rng) for _ in range(6)]
    definition = Tool(
        make_echo_function(annotation), input_examples=[{"x": value} for value in values]
    ).definition
    validator = Draft202012Validator(definition["input_schema"])
    for value, form in zip(values, json.loads(json.dumps(definition["input_examples"])), strict=True):
        validator.validate(form)
        assert decode_argument(annotation, form["x"]) == value, (annotation, form)


@pytest.mark.parametrize("count", [1, 2, 19, 21, 60, 257, 300])
@pytest.mark.parametrize("model", [MODEL, EARLIER_MODEL])
def test_generated_tool_set_is_accepted_by_the_api(count, model):
    tools = generate_registry(count, count).definitions(model)
    assert len(tools) == count
    messages = [{"role": "user", "content": "Hi"}]
    ExtendedFakeClaude("Hello").client.messages.create(
        model=model, max_tokens=9, messages=messages, tools=tools
    )
    assert load_schema_checker()(tools, model) == []


@pytest.mark.slow
def test_definitions_are_the_same_bytes_in_every_process():
    runs = [
        run_python(ROOT / "tests" / "support" / "generators.py", env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "123"
    ]
    assert len(runs[0].stdout) > 10_000
    assert runs[0].stdout == runs[1].stdout == runs[2].stdout
