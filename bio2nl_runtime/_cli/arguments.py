"""The flags. One parser takes them all, as the authors' does, so they may precede the command."""

import argparse
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import attrs

from _pinrun.command import Parser, positive_int
from _pinrun.errors import PinrunError
from _pinrun.options import DTYPES
from _pinrun.rows.flags import add_table_arguments, table_options
from _pinrun.strict_json import Fields, parse_json
from bio2nl_runtime._api.pair_layout import PairLayout

PROGRAM = "bio2nl_runtime"

_DESCRIPTION = """\
Run bio2nl's GPT-2 pair classifiers, verified before they load.

  verify    check a model's files against its catalog
  predict   classify pairs
  evaluate  score classifiers on labelled pairs, beside two baselines
  list      show the models of a catalog
  download  fetch and verify models without loading them; alone, list the releases

try: bio2nl_runtime predict --model-id demo --pairs pairs.csv"""

_FORMATS = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", "": "jsonl"}
_ONLY_FOR = {
    ("predict",): "fasta format keep top_k",
    ("evaluate",): "plot contrast groups validation confidence seed",
    ("predict", "evaluate"): "out both_orders model_dir texts columns label encoding sheet quoting",
    # The authors' `verify` takes --pairs too.
    ("verify", "predict", "evaluate"): "checkpoint pairs device dtype threads batch_size",
    ("verify", "predict", "evaluate", "list"): "catalog",
}
_DEFAULTS = {"confidence": 0.95, "seed": 0, "device": "cpu", "dtype": "float32"}
_CATALOG = ("catalog", "catalog_sha256", "artifact_root")
# A flag on the left needs one of those on the right.
_NEEDS = {
    **dict.fromkeys(("database", "hits", "top_k"), ("fasta",)),
    **dict.fromkeys(("layout", "max_length", "tokenizer", "verbatim"), ("model_dir",)),
    **dict.fromkeys(("keep", "columns", "label", "quoting", "sheet"), ("pairs", "texts")),
    "both_orders": ("pairs", "fasta"),
}


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        PROGRAM, description=_DESCRIPTION, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["verify", "predict", "evaluate", "list", "download"])

    add = parser.add_argument_group("models").add_argument
    repeatable = partial(add, action="append")
    repeatable("--model-id", metavar="ID", help="such as EP-pt0-ft0, 'EP-*' or demo; may repeat")
    add("--catalog", metavar="FILE", help="a release on disk (default: the published one)")
    add("--catalog-sha256", metavar="HEX", help="the catalog's trusted digest")
    add("--artifact-root", metavar="DIR", help="the folder under which the catalog's paths lie")
    add("--checkpoint", metavar="FILE", help="one model's file, if it lies elsewhere")
    add("--offline", action="store_true", help="use the Hugging Face cache only")
    repeatable("--model-dir", metavar="DIR", help="a classifier of transformers, or 'runs/*'")

    add = parser.add_argument_group(
        "folders", "NAME= before a value gives it to that model or mix alone; each may repeat"
    ).add_argument

    def by_name(flag: str, value: str, kind: Callable[[str], object], meaning: str) -> None:
        add(
            flag,
            metavar=f"[NAME=]{value}",
            type=partial(_named, kind),
            action="append",
            help=meaning,
        )

    by_name("--max-length", "N", positive_int, "it was trained on tokenizer(a, b)")
    by_name("--layout", "JSON", _layout, "or: separator, end, first_cap, second_cap")
    by_name("--tokenizer", "DIR", str, "the tokenizer's folder, if it is another")
    add("--verbatim", action="store_true", help="it reads sequences as they are written")

    add = parser.add_argument_group("input").add_argument
    add("--pairs", metavar="FILE", help="JSON, CSV, TSV, Parquet or Excel; - is standard input")
    add("--texts", metavar="FILE", help="the same with single texts, for --max-length")
    add("--fasta", metavar="FILE", help="proteins to pair with each other, or with --database")
    add("--database", metavar="FILE", help="a FASTA file to pair each of --fasta with")
    add("--hits", metavar="FILE", help="a table of BLAST or MMseqs2: score only its pairs")
    add("--validation", metavar="FILE", help="evaluate: fix each label direction on these")
    add("--both-orders", action="store_true", help="average (a, b) and (b, a)")
    add("--label", metavar="NAME=0|1", action="append", type=_label, help="a label of yours")
    add_table_arguments(parser, example="sentence1=query")

    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="FILE", help="write here; a killed run of JSON Lines or CSV resumes")
    add("--format", choices=["json", "jsonl", "csv"], help="default: by the suffix of --out")
    add("--keep", metavar="HEADER", action="append", help="predict: copy this column; may repeat")
    add("--top-k", metavar="K", type=positive_int, help="predict: each query's best, sorted")
    add(
        "--contrast",
        nargs=2,
        metavar=("FIRST", "SECOND"),
        action="append",
        help="evaluate: the difference in AUROC between two mixes, models or baselines",
    )
    add("--groups", metavar="HEADER", help="evaluate: resample the pairs by this column")
    add("--plot", metavar="FILE", help="evaluate: draw the ROC curves (.png, .svg or .pdf)")
    add("--confidence", type=float, help="evaluate: the intervals' level (0.95)")
    add("--seed", type=int, help="evaluate: the bootstrap's seed (0)")

    add = parser.add_argument_group("computation").add_argument
    add("--device", help="any device of torch (cpu)")
    add("--dtype", choices=DTYPES, help="default: float32")
    add("--threads", "--cpu-threads", metavar="N", type=positive_int, help="default: all cores")
    add("--batch-size", metavar="N", type=positive_int, help="the most inputs computed together")
    return parser


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    given = {
        name for name, value in vars(arguments).items() if value is not None and value is not False
    }
    given -= {"quoting"} - table_options(arguments).keys()
    if problem := _misuse(arguments.command, given):
        parser.error(problem)
    vars(arguments).update({name: _DEFAULTS[name] for name in _DEFAULTS.keys() - given})
    if arguments.command == "predict" and arguments.format is None:
        arguments.format = _default_format(arguments)
        if arguments.format is None:
            parser.error(f"the suffix of {arguments.out} names no format of ours; give --format")
    if arguments.format == "json" and names_many(arguments):
        parser.error("the json format holds one model; use jsonl or csv for several")
    if arguments.format == "json" and arguments.top_k:
        parser.error("the json format holds every pair; use jsonl or csv with --top-k")
    labels = arguments.label or []
    arguments.labels = dict(labels) or None
    if len(set(labels)) > len(dict(labels)):
        parser.error("--label gives one name both meanings")
    return arguments


