"""The application's answers and refusals, called without a socket."""

import gzip
import json
import math
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jevstyle
from jevstyle._pure.protocols.jev_style_layout import Renderer
from tests.jev.scripted import calibration_for, scripted
from tests.jev.server.fitted import fitted_on
from tests.jev.tiny import AS_V1, JEV, edit_json, open_tiny
from tests.support import writable_copy

pytest.importorskip("starlette")

from starlette.testclient import TestClient

from jevstyle._server.body import MAX_BODY_BYTES, zstd
from jevstyle.server import create_app

ROUTE = "/v1/systemone"
TEAM = {
    "type": "choice",
    "instructions": "Which team?",
    "criteria": {"billing": None, "tech": None},
}
NOUL = {"type": "noul", "instructions": "Is this urgent?"}
SCORE = {"type": "score", "instructions": "How urgent?", "criteria": ["low", "medium", "high"]}


def body(state="I was charged twice.", question=TEAM, **fields):
    return json.dumps({"state": state, "questions": {"q": question}} | fields).encode()


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def rounded(value, digits=4):
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), digits))


def client_of(model, peer="127.0.0.1", **options):
    return TestClient(create_app(model, **options), "http://127.0.0.1:8765", client=(peer, 50000))


@pytest.fixture(scope="module")
def model():
    return jevstyle.load("demo")


@pytest.fixture(scope="module")
def client(model):
    with client_of(model) as client:
        yield client


def refusal(response):
    assert response.headers["x-request-id"] == response.headers["x-typesafe-request-id"]
    error, detail = response.json()["error"], response.json()["detail"]
    if response.status_code == 422:
        location = ["body", "questions", "q"] if "question" in error else ["body"]
        assert detail == [{"loc": location, "msg": error["message"], "type": error["code"]}]
    else:
        assert detail["message"] == error["message"] != ""
    return response.status_code, error["code"]


def test_the_arithmetic_of_each_type_of_answer():
    def judge(state, options):
        odds = {"billing": [7, 3], "level 0: low": [1, 2, 7]}.get(options[0], [1, 3])
        return list(map(math.log, odds))

    request = {"state": "", "model": "any", "questions": {"c": TEAM, "s": SCORE, "n": NOUL}}
    text = client_of(scripted(judge, temperature=1.0)).post(ROUTE, json=request).text
    assert json.loads(text, parse_float=lambda number: round(float(number), 9))["answers"] == {
        "c": {
            "type": "choice",
            "choice": "billing",
            "confidence": 0.4,
            "probabilities": {"billing": 0.7, "tech": 0.3},
        },
        "s": {
            "type": "score",
            "score": 1.6,
            "confidence": 0.4,
            "legend": {"0": "low", "1": "medium", "2": "high"},
            "probabilities": {"0": 0.1, "1": 0.2, "2": 0.7},
        },
        "n": {"type": "noul", "noul": 0.75},
    }


def test_questions_share_one_reading_of_the_state(model, client):
    state = {"ticket": "Ça ne marche pas", "order": [1182]}
    response = client.post(ROUTE, json={"state": state, "questions": {"a": TEAM, "b": NOUL}}).json()
    assert model.last_timing["questions"] == 2
    team = jevstyle.Choice("Which team?", ["billing", "tech"])
    first, second = model.score_many(state, [team, "Is this urgent?"])
    assert response["answers"]["a"]["probabilities"] == first.probabilities
    assert response["usage"] == {
        "input_tokens": first.input_tokens + second.head_tokens,
        "state_tokens": first.state_tokens,
        "output_tokens": 0,
    }


def test_a_request_may_ask_for_order_free_answers(client):
    mirror = TEAM | {"criteria": {"tech": None, "billing": None}}

    def answers(**fields):
        requests = (body("Hello", question, **fields) for question in (TEAM, mirror))
        return [client.post(ROUTE, content=request).json()["answers"]["q"] for request in requests]

    one, other = answers(order_free=True)
    assert one == other
    assert "order_spread" in one
    one, other = answers()
    assert one != other


