"""The subcommands and their flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from _pinrun.command import Parser, positive_int
from _pinrun.options import DTYPES
from _pinrun.rows.flags import add_encoding_argument
from dnaexport._api.exporter import DEFAULT_PROMPT
from dnaexport._api.runtime import DEFAULT_REPLY_TOKENS, DEFAULT_TOKENS
from dnaexport._cli import commands
from dnaexport._files.manifest import CONTROLLERS
from dnaexport._pure.sampling import CONVERSATIONAL, GREEDY, Sampling

SERVE_FLAGS = "DNAEXPORT_SERVE_FLAGS"

_DEFAULT = "(default: %(default)s)"


def build_parser() -> ArgumentParser:
    parser = Parser(
        "dnaexport",
        description="Export DNA-DiskChat checkpoints to DNA1 files; check and run DNA1 and DCR2.",
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Callable[[Namespace], int]) -> ArgumentParser:
        command = subcommands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        return command

    export = add(commands.export)
    export.add_argument(
        "checkpoint", metavar="CHECKPOINT", help="a safetensors or torch.save file, or 'demo'"
    )
    export.add_argument("--out", metavar="DIR", required=True, help="the folder to write to")
    export.add_argument("--tokenizer", metavar="FILE", help="required, except for the demo")
    export.add_argument("--prompt", metavar="TEXT", default=DEFAULT_PROMPT, help=_DEFAULT)
    export.add_argument(
        "--layout",
        choices=list(CONTROLLERS),
        default="export",
        help="name the controller ctrl_dna.bin (export, the default) or controller.bin (drive)",
    )
    export.add_argument("--sha256", metavar="DIGEST", help="the digest of the checkpoint")

    generate = add(commands.generate)
    _add_directory(generate)
    generate.add_argument("prompt", metavar="PROMPT")
    _add_generation(generate, GREEDY, DEFAULT_TOKENS)

    chat = add(commands.chat)
    _add_directory(chat)
    chat.add_argument(
        "--session",
        metavar="FILE",
        help="resume this chat, and save it after each turn",
    )
    add_encoding_argument(chat)
    _add_generation(chat, CONVERSATIONAL, DEFAULT_REPLY_TOKENS)

    add(commands.inspect).add_argument(
        "directory", metavar="DIR", help="a model's folder, or 'demo'"
    )

    parity = add(commands.parity)
    _add_directory(parity)
    parity.add_argument(
        "--runtime", metavar="BINARY", required=True, help="a program, or a quoted command line"
    )
    parity.add_argument(
        "--prompt", metavar="TEXT", action="append", help="replaces the built-in six; repeatable"
    )
    _add_count(parity, "--max-tokens", DEFAULT_TOKENS, "tokens to compare for each prompt")
    _add_count(parity, "--timeout", 180, "seconds to wait for each line")

    _add_serving(add(commands.serve))
    return parser


def build_serve_parser() -> Parser:
    parser = Parser(
        "dnaexport-serve",
        description=commands.serve.__doc__,
        epilog=f"Flags are also read from the environment variable {SERVE_FLAGS}.",
    )
    parser.set_defaults(run=commands.serve)
    _add_serving(parser)
    return parser


def _add_serving(command: ArgumentParser) -> None:
    command.add_argument("controller", metavar="CONTROLLER", help="a DNA1 or DCR2 file, or 'demo'")
    command.add_argument("table", metavar="TABLE", nargs="?", help="codons.u8 or mem.i8")
    command.add_argument(
        "scale",
        metavar="SCALE",
        nargs="?",
        help="for DCR2 (default: from scale.txt); DNA1 skips it",
    )
    command.add_argument("threads", metavar="THREADS", nargs="?", type=positive_int)
    _add_sampling(command, GREEDY)
    _add_device(command)


def _add_generation(command: ArgumentParser, sampling: Sampling, tokens: int) -> None:
    _add_count(command, "--max-tokens", tokens, "the most tokens to write")
    _add_sampling(command, sampling)
    command.add_argument("--threads", metavar="N", type=positive_int, help="CPU threads")
    _add_device(command)


def _add_device(command: ArgumentParser) -> None:
    command.add_argument("--device", default="cpu", help=f"a torch device {_DEFAULT}")
    command.add_argument(
        "--dtype",
        choices=DTYPES,
        default="float32",
        help=f"the precision of the layers' weights {_DEFAULT}",
    )


def _add_count(command: ArgumentParser, flag: str, default: int, meaning: str) -> None:
    command.add_argument(
        flag, metavar="N", type=positive_int, default=default, help=f"{meaning} {_DEFAULT}"
    )


def _add_directory(command: ArgumentParser) -> None:
    command.add_argument("directory", metavar="DIR", help="a model's folder, or 'demo'")
    trust = command.add_mutually_exclusive_group()
    trust.add_argument("--no-verify", action="store_true", help="for files without a manifest")
    trust.add_argument("--manifest-sha256", metavar="DIGEST", help="as printed by export")


def _add_sampling(command: ArgumentParser, defaults: Sampling) -> None:
    for flag, kind, meaning in [
        ("--temperature", float, "0 is greedy"),
        ("--top-k", int, "draw from this many of the likeliest tokens"),
        ("--top-p", float, "draw from the likeliest tokens with this total probability"),
        ("--repetition-penalty", float, "above 1, recent tokens are less likely"),
        ("--seed", int, "makes the draws repeatable"),
    ]:
        default = getattr(defaults, flag.removeprefix("--").replace("-", "_"))
        command.add_argument(
            flag,
            metavar="N" if kind is int else "X",
            type=kind,
            default=None if defaults == GREEDY else default,  # so Sampling sees what was left out
            help=f"{meaning} (default: {default})",
        )
