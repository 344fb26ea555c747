"""Inputs with the probabilities that were published for them, for `jevstyle selftest`.

They are chaoliangUNSW's, from the model cards on Hugging Face and the page of the `jev-style`
package on PyPI (Apache-2.0). Some were published for only a few of their options.
"""

from collections.abc import Mapping

import attrs

from _pinrun.strict_json import Json
from jevstyle._files.layout import RECEIPT
from jevstyle._pure.questions.types import Choice, Noul, Question, Score


@attrs.frozen
class Example:
    """`tolerance` covers the rounding of the published figures and the precision of their run.

    `image` is the path of a file in the release itself.
    """

    state: Json
    question: Question
    published: Mapping[str, float]
    category: str | None = None
    tolerance: float = 0.002
    image: str | None = None


_DOUBLE_CHARGE = {
    "ticket": "I was charged twice for my subscription this month.",
    "customer_tier": "pro",
}
_TEAM = Choice(
    "Which team should handle this ticket?",
    {
        "billing": "payments, invoices, refunds",
        "technical": "bugs and outages",
        "sales": "new purchases",
    },
)
_DELIVERED = (
    "Order #1182: paid, packed, handed to the courier on Monday. "
    "Tracking shows 'delivered' on Wednesday."
)
_SHOES = "Shoes arrived two weeks late and in the wrong size. Also I see two charges on my card."
_CANCELLATION: Json = {
    "order": {"id": "4471", "status": "packed, not shipped yet"},
    "policy": "Orders can be cancelled free of charge until they ship.",
    "message": "Please cancel my order, I bought the wrong size. "
    "I need the money back before Friday!",
}
_EXPENSE = {"receipt": "<|image_1|>", "policy": "Meals over 50 EUR need a manager approval."}


def _shoes(question: Question, published: Mapping[str, float]) -> Example:
    """These ran in bfloat16 through the author's server, and were rounded to two places."""
    return Example(_SHOES, question, published, category="typed_official", tolerance=0.02)


_2B_V3 = (
    Example(_DOUBLE_CHARGE, _TEAM, {"billing": 0.976, "technical": 0.007, "sales": 0.017}),
    Example(_DELIVERED, Noul("Has the order been delivered?"), {"true": 0.976}),
    Example(
        _DELIVERED,
        Choice("Which step is the order at?", ["packing", "in transit", "delivered"]),
        {"in transit": 0.294, "delivered": 0.686},
    ),
    Example(
        _DELIVERED,
        Score(
            "How urgent is a follow-up?", ["not urgent", "somewhat urgent", "urgent", "critical"]
        ),
        {"0": 0.412, "1": 0.439},
    ),
    Example(
        "The user asked to cancel the order",
        Choice("What should happen?", {"cancel": "cancel the order", "ship": "ship it"}),
        {"cancel": 0.993},
    ),
)

_08B_V3 = (
    Example(
        _DOUBLE_CHARGE,
        _TEAM,
        {"billing": 0.978, "technical": 0.004, "sales": 0.017},
        category="theme_routing",
    ),
    Example(
        "The film was excellent.",
        Choice("What is the sentiment of this review?", ["negative", "positive"]),
        {"positive": 0.989},
        category="general_sentiment",
    ),
    _shoes(
        Choice(
            "Which team should handle this?",
            {
                "returns": "Exchanges, refunds, wrong or damaged items",
                "shipping": "Delivery status, delays, lost packages",
                "billing": "Charges, invoices, payment problems",
            },
        ),
        {"returns": 0.07, "shipping": 0.29, "billing": 0.64},
    ),
    _shoes(Noul("Does this need urgent human attention?"), {"true": 0.45}),
    _shoes(
        Score("How frustrated is the customer?", ["Calm", "Frustrated", "Very angry"]),
        {"0": 0.07, "1": 0.57, "2": 0.35},
    ),
)

_2B_V4 = (
    Example(
        {"messages": ["Refund still missing after 3 weeks"]},
        Choice(
            "Which team should handle this ticket?",
            {"billing": "payments, refunds", "tech": "bugs, crashes", "sales": "pricing, plans"},
        ),
        {"billing": 0.994, "tech": 0.004, "sales": 0.002},
    ),
    Example(
        _CANCELLATION,
        Noul("Can this order still be cancelled free of charge?"),
        {"false": 0.088, "true": 0.912},
    ),
    Example(
        _CANCELLATION,
        Choice(
            "What should the agent do next?",
            {
                "cancel": "cancel the order and refund it",
                "exchange": "offer a different size instead",
                "escalate": "hand over to a human",
            },
        ),
        {"cancel": 0.965, "exchange": 0.027, "escalate": 0.008},
    ),
    Example(
        _CANCELLATION,
        Score(
            "How urgent is the customer's request?",
            ["not urgent", "somewhat urgent", "very urgent"],
        ),
        {"0": 0.007, "1": 0.163, "2": 0.83},
    ),
    Example(
        _EXPENSE,
        Noul("Does this receipt need a manager approval?"),
        {"false": 0.116, "true": 0.884},
        image=RECEIPT,
    ),
    Example(
        _EXPENSE,
        Choice(
            "Which expense category is this receipt?",
            ["meals", "travel", "accommodation", "office_supplies"],
        ),
        {"meals": 0.996, "travel": 0.002, "accommodation": 0.001, "office_supplies": 0.001},
        image=RECEIPT,
    ),
)

# Ours, not the author's: what transformers gives on the demo's weights, in float32.
_LATE_AND_BILLED = "My parcel is late and I was billed twice."
_DEMO = (
    Example(
        _LATE_AND_BILLED,
        Choice("Which team?", ["billing", "shipping", "technical"]),
        {"billing": 0.556, "shipping": 0.443, "technical": 0.001},
    ),
    Example(_LATE_AND_BILLED, Noul("Is this about billing?"), {"true": 0.984}),
    Example(
        _LATE_AND_BILLED,
        Score("How urgent is it?", ["low", "medium", "high"]),
        {"0": 0.004, "1": 0.993, "2": 0.003},
    ),
)

EXAMPLES: Mapping[str, tuple[Example, ...]] = {
    "Jev-Style-2B-Decision-v3": _2B_V3,
    "Jev-Style-0.8B-Decision-v3": _08B_V3,
    "Jev-Style-2B-Decision-v4": _2B_V4,
    "demo": _DEMO,
}
