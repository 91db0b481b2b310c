import itertools
import json
import os
import random
import re
import tracemalloc

import pytest
from pydantic import BaseModel
from support.calls import dispatch_sync, make_tool_use
from support.fake_api import ExtendedFakeClaude

from toolkit import Conversation, Dispatcher, Tool
from toolkit._results import truncation
from toolkit.testing import call

ROWS = [{"id": n, "name": f"row {n}"} for n in range(10_000)]
NOTE = r"\[Shortened: [^\]]*\]"


class Page(BaseModel):
    items: list[dict[str, int | str]]
    next_cursor: str


def make_dispatcher(result, **options):
    return Dispatcher([Tool(lambda: result, name="f")], **options)


def call_text(dispatcher, name="f", **input):
    return dispatch_sync(dispatcher, make_tool_use(name, input))[0]["content"]


@pytest.mark.parametrize("kind", [dict, Page])
def test_truncation_keeps_the_siblings_of_a_long_value(kind):
    data = json.loads(text := call_text(make_dispatcher(kind(items=ROWS, next_cursor="abc"))))
    count = len(data["items"])
    assert 99_000 < len(text) <= 100_000
    assert data["next_cursor"] == "abc"
    assert data["items"] == ROWS[:count]
    assert f"{count:,} of 10,000 items" in data["items (shortened)"]


def test_long_values_share_the_limit_evenly():
    data = json.loads(call_text(make_dispatcher({"a": ROWS, "b": ROWS, "c": "x" * 1_000_000, "total": 3})))
    assert len(data["a"]) == len(data["b"]) > 1000
    assert len(data["c"]) > 30_000
    assert data["total"] == 3


@pytest.mark.parametrize("count", [25, 5000])
def test_truncation_keeps_a_short_entry_among_many_long_ones(count):
    data = json.loads(call_text(make_dispatcher({f"k{n}": "x" * 9000 for n in range(count)} | {"next": "c"})))
    assert data["next"] == "c"
    assert data["k0"] == "x" * 9000
    assert f"of {count + 1:,} keys" in data["(shortened)"]


def test_endless_generator_is_stopped_with_a_note():
    data = json.loads(call_text(make_dispatcher({"page": {"ids": itertools.count()}, "total": 3})))
    assert data["page"]["ids"][:3] == [0, 1, 2]
    assert "stopped unfinished" in data["page"]["ids (shortened)"]
    assert len(call_text(make_dispatcher(itertools.repeat("")))) <= 100_000


def test_truncated_text_keeps_its_prefix_and_suffix():
    text = call_text(make_dispatcher("start" + "." * 20_000_000 + "end"))
    assert len(text) <= 100_000
    assert re.fullmatch(r"start\.+\n.* of 20,000,008 .*\n\.+end", text)


def test_items_beyond_the_limit_are_not_read():
    class Counted:
        read_count = 0

        def to_dict(self):
            Counted.read_count += 1
            return {"a": "x" * 90}

    call_text(make_dispatcher({"rows": [Counted()] * 1_000_000}))
    assert 1000 < Counted.read_count < 1200


def test_exponential_object_graph_is_bounded():
    value = [0]
    for _ in range(60):
        value = {"left": value, "right": value}
    assert json.loads(call_text(make_dispatcher(value, max_result_chars=5000)))


def test_turn_limit_truncates_the_longest_results_first(dispatch):
    dispatcher = Dispatcher([Tool(lambda count: ROWS[:count], name="f")])
    small, *large = dispatch(
        dispatcher,
        make_tool_use("f", {"count": 3}),
        *(make_tool_use("f", {"count": 10_000}) for _ in range(9)),
    )
    assert json.loads(small["content"]) == ROWS[:3]
    assert len({result["content"] for result in large}) == 1
    assert 390_000 < sum(len(result["content"]) for result in large) <= 400_000
    assert "of 10,000 items" in json.loads(large[0]["content"])[-1]
    assert len(call_text(make_dispatcher(ROWS, max_turn_chars=500))) <= 500


def generate_value(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        text = "".join(
            rng.choices('ab é"\\\n😀', k=rng.choice([0, 5, 40, 3000 if rng.random() < 0.1 else 9]))
        )
        return rng.choice([None, True, rng.randrange(10**20), rng.random(), text, text])
    count = rng.choice([0, 1, 3, 8, 150 if depth < 3 else 25])
    items = [generate_value(rng, rng.randrange(depth) if count > 8 else depth - 1) for _ in range(count)]
    return items if rng.random() < 0.5 else {f'k"{index}': item for index, item in enumerate(items)}


def restore_from_pages(data, read):
    """Reassemble the full value by calling `read_result` for each truncation note."""

    def read_page(note):
        id, start = re.search(r"read_result\((\w+), (\d+)\)", note).groups()
        return read(result_id=id, start_at=int(start))

    def read_remaining_text(note):
        text = read_page(note)
        next_note = re.search(rf"\n({NOTE})\Z", text)
        return text[: next_note.start()] + read_remaining_text(next_note[1]) if next_note else text

    def visit(value, note=None):
        if isinstance(value, str):
            return re.sub(rf"\n({NOTE})\n", lambda matches: read_remaining_text(matches[1]), value)
        if isinstance(value, list):
            if value and isinstance(value[-1], str) and re.fullmatch(NOTE, value[-1]):
                *value, note = value
            return [*map(visit, value), *(visit(json.loads(read_page(note))) if note else ())]
        if isinstance(value, dict):
            entries = {
                key: visit(item, value.get(f"{key} (shortened)"))
                for key, item in value.items()
                if "(shortened)" not in key
            }
            return entries | (
                visit(json.loads(read_page(value["(shortened)"]))) if "(shortened)" in value else {}
            )
        return value

    return visit(data)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 300)) // 3))