def test_a_request_cannot_switch_a_calibrated_models_order_setting(model):
    client = client_of(jevstyle.load("demo", calibration=calibration_for(model)))
    assert refusal(client.post(ROUTE, content=body(order_free=True))) == (422, "invalid_request")


@pytest.mark.parametrize(
    ("question", "value"),
    [
        (TEAM, jevstyle.Choice("Which team?", ["billing", "tech"])),
        (SCORE, jevstyle.Score("How urgent?", ["low", "medium", "high"])),
        (NOUL, jevstyle.Noul("Is this urgent?")),
    ],
)
def test_a_question_may_be_in_the_compact_form(client, question, value):
    requests = (body(question=form) for form in (question, value.to_dict()))
    one, other = (client.post(ROUTE, content=request).json()["answers"] for request in requests)
    assert rounded(one) == rounded(other)


def test_the_limit_on_a_request_counts_the_state_once_and_every_question(model, client):
    request = {"state": "Hello " * 50, "questions": {"a": TEAM, "b": NOUL, "c": SCORE}}
    size = client.post(ROUTE, json=request).json()["usage"]["input_tokens"]
    enough, short = (client_of(model, max_request_tokens=limit) for limit in (size, size - 1))
    assert enough.post(ROUTE, json=request).status_code == 200
    assert refusal(short.post(ROUTE, json=request)) == (400, "max_tokens_exceeded")
    every_order = request | {"order_free": True}
    assert refusal(enough.post(ROUTE, json=every_order)) == (400, "max_tokens_exceeded")


@pytest.mark.slow
def test_the_largest_legal_request_is_refused_unscored_and_mostly_untokenized(monkeypatch):
    model, tokenized, pieces = scripted(fail), [], Renderer.pieces
    monkeypatch.setattr(Renderer, "pieces", lambda *args: tokenized.append(1) or pieces(*args))
    question = TEAM | {"criteria": dict.fromkeys(map(str, range(255)))}
    request = body(questions=dict.fromkeys(map(str, range(256)), question), order_free=True)
    response = client_of(model).post(ROUTE, content=request)
    assert refusal(response) == (400, "max_tokens_exceeded")
    assert "131,072" in response.text
    assert 0 < len(tokenized) < 20 * 6  # of 256 questions in six orders each


def test_a_question_that_a_calibration_was_not_fitted_on_abstains_and_says_why(model):
    client = client_of(jevstyle.load("demo", calibration=fitted_on(model, "Is this urgent?")))
    request = {"state": "Hello", "questions": {"known": NOUL, "other": TEAM}}
    known, other = client.post(ROUTE, json=request).json()["answers"].values()
    assert (known["abstained"], "abstain_reason" in known) == (False, False)
    assert other["abstained"] is True
    assert "fit" in other["abstain_reason"]


def test_nothing_claims_acceptance_where_nothing_is_certified(model):
    def claims(calibration):
        client = client_of(jevstyle.load("demo", calibration=calibration))
        answer = client.post(ROUTE, content=body("qwfp zxcv", NOUL)).json()["answers"]["q"]
        return client.get("/healthz").json()["calibrated"], answer.get("abstained")

    assert claims(None) == claims(fitted_on(model, "Is this urgent?", None)) == (False, None)
    assert claims(fitted_on(model, "Is this urgent?")) == (True, False)


def test_the_category_is_the_librarys(tmp_path):
    folder = writable_copy(JEV / "torch", tmp_path / "model")
    temperatures = {"global": 1.0, "groups": {"typed|noul|2": {"T": 3.0}}}
    edit_json(folder / "readout_config.json", **AS_V1 | {"temperatures": temperatures})
    model = open_tiny("torch", folder)
    answer = client_of(model).post(ROUTE, content=body("Late", NOUL)).json()["answers"]["q"]
    default, official = (
        model.decide("Late", "Is this urgent?", category=category).probabilities["true"]
        for category in (None, "typed_official")
    )
    assert answer["noul"] == pytest.approx(default) != official


