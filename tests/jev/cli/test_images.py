"""`--image`, and the `images` of rows."""

import json

import pytest

from jevstyle._api.engine import DecisionEngine
from jevstyle._cli import main
from tests.jev.pictures import CASES, FOLDER, MODEL


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.chdir(FOLDER)

    def run(*words):
        return main(["--model", str(MODEL), "--device", "cpu", *words]), *capsys.readouterr()

    return run


@pytest.mark.parametrize("name", ["two_images", "max_pixels_lowered"])
def test_one_question(name, run):
    given = CASES[name]["input"]
    status, out, _ = run(
        *("--state-json", json.dumps(given["state"]), "--question", given["question"]),
        *("--options", json.dumps(given["options"])),
        *("--max-pixels", str(given.get("max_pixels", 0))),
        *(word for image in given["images"] for word in ("--image", image)),
    )
    assert status == 0
    assert json.loads(out)["scores"] == pytest.approx(CASES[name]["result"]["scores"], abs=5e-4)


@pytest.mark.parametrize("image", ["absent.png", "cases.json"])
def test_a_bad_image_is_bad_usage(image, run):
    status, out, err = run("--question", "q", "--image", image)
    assert (status, out) == (2, "")
    assert image in err


@pytest.mark.parametrize(("bound", "calls"), [(2**28, 1), (0, 3)])
def test_a_bad_image_costs_only_its_own_row(bound, calls, run, tmp_path, monkeypatch):
    monkeypatch.setattr("jevstyle._tasks.rows._BATCH_PIXEL_BYTES", bound)
    batches, answer = [], DecisionEngine.answer
    monkeypatch.setattr(
        DecisionEngine, "answer", lambda *given: batches.append(given) or answer(*given)
    )
    cases = [CASES[name] for name in ("string_state", "two_images", "text_only_literal_marker")]
    rows = [{"question": "q", "images": ["absent.png"]}, *(case["input"] for case in cases)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    bad, *good = map(json.loads, run("--jsonl", str(file))[1].splitlines())
    assert bad["error"].startswith("InputError: images[0]: absent.png is neither a file")
    for row, case in zip(good, cases, strict=True):
        assert row["scores"] == pytest.approx(case["result"]["scores"], abs=5e-4)
    assert len(batches) == calls


def test_a_cell_holds_a_path_a_list_or_nothing(run, tmp_path):
    lines = ["question,photo", "q,images/plain.png", "q,\"['images/wide.png', 'images/tall.png']\""]
    (file := tmp_path / "rows.csv").write_text("\n".join([*lines, "q,"]))
    out = run("--jsonl", str(file), "--column", "images=photo")[1]
    assert [json.loads(line).get("image_tokens") for line in out.splitlines()] == [12, 29, None]
