import dataclasses
import enum
import pickle
import typing
from collections import abc
from typing import Annotated, Final, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import TypeAliasType

from jevstyle import AbstainedError, Choice, InputError, Noul, QuestionError, Score
from jevstyle._pure.questions.questionnaire import Questionnaire
from jevstyle._pure.questions.tags import Tags
from jevstyle.testing import scripted

Topic = enum.Enum("Topic", {"BILLING": "billing", "SHIPPING": "shipping", "SALES": "sales"})
Marks = enum.Flag("Marks", "BILLING SHIPPING SALES")
Bits = enum.IntFlag("Bits", {"BILLING": 1, "SHIPPING": 2, "SALES": 4, "ALL": 7})
Level = enum.IntEnum("Level", {"HIGH": 2, "LOW": 1})
Name = Literal["billing", "shipping", "sales"]
Alias = TypeAliasType("Alias", Name)
T = TypeVar("T")
Maybe = TypeAliasType("Maybe", T | None, type_params=(T,))
Same = TypeAliasType("Same", T, type_params=(T,))
NAMES = ("billing", "shipping", "sales")
ANSWERS = {"About billing?": True, "About shipping?": False, "About sales?": True}
TAGS = Tags(Choice("About {}?", Topic))


def form(annotation):
    return dataclasses.make_dataclass("Form", [("x", annotation)])


@pytest.mark.parametrize(
    "hint",
    [
        Alias,
        TypeAliasType("Outer", Alias),
        Annotated[Alias, "a note"],
        Same[Name],
        Literal["billing"] | Literal["shipping", "sales", "billing"],
        Literal[TypeAliasType("First", Literal["billing"]), "shipping", "sales"],
        NewType("New", Topic),
        TypeAliasType("Members", Topic),
        Literal[Topic.BILLING, Topic.SHIPPING, Topic.SALES],
    ],
    ids=str,
)
def test_a_type_gives_its_values_however_it_is_written(hint):
    assert Choice("Q?", hint).names == Score("Q?", hint).levels == NAMES
    asked = Questionnaire(form(Final[Annotated[Maybe[hint], "Q?"]]))
    assert asked.questions == {"x": Choice("Q?", NAMES)}


def test_an_alias_of_levels_is_sorted_and_an_open_type_is_refused():
    assert Score("Q?", TypeAliasType("Levels", Level)).values == (Level.LOW, Level.HIGH)
    for hint in (TypeAliasType("Text", str), list[Name], Name | int):
        with pytest.raises(QuestionError, match="has no list of values"):
            Choice("Q?", hint)


def test_named_tuples_and_typed_dicts_are_filled():
    class Pair(NamedTuple):
        late: Annotated[bool, "Late?"]
        note: str = "kept"

    class Keys(TypedDict):
        late: NotRequired[Annotated[bool, "Late?"]]
        note: NotRequired[str]

    model = scripted({"Late?": True})
    assert (model.ask("", Pair), model.ask("", Keys)) == (Pair(True, "kept"), {"late": True})


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (set[Topic], {Topic.BILLING, Topic.SALES}),
        (frozenset[Name], frozenset({"billing", "sales"})),
        (list[Alias], ["billing", "sales"]),
        (typing.List[Name], ["billing", "sales"]),  # noqa: UP006
        (abc.Sequence[Name], ["billing", "sales"]),
        (tuple[Topic, ...], (Topic.BILLING, Topic.SALES)),
        (Maybe[set[Name]], {"billing", "sales"}),
        (Marks, Marks.BILLING | Marks.SALES),
        (Bits, Bits(5)),
    ],
    ids=lambda each: type(each).__name__,  # the text of a set differs from process to process
)
def test_tags_are_a_noul_each_and_come_back_as_one_value(hint, value):
    schema = form(Annotated[hint, "About {}?"])
    assert Questionnaire(schema).questions == {f"x.{n}": Noul(f"About {n}?") for n in NAMES}
    filled = scripted(ANSWERS).ask("", schema).x
    assert (filled, type(filled)) == (value, type(value))
    assert not scripted(dict.fromkeys(ANSWERS, False)).ask("", schema).x


