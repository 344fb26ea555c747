"""Made-up support tickets and questions about them, for `train_jev_demo.py`.

`{a|b}` in a pattern stands for either text. One complaint in eight is held out: no training ticket
contains that sentence. Some tickets are vague or raise two matters, so no model is always right.
"""

import itertools
import random
import re
import string
import zlib
from functools import cache

import attrs

from _pinrun.strict_json import Json
from jevstyle._pure.questions.types import Choice, Noul, Question, Score

ITEM = "{order|parcel|package|box|shoes|jacket|laptop|item}"
PRODUCT = "{The app|The website|The dashboard|Your software|The page|The API|The export}"
COMPLAINTS = {
    "billing": [
        "{I was|We were|My card was|I got|I have been} {charged|billed} "
        "{twice|two times|again|too much|the wrong amount|after cancelling}"
        "{| this month| for my order| for my subscription}",
        "{The|My|Our|The last} {invoice|bill|receipt|payment|charge} "
        "{is wrong|is too high|is missing|shows the wrong amount|has the wrong tax|appears twice}",
        "{There is|I see|I do not recognise} {a double|a duplicate|an extra|a strange} "
        "{charge|fee|payment} on my {card|statement|invoice|bill}",
        "My {payment|card|credit card} {failed|was declined|was rejected|did not go through}",
        "{I want|I need|Please send|Where is|I never got} {a|my|the} {refund|invoice|receipt}",
        "{Please refund|I want back|You took} {my money|the money|the fee|the second payment}",
    ],
    "shipping": [
        f"{{My|The|Our}} {ITEM} {{is late|never arrived|has not arrived|has not shipped|is lost"
        "|is delayed|is stuck in transit|went to the wrong address|was never delivered"
        "|hasn't arrived|still hasn't been delivered|is three days late}",
        f"{{Where is|I am still waiting for|I cannot track|When will you deliver}} my {ITEM}",
        "The {courier|driver|delivery|shipment} {never came|is late|is delayed|missed us}",
        "The tracking {number|link|status} {has not changed|says delivered|is missing}",
        "{I need to|Can I|Please} {change|correct} the {delivery|shipping} {address|date}",
    ],
    "technical": [
        f"{PRODUCT} {{crashes|keeps crashing|freezes|is down|is very slow|will not load"
        "|shows an error|does not work|times out}{| on startup| since the update| on my phone}",
        "{I get|I see|We found|There is} {an error|a bug|a blank screen|a crash|error 500} "
        "{when I save|on every page|in the app|after the update|when I upload a file}",
        "The {server|sync|upload|installer|search|button} {is down|fails|hangs|stopped working}",
    ],
    "account": [
        "{I cannot|I can't|We cannot|I am unable to} "
        "{log in|sign in|login|reset my password|access my account|verify my email}"
        "{| today| any more}",
        "{I forgot|I lost|I need to change|Please reset|How do I change} my "
        "{password|username|email|login|two-factor code|profile name}",
        "{My|Our} {account|profile|login} {is locked|was hacked|is suspended|was blocked}",
        "{Please|How do I|I want to} {delete|close|unlock|recover} my {account|profile}",
    ],
    "returns": [
        "{I want to|How do I|Can I|I would like to} {return|exchange|send back|swap} my " + ITEM,
        "The {shoes|jacket|shirt|item|lamp|mug} {arrived|came} "
        "{damaged|broken|torn|scratched|in the wrong size|in the wrong colour}",
        "The {jacket|shirt|dress|helmet} {does not fit|doesn't fit|is too small|is too big}",
        "{I need|Please send|I want} {a return label|a replacement|an exchange|another size}",
    ],
    "sales": [
        "{How much is|What is the price of|I want to buy|Can we try|Tell me about|We are "
        "interested in} {the pro plan|the enterprise plan|a team licence|more seats|an upgrade}",
        "{How much does|What does|What would} the {pro|premium|team} plan cost",
        "{Do you offer|Can I get|We would like|Is there} {a discount|a quote|a demo|a free trial"
        "|volume pricing}{| for students| for our company| for 50 users}",
    ],
}
VAGUE = ["{I have|There is|We have} {a problem|a question|an issue}{| again}", "Something is wrong"]
OPENINGS = ["{Hi,|Hello,|Hello team,|Good morning.|Dear support,|Customer:|Sorry to bother you.}"]
ASIDES = [
    "{Thanks|Thank you|Please help|Can you look into it|Kind regards|What should I do}",
    "{This started|It happened|I wrote to you|I noticed it} {yesterday|last week|on Monday}",
]
URGENCY_CUES = [
    ["{No rush|No hurry|It can wait|Whenever you have time|Take your time}"],
    [],
    [
        "{This is urgent|It is an emergency|We are losing customers|I need help right now}",
        "{Please fix it|Answer|Call me} {now|immediately|ASAP|urgently|at once}",
    ],
]
ANGER_CUES = ["{I am furious|I am very angry|This is unacceptable|Terrible service|I am fed up}"]

