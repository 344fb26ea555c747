"""Run each package's main job on its demo model, with the commands that this Python installed."""

import csv
import subprocess
import sysconfig
import tempfile
from pathlib import Path

PAIRS = """id,sentence1,sentence2
related,MKTAYIAKQRQISFVKSHFSRQ,MKTAYIAKQRQLSFVKAHFSRQ
unrelated,MKTAYIAKQRQISFVKSHFSRQ,MGDLEWPNLVTGCAEELDYPMR
"""


def main(folder: Path) -> None:
    def run(command: str, *last: str) -> None:
        program, *words = command.split()
        file = Path(sysconfig.get_path("scripts"), program)
        subprocess.run([file, *words, *last], cwd=folder, check=True)

    print("jevstyle: which team should get 'I was charged twice.'?", flush=True)
    run(
        "jevstyle --model demo",
        *("--state", "I was charged twice."),
        *("--question", "Which team?"),
        *("--options", '["billing", "shipping", "technical"]'),
    )

    print("\nbio2nl_runtime: are these proteins related?", flush=True)
    (folder / "pairs.csv").write_text(PAIRS)
    run("bio2nl_runtime predict --model-id demo --pairs pairs.csv --out scores.csv")
    for row in csv.DictReader((folder / "scores.csv").read_text("utf-8-sig").splitlines()):
        print(f"{row['id']}: probability {float(row['probability_label_1']):.2f}")

    print("\ndnaexport: export a checkpoint, then generate from the files", flush=True)
    run("dnaexport export demo --out model")
    run("dnaexport generate model", "The capital of Norway is")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
