"""What `annotate` costs around the model, from and to workbooks and CSV.

    python -m benchmarks.workbooks --rows 100000

The model is a scripted one, so the time is that of reading, tokenizing, the journal and writing.
Each case is a process of its own, which reports its peak memory.
"""

import argparse
import csv
import datetime
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from openpyxl import Workbook

from benchmarks.harness import process_peak
from jevstyle._cli import main as command
from jevstyle.testing import scripted

QUESTIONS = {
    "team": {"type": "choice", "criteria": dict.fromkeys(["billing", "shipping"])},
    "urgent": "Is this urgent?",
}
CASES = (
    "in.csv --out out.csv",
    "in.xlsx --out out.xlsx",
    "in.csv --out out.xlsx",
    "in.xlsx --out out.xlsx --sample 400",
)


def tickets(count: int) -> Iterator[list[object]]:
    """No two texts are equal, so that every row is asked."""
    lines = (files("jevstyle") / "_demo/tickets.jsonl").read_text("utf-8").splitlines()
    texts = [json.loads(line)["state"] for line in lines]
    yield ["ticket", "opened", "customer", "amount", "state"]
    for n in range(count):
        day = datetime.date(2026, 3, 1 + n % 31)
        yield [n, day, f"Customer {n % 997}", n % 5000 / 4, f"{texts[n % len(texts)]} Order {n}."]


def write_inputs(folder: Path, count: int) -> None:
    (folder / "questions.json").write_text(json.dumps(QUESTIONS))
    with (folder / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(tickets(count))
    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in tickets(count):
        sheet.append(row)
    book.save(folder / "in.xlsx")


def measure(case: str) -> None:
    model = scripted(lambda _, question: {question.names[0]: 0.95}, threshold=0.9)
    start = time.perf_counter()
    with patch("jevstyle._cli.annotate.open_model", return_value=model):
        status = command(["annotate", *case.split(), "--questions", "questions.json"])
    seconds = time.perf_counter() - start
    print(f"| `{case}` | {seconds:.0f} s | {process_peak():.0f} MB |")
    sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        measure(arguments.case)
    with TemporaryDirectory() as folder:
        write_inputs(Path(folder), arguments.rows)
        for case in CASES:
            script = [sys.executable, "-P", __file__, "--case", case]
            subprocess.run(script, cwd=folder, check=True)


if __name__ == "__main__":
    main()
