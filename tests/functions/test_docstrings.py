"""Finding each parameter's entry in a docstring."""

import random

import pytest

from toolkit import Tool


def get_descriptions(docstring):
    def run_tool(a: int, b: int):
        pass

    run_tool.__doc__ = docstring
    definition = Tool(run_tool).definition
    return definition["description"], [
        p.get("description") for p in definition["input_schema"]["properties"].values()
    ]


GOOGLE = """Find it.

    Args:
        a (int): The first, see
            https://example.com/a: it helps.
        b: The second.

    Do not use this when it rains.

    Warning:
        It is slow.

    Returns:
        A number.

    Raises:
        Sometimes
    """


NUMPY = """Find it.

    Parameters
    ----------
    a : int
        The first, see
        https://example.com/a: it helps.
    b
        The second.

    Do not use this when it rains.

    Notes
    -----
    It is slow.
    """


SPHINX = """Find it.

    :class:`User` objects come back.

    :param int a: The first, see
        https://example.com/a: it helps.
    :param b: The second.
    :type b: :class:`int`
    :returns: A number.
    """


SUMMARY = "Find it.\n\nDo not use this when it rains.\n\n"


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        (GOOGLE, SUMMARY + "Warning: It is slow.\n\nReturns: A number.\n\nRaises:\n    Sometimes"),
        (NUMPY, SUMMARY + "Notes:\nIt is slow."),
        (SPHINX, "Find it.\n\nUser objects come back.\n\n:returns: A number."),
    ],
)
def test_parameter_entries_are_removed_from_description(docstring, description):
    expected = description, ["The first, see https://example.com/a: it helps.", "The second."]
    assert get_descriptions(docstring) == get_descriptions(docstring.replace("\n", "\r\n")) == expected


@pytest.mark.parametrize(
    "docstring",
    [
        "Args:\n    a: One.\n    b: Two.",
        "Do.\n\nArgs:\na: One.\nb: Two.\nReturns: nothing",
        "Do.\n\nArgs:\n    a (:py:class:`int`, optional): One.\n\nKeyword Args:\n    b:\n        Two.",
        "Do.\n\nArguments:\n    - `a`: One.\n    b -- Two.",
        "Do.\n\nParameters\n----------\n    - a: One.\n    - b: Two.",
        "Do.\n\nParameters:\n- a (int): One.\n- **b**: Two.",
        "Do.\n\nArgs:\n    a [int]: One.\n    b (Union[int,\n        float], optional): Two.",
        "Do.\n\nArgs:\n    a (defaultdict): One.\n    b (int), optional: Two.",
        "Do.\n\nParameters:\n-----------\na : int\n    One.\nb : int\n    Two.",
        "Do.\n\nParameters\n----------\n    a : int\n        One.\n    b : int\n        Two.",
    ],
)
def test_style_variants_give_same_entries(docstring):
    assert get_descriptions(docstring)[1] == ["One.", "Two."]


@pytest.mark.parametrize(
    "section, expected",
    [
        ("Args:\n    a: One.\n    a: More.", ["One. More.", None]),
        ("Parameters\n----------\n a : int\n    One.\nb : int\n    Two.", ["One.", "Two."]),
        ("Args:\n    a, b: The ends.", ["The ends.", "The ends."]),
        ('Args:\n    a (str, default "09:30"): One.', ['One. Default: "09:30".', None]),
        ("Parameters\n----------\na: The hour, as HH:MM.\nb : int", ["The hour, as HH:MM.", None]),
        (":param a: The hour, which is\nin UTC.\n:param b: Two.", ["The hour, which is in UTC.", "Two."]),
    ],
)
def test_irregular_entries_keep_every_word(section, expected):
    assert get_descriptions(f"Do.\n\n{section}") == ("Do.", expected)


