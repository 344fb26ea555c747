import csv
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from _pinrun.command import run_command
from _pinrun.errors import FileAccessError, InputError, VerificationError
from _pinrun.rows.results import error_row, open_results
from tests.support import DATA

ROWS = [{"id": 0, "p": 0.5}, error_row(1, InputError("bad\nrow")), {"id": "é", "p": -1.0}]


def run(out, *, stop_after=None, job="job", **options):
    """Write ROWS as a command would, and return how many were skipped."""
    with open_results(out, job=job, **options) as results:
        skipped = results.done
        for row in ROWS[skipped:stop_after]:
            results.write(row)
        if stop_after is not None:
            raise KeyboardInterrupt
    return skipped


def interrupt(out, after, **options):
    with pytest.raises(KeyboardInterrupt):
        run(out, stop_after=after, **options)


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def out(tmp_path):
    (tmp_path / "results").mkdir()
    return tmp_path / "results/out"


def test_rows_go_to_standard_output_and_the_count_to_standard_error(capsys):
    run(None)
    printed = capsys.readouterr()
    assert rows_of(printed.out) == ROWS
    assert ROWS[1]["error"] == "InputError: bad\nrow"
    assert printed.err.startswith("1 of 3 rows failed")


def test_csv_text_cannot_be_a_formula(out):
    texts = ["=1+1", "+a", "-a", "@a", " =a", "\ta", "a=b", 'a,"b"\n']
    with open_results(out, job=None, columns=["id", "p", "absent"]) as results:
        for text in texts:
            results.write({"id": text, "p": -1.5})
    with out.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "p", "absent"]
    assert [row[0] for row in rows] == ["'" + text for text in texts[:6]] + texts[6:]
    assert rows[0][1:] == ["-1.5", ""]


@pytest.mark.parametrize("columns", [None, ["id", "p", "error"]])
@pytest.mark.slow
def test_resumes_from_a_kill_at_any_byte(out, columns, capsys):
    run(out, columns=columns)
    whole = out.read_bytes()
    interrupt(out, 3, columns=columns)
    assert out.read_bytes() == whole
    journal = Path(f"{out}.partial").read_bytes()
    for size in range(len(journal) + 1):
        out.unlink()
        Path(f"{out}.partial").write_bytes(journal[:size])
        assert run(out, columns=columns) == max(0, journal[:size].count(b"\n") - 1)
        assert out.read_bytes() == whole
        assert list(out.parent.iterdir()) == [out]
        assert "1 of 3 rows failed" in capsys.readouterr().err


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_journal_resumes(out, version):
    Path(f"{out}.partial").write_bytes((DATA / f"formats/journal-v{version}.partial").read_bytes())
    assert run(out, settings="settings", digests=[None, ["ab"]] if version == 3 else None) == 2
    assert rows_of(out.read_text("utf-8")) == ROWS


@pytest.mark.parametrize("change", ["job", "settings", "input", "pipe"])
def test_another_job_neither_resumes_nor_destroys_a_journal(out, tmp_path, change):
    source = tmp_path / "input"
    source.write_text("a")
    sources = ["-" if change == "pipe" else source]
    interrupt(out, 1, sources=sources)
    journal = Path(f"{out}.partial").read_bytes()
    source.write_text("b" if change == "input" else "a")
    with pytest.raises(InputError, match="out.partial is left from"):
        run(out, sources=sources, **({change: "other"} if change in ("job", "settings") else {}))
    assert Path(f"{out}.partial").read_bytes() == journal


@pytest.mark.parametrize(
    ("version", "digests"), [(3, [None, ["cd"]]), (3, [None, None]), (2, [None, ["ab"]])]
)
def test_a_run_resumes_at_the_first_row_whose_files_may_have_changed(out, version, digests):
    Path(f"{out}.partial").write_bytes((DATA / f"formats/journal-v{version}.partial").read_bytes())
    assert run(out, settings="settings", digests=digests) == 1
    assert rows_of(out.read_text("utf-8")) == ROWS


def test_the_name_of_the_output_is_true_to_its_content(out):
    run(tabbed := out.with_suffix(".TSV"), columns=["id", "=p"])
    assert tabbed.read_text("utf-8").splitlines()[:2] == ["id\t'=p", "0\t"]
    with pytest.raises(InputError, match="writes text"):
        run(out.with_suffix(".xlsx"))


def test_a_run_that_wrote_nothing_leaves_nothing(out):
    interrupt(out, 0)
    assert list(out.parent.iterdir()) == []


def test_two_runs_cannot_share_a_file(out):
    with open_results(out, job="job"), pytest.raises(FileAccessError, match="another run"):
        ThreadPoolExecutor(1).submit(run, out).result()


def test_the_input_is_never_overwritten(out):
    out.write_text("input")
    with pytest.raises(InputError, match="also an input"):
        run(out, sources=[out])
    assert out.read_text() == "input"


def test_the_journal_never_takes_an_inputs_place(out):
    (source := Path(f"{out}.partial")).touch()
    with pytest.raises(InputError, match="also an input"):
        run(out, inputs=[source])
    assert source.exists()


@pytest.mark.parametrize("to_file", [False, True])
@pytest.mark.parametrize("rows_after", [0, 1])
def test_an_input_that_changes_stops_the_run(out, tmp_path, rows_after, to_file):
    (source := tmp_path / "input").write_text("a")
    with (
        pytest.raises(VerificationError, match="input changed"),
        open_results(out if to_file else None, job="job", sources=[source]) as results,
    ):
        results.write(ROWS[0])
        source.write_text("other")
        for row in ROWS[1 : 1 + rows_after]:
            results.write(row)
    assert (results.done, out.exists()) == (1, False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs file modes")
def test_a_private_output_stays_private_and_so_is_its_journal(out):
    out.touch(0o600)
    interrupt(out, 1)
    assert Path(f"{out}.partial").stat().st_mode & 0o777 == 0o600
    out.with_name(".out.tmp").write_text("left by a kill")
    run(out)
    assert (out.stat().st_mode & 0o777, list(out.parent.iterdir())) == (0o600, [out])


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/fd")
def test_an_open_descriptor_is_written_to_and_not_replaced(out, capsys):
    with out.open("w") as opened:
        run(f"/dev/fd/{opened.fileno()}")
    run("/dev/stdout")
    assert rows_of(out.read_text("utf-8")) == rows_of(capsys.readouterr().out) == ROWS


def test_a_mistyped_folder_is_named_and_not_made(out):
    with pytest.raises(FileNotFoundError, match="cannot write"):
        run(out / "typo")
    assert not out.exists()


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (InputError("why"), 1, "demo: error: why\n"),
        (KeyboardInterrupt(), 130, "demo: interrupted\n"),
    ],
)
def test_a_command_ends_in_one_line(capsys, fault, status, message):
    def work():
        raise fault

    assert (run_command("demo", work), capsys.readouterr().err) == (status, message)


ENDLESS = """
from _pinrun.command import run_command
from _pinrun.rows.results import open_results
def work():
    with open_results(None, job=None) as results:
        for n in range(10**6):
            results.write({"id": n})
raise SystemExit(run_command("demo", work))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and EPIPE")
@pytest.mark.slow
def test_a_full_disk_and_a_closed_pipe_end_cleanly():
    command = [sys.executable, "-c", ENDLESS]
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    message = "demo: error: cannot write standard output: No space left on device\n"
    assert (done.returncode, done.stderr) == (1, message)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
