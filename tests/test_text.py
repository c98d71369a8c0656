import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditlog import text

AWKWARD = st.text("'=-@1. ae\u0301\u00a0\t\r\n")


@settings(max_examples=300)
@given(st.text("'=-1 ae\u0301\u00a0") | AWKWARD)
def test_the_apostrophe_comes_off_as_it_went_on(name):
    assert text.unescape_name(text.escape_name(name)) == name


@settings(max_examples=300)
@given(AWKWARD)
def test_names_are_escaped_as_in_the_exports_of_the_first_release(name):
    bare = name.lstrip("'")
    escaped = re.match(r"(?![+-]?\d+(\.\d+)?\Z)[=+\-@]", bare) or bare != unicodedata.normalize("NFC", bare.strip())
    assert text.escape_name(name) == ("'" + name if escaped else name)


@pytest.mark.parametrize("escape", [text.escape_formula, text.escape_name])
def test_both_escapes_stop_every_formula_and_leave_numbers(escape):
    for cell in ["=1", "+a", "-2+3", "@x", " =1", "\n=1", "\tx", "\rx"]:
        assert escape(cell) == "'" + cell
    for cell in ["-2", "+0.5", "a=1", ""]:
        assert escape(cell) == cell


def test_numbers_come_first_and_digits_in_names_count_as_numbers():
    names = ["-1", "0.25", "0.5", "2", "10", "Arm1", "arm1", "arm2", "arm10", "b"]
    assert text.naturally(reversed(names)) == names


def test_what_could_hide_text_is_spelled_out_unless_it_is_kept():
    assert text.printable("é\x1b\u202e\n") == "é\\x1b\\u202e\\n"
    assert text.printable("a\n\r", keep="\n") == "a\n\\r"
