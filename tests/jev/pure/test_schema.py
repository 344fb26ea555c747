import dataclasses
import enum
import pickle
from typing import Annotated, Literal, Optional

import attrs
import pydantic
import pytest
from typing_extensions import TypeAliasType

from jevstyle import AbstainedError, Choice, InputError, Noul, QuestionError, Score
from jevstyle._pure.questions.schema import Schema
from jevstyle.testing import scripted

Team = enum.Enum("Team", {"BILLING": "billing", "SALES": "sales"})
Urgency = enum.IntEnum("Urgency", {"HIGH": 2, "LOW": 1})
TONE = Choice("Tone?", {"calm": "polite", "angry": "rude"})
ANSWERS = {"Team?": "sales", "Urgency?": 2, "Late?": False, "Size?": 8, "Tone?": "angry"}


def triage(make, base=object):
    class Triage(base):
        team: Annotated[Team, "Team?"]
        urgency: "Annotated[Urgency, 'Urgency?']"
        late: Annotated[bool | None, "Late?"]
        size: Annotated[Literal[4, 8], "Size?"] | None
        tone: Annotated[str, TONE]
        note: str = "kept"

    return make(Triage)


KINDS = {
    "dataclass": triage(dataclasses.dataclass(frozen=True, slots=True, kw_only=True)),
    "attrs": triage(attrs.frozen),
    "pydantic": triage(lambda cls: cls, pydantic.BaseModel),
    "pydantic dataclass": triage(pydantic.dataclasses.dataclass),
}


@pytest.fixture(params=KINDS)
def schema(request):
    return KINDS[request.param]


def one_field(annotation, **options):
    return dataclasses.make_dataclass("Form", [("x", annotation, dataclasses.field(**options))])


def test_each_field_is_the_question_that_its_type_implies(schema):
    assert Schema(schema).questions == [
        Choice("Team?", ["billing", "sales"]),
        Score("Urgency?", ["low", "high"]),
        Noul("Late?"),
        Choice("Size?", ["4", "8"]),
        TONE,
    ]


def test_it_is_filled_on_one_reading(schema):
    model = scripted(ANSWERS)
    filled = model.ask("state", schema)
    assert filled == schema(team=Team.SALES, urgency=Urgency.HIGH, late=False, size=8, tone="angry")
    assert (filled.urgency is Urgency.HIGH, filled.late is False) == (True, True)
    assert model.last_timing["questions"] == 5


def test_an_abstention_is_none_where_that_is_allowed_and_raises_elsewhere(schema):
    unsure = {"Late?": {True: 0.8}, "Size?": None}
    filled = scripted(ANSWERS | unsure, threshold=0.9).ask("state", schema)
    assert (filled.team, filled.late, filled.size) == (Team.SALES, None, None)
    model = scripted(ANSWERS | unsure | {"Team?": {"sales": 0.6}, "Tone?": None}, threshold=0.9)
    with pytest.raises(AbstainedError, match=r"Triage.team \(.*0.600.*0.900.*Triage.tone") as info:
        model.ask("state", schema)
    assert pickle.loads(pickle.dumps(info.value)).fields == ("team", "tone")


@pytest.mark.parametrize(
    "annotation",
    [
        Annotated[Literal["a", "b", None], "Q?"],
        Annotated[Optional[Literal["a"] | Literal["b"]], "Q?"],  # noqa: UP045
        Annotated[TypeAliasType("Pick", Annotated[Literal["a", "b"], "Reworded?"]) | None, "Q?"],
        Annotated[Literal["a", "b"] | None, pydantic.Field(description="Q?")],
    ],
)
def test_other_spellings_of_a_type(annotation):
    form = one_field(annotation)
    assert Schema(form).questions == [Choice("Q?", ["a", "b"])]
    assert scripted({"Q?": None}).ask("state", form).x is None


class Early(pydantic.BaseModel):
    desk: "Annotated[Desk, 'Desk?']"


Desk = enum.Enum("Desk", "FRONT BACK")


def test_a_model_may_name_a_type_that_comes_after_it():
    assert scripted({"Desk?": "back"}).ask("", Early).desk is Desk.BACK


def test_descriptions_aliases_and_private_names():
    class Model(pydantic.BaseModel):
        is_late: bool = pydantic.Field(False, alias="isLate", description="Late?")

    @pydantic.dataclasses.dataclass
    class Data:
        is_late: bool = pydantic.Field(False, alias="isLate", description="Late?")

    @attrs.define
    class Private:
        _is_late: Annotated[bool, "Late?"]

    model = scripted({"Late?": True})
    assert model.ask("", Model).is_late and model.ask("", Data).is_late
    assert model.ask("", Private) == Private(True)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (one_field(bool), "Form.x: it has neither a question nor a default"),
        (one_field(bool, default=True), "no field of Form has a question"),
        (
            one_field(Annotated[str, "Q?"]),
            "must be bool, an Enum, .* or a Flag, not str",
        ),
        (one_field(Annotated[bool | Team, "Q?"]), r"not bool \| Team"),
        (one_field(Annotated[list[str], "Q?"]), "str has no list of values"),
        (one_field(Annotated[tuple[Team, Team], "Q?"]), "not tuple"),
        (one_field(Annotated[set[bool], Noul("Q?")]), "a Choice that describes them"),
        (one_field(Annotated[Team, TONE]), "does not allow its question's answer 'calm'"),
        (one_field(Annotated[bool, "Q?"], init=False), "init=False"),
        (one_field(Annotated[bool, " "]), "Form.x: the question is blank"),
        (pydantic.create_model("Form", x=("Unknown", ...)), "annotations of Form cannot be read"),
        (one_field("Unknown"), "annotations of Form cannot be read"),
    ],
)
def test_a_field_that_cannot_be_asked_is_named(form, message):
    with pytest.raises(QuestionError, match=message):
        Schema(form)


@pytest.mark.parametrize("other", [dict, Team, one_field(bool)(True), {"late": "Late?"}])
def test_only_such_classes_are_schemas(other):
    with pytest.raises(InputError, match="must be a dataclass"):
        Schema(other)
