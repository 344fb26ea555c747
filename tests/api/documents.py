"""A sample of every JSON document that the library, the commands and the server give out."""

import contextlib
import csv
import io
import json
from importlib.resources import files

import bio2nl_runtime as bio2nl
import dnaexport
import jevstyle
from bio2nl_runtime._cli import main as bio2nl_main
from jevstyle._cli import main as jevstyle_main

TEAM = jevstyle.Choice("Which team?", {"billing": "charges", "shipping": None})


def documents(folder):
    for source in (_bio2nl, _dnaexport, _jevstyle, _server):
        for name, value in source(folder):
            yield name, value.to_dict() if hasattr(value, "to_dict") else value


def _printed(main, *words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(list(map(str, words)))
    return output.getvalue()


def _rows(text):
    return [json.loads(line) for line in text.splitlines()]


def _header(text):
    """A CSV file's columns with their places, since programs such as `cut` count them."""
    return {f"{place} {name}": "" for place, name in enumerate(next(csv.reader([text])))}


def _bio2nl(folder):
    study = bio2nl.Study.from_pretrained("demo-EP-*")
    pairs = list(bio2nl.read_pairs(study.catalog.parent / "held_out.csv"))[:40]
    yield "ModelEntry", [model.to_dict() for model in study.models]
    yield "Pair", pairs[0]
    yield "PairLayout", bio2nl.PairLayout(separator="a", end="b", first_cap=1, second_cap=1)
    yield "PairPrediction", bio2nl.PairClassifier.from_pretrained("demo").predict(pairs[:1])[0]
    yield "TextScore", bio2nl.LanguageModel.from_pretrained("demo").score(["The cat"])[0]
    yield "bio2nl_runtime.Evaluation", bio2nl.evaluate(pairs, study.margins(pairs))

    file = folder / "pairs.csv"
    file.write_text("id,id1,id2,label,sentence1,sentence2\nr,a,b,1,MKV,MKI\n")
    predict = "predict", "--model-id", "demo", "--pairs", file
    yield "bio2nl_runtime predict", json.loads(_printed(bio2nl_main, *predict))
    yield "bio2nl_runtime verify", json.loads(_printed(bio2nl_main, "verify", *predict[1:3]))
    file.write_text(file.read_text() + "bad,a,b,1,MKV,\n")
    yield "bio2nl_runtime rows", _rows(_printed(bio2nl_main, *predict, "--format", "jsonl"))
    table = _printed(bio2nl_main, *predict, "--format", "csv")
    yield "bio2nl_runtime columns", _header(table.splitlines()[0])


def _dnaexport(folder):
    yield "ExportReport", dnaexport.DnaExporter.from_checkpoint("demo").export(folder / "export")
    yield "dnaexport manifest", json.loads((folder / "export/manifest.json").read_bytes())
    yield "Sampling", dnaexport.Sampling(temperature=0.5, top_k=2, top_p=0.5, seed=0)


def _jevstyle(folder):
    lines = (files("jevstyle") / "_demo/tickets.jsonl").read_bytes().splitlines()
    labels = [json.loads(line) for line in lines[:60]]
    model = jevstyle.load("demo", order_free=True)
    calibration = jevstyle.calibrate(model, labels, max_error=0.5)
    careful = jevstyle.load("demo", order_free=True, calibration=calibration)
    yield "Calibration", calibration
    yield "Decision", careful.decide("My parcel is late.", TEAM)
    yield "Explanation", model.explain("Hello. My parcel is late.", TEAM)
    yield "last_timing", careful.last_timing
    yield "LoadReport", careful.load_report
    yield "jevstyle.Evaluation", jevstyle.evaluate(careful, labels[:20], flips=True)
    yield "Choice", TEAM
    yield "Score", jevstyle.Score("How urgent?", ["low", "high"])
    yield "Noul", jevstyle.Noul("Late?", false="no", true="yes")

    file = folder / "rows.jsonl"
    file.write_text('{"question": "Late?"}\n{"question": ""}\n')
    words = "--model", "demo", "--jsonl", file
    yield "jevstyle rows", _rows(_printed(jevstyle_main, *words))
    _printed(jevstyle_main, *words, "--out", folder / "rows.csv")
    yield "jevstyle columns", _header((folder / "rows.csv").read_text().splitlines()[0])


def _server(folder):
    from starlette.testclient import TestClient

    from jevstyle.server import create_app

    questions = {
        "choice": {"type": "choice", "criteria": {"billing": None, "shipping": None}},
        "score": {"type": "score", "criteria": ["low", "high"]},
        "noul": {"type": "noul", "instructions": "Late?"},
    }
    app = create_app(jevstyle.load("demo", order_free=True))
    with TestClient(app, "http://127.0.0.1", client=("127.0.0.1", 1)) as client:
        for route in ("/healthz", "/v1/models"):
            yield f"GET {route}", client.get(route).raise_for_status().json()
        for asked in (questions, {"bad": {"type": "choice"}}):
            response = client.post("/v1/systemone", json={"state": "Hello", "questions": asked})
            yield f"POST /v1/systemone {response.status_code}", response.json()