def test_tags_with_descriptions_beside_other_fields():
    class Model(pydantic.BaseModel):
        topics: Annotated[set[str], Choice("Which topics?", {"a": "the first", "b": None})]
        late: bool = pydantic.Field(description="Late?")

    request = {
        "type": "tags",
        "instructions": "Which topics?",
        "criteria": {"a": "the first", "b": None},
    }
    expected = {
        "topics.a": Noul("Which topics? Does this one apply: a?", true="the first"),
        "topics.b": Noul("Which topics? Does this one apply: b?"),
        "late": Noul("Late?"),
    }
    assert Questionnaire(Model).questions == expected
    from_file = pickle.loads(pickle.dumps(Questionnaire({"topics": request, "late": "Late?"})))
    assert from_file.questions == expected
    answers = dict(
        zip((q.instructions for q in expected.values()), [False, True, False], strict=True)
    )
    assert scripted(answers).ask("", Model) == Model(topics={"b"}, late=False)
    with pytest.raises(QuestionError, match=r"two questions are called 'topics\.a'"):
        Questionnaire({"topics": request, "topics.a": "Late?"})


def test_one_unsure_tag_is_an_abstention_on_the_set():
    model = scripted(ANSWERS | {"About shipping?": {True: 0.6}}, threshold=0.9)
    assert model.ask("", form(Annotated[Marks | None, "About {}?"])).x is None
    with pytest.raises(AbstainedError, match=r"Form\.x .*0\.600"):
        model.ask("", form(Annotated[Marks, "About {}?"]))


def test_in_a_list_a_question_is_named_by_its_text():
    team = Choice("Team?", NAMES)
    assert Questionnaire([team, "Late?"]).questions == {"Team?": team, "Late?": Noul("Late?")}
    with pytest.raises(QuestionError, match="two are worded 'Team"):
        Questionnaire([team, "Team?"])


@pytest.mark.parametrize(
    "cell",
    [
        *("billing, sales", "sales;billing;", " Billing | SALES ", "billing\r\nsales"),
        *('["billing", "sales"]', "{'sales', 'billing'}", "['billing' 'sales']"),
        *('c("billing", "sales")', ["sales", "billing"], {Topic.BILLING, Topic.SALES}),
    ],
)
def test_a_cell_of_tags(cell):
    assert TAGS.read(cell) == (True, False, True)


def test_a_flag_is_labelled_by_its_members_or_its_number():
    tags = Tags(Choice("Q?", Bits), Bits)
    for cell in (Bits(5), 5, "5", "BILLING|SALES"):
        assert tags.read(cell) == (True, False, True)
    assert tags.read(0) == tags.read(Bits(0)) == (False, False, False)
    with pytest.raises(InputError, match="9 is unknown"):
        tags.read(9)


def test_no_tags_is_not_no_label():
    assert {TAGS.read(cell) for cell in ("none", "None", "-", "[]", [])} == {(False,) * 3}
    assert {TAGS.read(cell) for cell in ("", " ", None, float("nan"))} == {None}
    with pytest.raises(InputError, match="did you mean 'shipping'"):
        TAGS.read("billing, shiping")
    for column in (["sales", "", "none"], ["sales", "billing", "", ""]):
        TAGS.check_column("x", list(map(TAGS.read, column)))
    with pytest.raises(InputError, match="write none where no tag applies"):
        TAGS.check_column("x", list(map(TAGS.read, ["sales", "", "billing"])))


@given(
    st.dictionaries(
        st.sampled_from(["a", "A", "b, c", "none", "n/a", " d", "[1]", "(2) x", "7", "e|f"]),
        st.booleans(),
        min_size=1,
    )
)
def test_a_written_cell_reads_back(applies):
    tags = Tags(Choice("Q?", list(applies)))
    assert tags.read(tags.cell(applies.values())) == tuple(applies.values())


def test_a_decision_is_neither_true_nor_false():
    decision = scripted({"Safe?": False}).decide("", "Safe?")
    with pytest.raises(TypeError, match=r"\.value"):
        bool(decision)


def test_a_decision_is_not_compared_with_its_options():
    model = scripted({"Safe?": False, "Risk?": "low"})
    risk = model.decide("", "Risk?", ["low", "high"])
    for decision, option in (model.decide("", "Safe?"), True), (risk, "high"):
        with pytest.raises(TypeError, match=r"\.value"):
            assert decision != option
    assert len({risk, pickle.loads(pickle.dumps(risk)), model.decide("", "Safe?")}) == 2
    assert risk not in (None, "")