NAMES = {
    "billing": ["billing", "Billing", "payments", "finance"],
    "shipping": ["shipping", "Shipping", "delivery", "logistics"],
    "technical": ["technical", "Technical", "tech", "engineering"],
    "account": ["account", "Account", "accounts", "login"],
    "returns": ["returns", "Returns", "exchanges"],
    "sales": ["sales", "Sales", "pricing"],
}
DESCRIPTIONS = {
    "billing": ["charges and refunds", "payments, invoices", "charges, invoices and refunds"],
    "shipping": ["late or lost parcels", "delivery, tracking", "parcels and delivery"],
    "technical": ["bugs and outages", "errors, crashes", "problems with the app"],
    "account": ["passwords and access", "login, profile"],
    "returns": ["damaged or unwanted items", "returns, exchanges"],
    "sales": ["prices and plans", "quotes, upgrades"],
}
TEAM_QUESTIONS = [
    "Which {team|department|queue}{| should handle this| should handle this ticket| is this for}?",
    "{Who should handle this?|What is this about?|Route this ticket.|Team?}",
]
URGENCY_QUESTIONS = ["{How urgent is this?|How urgent is it?|How urgent?|What is the priority?}"]
URGENCY_LEVELS = [["low", "medium", "high"], ["low", "normal", "high"], ["can wait", "soon", "now"]]
TEAMS = list(COMPLAINTS)


@attrs.frozen
class Ticket:
    text: str
    team: str
    urgency: int
    angry: bool


@attrs.frozen
class Example:
    """`target` is each option's share of the right answer."""

    state: Json
    question: Question
    target: list[float]


@cache
def expand(pattern: str) -> list[str]:
    parts = [part.split("|") for part in re.split("[{}]", pattern)]
    return ["".join(choice) for choice in itertools.product(*parts)]


@cache
def _complaints(pattern: str, held_out: bool) -> list[str]:
    return [text for text in expand(pattern) if (zlib.crc32(text.encode()) % 8 == 0) == held_out]


def _pick(rng: random.Random, patterns: list[str]) -> str:
    return rng.choice(expand(rng.choice(patterns)))


def _complaint(rng: random.Random, team: str, held_out: bool) -> str:
    pools = [pool for pattern in COMPLAINTS[team] if (pool := _complaints(pattern, held_out))]
    return rng.choice(rng.choice(pools))


