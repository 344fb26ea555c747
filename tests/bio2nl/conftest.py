import pytest

from tests.bio2nl.support import TINY, load
from tests.support import writable_copy


@pytest.fixture(scope="session")
def classifier():
    return load()


@pytest.fixture
def release(tmp_path):
    return writable_copy(TINY, tmp_path / "release")
