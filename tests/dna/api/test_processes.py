"""Pickles, forks and the types that other packages see."""

import copy
import inspect
import os
import pickle
import shutil
import subprocess
import sys
import typing

import pytest

import dnaexport
from dnaexport import DnaExporter, DnaRuntime, Sampling, VerificationError
from tests.dna.support import CASES, CHECKPOINT, TOKENIZER, contents
from tests.support import DATA


@pytest.mark.parametrize("verify", [True, False])
def test_a_runtime_pickles_as_its_pinned_description(folder, monkeypatch, verify):
    monkeypatch.chdir(folder)
    runtime = DnaRuntime.from_directory(".", verify=verify, dtype="bfloat16")
    runtime.note = "mine"
    pickled = pickle.dumps(runtime)
    assert len(pickled) < 2000
    monkeypatch.chdir(folder.parent)
    again = pickle.loads(pickled)
    assert (again.dtype, again.note) == ("bfloat16", "mine")
    assert again.generate("a") == runtime.generate("a")
    (folder / "ctrl_dna.bin").write_bytes((folder / "ctrl_dna.bin").read_bytes()[:-4] + bytes(4))
    with pytest.raises(VerificationError, match="ctrl_dna.bin"):
        pickle.loads(pickled)
    assert copy.copy(runtime).generate("a") == runtime.generate("a")


def test_a_runtime_from_a_later_release_is_refused(runtime):
    state = runtime.__getstate__()
    assert state["version"] == 1
    with pytest.raises(dnaexport.FormatError, match="newer pinrun"):
        object.__new__(DnaRuntime).__setstate__({"version": 2})


def test_a_pickled_chat_of_version_1():
    """The demo, greedy, after "My name is Anna."."""
    chat = pickle.loads((DATA / "pickles" / "dnaexport-chat-v1.pickle").read_bytes())
    assert pickle.loads(pickle.dumps(chat)).send("What is my name?").text == "Your name is Anna."


@pytest.mark.parametrize("release", ["a063435", "267632e"])
def test_an_exporter_that_an_earlier_release_pickled(tmp_path, release):
    exporter = pickle.loads((DATA / "pickles" / f"dnaexporter-{release}.pickle").read_bytes())
    assert exporter.dimensions.format == "DNA1"
    report = pickle.loads(pickle.dumps(exporter)).export(tmp_path, tokenizer=TOKENIZER)
    then = "607c076a91c0bbf0112a6b04386b52ce22a6f3246b1ebc6d1d8ff9b9e38d5bc3"
    assert report.manifest.sha256 == then


def test_a_pickled_exporter_needs_its_file_no_more(tmp_path, exported):
    file = shutil.copyfile(CHECKPOINT, tmp_path / "c.pt")
    pickled = pickle.dumps(DnaExporter.from_checkpoint(file))
    file.unlink()
    pickle.loads(pickled).export(tmp_path, tokenizer=TOKENIZER)
    assert contents(tmp_path) == contents(exported)


FORKING = """
import os, signal, sys, threading, torch
from dnaexport import DnaRuntime
torch.set_num_threads(2)
runtime = DnaRuntime.from_directory(sys.argv[1])
def write():
    while not done:
        runtime.generate("a" * 200, max_tokens=4)
done, thread = False, threading.Thread(target=write)
runtime.generate("a" * 200)
thread.start()
for _ in range(4):
    if os.fork() == 0:
        signal.alarm(30)
        print(list(runtime.generate(sys.argv[2], max_tokens=3).tokens), flush=True)
        os._exit(0)
    if os.wait()[1]:
        break
done = True
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_writes(exported):
    command = [sys.executable, "-c", FORKING, exported, CASES[0]["prompt"]]
    assert subprocess.check_output(command, text=True) == f"{CASES[0]['tokens'][:3]}\n" * 4


def test_every_annotation_resolves():
    classes = [item for item in vars(dnaexport).values() if inspect.isclass(item)]
    assert Sampling in classes
    for cls in classes:
        typing.get_type_hints(cls)
        for _, method in inspect.getmembers(cls, inspect.isroutine):
            typing.get_type_hints(method)
    assert typing.get_type_hints(DnaRuntime.from_directory)["device"] == dnaexport.Device
