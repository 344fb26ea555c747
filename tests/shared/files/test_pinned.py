import json
import pickle

import attrs
import pytest

from _pinrun.errors import FormatError, VerificationError
from _pinrun.files.hub import Download, Repository
from _pinrun.files.pinned import Demo, PinnedFiles
from _pinrun.files.shards import weight_paths
from tests.shared.files.samples import ABC


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    for name in ("abc", "other"):
        (tmp_path / "model" / name).write_text(name)
    return tmp_path / "model"


def test_a_file_without_a_pin_counts_only_where_that_is_allowed(folder):
    strict, lenient = PinnedFiles(folder, [ABC]), PinnedFiles(folder, strict=False)
    assert (strict.has("other"), lenient.has("other"), lenient.has("absent")) == (
        False,
        True,
        False,
    )
    with pytest.raises(VerificationError, match="other is needed, but it is not pinned"):
        strict.read("other")
    assert lenient.artifact("abc") == strict.artifact("abc") == ABC


def test_a_later_pin_does_not_replace_an_earlier_one(folder):
    files = PinnedFiles(folder, {"abc": "0" * 64})
    files.pin([ABC])
    with pytest.raises(VerificationError, match="0000 is pinned"):
        files.read("abc")


def test_one_error_names_every_bad_file(folder):
    pins = [attrs.evolve(ABC, path=path) for path in ("abc", "other", "gone")]
    with pytest.raises(VerificationError, match=r"other has 5 bytes.*gone"):
        PinnedFiles(folder, pins).verify(pin.path for pin in pins)


def test_a_pickle_pins_what_was_used(folder):
    files = PinnedFiles(folder, strict=False)
    files.read("abc")
    pickled = pickle.dumps(files)
    assert pickle.loads(pickled).read("abc") == b"abc"
    (folder / "abc").write_text("abd")
    with pytest.raises(VerificationError, match=f"{ABC.sha256} is pinned"):
        pickle.loads(pickled).read("abc")


def test_a_pickle_of_a_demo_names_no_folder():
    files = PinnedFiles(Demo("jevstyle"), strict=False)
    pickled = pickle.dumps(files)
    assert b"_demo" not in pickled and pickle.loads(pickled).has("config.json")


def test_a_branch_stays_at_the_commit_of_the_first_fetch(hub, folder):
    hub.publish("owner/model", "main", folder)
    files = PinnedFiles(Download(Repository("owner/model", "main")), strict=False)
    assert hub.requests == []
    files.read("abc")
    hub.files["/owner/model/resolve/main/other"] = "b" * 40, b"newer"
    assert pickle.loads(pickle.dumps(files)).read("other") == files.read("other") == b"other"
    assert len(files.revision) == 40


def test_weights_are_one_file_or_the_wanted_shards_of_an_index(folder):
    def paths(*wanted):
        return weight_paths(PinnedFiles(folder.parent, strict=False), "model/w.bin", *wanted)

    assert paths() == ["model/w.bin"]
    places = {"a": "2.bin", "b": "1.bin", "c": "2.bin", "tower": "3.bin"}
    (folder / "w.bin.index.json").write_text(json.dumps({"weight_map": places}))
    assert paths(lambda tensor: tensor != "tower") == ["model/1.bin", "model/2.bin"]
    with pytest.raises(FormatError, match="names no tensor"):
        paths(lambda tensor: False)
    (folder / "w.bin").touch()
    assert paths() == ["model/w.bin"]
