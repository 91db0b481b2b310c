"""The approval prompt of `toolkit chat`."""

from support.calls import make_tool_use

from toolkit import Dispatcher, Tool
from toolkit._cli.chat import prompt_for_approval


def test_prompt_shows_the_arguments_and_the_defaults(monkeypatch, capsys):
    def refund(order: int, cents: int = 500):
        pass

    monkeypatch.setattr("builtins.input", lambda prompt: "n")
    dispatcher = Dispatcher([Tool(refund, approval=True)], approve=prompt_for_approval)
    dispatcher.dispatch({"content": [make_tool_use("refund", {"order": 7})], "stop_reason": "tool_use"})
    assert 'refund {"order":7}\n  Defaults: {"cents": 500}' in capsys.readouterr().err
