"""The `toolkit` command. The library is imported only after the arguments are parsed."""

from argparse import Action, ArgumentParser
lazy from importlib.metadata import version

lazy from toolkit._cli.commands import run_command

_TARGET_HELP = (
    "module, file.py, module:name of a registry, dispatcher or FastAPI app, or an OpenAPI file or URL"
)
_HEADER_HELP = "send this header, with the value of that environment variable"
_INCLUDE_HELP = "include this operation (default: read-only operations); a write needs approval"


class _VersionAction(Action):
    """Reads the version on demand, because importing `importlib.metadata` is slow."""

    def __call__(self, *_: object, **__: object) -> None:
        print("toolkit", version("claude-toolkit"))
        raise SystemExit


def main() -> int:
    arguments = _build_parser().parse_args()  # before the lazy import of `run_command`
    return run_command(arguments)


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser("toolkit", description="Inspect, check and try your tools for Claude.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="print the version")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str) -> ArgumentParser:
        command = subparsers.add_parser(name, help=description, description=description)
        command.add_argument("target", metavar="TARGET", help=_TARGET_HELP)
        api = command.add_argument_group("for an OpenAPI description or a FastAPI application")
        api.add_argument("--base-url", metavar="URL", help="the API's base URL")
        api.add_argument("--header", action="append", default=[], metavar="NAME=VARIABLE", help=_HEADER_HELP)
        api.add_argument("--include", action="append", metavar="ID", help=_INCLUDE_HELP)
        return command

    schema = add_command("schema", "print the exact `tools` JSON")
    check = add_command("check", "print the plan and the guards, and find vague or risky tools")
    call = add_command("call", "run one call, and print what Claude would get")
    chat = add_command("chat", "chat with Claude using these tools")
    serve = add_command("serve", "serve these tools over MCP")

    for command in schema, check:
        command.add_argument("--model", help="plan for this model's limits (default: the standard limits)")
    for command in call, chat:
        command.add_argument(
            "--context", metavar="JSON", help='for injected values and allow=: {"user": "u1"}'
        )
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    check.add_argument("--ignore", action="append", default=[], metavar="CODE", help="omit this finding")
    call.add_argument("name", metavar="NAME", help="the tool")
    call.add_argument("input", metavar="JSON", nargs="?", default="{}", help="its input (default: {})")
    call.add_argument("--yes", action="store_true", help="approve the call, if it needs approval")
    chat.add_argument("--model", default="claude-opus-5-6", help="default: %(default)s")
    serve.add_argument("--http", type=parse_port, metavar="PORT", help="listen on loopback (default: stdio)")
    return parser


def parse_port(text: str) -> int:
    if not 0 < int(text) < 65536:
        raise ValueError
    return int(text)
