"""What each subcommand does. Its docstring is its line in `--help`."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from _pinrun.checks import require_int, require_path, short_repr
from _pinrun.command import FAILED, tell
from _pinrun.errors import InputError
from _pinrun.rows.text_files import Line, numbered_lines, require_encoding
from dnaexport._api.exporter import DnaExporter, check_paths
from dnaexport._api.runtime import DnaRuntime
from dnaexport._api.tokens import TokenModel
from dnaexport._files.reader import has_content
from dnaexport._files.saved_chat import writing_chat
from dnaexport._pure.sampling import GREEDY, Sampling
from dnaexport._tasks.inspection import findings
from dnaexport._tasks.line_server import Server

_MAX_COMPARED_TOKENS = 1024  # their logits are held all at once


def export(arguments: Namespace) -> int:
    """Write a checkpoint's DNA1 files, and check them against it."""
    check_paths(arguments.checkpoint, arguments.out, arguments.tokenizer, arguments.layout)
    exporter = DnaExporter.from_checkpoint(arguments.checkpoint, sha256=arguments.sha256)
    report = exporter.export(
        arguments.out,
        tokenizer=arguments.tokenizer,
        prompt=arguments.prompt,
        layout=arguments.layout,
        progress=sys.stderr.isatty(),
    )
    print(report.dimensions)
    for artifact in (*report.artifacts, report.manifest):
        print(f"{artifact.path:<15}{artifact.bytes:>14,} bytes  {artifact.sha256}")
    print("files and checkpoint agree; greedy tokens:", *report.sample.tokens)
    print(repr(arguments.prompt + report.sample.text))
    return 0


def generate(arguments: Namespace) -> int:
    """Continue a prompt."""
    sampling = _sampling(arguments)
    with _runtime(arguments) as runtime:
        _show(runtime.stream(arguments.prompt, max_tokens=arguments.max_tokens, sampling=sampling))
    return 0


def chat(arguments: Namespace) -> int:
    """Reply to each line of standard input; the line /reset starts afresh."""
    sampling, status = _sampling(arguments), 0
    encoding = require_encoding(arguments.encoding)
    file = None if arguments.session is None else require_path("--session", arguments.session)
    with ExitStack() as stack:
        if file:
            stack.enter_context(writing_chat(file))
        runtime = stack.enter_context(_runtime(arguments))
        if file and has_content(file):
            conversation = runtime.resume(file, sampling=sampling)
        else:
            conversation = runtime.chat(sampling=sampling)
        for line in _with_prompt(numbered_lines("-", encoding)):
            message = line.text.rstrip("\r\n")
            try:
                if line.fault:
                    raise InputError(line.fault)
                if message.strip() == "/reset":
                    conversation.reset()
                elif message.strip():
                    _show(conversation.stream(message, max_tokens=arguments.max_tokens))
            except InputError as error:
                tell(f"dnaexport: error: line {line.number} was not sent: {error}")
                status = FAILED
            if file:
                conversation.save(file)
    return status


def inspect(arguments: Namespace) -> int:
    """Show a model's dimensions and sizes, and whether it matches its manifest."""
    for subject, finding in findings(arguments.directory):
        print(f"{subject:<12}{finding}", flush=True)
    return 0


def parity(arguments: Namespace) -> int:
    """Compare the tokens of a line-protocol program, such as the C runtime, with ours."""
    from dnaexport._tasks.parity import PROMPTS, check_parity

    program, status = _command_line(arguments.runtime), 0
    limit = require_int("--max-tokens", arguments.max_tokens, maximum=_MAX_COMPARED_TOKENS)
    timeout = require_int("--timeout", arguments.timeout, maximum=24 * 3600)
    model = TokenModel.from_directory(
        arguments.directory,
        verify=not arguments.no_verify,
        manifest_sha256=arguments.manifest_sha256,
    )
    with closing(model):
        prompts = arguments.prompt or PROMPTS
        for outcome in check_parity(model, program, prompts, limit=limit, timeout=timeout):
            print(f"{outcome.verdict:<9}{short_repr(outcome.prompt)}: {outcome.detail}", flush=True)
            if outcome.verdict == "FAULT":
                status = FAILED
    return status


def serve(arguments: Namespace) -> int:
    """Speak the C runtime's line protocol on standard input and output."""
    from _pinrun.kernels.device.hardware import use_threads

    if sys.stdin is None:
        raise InputError("standard input is closed, and the requests come from there")
    sampling = _sampling(arguments)
    use_threads(arguments.threads)
    model = TokenModel.from_arguments(
        arguments.controller, arguments.table, arguments.scale, arguments.device, arguments.dtype
    )
    with closing(model):
        for reply in Server(model, sampling).replies(sys.stdin.buffer):
            print(reply, flush=True)
    return 0


def _runtime(arguments: Namespace) -> DnaRuntime:
    from _pinrun.kernels.device.hardware import use_threads

    use_threads(arguments.threads)
    return DnaRuntime.from_directory(
        arguments.directory,
        verify=not arguments.no_verify,
        manifest_sha256=arguments.manifest_sha256,
        device=arguments.device,
        dtype=arguments.dtype,
    )


def _sampling(arguments: Namespace) -> Sampling:
    flags = {name: getattr(arguments, name) for name in GREEDY.to_dict()}
    return Sampling(**{name: value for name, value in flags.items() if value is not None})


def _show(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(piece, end="", flush=True)
    print(flush=True)


def _with_prompt(lines: Iterator[Line]) -> Iterator[Line]:
    """At a terminal, show a prompt before waiting for each line."""
    while True:
        if sys.stdin and sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if (line := next(lines, None)) is None:
            return
        yield line


def _command_line(text: str) -> list[str]:
    """A file's name as it is, spaces and all; anything else split as a shell would."""
    if Path(text).is_file():
        return [str(Path(text).absolute())]
    try:
        # On Windows a backslash separates folders and escapes nothing.
        words = shlex.split(text.replace("\\", "\\\\") if sys.platform == "win32" else text)
    except ValueError as error:
        raise InputError(f"--runtime is not a command line: {error}") from None
    if not words:
        raise InputError("--runtime must name a program")
    return words
