"""A token table that stays on disk gives the bytes that were verified, or none."""

import os

import numpy as np
import pytest
import torch

from jevstyle import VerificationError
from jevstyle._files import tensor_rows
from jevstyle._files.tensor_index import read_header
from tests.jev.qwen import BACKENDS, Model, head, save, score, tokens

IDS = np.array([8, 0, 3, 3])


@pytest.fixture(autouse=True)
def on_disk(monkeypatch):
    monkeypatch.setattr(tensor_rows, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(tensor_rows, "_BYTES_AT_ONCE", 30)


@pytest.fixture(params=[6, 7], ids=["words", "half words"])
def table(tmp_path, request):
    """Its file, what it holds, and its rows."""
    matrix = torch.arange(9.0 * request.param).view(9, -1).half()
    file = save(tmp_path / "weights", {"before": torch.ones(3), "table": matrix})
    (stored,) = (entry for entry in read_header(file)[0] if entry.key == "table")
    return file, matrix.numpy(), tensor_rows.TensorRows(stored)


@pytest.mark.parametrize("has_pread", [True, False])
def test_its_rows_are_the_stored_ones(table, monkeypatch, has_pread):
    if not has_pread:
        monkeypatch.delattr(os, "pread", raising=False)
    _, matrix, rows = table
    assert np.array_equal(rows[IDS], matrix[IDS])
    assert rows[IDS[:0]].shape == matrix[:0].shape


@pytest.mark.skipif(os.name == "nt", reason="Windows does not let an open file be replaced")
def test_the_file_may_be_replaced(table):
    file, matrix, rows = table
    save(file.with_name("other"), {"table": torch.ones(2)}).replace(file)
    assert np.array_equal(rows[IDS], matrix[IDS])


def test_any_changed_bit_of_a_row_is_refused(table):
    file, matrix, rows = table
    whole = file.read_bytes()
    for bit in range(8 * matrix[-1].nbytes):
        changed = bytearray(whole)
        changed[-1 - bit // 8] ^= 1 << bit % 8
        file.write_bytes(changed)
        with pytest.raises(VerificationError, match="weights has changed"):
            rows[IDS]
    file.write_bytes(whole[:-1])
    with pytest.raises(VerificationError, match="weights has changed"):
        rows[IDS]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_model_runs_from_it(tmp_path, backend):
    model, state, question = Model(tmp_path), [tokens(12)], head(8)
    expected = pytest.approx(model.twin(state, question), abs=1e-4)
    assert score(model.open(backend), state, [question]) == [expected]
