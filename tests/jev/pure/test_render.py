"""Rendering and block layout, without weights."""

import math
from itertools import accumulate, chain, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle import Choice, InputBudgetError, Score
from jevstyle._pure.job import as_state
from jevstyle._pure.protocols.jev_style_layout import (
    BlockRenderer,
    CausalRenderer,
    Pieces,
    balanced_chunks,
    cut,
)
from jevstyle._pure.questions.forms import as_question
from tests.jev.tiny import TOKENIZER, VECTORS

BLOCKS, CAUSAL = BlockRenderer(TOKENIZER, 25_600), CausalRenderer(TOKENIZER, 25_600)
(ARROW,) = TOKENIZER.encode(" ->")


@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])
def test_ids_slots_and_blocks(case):
    given = case["input"]
    question = as_question(given["question"], given.get("options"), given.get("qtype"))
    prefix = BLOCKS.framed(as_state(given["state"]).text)
    (head,) = BLOCKS.layout(BLOCKS.pieces(question)).heads
    blocks = cut(prefix) + head.blocks
    assert list(question.names) == case["names"]
    assert list(chain(*blocks)) == case["ids"]
    assert len(prefix) == case["prefix_len"]
    assert [len(prefix) + slot for slot in head.slots] == case["slots"]
    assert list(map(list, pairwise(accumulate(map(len, blocks), initial=0)))) == case["blocks"]


@given(st.integers(0, 7000) | st.sampled_from([2047, 2048, 2049, 4096]))
def test_blocks_tile_any_input(length):
    blocks = cut(tuple(range(length)))
    assert list(chain(*blocks)) == list(range(length))
    assert all(len(block) == 2048 for block in blocks[:-1])
    assert all(0 < len(block) <= 2048 for block in blocks)


def marked(opening, lengths):
    """Pieces in which option `i` is made of the id `1000 + i`, which no text has."""
    options = tuple((1000 + index,) * length for index, length in enumerate(lengths))
    return Pieces("choice", (999,) * opening, options)


@given(st.integers(1, 2500), st.lists(st.integers(0, 900), min_size=1, max_size=8))
def test_the_block_render_loses_nothing_and_has_a_slot_for_each_option(opening, lengths):
    pieces = marked(opening, lengths)
    layout = BLOCKS.layout(pieces)
    (head,) = layout.heads
    tokens = list(chain(*head.blocks))
    around = len(TOKENIZER.encode("- ")) + 2
    assert layout.catalogue_overflow == (opening + sum(n + around for n in lengths) > 2048)
    assert layout.catalogue_overflow == (len(head.blocks) > 1)
    assert all(0 < len(block) <= 2048 for block in head.blocks)
    assert [t for t in tokens if t >= 999] == list(chain(pieces.opening, *pieces.options))
    assert list(head.slots) == [index for index, token in enumerate(tokens) if token == ARROW]
    assert len(head.slots) == len(lengths)


TEXT = st.text("ab <|>-\né7", min_size=1, max_size=12).filter(str.strip)


@given(TEXT, TEXT, st.lists(TEXT, min_size=1, max_size=4, unique=True))
def test_the_rendered_text(state, text, names):
    def shown(renderer):
        (head,) = renderer.layout(renderer.pieces(Choice(text, names))).heads
        return TOKENIZER.decode(chain(renderer.framed(state), *head.blocks))

    start = f"State:\n{state}\n\nQuestion [choice]: {text}\nOptions:\n"
    assert shown(BLOCKS) == start + "".join(f"- {name} ->\n" for name in names)
    listed, judged = ("".join(map(line.format, names)) for line in ("- {}\n", "{} ->\n"))
    assert shown(CAUSAL) == f"{start}{listed}Judge each option:\n{judged}"


def plain_chunks(costs, room):
    def fill(cap):
        chunks = [[]]
        for cost in costs:
            if sum(chunks[-1]) + cost > cap:
                chunks.append([])
            chunks[-1].append(cost)
        return chunks

    count = len(fill(room))
    cap = max(max(costs), math.ceil(sum(costs) / count))
    while len(fill(cap)) > count:
        cap += 1
    return fill(cap)


@given(st.lists(st.integers(5, 60), min_size=1, max_size=30), st.integers(60, 200))
def test_chunks_equal_a_search_of_every_cap(costs, room):
    assert [costs[chunk] for chunk in balanced_chunks(costs, room)] == plain_chunks(costs, room)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30), st.integers(150, 400))
def test_split_options_keep_their_order_within_the_budget(lengths, head_max):
    heads = CAUSAL.layout(marked(10, lengths), head_max=head_max).heads
    assert all(len(head.blocks) == 1 and len(head.blocks[0]) <= head_max for head in heads)
    judged = [head.blocks[0][slot - 1] for head in heads for slot in head.slots]
    assert judged == [1000 + index for index in range(len(lengths))]


def test_only_a_choice_is_split_and_only_when_allowed():
    levels = ["one two three", "four five six"]
    choice, score = CAUSAL.pieces(Choice("q", levels)), CAUSAL.pieces(Score("q", levels))
    whole = len(CAUSAL.layout(choice).heads[0].blocks[0])
    assert len(CAUSAL.layout(choice, head_max=whole, split=False).heads) == 1
    assert len(CAUSAL.layout(choice, head_max=whole - 1).heads) == 2
    for pieces, head_max, split in [
        (choice, whole - 1, False),
        (score, whole, True),
        (choice, 30, True),
    ]:
        with pytest.raises(InputBudgetError, match=f"head_max\\) is {head_max}"):
            CAUSAL.layout(pieces, head_max=head_max, split=split)
