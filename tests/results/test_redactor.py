"""The rules of `Redactor`, on plain data."""

import json
import pickle
from copy import deepcopy

import pytest

from toolkit._credentials import contains_placeholder
from toolkit._results.data import DatabaseRow, PartialList, PartialText
from toolkit._results.redaction import Redactor

KEY = "k3j9x0q2m7v1z8w4p6n5"
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJlMTIz"


def redact(value, reveal=()):
    return Redactor("tool", reveal).redact(deepcopy(value))


def make_row(table="", **columns):
    row = DatabaseRow(columns)
    row.table = table
    return row


def substitute(template, text):
    return json.loads(json.dumps(template).replace("<S>", text))


TEXT_TEMPLATES = [
    "POSTGRES_PASSWORD=<S>",
    "GITHUB_TOKEN=<S>",
    "postgresql://app:<S>@db",
    "redis://:<S>@cache:6379/0",
    "smtp://ada@example.com:<S>@mail.test",
    "https://<S>@errors.test/42",
    "GET /x?api_key=<S>&page=2 failed\nTry again",
    "https://files.test/a?X-Amz-Signature=<S>&x=1",
    '</x?page=2&token=<S>>; rel="next"',
    "Server=db;User Id=app;Password=<S>;Encrypt=true",
    "app:<S>@tcp(db:3306)/shop",
    "X-Api-Key: <S>",
    "OPENAI_KEY=<S>",
    "host=db password=<S> user=app",
    "mysql --password <S> shop",
    'mysql --password "<S>" shop',
    'Authorization: "<S>"',
    "Cookie: '<S>',",
    "User(name='ada', password='<S>')",
    "Failed: {'api_key': '<S>'}",
    "Use sk_live_<S>.",
    "line\nghp_<S>\nline",
    "Authorization: Bearer <S>",
    "https://hooks.slack.com/services/<S>",
    "-----BEGIN RSA PRIVATE KEY-----\n<S>\n-----END RSA PRIVATE KEY-----",
    "password: <S>",
    "password = <S>",
    "db:\n  user: app\n  password: <S>  # rotated monthly\n",
    "\ufeffpassword: '<S>'\r\nuser: app\r\n",
    "     1\tdb:\n     2\t  password: <S>\n",
    "  user: app\n  token: <S>",
    "db: {user: app, password: <S>, port: 5432}\n",
    "api_key: |\n  <S>\nregion: eu\n",
    "password:\n  <S>\nuser: app\n",
    "default:\n  password: &shared <S>\n",
    "Display Name: Ada\nPassword: <S>\n",
    "[db]\npassword:<S>\n",
    "//registry.example.test/:_authToken=<S>\nfund=false\n",
    "env:\n- name: DB_PASSWORD\n  value: <S>\n",
    'environment:\n  - "POSTGRES_PASSWORD=<S>"\n',
    "apiVersion: v1\ndata:\n  <S>\nkind: Secret\n",
    "kind: Secret\nmetadata:\n  name: tls\ndata:\n  <S>\n---\nkind: ConfigMap\ndata:\n  mode: fast\n",
    "; local\n[client]\nskip-networking\nadmin password = <S>\n# password = <S>\n",
    'title = "Shop"\n[db]\npassword = "<S>"\nreplica = { password = "<S>" }\n',
    "spring.datasource.password=<S>\nserver.port=8080\n",
    '{"password":"<S>"}',
    '{"a":1}\n{"name":"api_key","value":"<S>"}',
]
DATA_TEMPLATES = [
    *({name: "<S>"} for name in ("GITHUB_TOKEN", "Cookie", "secret", "totp_seed", "PGPASSWORD", "auth")),
    {"tokens": ["<S>"]},
    {"password": {"S": "<S>"}},
    {"secrets": {"database": "<S>"}},
    {"name": "DATABASE_PASSWORD", "value": "<S>"},
    {"ParameterKey": "DBPassword", "ParameterValue": "<S>"},
    {"Name": "/prod/db/password", "Value": "<S>"},
    {"kind": "Secret", "data": {"tls.key": "<S>"}},
    {"cookies": [{"name": "id", "value": "<S>", "domain": "accounts.example.test"}]},
    {"header": ["Authorization", "<S>"]},
    [["Accept", "*/*"], ["Authorization", "<S>"]],
    ["mysql", "--password", "<S>", "shop"],
    {"columns": ["id", "password", "password"], "rows": [[1, "<S>", "<S>"]]},
    {"columns": ["name", "value"], "rows": [["smtp_password", "<S>"]]},
]


@pytest.mark.parametrize("template", TEXT_TEMPLATES + DATA_TEMPLATES, ids=str)
def test_only_the_credential_is_redacted(template):
    assert redact(substitute(template, KEY)) == substitute(template, "[hidden]")


@pytest.mark.parametrize("template", TEXT_TEMPLATES)
def test_redacted_text_is_recognized_in_an_argument(template):
    assert contains_placeholder(redact(substitute(template, KEY)))


@pytest.mark.parametrize("template", TEXT_TEMPLATES + DATA_TEMPLATES, ids=str)
def test_reveal_true_disables_redaction(template):
    assert redact(substitute(template, KEY), reveal=True) == substitute(template, KEY)


@pytest.mark.parametrize("text", [JWT, f"sk-ant-api03-{KEY}", f"xoxb-123456-{KEY}"])
def test_string_that_is_a_vendor_key_becomes_the_placeholder(text):
    assert redact({"note": text}) == {"note": "[hidden]"}


