"""Redaction of YAML, INI, TOML, properties and `.env` text."""

import pytest
from support.calls import call_tool

from toolkit._credentials import contains_placeholder
from toolkit._results.redaction import Redactor

PASSWORD = "hunter2xyz"
TEMPLATES = [
    # INI and properties
    "[db] # primary\npassword = <S>\n",
    "[db] \npassword\t=\t<S>\n",
    "[*.py]\npassword = <S>\n",
    '[remote "origin"]\n\tpassword = <S>\n',
    "[db]\npassword =\n    <S>\nuser = app\n",
    "[primary]\npassword = <S>\n[replica]\npassword = <S>\n",
    "! comment\nhosts[0]=db\ndb.password=<S>\n",
    "db.user:app\ndb.password:<S>\n",
    # TOML
    '[[source]]\n"password" = "<S>"\n',
    '[db]\npassword = """\n<S>\n<S>\n"""\n',
    "[db]\npassword = '''<S>'''\n",
    'ports = [\n1,\n]\npassword = "<S>"\n',
    "[db]\napi_keys = [\n  <S>\n  <S>\n]\n",
    # .env
    "PROMPT=(\nPASSWORD=<S>\n",
    'GREETING="a\nb c\nd"\nPASSWORD=<S>\n',
    "  DEBUG=1\n  PASSWORD=<S>\n",
    # YAML
    "password: |\n  <S>\n\n  <S>\nuser: app\n",
    "password: >-  # rotated\n\n  <S>\nuser: app\n",
    "password: !!binary |2\n  <S>\nuser: app\n",
    "password: <S>\n  <S>\nuser: app\n",
    "password: # rotated\n  <S>\nuser: app\n",
    "user: app\n# password: <S>\n",
    "password:\n  value: <S>\n  type: string\n",
    'password:\n  value: "<S>",\n',
    "api_keys:\n- <S>\n- <S>\nuser: app\n",
    "api_keys:\n  - <S>\n  - <S>\nuser: app\n",
    "%YAML 1.2\n---\npassword: <S>\n...\n--- # replica\npassword: <S>\n",
    "env:\n- name: DB_PASSWORD # rotated\n  value: '<S>'\n- name: DB_USER\n  value: app\n",
    "env:\n- value: <S>\n  name: DB_PASSWORD\n",
    "env:\n- {name: DB_PASSWORD, value: <S>}\n",
    "kind: ConfigMap\ndata:\n  app.yaml: |\n    user: app\n    password: <S>\n",
    'kind: "Secret"\ndata:\n  a: <S>\n\n  # comment\n  b: <S>\nstringData:\n  c: |\n    <S>\n',
    "data:\n  mode: fast\nkind: ConfigMap\n---\ndata:\n  a: <S>\nkind: Secret",
    "items:\n- data:\n    a: <S>\n  kind: Secret\nkind: List\n",
]


def add_line_numbers(text, line_format):
    return "".join(line_format.format(*pair) for pair in enumerate(text.splitlines(keepends=True), 8))


ENCODINGS = {
    "LF": str,
    "CRLF and BOM": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cat -n": lambda text: add_line_numbers(text, "{:6}\t{}"),
    "grep -n": lambda text: add_line_numbers(text, "{}:{}"),
}
redact_text = Redactor(None).redact_text


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("template", TEMPLATES)
def test_only_the_credential_is_replaced(template, encoding):
    text = ENCODINGS[encoding](template)
    assert redact_text(text.replace("<S>", PASSWORD)) == text.replace("<S>", "[hidden]")


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("template", TEMPLATES)
def test_redacted_file_is_recognized_in_an_argument(template, encoding):
    assert contains_placeholder(redact_text(ENCODINGS[encoding](template).replace("<S>", PASSWORD)))


def test_writing_a_redacted_file_back_is_rejected(tmp_path):
    path = tmp_path / "secret.yaml"
    original = f"kind: Secret\ndata:\n  database: {PASSWORD}\n"
    path.write_text(original)

    def write_file(text: str):
        path.write_text(text)

    redacted = call_tool(lambda: path.read_text(), {}, name="read_file").content
    assert "placeholder" in call_tool(write_file, {"text": redacted}).content
    assert path.read_text() == original


@pytest.mark.parametrize(
    "text",
    [
        ".password [hidden],\n[hidden] {\n  display: none;\n}\n",
        'const key = document.querySelector("[hidden]");\n',
        'selector = "[hidden]"\n',
    ],
)
def test_source_code_with_a_css_selector_is_accepted(text):
    assert not contains_placeholder(text)


@pytest.mark.parametrize(
    "text",
    [
        "    username = parsed.username\n    password = parsed.password\n",
        '        user="scott",\n        password="tiger",\n',
        "        else:\n            api_key = api_key or self.read_key()\n",
        "    Args:\n        api_key: The key to use, if the environment\n            has none.\n",
    ],
)
def test_excerpt_of_source_code_is_unchanged(text):
    assert redact_text(text) == text


def test_block_that_ends_with_an_inline_mapping_is_redacted_whole():
    text = f"kind: Secret\nstringData:\n  users: |\n    {{id: 1, pins: [{PASSWORD}]}}\n"
    assert redact_text(text) == "kind: Secret\nstringData:\n  users: |\n    [hidden]\n"


def test_revealed_name_is_sent():
    redactor = Redactor(None, ["password"])
    assert redactor.redact_text("password: a1\nsecret: b2\n") == "password: a1\nsecret: [hidden]\n"


def test_deeply_nested_credential_is_redacted():
    text = "".join(f"{' ' * depth}level:\n" for depth in range(1500)) + f"{' ' * 1500}password: {PASSWORD}\n"
    assert PASSWORD not in redact_text(text)