REFUSED = [
    (400, "invalid_encoding", b"\xef\xbb\xbf" + body()),
    (400, "invalid_encoding", body().replace(b"twice", b"\xe9")),
    (400, "max_tokens_exceeded", body("7" * 26_000)),
    (400, "max_tokens_exceeded", body("7" * 4_000_000)),
    (400, "nesting_too_deep", body(nested(65))),
    (400, "nesting_too_deep", body(question=NOUL | {"instructions": nested(65)})),
    (400, "nesting_too_deep", body(question=TEAM | {"criteria": {"a": nested(64)}})),
    (400, "nesting_too_deep", b"[" * 100_000),
    (400, "non_finite_number", body([math.nan])),
    (400, "non_finite_number", body([1.5]).replace(b"1.5", b"1e400")),
    (400, "non_finite_number", body([1.5]).replace(b"1.5", b"9" * 5000)),
    (400, "images_not_supported", body(assets={"a": {"type": "image"}})),
    (400, "unsupported_question_type", body(question={"type": "box"})),
    (413, "payload_too_large", b" " * (MAX_BODY_BYTES + 1)),
    (413, "payload_too_large", body([0] * 1_000_000)),
    (422, "invalid_json", b""),
    (422, "invalid_json", body()[:-1]),
    (422, "invalid_json", body("cut off \ud83d")),
    (422, "invalid_json", body(questions={"\ud83d": TEAM})),
    (422, "invalid_json", b'{"\\ud83d": 1, "\\ud83d": 2}'),
    (422, "invalid_json", body().replace(b"tech", b"billing")),
    (422, "invalid_request", b"[]"),
    (422, "invalid_request", body(None)),
    (422, "invalid_request", body(5)),
    (422, "invalid_request", body(questions={})),
    (422, "invalid_request", body(questions=dict.fromkeys(map(str, range(257)), NOUL))),
    (422, "invalid_request", body(order_free="yes")),
    (422, "invalid_request", body(orderFree=True)),
    (422, "invalid_request", body(temperature=0)),
    (422, "invalid_request", body(category="intent")),
    (422, "invalid_request", body(media=[{"type": "image"}])),
    (422, "invalid_question", body(question="Why?")),
    (422, "invalid_question", body(question={"type": "noul"})),
    (422, "invalid_question", body(question=NOUL | {"type": "yesno"})),
    (422, "invalid_question", body(question=NOUL | {"instructions": " "})),
    (422, "invalid_question", body(question=NOUL | {"criteria": {"yes": "a"}})),
    (422, "invalid_question", body(question=NOUL | {"critera": {"true": "a"}})),
    (422, "invalid_question", body(question=TEAM | {"criteria": ["a", "b"]})),
    (422, "invalid_question", body(question=TEAM | {"criteria": {" ": None}})),
    (422, "invalid_question", body(question=TEAM | {"criteria": {"a": 1}})),
    (422, "invalid_question", body(question=TEAM | {"criteria": dict.fromkeys(range(256))})),
    (422, "invalid_question", body(question=SCORE | {"criteria": ["one"]})),
    (422, "invalid_question", body(question=SCORE | {"criteria": ["one", ""]})),
]


@pytest.mark.parametrize(("status", "code", "content"), REFUSED, ids=[row[1] for row in REFUSED])
def test_a_bad_body(client, status, code, content):
    response = client.post(ROUTE, content=content)
    assert refusal(response) == (status, code)
    if "question" in code:
        assert response.json()["error"]["question"] == "q"


@pytest.mark.parametrize(
    "content",
    [body(""), body(nested(64)), body("😀\0"), body(newer=1, question=TEAM | {"newer": 1})],
    ids=["empty", "deep", "emoji", "unknown fields"],
)
def test_a_body_at_the_edge_is_answered(client, content):
    assert client.post(ROUTE, content=content).status_code == 200


@given(st.integers(0, 150), st.integers(0, 6), st.binary(max_size=4) | st.just(b"\\ud83d"))
def test_no_edit_of_a_body_gives_a_500(client, start, length, inserted):
    edited = body()[:start] + inserted + body()[start + length :]
    assert client.post(ROUTE, content=edited).status_code in (200, 400, 422)