def is_pattern(model_id: str) -> bool:
    return not set("*?[").isdisjoint(model_id)


def is_folder_pattern(folder: str) -> bool:
    return is_pattern(folder) and not Path(folder).exists()


def names_many(arguments: argparse.Namespace) -> bool:
    """Whether the flags could name more than one model, whatever they come to."""
    ids, folders = set(arguments.model_id or ()), set(arguments.model_dir or ())
    patterns = [*filter(is_pattern, ids), *filter(is_folder_pattern, folders)]
    return len(ids) + len(folders) > 1 or bool(patterns)


def _misuse(command: str, given: set[str]) -> str | None:
    for commands, names in _ONLY_FOR.items():
        if command not in commands and (odd := given.intersection(names.split())):
            return f"{_flags(min(odd))} is for {' and '.join(commands)}"
    if 0 < len(given.intersection(_CATALOG)) < len(_CATALOG):
        return f"{_flags(*_CATALOG)} go together"
    if "model_dir" in given and not given & {"max_length", "layout"}:
        return "--model-dir and one of --max-length or --layout go together"
    if command not in ("list", "download") and not given & {"model_id", "model_dir"}:
        return f"{command} needs --model-id, such as EP-pt0-ft0 or demo"
    if "model_dir" in given and "model_id" not in given and given & {"catalog", "checkpoint"}:
        return "--catalog and --checkpoint are for --model-id, not for --model-dir"
    inputs = len(given & {"pairs", "texts", "fasta"})
    if command == "predict" and inputs != 1:
        return "predict needs either --pairs or --fasta, or --texts"
    if command == "evaluate" and inputs != 1:
        return "evaluate needs --pairs or --texts, with a label in each row"
    for name, others in _NEEDS.items():
        if name in given and given.isdisjoint(others):
            return f"{_flags(name)} needs {' or '.join(map(_flags, others))}"
    return None


def _flags(*names: str) -> str:
    spelt = ("column" if name == "columns" else name.replace("_", "-") for name in names)
    return " and ".join(f"--{name}" for name in spelt)


def _default_format(arguments: argparse.Namespace) -> str | None:
    """The authors' one JSON object, unless the run is one that their program cannot do."""
    if arguments.out is not None:
        return _FORMATS.get(Path(arguments.out).suffix.lower())
    return "jsonl" if arguments.fasta or names_many(arguments) else "json"


def _named(kind: Callable[[str], object], text: str) -> tuple[str | None, object]:
    name, equals, value = text.partition("=")
    if not equals or name.lstrip().startswith("{") or os.path.isdir(text):  # noqa: PTH112  # never raises
        return None, kind(text)
    return name, kind(value)


def _label(text: str) -> tuple[str, int]:
    name, _, meaning = text.rpartition("=")
    if not name or meaning not in ("0", "1"):
        raise argparse.ArgumentTypeError(f"must be NAME=0 or NAME=1, not {text!r}")
    return name, int(meaning)


def _layout(text: str) -> PairLayout:
    names = attrs.fields_dict(PairLayout)
    try:
        fields = Fields(parse_json(text, "the layout"), "the layout")
        fields.only(names)
        for name, field in names.items():
            if field.default is attrs.NOTHING and name not in fields.raw:
                fields.refuse(name, "stated")
        return PairLayout(**fields.raw)  # type: ignore[arg-type]  # it checks its own fields
    except PinrunError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
