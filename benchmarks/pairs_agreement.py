"""How far bfloat16 and int8 move the answers, on the demo and on the real GPT-2."""

import argparse
import re
from functools import partial
from itertools import pairwise
from pydoc_data.topics import topics

from _pinrun.errors import FileAccessError
from benchmarks.accuracy import next_token_classifier, report_agreement
from benchmarks.harness import Report
from bio2nl_runtime import PairClassifier, read_pairs
from bio2nl_runtime._files.catalog_files import DEMO


def agreement(report: Report, arguments: argparse.Namespace) -> None:
    measure = partial(report_agreement, report, dtypes=["bfloat16", "int8"])
    held_out = [(pair.sentence1, pair.sentence2) for pair in read_pairs(DEMO / "held_out.csv")]
    measure("demo classifier", partial(PairClassifier.from_pretrained, "demo"), held_out)
    manual = " ".join(topics["execmodel"].split() + topics["types"].split())
    sentences = re.findall(r" [A-Z][A-Za-z ,]{40,}(?=\.)", manual)
    pairs = [(done, " ".join(begun.split(" ")[:6])) for done, begun in pairwise(sentences)][:100]
    long = [
        (".".join(done for done, _ in pairs[i : i + 8]), pairs[i + 7][1]) for i in range(0, 80, 4)
    ]
    load = partial(next_token_classifier, arguments.models)
    try:
        measure("GPT-2, short", load, pairs)
        measure("GPT-2, long", load, long)
    except FileAccessError as error:
        print(f"The real GPT-2 is left out: {error}")
