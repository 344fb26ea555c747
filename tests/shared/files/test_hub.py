import pytest

from _pinrun.errors import FileAccessError, InputError, VerificationError
from _pinrun.files.artifacts import describe
from _pinrun.files.hub import Repository
from _pinrun.files.watched import WatchedFile
from tests.support import needs_symlinks

REPOSITORY = Repository("owner/model", "a" * 40)
PATH = "bf16/weights.bin"


@pytest.fixture
def pin(hub, tmp_path):
    (tmp_path / "release/bf16").mkdir(parents=True)
    (tmp_path / "release" / PATH).write_bytes(b"weights")
    (tmp_path / "release/runtime.py").write_text("")
    hub.publish(REPOSITORY.name, REPOSITORY.revision, tmp_path / "release")
    return describe(tmp_path / "release", PATH)


def test_downloads_only_what_is_named_and_only_once(hub, pin):
    root = REPOSITORY.fetch([PATH])
    assert WatchedFile(root / PATH, pin).read() == b"weights"
    assert not (root / "runtime.py").exists()
    hub.requests.clear()
    assert REPOSITORY.fetch([PATH]) == REPOSITORY.fetch([PATH], offline=True) == root
    assert hub.requests == []


def test_a_download_shows_its_progress(hub, pin, monkeypatch):
    from huggingface_hub.utils import tqdm

    counted = []
    monkeypatch.setattr(tqdm, "update", lambda bar, count=1: counted.append(count))
    REPOSITORY.fetch([PATH])
    assert sum(counted) == pin.bytes


def test_offline_says_how_to_fetch_what_is_missing(hub, pin):
    with pytest.raises(FileNotFoundError, match=f"hf download owner/model {PATH} --revision a+"):
        REPOSITORY.fetch([PATH], offline=True)
    assert hub.requests == []


def test_a_file_that_the_hub_lacks_is_named(hub, pin):
    with pytest.raises(FileAccessError, match="cannot download absent.json of owner/model"):
        REPOSITORY.fetch(["absent.json"])


def test_a_path_cannot_leave_the_snapshot(hub):
    with pytest.raises(InputError):
        REPOSITORY.fetch(["../outside"])
    assert hub.requests == []


@pytest.mark.parametrize("links", [0, *(pytest.param(n, marks=needs_symlinks) for n in (1, 2))])
def test_a_hand_built_cache_is_used_and_still_verified(hub, pin, tmp_path, links):
    cache = tmp_path / "cache"
    folder = cache / "models--owner--model"
    file = folder / "snapshots" / REPOSITORY.revision / PATH
    hops = [file, folder / "blobs/etag", cache / "blobs/xet"]
    hops = hops[: 1 + links]
    for hop, target in zip(hops, [*hops[1:], None], strict=True):
        hop.parent.mkdir(parents=True)
        hop.symlink_to(target) if target else hop.write_bytes(b"weights")

    root = REPOSITORY.fetch([PATH], cache_dir=cache)
    assert WatchedFile(root / PATH, pin).read() == b"weights"
    hops[-1].write_bytes(b"weighty")
    with pytest.raises(VerificationError):
        WatchedFile(REPOSITORY.fetch([PATH], cache_dir=cache) / PATH, pin).read()
    assert hub.requests == []
