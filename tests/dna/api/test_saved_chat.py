import base64
import copy
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnaexport import DnaRuntime, FormatError, InputError, Sampling, VerificationError
from tests.dna.support import CASES, Twin, contents, overwrite, vector_state
from tests.support import DATA

VERSION_1 = DATA / "formats" / "dnaexport-chat-v1.json"
MESSAGE, TURN = "What is the status?", CASES[6]["ids"]
LIVELY = Sampling(temperature=np.float32(1.5), top_k=np.int64(50), seed=np.int64(7))


def turns(chat):
    return [chat.send(MESSAGE, max_tokens=6).tokens for _ in range(2)]


@pytest.mark.parametrize("sampling", [Sampling(), LIVELY])
def test_a_resumed_chat_goes_on_as_the_first_does(runtime, exported, tmp_path, sampling):
    chat, file = runtime.chat(sampling=sampling), tmp_path / "chat.json"
    first = turns(chat)
    chat.save(file)
    unverified = DnaRuntime.from_directory(exported, verify=False)
    others = [unverified.resume(file), runtime.resume(file, sampling=sampling), copy.copy(chat)]
    expected = turns(chat)
    assert [turns(other) for other in others] == [expected] * 3
    assert expected != first
    others[0].reset()
    assert turns(others[0]) == first


def test_version_1_holds_the_state_of_the_plain_twin(runtime):
    """The fixture is one turn, cut at six tokens."""
    saved, twin = json.loads(VERSION_1.read_bytes()), Twin(vector_state())
    said = CASES[6]["tokens"][:6]
    twin.feed(TURN + said[:-1])
    state = np.frombuffer(base64.b64decode(saved["state"]), "<f4")
    np.testing.assert_allclose(state, np.concatenate(list(twin.states.values())), atol=1e-5)
    assert saved["pending"] == said[-1:]
    reply = runtime.resume(VERSION_1).send(MESSAGE, max_tokens=8)
    assert reply.tokens == twin.greedy(said[-1:] + TURN, 8)


def test_another_seed_starts_its_own_draws(runtime, tmp_path):
    runtime.chat(sampling=LIVELY).save(tmp_path / "blank.json")
    other = Sampling(temperature=1.5, seed=8)
    resumed = runtime.resume(tmp_path / "blank.json", sampling=other)
    assert turns(resumed) == turns(runtime.chat(sampling=other))


def test_a_chat_with_another_model_is_refused():
    with pytest.raises(InputError, match="a chat with another model"):
        DnaRuntime.from_pretrained("demo").resume(VERSION_1)


def test_a_chat_is_never_stamped_with_weights_that_came_later(folder, tmp_path):
    chat = DnaRuntime.from_directory(folder, verify=False).chat()
    overwrite(folder / "ctrl_dna.bin", (folder / "ctrl_dna.bin").read_bytes()[:-4] + bytes(4))
    with pytest.raises(VerificationError, match="ctrl_dna.bin changed"):
        chat.save(tmp_path / "chat.json")
    assert not (tmp_path / "chat.json").exists()


def test_saving_replaces_only_a_saved_chat(folder):
    saved = VERSION_1.read_text()
    (folder / "notes.txt").write_text('Its files have "format": "dnaexport-chat".')
    (folder / "notes.json").write_text(saved.replace('"version"', '"mine": 1, "version"'))
    (folder / "chats.jsonl").write_text(saved * 2)
    (folder / "newer.json").write_text(saved.replace('"version": 1', '"version": 2'))
    chat, before = DnaRuntime.from_directory(folder).chat(), contents(folder)
    for name in before:
        with pytest.raises(InputError, match="not a saved chat"):
            chat.save(folder / name)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version must be 1"),
        ({"format": "dnaexport-manifest"}, "format must be"),
        ({"state": "AAAA"}, "state must be 3 rows of 64"),
        ({"state": "é"}, "state must be"),
        ({"state": base64.b64encode(b"\xff" * 768).decode()}, "state must be"),
        ({"pending": [400]}, "pending must be"),
        ({"pending": [True]}, "pending must be"),
        ({"draws": "AAAAAA=="}, "draws must be"),
        ({"draws": base64.b64encode(b"\xff" * 2500).decode()}, "draws must be"),
        ({"sampling": Sampling().to_dict() | {"top_p": 2}}, "top_p must be"),
    ],
)
def test_damage_is_named(runtime, tmp_path, change, message):
    file = tmp_path / "chat.json"
    file.write_text(json.dumps(json.loads(VERSION_1.read_bytes()) | change))
    with pytest.raises(FormatError, match=f"chat.json: .*{message}"):
        runtime.resume(file)


@given(start=st.integers(0, 1400), length=st.integers(0, 4), patch=st.binary(max_size=4))
def test_a_fuzzed_file_resumes_or_is_refused(runtime, tmp_path, start, length, patch):
    data = bytearray(VERSION_1.read_bytes())
    data[start : start + length] = patch
    (tmp_path / "chat.json").write_bytes(data)
    with suppress(FormatError, InputError):
        assert len(runtime.resume(tmp_path / "chat.json").send("a", max_tokens=1).tokens) <= 1


def test_overlapping_turns_do_not_lose_one_in_silence(runtime):
    chat, twin = runtime.chat(sampling=Sampling()), Twin(vector_state())
    slow = chat.stream("a")
    next(slow)
    with ThreadPoolExecutor(1) as other:
        reply = other.submit(chat.send, MESSAGE, max_tokens=4).result()
    with pytest.raises(InputError, match="one turn at a time"):
        list(slow)
    expected = [twin.greedy(TURN, 4) for _ in range(2)]
    assert [reply.tokens, chat.send(MESSAGE, max_tokens=4).tokens] == expected
