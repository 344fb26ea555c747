import json
import os
from functools import partial

import attrs
import pytest

import jevstyle
from _pinrun.rows.records import Schema
from bio2nl_runtime import PairClassifier
from jevstyle._tasks.rows import decide_records, row_schema
from tests.support import DATA, writable_copy

ray = pytest.importorskip("ray")
pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

from _pinrun.rows.ray_data import Task, Worker  # noqa: E402
from bio2nl_runtime.ray import predict  # noqa: E402
from jevstyle.ray import decide  # noqa: E402

pytestmark = pytest.mark.slow

BIO = json.loads((DATA / "bio2nl/cases.json").read_bytes())
load_classifier = partial(
    PairClassifier.from_catalog,
    DATA / "bio2nl/model_catalog.json",
    catalog_sha256=BIO["catalog_sha256"],
    artifact_root=DATA / "bio2nl",
    model_id="EP-pt0-ft0",
)
load_decider = partial(jevstyle.load, DATA / "jev/torch", device="cpu", max_len=400)


@pytest.fixture(scope="module", autouse=True)
def cluster(private_ray):
    ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=200_000_000)
    yield
    ray.shutdown()


def test_pairs_from_parquet_survive_a_killed_worker(tmp_path):
    def load():
        """Count the loads, and kill the first worker that gets to its second batch."""
        (tmp_path / f"load-{os.urandom(4).hex()}").touch()
        classifier = load_classifier()
        classify, batches = classifier._network.classify, []

        def mortal(*arguments):
            batches.append(None)
            if len(batches) == 2 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os._exit(1)
            return classify(*arguments)

        classifier._network.classify = mortal
        return classifier

    rows = [
        {"id": c["name"], **{k: c[k] for k in ("sentence1", "sentence2")}} for c in BIO["pairs"]
    ]
    rows.append({"id": "bad", "sentence1": "a", "sentence2": None})
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "pairs.parquet")
    dataset = ray.data.read_parquet(str(tmp_path / "pairs.parquet")).repartition(7)
    predict(dataset, load, batch_size=4).write_parquet(str(tmp_path / "scored"))

    scored = parquet.read_table(tmp_path / "scored").to_pylist()
    assert sorted(row["id"] for row in scored) == sorted(row["id"] for row in rows)
    by_id = {row["id"]: row for row in scored}
    assert "no 'sentence2'" in by_id["bad"]["error"]
    for case in BIO["pairs"]:
        wanted, found = case["expected"]["EP-pt0-ft0"], by_id[case["name"]]
        assert found["log_probabilities"] == pytest.approx(wanted["log_probabilities"], abs=1e-4)
        assert found["truncated_endpoints"] == wanted["truncated_endpoints"]
        assert (found["predicted_label"], found["error"]) == (wanted["predicted_label"], None)
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("load-*"))) == 2


def test_decisions_from_json_lines_equal_the_original_command():
    lines = [line for line in (DATA / "jev/cli_input.jsonl").read_text("utf-8").split("\n") if line]
    wanted = map(json.loads, (DATA / "jev/cli_output.jsonl").read_bytes().splitlines())
    dataset = ray.data.read_text(str(DATA / "jev/cli_input.jsonl"))
    found = decide(dataset, load_decider, workers=2, batch_size=4).take_all()

    assert sorted(row["text"] for row in found) == sorted(lines)
    by_line = {row["text"]: row for row in found}
    assert (by_line[lines[0]]["id"], by_line[lines[2]]["id"]) == ("first", "7")
    for line, result in zip(lines, wanted, strict=True):
        row = by_line[line]
        assert (row["answer"], bool(row["error"])) == (result.get("answer"), "error" in result)
        probabilities = dict(row["probabilities"] or [])
        assert probabilities == pytest.approx(result.get("probabilities", {}), abs=1e-4)


def test_named_questions_add_the_columns_of_annotate():
    questions = {"team": jevstyle.Choice("Which?", ["x", "y"]), "late": "Is it late?"}
    table = pa.table({"n": [1, 2, 3], "text": ["a", None, "b"]})
    options = {"questions": questions, "columns": {"state": "text"}}
    found = decide(ray.data.from_arrow(table), load_decider, **options).take_all()
    first, bad, last = sorted(found, key=lambda row: row["n"])
    assert (bad["team_answer"], bad["late_answer"], "no 'state'" in bad["error"]) == (
        None,
        None,
        True,
    )
    model = load_decider()
    for row in (first, last):
        team, late = model.score_many(row["text"], questions.values())
        assert (row["team_answer"], row["late_answer"]) == (team.answer, late.answer == "true")
        assert row["team_probability"] == pytest.approx(team.top_probability, abs=1e-5)


def test_a_worker_warns_of_a_question_that_its_fit_does_not_know(monkeypatch):
    stored = jevstyle.Calibration.load(DATA / "formats/jevstyle-calibration-v2-fitted.json")
    calibration = attrs.evolve(stored, model_identity=load_decider().identity)
    monkeypatch.setattr(Task, "run", lambda task, *_: Worker(task))
    worker = decide(None, partial(load_decider, calibration=calibration), questions={"q": "New?"})
    with pytest.warns(UserWarning, match="'q' abstains on every row"):
        assert worker(pa.table({"state": ["a"]}))["q_abstained"].to_pylist() == [True]


def test_a_worker_gives_every_probability_and_asks_equal_rows_once(monkeypatch):
    asked = []
    load = partial(jevstyle.testing.scripted, lambda state, _: asked.append(state) or {True: 0.25})
    monkeypatch.setattr(Task, "run", lambda task, *_: Worker(task))
    worker = decide(None, load, questions={"q": "Late?"}, probabilities=True)
    for _ in range(2):
        found = worker(pa.table({"state": ["a", "b", "a"]})).to_pydict()
        assert (found["q_p_true"], found["q_abstained"]) == (pytest.approx([0.25] * 3), [None] * 3)
    assert asked == ["a", "b"]


def test_a_text_that_could_be_the_state_is_not_passed_over():
    worker = Worker(Task(load_decider, decide_records, row_schema(), {}))
    (error,) = worker(pa.table({"question": ["Late?"], "body": ["It is."]}))["error"].to_pylist()
    assert "no 'state', and 'body' is not used" in error


def test_struct_columns_are_refused_because_arrow_merges_their_keys():
    rows = [{"question": "Which?", "options": {name: "text"}} for name in "xy"]
    with pytest.raises(Exception, match="'options' holds structs"):
        decide(ray.data.from_arrow(pa.Table.from_pylist(rows)), load_decider).take_all()


def test_a_map_with_a_repeated_key_costs_only_its_row():
    maps = pa.array([[("x", "a"), ("x", "b")], [("x", "a")]], pa.map_(pa.string(), pa.string()))
    worker = Worker(Task(load_decider, decide_records, Schema(["question"], ["options"]), {}))
    errors = worker(pa.table({"question": ["Which?"] * 2, "options": maps}))["error"].to_pylist()
    assert errors == ["InputError: the dataset: in 'options', a map has the same key twice", None]


def test_a_worker_verifies_what_it_loads(tmp_path):
    folder = writable_copy(DATA / "jev/torch", tmp_path / "release")
    (folder / "tokenizer.json").write_text("{}")
    with pytest.raises(Exception, match="tokenizer.json has 2 bytes"):
        decide(ray.data.from_items([{"question": "q"}]), partial(jevstyle.load, folder)).take_all()


def test_a_loaded_model_is_not_sent_to_workers():
    with pytest.raises(jevstyle.InputError, match="functools.partial"):
        decide(ray.data.from_items([{"question": "q"}]), load_decider())