def test_any_value_fits_the_limit_and_paging_returns_the_remainder(seed):
    rng = random.Random(seed)
    value, max_chars = (
        [generate_value(rng, 3), {"a": generate_value(rng, 3)}],
        rng.choice([500, 1000, 5000, 50_000]),
    )
    complete_json, truncated_json = (
        json.dumps(value, ensure_ascii=False, separators=(",", ":")),
        call_text(make_dispatcher(value, max_result_chars=max_chars)),
    )
    assert len(truncated_json) <= max_chars
    assert json.loads(truncated_json) is not None
    assert (
        json.loads(truncated_json) == value
        if len(complete_json) < max_chars - 100
        else "Shortened" in truncated_json or json.loads(truncated_json) == value
    )
    dispatcher = make_dispatcher(value, max_result_chars=max_chars, paging=True)

    def read(name="read_result", **input):
        text = call_text(dispatcher, name, **input)
        assert len(text) <= max_chars
        return text

    assert restore_from_pages(json.loads(read("f")), read) == value


def find_result_id(text):
    return re.search(r"read_result\((\w+),", text)[1]


def test_search_returns_matches_by_position():
    dispatcher = make_dispatcher({"rows": ROWS, "log": "." * 300_000 + "Needle" + "." * 300_000}, paging=True)
    data = json.loads(call_text(dispatcher))
    matches = call_text(
        dispatcher, "read_result", result_id=find_result_id(data["rows (shortened)"]), search_for="ROW 9999"
    )
    assert json.loads(matches) == {"9999": ROWS[9999]}
    matches = call_text(dispatcher, "read_result", result_id=find_result_id(data["log"]), search_for="needle")
    assert [text.strip(".") for text in json.loads(matches).values()] == ["Needle"]


def test_search_finds_text_at_the_end_of_a_nested_long_list():
    groups = [{"rows": ROWS[:1]}] * 30 + [{"rows": ROWS}]
    dispatcher = make_dispatcher(groups, paging=True)
    result_id = find_result_id(json.loads(call_text(dispatcher))[-1])
    matches = call_text(dispatcher, "read_result", result_id=result_id, search_for="row 9999")
    assert list(json.loads(matches)) == ["30"]


def test_search_includes_the_prefix_and_suffix_already_sent():
    text = " ".join(f"<{n}>" for n in range(2000))
    dispatcher = make_dispatcher(text, max_result_chars=1000, paging=True)
    for word in ("<0>", "<1999>"):
        matches = call_text(
            dispatcher, "read_result", result_id=find_result_id(call_text(dispatcher)), search_for=word
        )
        assert list(json.loads(matches)) == [str(text.index(word))]


@pytest.mark.slow
def test_endless_generator_with_paging_needs_memory_near_the_read_limit():
    dispatcher = make_dispatcher(({"id": n, "note": f"{n:>90}"} for n in itertools.count()), paging=True)
    tracemalloc.start()
    text = call_text(dispatcher)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 25_000_000
    assert (
        json.loads(call_text(dispatcher, "read_result", result_id=find_result_id(text), start_at=80_000))[0][
            "id"
        ]
        == 80_000
    )


def test_page_store_evicts_the_oldest_result(monkeypatch):
    monkeypatch.setattr(truncation, "MAX_STORED_CHARS", 1_000_000)
    dispatcher = make_dispatcher(ROWS, paging=True)
    first, *_, last = (find_result_id(call_text(dispatcher)) for _ in range(10))
    assert "again" in call_text(dispatcher, "read_result", result_id=first)
    assert json.loads(call_text(dispatcher, "read_result", result_id=last, start_at=9999)) == ROWS[-1:]


def test_page_of_untrusted_content_is_untrusted():
    fetch = Tool(lambda: ROWS, name="f", untrusted=True, read_only=True)
    dispatcher = Dispatcher([fetch, Tool(lambda: None, name="send")], paging=True)
    fake = ExtendedFakeClaude(
        call("read_result", result_id=find_result_id(call_text(dispatcher))), call("send")
    )
    assert Conversation(fake.client, dispatcher, model="m").send("Go").status == "awaiting_approval"
    assert "<untrusted-" in fake.results[0]["content"]