@pytest.mark.parametrize(
    "value",
    [
        {"authorization": "A81K20", "token": "USDC", "cost_per_token": "0.0000012500000000"},
        {"secret": {"secretName": "tls"}},
        {"secrets": [{"name": "DEPLOY_KEY", "created_at": "2027-01-02T03:04:05Z"}]},
        {"password": ["Too short."], "api_key": "This field is required."},
        {"password": {"type": "string", "description": "The password of the account"}},
        {"required": ["password", "email"]},
        {"next_token": JWT, "NextToken": KEY, "page_token": KEY, "ClientToken": KEY},
        {"PWD": "/home/ada/projects/shop", "max_tokens": 1024},
        make_row(has_password=1, salt="1.50", total_tokens=4000),
        '{ "name": "Ada",  "total": 1.10 }',
        "def connect(password=None):\n    return login(password='example', token=token)\n",
        "client = connect(user=user, password=password)",
        'import smtplib\n\npassword = "example"\n',
        "class Login:\n    password: SecretStr\n",
        "module.exports = {\n  password: 'example',\n};\n",
        "    self.user = user\n    self.password = password\n",
        "# Setup\n\nEdit the file:\n\n    password: example1\n",
        "password: ${DB_PASSWORD}\napi_key: !vault db\nsecret: null\ntoken: USDC\nid-token: write\n",
        "password:\n  type: string\nsecurity:\n  - api_key: []\n",
        "password: required",
        "services:\n  web:\n    secrets:\n      - db_password\n",
        "user: str\napi_key: Optional[str] = None\n",
        'url = f"postgresql://{user}:{password}@db"',
        "ssh://git@example.test/shop.git https://example.test:8080/@ada https://ada@example.test/shop",
        "task-management-system-2024a and Basic authentication",
    ],
    ids=str,
)
def test_text_that_only_resembles_a_credential_is_unchanged(value):
    assert redact(value) == value


def test_environment_variable_with_spaces_is_redacted_whole():
    assert redact(["SECRET_KEY=correct horse"]) == ["SECRET_KEY=[hidden]"]


@pytest.mark.parametrize("password", ["hunter", "correct horse battery", "p(a,s;s=w#rd", "<k3j9;", '"k3j9'])
@pytest.mark.parametrize("template", ["db:\n  password: <S>\n", "[db]\npassword = <S>\n"])
def test_unquoted_password_in_configuration_text_is_redacted_whole(template, password):
    assert redact(template.replace("<S>", password)) == substitute(template, "[hidden]")


def test_error_message_redacts_a_setting_but_keeps_a_validation_message():
    template = "Invalid settings:\n  password: <S>\n  api_key: must have 32 characters"
    assert Redactor(None).redact_message(substitute(template, "hunter2")) == substitute(template, "[hidden]")


@pytest.mark.parametrize("text", ["secret: 123", "pwd: 123", '{"cvv":123}', "--pwd 123"])
def test_short_text_with_a_credential_is_redacted(text):
    assert "123" not in redact({"note": text})["note"]


@pytest.mark.parametrize("separator", ["\t", ":", "→"])
def test_private_key_with_line_numbers_is_redacted(separator):
    lines = ["-----BEGIN PRIVATE KEY-----", KEY, KEY, "-----END PRIVATE KEY-----"]
    redacted = redact("".join(f"{number:6}{separator}{line}\n" for number, line in enumerate(lines, 1)))
    assert KEY not in redacted
    assert contains_placeholder(redacted)


def test_lone_surrogate_does_not_conceal_a_credential():
    assert redact("\ud800 password=hunter2") == "\ud800 password=[hidden]"


def test_user_and_password_pair_is_redacted():
    assert redact({"http_auth": ["app", "hunter2"]}) == {"http_auth": "[hidden]"}


def test_database_row_redacts_short_text_under_an_ambiguous_name():
    assert redact(make_row(token="abc")) == {"token": "[hidden]"}


def test_key_column_of_a_token_table_is_redacted():
    assert redact(make_row("Token", key="abc", user_id=1)) == {"key": "[hidden]", "user_id": 1}


def test_revealed_name_sends_its_text_but_not_nested_credentials():
    value = {"url": "postgresql://app:pw@db", "secret": {"password": "a"}}
    assert redact(value, ["url", "secret"]) == value | {"secret": {"password": "[hidden]"}}


def test_overflow_rows_are_redacted_by_column():
    rows = PartialList()
    rows.add_overflow([[1, "hunter2"]])
    Redactor("tool").redact({"columns": ["id", "password"], "rows": rows})
    assert list(rows.iter_overflow()) == [[1, "[hidden]"]]


@pytest.mark.parametrize(
    "start", ['[{"name": "api_key", "value": "hunter2', '{"a": 1}\n{"password": "hunter2']
)
def test_partial_json_is_redacted(start):
    assert "hunter2" not in repr(redact(PartialText(start, None, '"password": "hunter2"}]')))


def test_unpickled_redactor_keeps_its_revealed_names():
    redactor = pickle.loads(pickle.dumps(Redactor("tool", ["password"])))
    assert redactor.redact({"password": "a", "secret": "b"}) == {"password": "a", "secret": "[hidden]"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# local\nDEBUG=0\nexport SECRET_KEY='a b'\n", "# local\nDEBUG=0\nexport SECRET_KEY='[hidden]'\n"),
        (
            "<db><user>app</user><password>hunter2</password></db>",
            "<db><user>app</user><password>[hidden]</password></db>",
        ),
        ("<db><password>${env.PASSWORD}</password></db>",) * 2,
        ("PASSWORD='x'\nconnect(password=PASSWORD)\n",) * 2,
    ],
)
def test_dotenv_and_xml_text_are_treated_as_data(text, expected):
    assert Redactor(None).redact(text) == expected
