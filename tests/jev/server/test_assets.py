"""Images over HTTP."""

import base64

import pytest

from tests.jev.pictures import PLAIN, encoded, noise, open_seeing
from tests.jev.server.test_server import ROUTE, client_of

HEADERS = {"TypeSafe-Danger-Zone-Images": "true"}
QUESTIONS = {"q": {"type": "noul", "instructions": "Is it done?"}}
FIRST, SECOND = noise(280, 300), noise(320, 280, seed=1)


def asset(data, format="png", **fields):
    return {"format": format, "data_base64": base64.b64encode(data).decode(), **fields}


GOOD = asset(encoded(FIRST), type="image")


@pytest.fixture(scope="module")
def model():
    return open_seeing()


@pytest.fixture(scope="module")
def client(model):
    with client_of(model) as client:
        yield client


def post(client, state, assets, headers=HEADERS, questions=QUESTIONS):
    fields = {"state": state, "questions": questions, "assets": assets}
    return client.post(ROUTE, json=fields, headers=headers)


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def test_keys_become_markers_from_the_left_and_the_longest_first(client, model):
    jpeg = encoded(SECOND, "JPEG")
    state = {"r1": ["r12 and r1", 3], "again": "r1"}
    response = post(client, state, {"r1": GOOD, "r12": asset(jpeg, "jpg")}).json()
    marked = {"r1": ["<|image_1|> and <|image_2|>", 3], "again": "<|image_3|>"}
    decision = model.decide(marked, "Is it done?", images=[jpeg, FIRST, FIRST])
    assert response["answers"]["q"]["noul"] == pytest.approx(decision.probabilities["true"], 1e-3)
    counts = {"input_tokens": decision.input_tokens, "state_tokens": decision.state_tokens}
    assert response["usage"] == counts | {"output_tokens": 0}
    assert client.get("/v1/models").json()["data"][0]["images"] is True


def test_a_body_with_images_may_be_larger_than_one_without(client):
    large = {"r1": asset(encoded(FIRST) + bytes(4 << 20))}
    assert post(client, "r1", large).status_code == 200
    assert refusal(post(client, "r1", large, headers={})) == (413, "payload_too_large")


ANIMATED = encoded(FIRST, save_all=True, append_images=[noise(280, 300, seed=2)])
REFUSED = {
    "no object": ("r1", [GOOD], 400, "invalid_request"),
    "no assets": ("r1", {}, 400, "invalid_request"),
    "unused": ("r2", {"r1": GOOD}, 400, "invalid_image"),
    "empty key": ("r1", {"": GOOD}, 400, "invalid_image"),
    "key in a question": ("done", {"done": GOOD}, 400, "images_not_supported"),
    "long key": ("k" * 1025, {"k" * 1025: GOOD}, 413, "reference_too_long"),
    "many uses": ("r1" * 129, {"r1": GOOD}, 413, "payload_too_large"),
    "a marker besides": ("r1 <|image_1|>", {"r1": GOOD}, 422, "invalid_request"),
} | {
    name: ("r1", {"r1": each}, 400, "invalid_image")
    for name, each in {
        "a path": str(PLAIN),
        "a path as data": GOOD | {"data_base64": str(PLAIN)},
        "a path in base64": asset(bytes(PLAIN)),
        "a URL": GOOD | {"url": "https://example.invalid/a.png"},
        "a part": {"type": "image", "part": "asset-0"},
        "other type": GOOD | {"type": "video"},
        "no format": GOOD | {"format": None},
        "wrong format": GOOD | {"format": "jpeg"},
        "cut": asset(encoded(FIRST)[:-99]),
        "small": asset(encoded(noise(279, 300))),
        "animated": asset(ANIMATED),
    }.items()
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(client, name):
    state, assets, *expected = REFUSED[name]
    assert list(refusal(post(client, state, assets))) == expected


def test_limits_of_size(client, monkeypatch):
    wide = {"r1": asset(encoded(FIRST.resize((1569, 280), 0)))}
    assert refusal(post(client, "r1", wide)) == (413, "image_too_large")
    monkeypatch.setattr("jevstyle._server.assets.MAX_PAYLOAD_BYTES", 400_000)
    assert refusal(post(client, "r1 r1", {"r1": GOOD})) == (413, "payload_too_large")
    monkeypatch.setattr("jevstyle._server.assets.MAX_IMAGE_BYTES", 200_000)
    assert refusal(post(client, "r1", {"r1": GOOD})) == (413, "image_too_large")


def test_the_header_is_required_and_multipart_is_named(client):
    assert refusal(post(client, "r1", {"r1": GOOD}, headers={})) == (400, "images_header_required")
    response = client.post(ROUTE, files={"request": b"{}"}, headers=HEADERS)
    assert refusal(response) == (400, "images_not_supported")
    assert "multipart" in response.text


def test_a_request_cannot_name_files_as_a_row_does(client):
    fields = {"state": "s", "questions": QUESTIONS}
    with_path = client.post(ROUTE, json=fields | {"images": [str(PLAIN)]}, headers=HEADERS)
    assert refusal(with_path) == (422, "invalid_request")
