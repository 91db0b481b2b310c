"""What a credential looks like: its names, its formats, and the text syntaxes that give it a name.

Every pattern takes linear time: a repetition is bounded, or no second match can start inside it. Patterns
are compiled on first use, because most programs need few of them.
"""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import cache, lru_cache, partial
from typing import NamedTuple

lazy from pydantic_core import SchemaValidator, core_schema

from toolkit._text import strip_accents, to_snake_case

PLACEHOLDER = "[hidden]"
MIN_TOKEN_CHARS = 16

_compile = cache(re.compile)  # faster than the cache of `re`

# Names


class NameKind(IntEnum):
    ORDINARY = 0
    DATABASE_ONLY = 1  # a credential in a database row
    AMBIGUOUS = 2  # a credential if its text is long, or in a database row
    CREDENTIAL = 3


# Every name in `_NAMES` contains one of these.
_STEM = r"""(?xi: pass | pw | secr | key | cl[eé](?-i:[^a-z]) | token | jeton | otp | mfa | auth | cookie
    | cred | sess | jwt | cv[cv] | salt | dsn | (?:database|db).{0,3}ur[il] | connection | mdp | mnemonic
    | seed | (?:recovery|backup).{0,3}code )"""
# In snake case. The first kind that matches applies.
_NAMES = {
    NameKind.CREDENTIAL: r"""
        \w*(password|passwd|passphrase)
        | (\w+_)? ( pwd | secret | secret_(string|binary) | mot_de_passe | apikey | pass_?hash | pwd?_?hash
                  | (api|private|secret|secret_access|signing|encryption|pre_?shared|account)_?key
                  | cle_(api|secrete|privee) | (t?otp|mfa)_(seed|key) | seed_phrase | cv[cv]
                  | (access|api|auth|bearer|bot|oauth|refresh|session)_?token | (recovery|backup)_code
                  | (db|ftp|imap|smtp|admin|auth|e?mail|proxy|user|redis|mysql|rabbitmq_default)_pass )
        | id_token | secret_key_base""",
    NameKind.AMBIGUOUS: r"""
        (\w+_)? ( token | jeton | cookie | authorization | credential | auth | jwt | pw | mdp | mnemonic
                | (access|session|auth|app|application|master|license|subscription|client|admin|role)_key )
        | pass | salt | sessionid""",
    NameKind.DATABASE_ONLY: r"""
        (\w+_)? ( t?otp | box_pass | dsn | (database|db)_ur[il] | connection_string ) | session_data""",
}
_SUFFIX = r"""s? (_? (hash|hashed|digest|salt|encrypted|enc|ciphertext|value|confirm|confirmation
                     |plain|pem|data|b64|base64|prod|production|staging|dev|\d))?"""
_PAGINATION = r"""
    (\w+_)?cursor | (\w+_)?(next|page|paging|pagination|prev|previous|continuation|continue|cursor|sync|resume
                           |start|starting|forward|backward)_(\w+_)?token"""
_NOT_CREDENTIAL = rf"""{_PAGINATION} | \w*public_(api_)?key
    | (\w+_)?(has|is|use|per|num|max|min|total|requires?|allow|enable|show)_\w+
    | (\w+_)?(client|request|idempotency|creation|change|lock|update|version|revision|sequence)_token"""
_LOOKUP_KEY = r"""\w*(partition|sort|primary|foreign|cache|object|s3|issue|project|routing|idempotency|public
                     |publishable)_key"""
# In a request these names have a credential, though a field of a record rarely does.
_AUTHENTICATION = r"""
    \w*(auth(?!or(?!i[sz])) | cookie | [cx]srf | jwt | session | signature)\w*
    | (\w+_)?(pass|sid|sig) | (x_)?key"""
# In a query, any other credential may be data, as a new password is.
_SIGN_IN = r"""(x_)?(api_?(key|token|secret) | (access|auth|bearer|private)_?token | client_?secret)
    | ((http|proxy|x)_)?authorization"""
# These identify the caller, as `X-Tenant` does. Responses have their values as data.
_PRINCIPAL = "(account|customer|org|organi[sz]ation|owner|project|team|tenant|user|workspace)"
_IDENTITY = rf"(\w*_)?(email|{_PRINCIPAL}_?(uu)?id) | x_{_PRINCIPAL}"


