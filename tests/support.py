"""Helpers that the tests of all packages share."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"


def _can_link():
    """Windows allows it only to some users, and Wine only pretends to."""
    with tempfile.TemporaryDirectory() as folder:
        with suppress(OSError):
            Path(folder, "link").symlink_to("target")
        return Path(folder, "link").is_symlink()


needs_symlinks = pytest.mark.skipif(not _can_link(), reason="needs symbolic links")


def published(path):
    """A publisher's own file, which is not ours to commit. Skips the test where it is absent."""
    file = ROOT.parent / "shared" / "real" / path
    if not file.exists():
        pytest.skip(f"the publisher's {path} is not here")
    return file


def writable_copy(folder, destination):
    return Path(shutil.copytree(folder, destination, copy_function=shutil.copyfile))


def run_module(module, *arguments, stdin=b"", **options):
    """Run a command as a user would. No outcome may be a traceback."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=600, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def modules_loaded_by(code):
    """The top-level modules that a fresh interpreter holds after running `code`."""
    report = f"{code}\nimport sys; print(*{{name.partition('.')[0] for name in sys.modules}})"
    return set(subprocess.check_output([sys.executable, "-c", report], text=True).split())


def after_a_tick(file, change):
    """Repeat a change until the file system's coarse clock shows it."""

    def changed_at():
        with file.open("rb") as handle:  # on Windows, a path's ctime is when it was created
            return os.fstat(handle.fileno()).st_ctime_ns

    before = changed_at()
    for _ in range(500):
        change()
        if changed_at() != before:
            return
        time.sleep(0.002)
    assert os.name == "nt"
    pytest.skip("on Windows, Python has the time of a change only from 3.12 on")


def tamperings(file):
    """Alter, cut, extend and remove a file in turn, yielding each time; then restore it."""
    original = file.read_bytes()
    middle = len(original) // 2
    altered = original[:middle] + bytes([original[middle] ^ 1]) + original[middle + 1 :]
    try:
        for name, data in [("altered", altered), ("cut", original[:-1]), ("long", original + b" ")]:
            file.write_bytes(data)
            yield name
        file.unlink()
        yield "removed"
    finally:
        file.write_bytes(original)


class LoopbackHub(ThreadingHTTPServer):
    """As much of the Hugging Face protocol as a listing and a download need."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []

    def publish(self, repository, revision, folder):
        commit = revision if len(revision) == 40 else hashlib.sha1(revision.encode()).hexdigest()
        for file in Path(folder).rglob("*"):
            if file.is_file():
                for name in (revision, commit):
                    url = f"/{repository}/resolve/{name}/{file.relative_to(folder).as_posix()}"
                    self.files[url] = commit, file.read_bytes()
        listed = [_tree_entry(folder, file) for file in Path(folder).rglob("*") if file.is_file()]
        about = {"id": repository, "sha": commit}
        for name in (revision, commit):
            for part, content in [("revision", about), ("tree", listed)]:
                url = f"/api/models/{repository}/{part}/{name}"
                self.files[url] = commit, json.dumps(content).encode()
        return commit

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


def _tree_entry(folder, file):
    data = file.read_bytes()
    entry = {"type": "file", "path": file.relative_to(folder).as_posix(), "size": len(data)}
    entry["oid"] = hashlib.sha1(f"blob {len(data)}\0".encode() + data).hexdigest()
    large = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
    return entry | {"lfs": large} if file.suffix == ".safetensors" else entry


class _HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        commit, data = self.server.files.get(self.path.partition("?")[0], (None, b""))
        self.send_response(200 if commit else 404)
        if commit:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha1(data).hexdigest()}"')
        else:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass
