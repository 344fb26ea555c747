"""Images over HTTP."""

import base64
import json

import pytest

from tests.jev.pictures import PLAIN, Image, encoded, noise, open_seeing
from tests.jev.server.test_server import ROUTE, client_of
from tests.jev.server.wire import PATIENCE, in_thread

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
    "a part": ("r1", {"r1": {"part": "asset-0"}}, 400, "invalid_multipart"),
    "a marker besides": ("r1 <|image_1|>", {"r1": GOOD}, 422, "invalid_request"),
} | {
    name: ("r1", {"r1": each}, 400, "invalid_image")
    for name, each in {
        "a path": str(PLAIN),
        "a path as data": GOOD | {"data_base64": str(PLAIN)},
        "a path in base64": asset(bytes(PLAIN)),
        "a URL": GOOD | {"url": "https://example.invalid/a.png"},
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


def test_the_header_is_required(client):
    assert refusal(post(client, "r1", {"r1": GOOD}, headers={})) == (400, "images_header_required")
    assert refusal(client.post(ROUTE, files=[REQUEST, FILE])) == (400, "images_header_required")


def request_part(assets, state="r1", encoding="utf-8", filename=None):
    fields = {"state": state, "questions": QUESTIONS, "assets": assets}
    return "request", (filename, json.dumps(fields, ensure_ascii=False).encode(encoding))


NAMING = {"type": "image", "part": "a"}
REQUEST, FILE = request_part({"r1": NAMING}), ("a", ("a", encoded(FIRST), "image/png"))


@pytest.mark.parametrize("filename", [None, "request.json"])
def test_a_part_is_read_as_its_base64_is_and_stays_off_the_disk(client, filename, monkeypatch):
    monkeypatch.delattr("tempfile.SpooledTemporaryFile.rollover")
    large, assets = encoded(FIRST) + bytes(2 << 20), {"r1": GOOD, "r2": GOOD}
    files = [request_part(assets | {"r1": NAMING}, "é r1 r2", filename=filename), ("a", large)]
    answers = client.post(ROUTE, files=files, headers=HEADERS).json()["answers"]
    expected = post(client, "é r1 r2", assets).json()["answers"]
    assert answers["q"]["noul"] == pytest.approx(expected["q"]["noul"], 1e-5)


BAD_PARTS = {
    "no request": ([FILE], 400, "invalid_multipart"),
    "missing": ([REQUEST], 400, "invalid_multipart"),
    "repeated": ([REQUEST, FILE, FILE], 400, "invalid_multipart"),
    "unused": ([REQUEST, FILE, ("b", b"?")], 400, "invalid_multipart"),
    "shared": ([request_part({"r": NAMING, "1": NAMING}), FILE], 400, "invalid_multipart"),
    "mistyped": ([REQUEST, ("a", ("a", b"?", "text/html"))], 400, "invalid_multipart"),
    "no file": ([REQUEST, ("a", (None, b"?"))], 400, "invalid_multipart"),
    "too many": ([REQUEST, *[(str(name), b"") for name in range(130)]], 400, "invalid_multipart"),
    "no assets": ([request_part(None), FILE], 400, "invalid_request"),
    "Latin-1": ([request_part({"r1": NAMING}, "é r1", "latin-1"), FILE], 400, "invalid_encoding"),
    "format": ([request_part({"r1": NAMING | {"format": "jpg"}}), FILE], 400, "invalid_image"),
    "a GIF": ([REQUEST, ("a", encoded(FIRST.convert("L"), "GIF"))], 400, "invalid_image"),
    "large": ([REQUEST, ("a", bytes((16 << 20) + 1))], 413, "image_too_large"),
}


@pytest.mark.parametrize("name", BAD_PARTS)
def test_bad_parts(client, name):
    files, *expected = BAD_PARTS[name]
    assert list(refusal(client.post(ROUTE, files=files, headers=HEADERS))) == expected


@pytest.mark.parametrize("content_type", ["multipart/form-data", "multipart/mixed; boundary=x"])
def test_a_body_that_is_not_multipart(client, content_type):
    response = client.post(ROUTE, content=b"{}", headers=HEADERS | {"Content-Type": content_type})
    assert refusal(response) == (400, "invalid_multipart")


def test_the_sdk_sends_an_image_that_is_read_as_it_is_displayed(model, monkeypatch):
    sdk = pytest.importorskip("typesafe_sdk")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tags := Image.Exif())[0x0112] = 3
    image = sdk.Image(encoded(FIRST.rotate(180), exif=tags))
    with in_thread(model) as server:
        options = {"base_url": f"http://127.0.0.1:{server.port}", "timeout": PATIENCE}
        with sdk.TypeSafeClient(api_key="unused", headers=HEADERS, **options) as client:
            response = client.system_one({"scan": image}, QUESTIONS)
    assert "multipart" in response.raw_http_response.request.headers["content-type"]
    expected = model.decide({"scan": "<|image_1|>"}, "Is it done?", images=[FIRST])
    assert response.nouls["q"].noul == pytest.approx(expected.probabilities["true"], 1e-5)


def test_a_request_cannot_name_files_as_a_row_does(client):
    fields = {"state": "s", "questions": QUESTIONS}
    with_path = client.post(ROUTE, json=fields | {"images": [str(PLAIN)]}, headers=HEADERS)
    assert refusal(with_path) == (422, "invalid_request")