@pytest.mark.parametrize(
    "section",
    [":param a: the first\n", ":type a: int\n", "Parameters\n---\n  a : int\n\n  Notes\n  ---\n  "],
)
def test_warning_directly_after_entries_is_kept(section):
    assert "WARNING: no undo" in get_descriptions(f"Do.\n\n{section}WARNING: no undo")[0]


def test_unindented_continuation_line_belongs_to_entry():
    text = "Do.\n\nArgs:\n    a: See\n    https://example.com/a\n    b: Two."
    assert get_descriptions(text)[1] == ["See https://example.com/a", "Two."]


@pytest.mark.parametrize("docstring", [": : x", "Args:", "Do.\n\nArgs:\n    none at all"])
def test_malformed_docstring_is_used_as_description(docstring):
    assert get_descriptions(docstring) == (docstring, [None, None])


def test_missing_docstring_gives_function_name():
    assert get_descriptions(None)[0] == "run tool"


def test_sentence_after_random_lines_is_kept():
    lines = [
        "Args:",
        "Parameters",
        "---",
        "    a: one",
        ":param b: two",
        ":param",
        "",
        "Returns:",
        ": :",
        "b : int",
    ]
    for seed in range(300):
        rng = random.Random(seed)
        text = "\n".join(["Start.", *rng.choices(lines, k=6), "", "Keep this sentence."])
        assert "Keep this sentence." in get_descriptions(text)[0], text


def test_entry_that_names_no_parameter_is_kept_in_description():
    assert get_descriptions("Do.\n\nArgs: a: One.\n    Caution: it deletes.") == (
        "Do.\n\nCaution: it deletes.",
        ["One.", None],
    )


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n\na: One.\nb: Two.",
        "Args:\n\n\na (int): One.\n\nb (int): Two.",
        "Parameters:\n\n- a: One.\n- b:  Two.",
        "Args:\n\na:\n    One.\nb (int):\n    Two.",
        "Args:\n    a (int: One.\n    b (int): Two.",
        "Args:\n    a (int): One.\n    b (int, optional: Two.",
        "Args:\n    a (int, One.\n    b (int): Two.",
        "Args:\n    a (list(int): One.\n    b(int:\n        Two.",
        "Args:\n\na (int: One.\nb (int: Two.",
        ":param a: One.\n    :param b: Two.",
        ":param a: One.\n :type a: int\n  :param int b:\n      Two.",
        "    :param a: One.\n:param b: Two.\n   :type b: int",
    ],
)
def test_malformed_section_loses_no_entry(section):
    assert get_descriptions(f"Do.\n\n{section}\n\nIt is slow.") == ("Do.\n\nIt is slow.", ["One.", "Two."])


def test_text_after_malformed_section_is_kept_in_description():
    assert get_descriptions("Do.\n\n:param a: One.\n  :returns: It.") == (
        "Do.\n\n:returns: It.",
        ["One.", None],
    )
    description, entries = get_descriptions("Do.\n\nArgs:\n\na: One, which\nwraps.\n\nReturns: It.")
    assert (description, entries) == ("Do.\n\nReturns: It.", ["One, which wraps.", None])


def test_entry_with_unclosed_type_keeps_parentheses_in_text():
    text = "Do.\n\nArgs:\n    a (int: One (or so).\n    b (int, default: 2): Two (at most)."
    assert get_descriptions(text)[1] == ["One (or so).", "Two (at most). Default: 2."]


def test_role_named_like_a_field_does_not_end_the_section():
    text = "Do.\n\nArgs:\n    a: One,\n        :keyword:`or` none.\n    b: Two."
    assert get_descriptions(text) == ("Do.", ["One, or none.", "Two."])


def test_sphinx_field_without_closing_colon_is_kept_in_description():
    assert get_descriptions(":param b - The key, as a :class:`str`.")[0] == ":param b - The key, as a str."


def test_entry_with_unclosed_type_keeps_text_that_ends_in_parenthesis():
    assert get_descriptions("Do.\n\nArgs:\n    a (int: One (or so)")[1] == ["One (or so)", None]