def make_ticket(rng: random.Random, *, held_out: bool) -> Ticket:
    team, other = rng.sample(TEAMS, 2)
    urgency, angry = rng.choice([0, 1, 1, 2]), rng.random() < 0.2
    matters = [_pick(rng, VAGUE) if rng.random() < 0.06 else _complaint(rng, team, held_out)]
    if rng.random() < 0.1:
        matters.insert(rng.randrange(2), _complaint(rng, other, held_out))
    sentences = [" and ".join(matters)]
    for patterns, wanted in [
        (URGENCY_CUES[urgency], urgency != 1 and rng.random() < 0.93),
        (ANGER_CUES, angry and rng.random() < 0.93),
        (ASIDES, rng.random() < 0.3),
    ]:
        if wanted:
            sentences.insert(0 if rng.random() < 0.2 else len(sentences), _pick(rng, patterns))
    text = ". ".join(sentences) + rng.choice(["", ".", ".", "!", "?"])
    if rng.random() < 0.25:
        text = f"{_pick(rng, OPENINGS)} {text}"
    return Ticket(text, team, urgency, angry)


def roughen(rng: random.Random, text: str) -> str:
    """Add words and numbers that mean nothing, since real tickets are full of unknown ones."""
    words = (text.lower() if rng.random() < 0.15 else text).split()
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        letters = rng.choice([string.ascii_lowercase, "etaoinshrdlu", string.digits])
        noise = "".join(rng.choices(letters, k=rng.randint(2, 5)))
        words.insert(rng.randint(0, len(words)), noise)
    return " ".join(words)


def make_example(rng: random.Random, *, held_out: bool) -> Example:
    ticket = make_ticket(rng, held_out=held_out)
    text = roughen(rng, ticket.text)
    state: Json = {rng.choice(["ticket", "text", "message"]): text} if rng.random() < 0.08 else text
    (ask,) = rng.choices([_ask_team, _ask_yes_or_no, _ask_urgency], [4, 5, 1])
    return Example(state, *ask(rng, ticket))


def _name(rng: random.Random, team: str) -> str:
    return team if rng.random() < 0.6 else rng.choice(NAMES[team])


def _ask_team(rng: random.Random, ticket: Ticket) -> tuple[Question, list[float]]:
    teams = rng.sample(TEAMS, rng.choice([2, 2, 3, 3, 3, 4, 5, 6]))
    if ticket.team not in teams and rng.random() < 0.85:
        teams[rng.randrange(len(teams))] = ticket.team
    described = len(teams) < 5 and rng.random() < 0.25
    criteria = {_name(rng, t): rng.choice(DESCRIPTIONS[t]) if described else None for t in teams}
    # Where no option fits, the model is taught to be unsure.
    target = [float(t == ticket.team) if ticket.team in teams else 1 / len(teams) for t in teams]
    return Choice(_pick(rng, TEAM_QUESTIONS), criteria), target


def _ask_yes_or_no(rng: random.Random, ticket: Ticket) -> tuple[Question, list[float]]:
    team = ticket.team if rng.random() < 0.35 else rng.choice(TEAMS)
    name = team if rng.random() < 0.6 else _name(rng, team).lower()
    topic = f"Is {{this|it|the ticket}} {{about {name}|a {name} problem|a {name} issue}}?"
    ((pattern, holds),) = rng.choices(
        [
            (topic, team == ticket.team),
            ("Is {this|it|the ticket} urgent?", ticket.urgency == 2),
            ("Is the customer {angry|upset}?", ticket.angry),
        ],
        [8, 1, 1],
    )
    return Noul(_pick(rng, [pattern])), [1.0 - holds, float(holds)]


def _ask_urgency(rng: random.Random, ticket: Ticket) -> tuple[Question, list[float]]:
    levels = rng.choice(URGENCY_LEVELS)
    target = [float(level == ticket.urgency) for level in range(len(levels))]
    return Score(_pick(rng, URGENCY_QUESTIONS), levels), target


def labelled_row(rng: random.Random) -> Json:
    """A held-out ticket in the format of `jevstyle evaluate`."""
    ticket = make_ticket(rng, held_out=True)
    team: Json = {
        "type": "choice",
        "instructions": "Which team?",
        "criteria": dict.fromkeys(TEAMS),
        "label": ticket.team,
    }
    urgent: Json = {"type": "noul", "instructions": "Is this urgent?", "label": ticket.urgency == 2}
    return {"state": ticket.text, "questions": {"team": team, "urgent": urgent}}