@lru_cache(maxsize=4096)
def _match_name(pattern: str, name: str) -> bool:
    """`apiKey`, `API-Key` and `api_key` are one name."""
    words = re.findall(r"[^\W_]+", to_snake_case(strip_accents(name[-100:])))
    return bool(re.fullmatch(pattern, "_".join(words), re.VERBOSE))


is_pagination_name = partial(_match_name, _PAGINATION)
is_authentication_name = partial(_match_name, _AUTHENTICATION)
is_sign_in_name = partial(_match_name, _SIGN_IN)
is_identity_name = partial(_match_name, _IDENTITY)


@lru_cache(maxsize=16384)
def classify_name(name: str) -> NameKind:
    """`next_token` and `has_password` are ordinary."""
    if re.search(_STEM, name[-100:]):
        for kind, pattern in _NAMES.items():
            if _match_name(f"({pattern}){_SUFFIX}", name):
                return NameKind.ORDINARY if _match_name(_NOT_CREDENTIAL, name) else kind
    if name.endswith("_KEY") and not _match_name(_LOOKUP_KEY, name):
        return NameKind.AMBIGUOUS  # an environment variable, such as `OPENAI_KEY`
    return NameKind.ORDINARY


# Values

AUTH_SCHEME = r"(?i)(Bearer|Basic|Token|Digest) \S"
_DECIMAL_OR_DATE = r"-?\d{1,9}\.\d+|\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?"
_SENTENCE = r"[A-Z][a-z]*+( [^\s=]++)++(?<=\w\.)"
TEMPLATE = r"\$[A-Z_]+|[$#]?\{.*\}|<[A-Za-z _.-]*|<.*>|<%.*|%(\(\w+\))?s|\*+|\?|\[hidden\]|\s*"


def is_credential(name: str, kind: NameKind, value: object, in_database: bool = False) -> bool:
    """Return whether `value` is a credential under `name`, which is of `kind`."""
    is_certain = kind is NameKind.CREDENTIAL or (in_database and kind is NameKind.DATABASE_ONLY)
    if not (value and isinstance(value, str)):  # a small number, or one under a plural, is a count
        return is_certain and type(value) is int and value >= 100 and not name.endswith(("ds", "ts", "ys"))
    if is_certain:
        is_directory = value[0] == "/" and name.lower() == "pwd"
        return not (is_directory or (value[-1] == "." and re.fullmatch(_SENTENCE, value)))
    if kind is not NameKind.AMBIGUOUS or re.fullmatch(_DECIMAL_OR_DATE, value):
        return False
    return in_database or len(value) >= MIN_TOKEN_CHARS or bool(re.match(AUTH_SCHEME, value))


# Formats that need no name

_PREFIX = r"""(?x:
    [sr]k_(?:live|test)_ | whsec_ | sk-(?:ant-|proj-)? | gh[pousr]_ | github_pat_ | glpat-
    | xox[abeprs]- | xapp- | AKIA | ASIA | AIza | GOCSPX- | ya29\. | SG\. | npm_ | pypi- | hf_ | hvs\.
    | shp(?:at|ss)_ | do[opr]_v1_ | lin_api_ | sntry[su]_ | glsa_ | dckr_pat_ | gsk_ | ATATT
    | Bearer\x20 | Basic\x20 | eyJ | hooks\.slack\.com/services/ | discord(?:app)?\.com/api/webhooks/
    | api\.telegram\.org/bot | webhook\.office\.com/webhookb2/ )"""
_PREFIXED_KEY = rf"(?a)({_PREFIX})([\w+/:@-]{{6}}(?:[.=]?[\w+/:@-])*+=*)"
_RANDOM_PART = r"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z]{2}|[A-Z]{16}|\w{32}|\d{12}"
LINE_NUMBER = r"[ ]*+\d++[\t:|→]"  # from `cat -n` or `grep -n`
_SPACE = rf"(?:\n{LINE_NUMBER}|\s|\\[rn])*+"
_PRIVATE_KEY = (
    rf"(PRIVATE KEY(?: BLOCK)?-----{_SPACE})"
    rf"(?:[\w-]{{1,20}}: .{{1,80}}(?=\n){_SPACE}){{0,3}}[\w+/]{{16}}(?:(?:\n{LINE_NUMBER}|\s)*+[\w+/=\\])*+"
)
_USERINFO = r"""(?x) :// ([^\s/:?#"'<>\[]*) (?: :(?!\d+[/?#,]) ([^\s/"]*|[^\s"@:]{1,100}) )? @
    (?=[\w\[/]) (?=([\w.:-]{1,99}/\d+\b)?)"""
