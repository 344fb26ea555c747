"""The flags. One parser takes them all, as the authors' does, so they may precede the command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import attrs

from _pinrun.command import positive_int
from _pinrun.errors import PinrunError
from _pinrun.strict_json import Fields, parse_json
from bio2nl_runtime._pure.pairs import PairLayout

PROGRAM = "bio2nl_runtime"

_DESCRIPTION = """\
Run bio2nl's GPT-2 pair classifiers, verified before they load.

  verify    check a model's files against its catalog
  predict   classify pairs
  evaluate  score classifiers on labelled pairs, beside two baselines
  list      show the models of a catalog

try: bio2nl_runtime predict --model-id demo --pairs pairs.csv"""

_FORMATS = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", "": "jsonl"}
_ONLY_FOR = {
    "fasta": ("predict",),
    "format": ("predict",),
    "out": ("predict", "evaluate"),
    "both_orders": ("predict", "evaluate"),
    "model_dir": ("predict", "evaluate"),
    "plot": ("evaluate",),
}
_TOGETHER = [("catalog", "catalog_sha256", "artifact_root"), ("model_dir", "layout")]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        PROGRAM,
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("command", choices=["verify", "predict", "evaluate", "list"])

    add = parser.add_argument_group("models").add_argument
    add("--model-id", metavar="ID", help="such as EP-pt0-ft0, a pattern such as 'EP-*', or demo")
    add("--catalog", metavar="FILE", help="a release on disk (default: the published one)")
    add("--catalog-sha256", metavar="HEX", help="the catalog's trusted digest")
    add("--artifact-root", metavar="DIR", help="the folder under which the catalog's paths lie")
    add("--checkpoint", metavar="FILE", help="one model's file, if it lies elsewhere")
    add("--offline", action="store_true", help="use the Hugging Face cache only")
    add("--model-dir", metavar="DIR", help="a GPT-2 classifier that transformers saved")
    add("--layout", metavar="JSON", type=_layout, help="its separator, end, first_cap, second_cap")

    add = parser.add_argument_group("input").add_argument
    add("--pairs", metavar="FILE", help="JSON, JSON Lines, CSV or TSV; - is standard input")
    add("--fasta", metavar="FILE", help="proteins to pair with each other, or with --database")
    add("--database", metavar="FILE", help="a FASTA file to pair each of --fasta with")
    add("--both-orders", action="store_true", help="average (a, b) and (b, a)")

    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="FILE", help="write here; a killed run of JSON Lines or CSV resumes")
    add("--format", choices=["json", "jsonl", "csv"], help="default: by the suffix of --out")
    add("--plot", metavar="FILE", help="evaluate: draw the ROC curves (.png, .svg or .pdf)")
    add("--confidence", type=float, default=0.95, help="evaluate: the intervals' level (0.95)")
    add("--seed", type=int, default=0, help="evaluate: the bootstrap's seed (0)")

    add = parser.add_argument_group("computation").add_argument
    add("--device", default="cpu", help="any device of torch (cpu)")
    add("--dtype", choices=["float32", "bfloat16", "auto"], default="float32")
    add("--threads", "--cpu-threads", metavar="N", type=positive_int, help="default: all cores")
    add("--batch-size", metavar="N", type=positive_int, help="the most inputs computed together")
    return parser


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    given = {name for name, value in vars(arguments).items() if value not in (None, False)}
    if problem := _misuse(arguments.command, given):
        parser.error(problem)
    if arguments.command == "predict" and arguments.format is None:
        arguments.format = _default_format(arguments)
        if arguments.format is None:
            parser.error(f"the suffix of {arguments.out} names no format of ours; give --format")
    if arguments.format == "json" and is_pattern(arguments.model_id):
        parser.error("the json format holds one model; use jsonl or csv with a pattern")
    return arguments


def is_pattern(model_id: str | None) -> bool:
    return not set("*?[").isdisjoint(model_id or "")


def _misuse(command: str, given: set[str]) -> str | None:
    for name, commands in _ONLY_FOR.items():
        if name in given and command not in commands:
            return f"{_flags(name)} is for {' and '.join(commands)}"
    for names in _TOGETHER:
        if 0 < len(given.intersection(names)) < len(names):
            return f"{_flags(*names)} go together"
    if "model_dir" in given and (others := given & {"model_id", "catalog", "checkpoint"}):
        return f"--model-dir cannot go with {_flags(*sorted(others))}"
    if command != "list" and not given & {"model_id", "model_dir"}:
        return f"{command} needs --model-id, such as EP-pt0-ft0 or demo"
    if command == "predict" and len(given & {"pairs", "fasta"}) != 1:
        return "predict needs either --pairs or --fasta"
    if command == "evaluate" and "pairs" not in given:
        return "evaluate needs --pairs, with a label in each row"
    if "database" in given and "fasta" not in given:
        return "--database needs --fasta"
    return None


def _flags(*names: str) -> str:
    return " and ".join(f"--{name.replace('_', '-')}" for name in names)


def _default_format(arguments: argparse.Namespace) -> str | None:
    """The authors' one JSON object, unless the run is one that their program cannot do."""
    if arguments.out is not None:
        return _FORMATS.get(Path(arguments.out).suffix.lower())
    return "jsonl" if arguments.fasta or is_pattern(arguments.model_id) else "json"


def _layout(text: str) -> PairLayout:
    names = attrs.fields_dict(PairLayout)
    try:
        fields = Fields(parse_json(text, "the layout"), "the layout")
        fields.only(names)
        for name in names.keys() - fields.raw.keys():
            fields.refuse(name, "stated")
        return PairLayout(**fields.raw)  # type: ignore[arg-type]  # it checks its own fields
    except PinrunError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
