import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle import InputError
from jevstyle._pure.omissions import omissions


def parts(state, by=None, max_parts=32):
    return [(part.where, part.text, part.rest) for part in omissions(state, by, max_parts)]


def test_lines_keep_the_numbers_that_an_editor_shows():
    assert parts("a. b\r\n\r\nc\r\nd") == [
        ("line 1", "a. b", "c\r\nd"),
        ("line 3", "c", "a. b\r\n\r\nd"),
        ("line 4", "d", "a. b\r\n\r\nc"),
    ]


def test_one_line_is_taken_by_its_sentences():
    assert parts('I paid 3.50. "Why?" 迟到了。Bye') == [
        ("sentence 1", "I paid 3.50.", '"Why?" 迟到了。Bye'),
        ("sentence 2", '"Why?"', "I paid 3.50. 迟到了。Bye"),
        ("sentence 3", "迟到了。", 'I paid 3.50. "Why?" Bye'),
        ("sentence 4", "Bye", 'I paid 3.50. "Why?" 迟到了。'),
    ]
    assert [text for _, text, _ in parts("a. b\nc", "sentence")] == ["a.", "b", "c"]


def test_objects_are_opened_and_items_of_a_list_stay_whole():
    assert parts({"user": {"plan": "pro"}, "log": [{"a": 1}, 2]}) == [
        ("user.plan", "pro", {"user": {}, "log": [{"a": 1}, 2]}),
        ("log[0]", '{"a": 1}', {"user": {"plan": "pro"}, "log": [2]}),
        ("log[1]", "2", {"user": {"plan": "pro"}, "log": [{"a": 1}]}),
    ]


def test_neighbours_go_together_past_the_most_parts():
    assert parts("a\nb\nc\n", max_parts=2) == [
        ("line 1", "a", "b\nc\n"),
        ("lines 2 to 3", "b\nc", "a\n"),
    ]
    assert parts([1, 2, 3], max_parts=2)[1] == ("[1] to [2]", "2\n3", [1])


@given(
    st.text('ab.!" \n\r。', max_size=30), st.sampled_from(["line", "sentence"]), st.integers(1, 5)
)
def test_the_parts_tile_the_text(text, by, most):
    found, visible = parts(text, by, most), "".join(text.split())
    assert len(found) <= most
    assert "".join("".join(part.split()) for _, part, _ in found) == visible
    assert all(len("".join((part + rest).split())) == len(visible) for _, part, rest in found)


@pytest.mark.parametrize("state", ["", " \n", {}, [], 5])
def test_a_state_may_have_no_parts(state):
    assert parts(state) == []


@pytest.mark.parametrize(("state", "by"), [("a", "field"), ({"a": 1}, "line"), ("a", "word")])
def test_a_unit_that_does_not_fit_is_refused(state, by):
    with pytest.raises(InputError, match="by must be"):
        parts(state, by)