COMPRESSORS = {"gzip": gzip.compress, "X-GZIP": gzip.compress, "identity, zstd": zstd.compress}


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS.items())
def test_compressed_bodies(client, encoding, compress):
    def post(content):
        return client.post(ROUTE, content=content, headers={"Content-Encoding": encoding})

    plain = body(str(7**900))
    expected = client.post(ROUTE, content=plain).json()["answers"]
    assert post(compress(plain)).json()["answers"] == expected
    assert post(compress(plain[:800]) + compress(plain[800:])).json()["answers"] == expected
    for damaged in (plain, compress(plain)[:-1], compress(plain) + b"!"):
        assert refusal(post(damaged)) == (400, "invalid_compressed_body")

    swollen = compress(bytes(MAX_BODY_BYTES * 16))
    tracemalloc.start()
    try:
        assert refusal(post(swollen)) == (413, "payload_too_large")
        assert tracemalloc.get_traced_memory()[1] < MAX_BODY_BYTES * 8
    finally:
        tracemalloc.stop()


def test_a_body_of_unstated_length_is_limited_too(client):
    response = client.post(ROUTE, content=iter([b" " * MAX_BODY_BYTES, body()]))
    assert refusal(response) == (413, "payload_too_large")


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Content-Encoding": "br"}, (415, "unsupported_content_encoding")),
        ({"Content-Encoding": "gzip, zstd"}, (415, "unsupported_content_encoding")),
        ({"Content-Type": "multipart/form-data; boundary=x"}, (400, "images_not_supported")),
        ({"Host": "other.example"}, (403, "forbidden")),
        ({"Host": "localhost.other.example:8765"}, (403, "forbidden")),
        ({"Host": "127.0.0.1.other.example"}, (403, "forbidden")),
        ({"Origin": "https://other.example"}, (403, "forbidden")),
        ({"Origin": "null"}, (403, "forbidden")),
    ],
)
def test_a_bad_header(client, headers, expected):
    assert refusal(client.post(ROUTE, content=body(), headers=headers)) == expected


@pytest.mark.parametrize("host", ["LocalHost", "localhost:80", "[::1]:8765", "127.0.0.1"])
def test_the_names_of_loopback(client, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert client.get("/v1/models", headers=headers).status_code == 200


def test_routing(client):
    assert refusal(client.post(ROUTE + "/")) == (404, "not_found")
    assert refusal(client.get(ROUTE)) == (405, "method_not_allowed")
    assert client.get(ROUTE).headers["allow"] == "POST"


def test_another_machine_is_answered_only_by_choice_and_with_the_key(model):
    peer, key = "192.0.2.1", {"Authorization": "Bearer sesame"}
    assert refusal(client_of(model, peer).get("/healthz")) == (403, "forbidden")
    proxied = client_of(model, peer, api_key="sesame")
    assert proxied.get("/v1/models", headers=key).status_code == 200
    with pytest.raises(jevstyle.InputError, match="needs an api_key"):
        create_app(model, loopback_only=False)
    client = client_of(model, peer, loopback_only=False, api_key="sesame")
    assert client.get("/healthz").json()["auth"] is True
    assert client.get("/v1/models", headers=key | {"Host": "ours.example"}).status_code == 200
    for wrong in (b"", b"Bearer ", b"Bearer sesam", b"Basic sesame", b"Bearer s\xe9same"):
        headers = {b"Authorization": wrong}
        assert refusal(client.get("/v1/models", headers=headers)) == (401, "unauthorized")
        assert refusal(client.post(ROUTE, content=body(), headers=headers)) == (401, "unauthorized")


def fail(state, options):
    raise RuntimeError(state)


@pytest.mark.parametrize("judge", [fail, lambda *_: [math.nan, 9.0], lambda *_: [9.0]])
def test_a_broken_model_gives_no_answer_and_logs_no_text(judge, caplog):
    client = client_of(scripted(judge))
    response = client.post(ROUTE, content=body("a secret"))
    assert refusal(response) == (500, "internal_error")
    assert response.headers["x-request-id"] in caplog.text
    assert "a secret" not in caplog.text
    assert client.get("/healthz").json()["queue"] == 0