_GO_DSN_PASSWORD = r":(?<=\w:)[^\s:]{1,100}(?=@(tcp|unix)\()"
# Each text that a `Syntax` changes matches the first pattern, and each that redaction changes, the second.
NAME_HINT = rf'{_STEM}.*[=:>"\n]|--.*{_STEM}|(?i:sig|signature)=|kind:.*Secret'
_HINT = rf"{NAME_HINT}|{_PREFIX}|PRIVATE KEY|://[^ \n]*@|@(?:tcp|unix)\(|\\[u/]"  # JSON may have escapes


@cache
def _compile_search(pattern: str) -> Callable[[bytes], bool]:
    """For an alternation, pydantic's regex engine is about twenty times as fast as `re`."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python


def may_have_credential(text: str, hint: str = _HINT) -> bool:
    return _compile_search(hint)(text.encode("utf-8", "replace"))


def redact_known_formats(text: str) -> str:
    """Redact passwords in URLs, private keys, and keys with a vendor prefix."""
    if "@" in text:
        text = _compile(_USERINFO).sub(_redact_userinfo, text)
        text = re.sub(_GO_DSN_PASSWORD, f":{PLACEHOLDER}", text) if "(" in text else text
    if "PRIVATE KEY" in text:
        text = re.sub(_PRIVATE_KEY, rf"\1{PLACEHOLDER}", text)
    if may_have_credential(text, _PREFIX):
        text = re.sub(_PREFIXED_KEY, _redact_prefixed_key, text)
    return text


def _redact_userinfo(match: re.Match[str]) -> str:
    user, password, project_path = match.groups()
    is_http = match.string.endswith(("http", "https"), 0, match.start())
    if is_http and (len(user) >= MIN_TOKEN_CHARS or project_path) and user.replace("-", "").isalnum():
        user = PLACEHOLDER  # a key as the user name, as in a Sentry DSN
    if password is None:
        return f"://{user}@"
    return f"://{user}:{password if _compile(TEMPLATE).fullmatch(password) else PLACEHOLDER}@"


def _redact_prefixed_key(match: re.Match[str]) -> str:
    """Keep the prefix inside longer text, so that `contains_placeholder` recognizes the result."""
    prefix, key = match.groups()
    is_inside_word = match.string[match.start() - 1 : match.start()].isalnum()
    is_random = len(key) >= MIN_TOKEN_CHARS and re.search(_RANDOM_PART, key)
    is_plain_base64 = prefix == "eyJ" and ".eyJ" not in key  # a JWT has two JSON parts
    if is_inside_word or is_plain_base64 or not (is_random or prefix.endswith("_live_")):
        return match[0]
    return PLACEHOLDER if match[0] == match.string else prefix + PLACEHOLDER


# Syntaxes that name a value in text


class Syntax(NamedTuple):
    """The last group that each pattern matches is the name or the value. `value` starts where `name` ends."""

    name: str
    value: str
    classify: Callable[[str], NameKind] = classify_name

    def redact(self, text: str, should_hide: Callable[[str], bool]) -> str:
        parts = []
        index = 0
        for name_match in _compile(self.name).finditer(text):
            name = name_match[name_match.lastindex or 0]
            kind = self.classify(name)
            if not kind or name_match.start() < index:
                continue
            if match := _compile(self.value).match(text, name_match.end()):
                start, end = match.span(match.lastindex or 0)
                value = text[start:end]
                if is_credential(name, kind, value) and not re.fullmatch(TEMPLATE, value):
                    value = PLACEHOLDER if should_hide(name) else value
                parts += [text[index:start], value]
                index = end
        return "".join(parts) + text[index:]


@lru_cache(maxsize=1024)
def _classify_parameter(name: str) -> NameKind:
    is_signature = re.fullmatch(r"(?i)key|sig|([\w-]+-)?signature", name)
    return classify_name("token" if is_signature else name)


def _classify_variable(name: str) -> NameKind:
    """In a line of code or a log, an ambiguous name counts only if it is an environment variable."""
    kind = classify_name(name)
    return kind if kind is NameKind.CREDENTIAL or name.isupper() else NameKind.ORDINARY


_QUOTED = r"""(?:"{3}|'{3})((?>.*?(?="{3}|'{3}|\Z)))|"((?:[^"\\]|\\.)*+)|'((?:[^'\\]|\\.|'')*+)"""
# A delimiter, or punctuation before one, ends the value.
_DELIMITER = r"""[\s"']|$|[&;](?:[\w. %\[\]-]{1,40}=|\s|$)"""
_UNQUOTED = rf"""((?:[^\s&;"',)>]++|(?!{_DELIMITER})[&;]|[,)>]++(?!{_DELIMITER}))++)"""
_NOT_EXPRESSION = r"(?![A-Za-z_.]++[(\[,)]|(?:None|null|[Tt]rue|[Ff]alse)\b)"

QUERY = Syntax(r"[?&]([\w.-]++)=", _UNQUOTED, _classify_parameter)
XML_ELEMENT = Syntax(r"<(?:\w{1,20}:)?([\w.-]{1,40})>", "[^<]++(?=</)")
SINGLE_LINE = (
    QUERY,
    # An environment variable, whose value may have spaces.
    Syntax(r"\A([A-Z][A-Z\d_]*+)=", rf"""{_NOT_EXPRESSION}(?![\s"'])[^=;\r\n]++(?=\s*+\Z)"""),
    # An HTTP header, whose value may be quoted or end with a comma.
    Syntax(
        r"\A([A-Z][\w-]*+): ",
        rf"{_QUOTED}|{_NOT_EXPRESSION}(?:[^\s;]|; ){{{MIN_TOKEN_CHARS},}}+(?=\s*+\Z)",
    ),
    # A setting. A word is a message or a variable, as in `password: required`.
    Syntax(
        r"\A[ \t#;-]*+([\w.-]++)(?:: | = (?![A-Za-z_.]++\s*+\Z))",
        rf"""(?x) {_NOT_EXPRESSION} (?! ["'|>&\[] | [A-Za-z_.]{{1,15}}+\s*+\Z )
            (?:[^\s;]|;[ ])++ (?<![,(\[{{]) (?=\s*+\Z)""",
    ),
    # `name=value`, `name: "value"` or `--name value`.
    Syntax(
        r"""(?x) (?<![\w.-]) (?: (--[\w-]++)[ ](?!-)
            | (?<![?&]) ([\w.-]++) (?: =(?!=) | (?:["']?:[ ]|["']:|[ ]=[ ])(?=["']) ) )""",
        f"{_QUOTED}|{_NOT_EXPRESSION}{_UNQUOTED}",
        _classify_variable,
    ),
)


# The placeholder in an argument

_JSON_PLACEHOLDER = r'(?s)\s*+(?=[{\["]).*?[\[,:]\s*+\\*+"\[hidden\]\\*+"'
_WRITTEN_PLACEHOLDER = rf"""(?x)
    (?: {_PREFIX} | (?: [\w-]= | ["']:[ ]?["'] | --[\w-]{{1,40}}[ ] ) ["']{{0,3}} | ^[\w-]++:[ ](?=\S++$)
      | {_STEM}[\w./-]{{0,40}}+["']? [ \t]*+[:=][ \t]*+ ["']{{0,3}} | KEY(?:[ ]BLOCK)?-----{_SPACE} )
    \[hidden\] | >\[hidden\]</ | \[hidden\](?::[^\s@]{{0,100}})?@ | ^\[hidden\]\Z"""
# In configuration text, the credential's name may be on another line.
_VALUE_PLACEHOLDER = rf"""(?mx)
    (?: ^(?:{LINE_NUMBER})? | [:=-] | [&!][\w-]{{1,40}}[ ] ) [ \t]*+ ["']{{0,3}} \[hidden\]
    (?: ["']{{0,3}} (?: [ \t\r]*+$ | [ \t]++[\#;] | [ ]*+}} | [ ]*+,[ ]?[\w.-]++[:=\ ] ) | ["'][ \t]*+, )"""


def contains_placeholder(text: str) -> bool:
    """Return whether `text` has the placeholder in a form that redaction writes. `div[hidden]` is not one."""
    if PLACEHOLDER not in text:
        return False
    if re.match(_JSON_PLACEHOLDER, text) or re.search(_WRITTEN_PLACEHOLDER, text):
        return True
    return may_have_credential(text, NAME_HINT) and bool(re.search(_VALUE_PLACEHOLDER, text))
