"""Both type checkers must refuse each line that is marked, and no other."""

import jevstyle
from bio2nl_runtime import PairClassifier
from dnaexport import DnaExporter, DnaRuntime, Sampling

model = jevstyle.load("demo")
jevstyle.load("demo", dtype="float16")  # wrong
jevstyle.load("demo", "torch")  # wrong
jevstyle.load("demo", protocol="gpt")  # wrong
model.decide("state", "question", qtype="rank")  # wrong
model.decide("state", "question").answer = "yes"  # wrong
name: str = model.decide("state", "question").value  # wrong
flag: bool = model.decide("state", jevstyle.Choice("question", ["a", "b"])).value  # wrong
model.decide_batch(["state"], 3)  # wrong
model.explain("state", "question", by="word")  # wrong
jevstyle.calibrate(model, "labels.jsonl", 0.05)  # wrong

classifier = PairClassifier.from_pretrained("demo")
PairClassifier.from_catalog("catalog.json", artifact_root=".", model_id="EP-pt0-ft0")  # wrong
classifier.predict([("MKV", "MKI", "MKL")])  # wrong

DnaExporter.from_checkpoint("demo").export("out", layout="usb")  # wrong
DnaRuntime.from_directory("demo").generate("Hello", 32)  # wrong
Sampling(temperature="hot")  # wrong
