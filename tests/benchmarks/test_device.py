import json
import math

import pytest

from benchmarks import device, device_vectors
from benchmarks.device_vectors import Check
from tests.support import DATA, writable_copy


@pytest.mark.parametrize("found", [[1.0, math.nan], [1.0], [1.0, 2.5]], ids=str)
def test_one_bad_case_fails_a_check(found):
    check = Check.of("any", 0.1, [("good", [3.0], [3.0]), ("bad", found, [1.0, 2.0])])
    assert (check.passed, check.worst) == (False, "bad")


def test_no_accelerator_is_no_pass(monkeypatch, capsys):
    monkeypatch.setattr(device, "accelerators", list)
    assert device.main([]) == 2
    assert "No accelerator was found" in capsys.readouterr().out


def test_an_unknown_device_is_named(capsys):
    assert device.main(["--device", "abacus"]) == 1
    assert "FAILED abacus: device must be" in capsys.readouterr().out


@pytest.mark.slow
def test_a_wrong_vector_and_an_error_fail_and_the_rest_is_still_checked(
    tmp_path, monkeypatch, capsys
):
    for family in ("bio2nl", "dna"):  # without the decision model
        writable_copy(DATA / family, tmp_path / family)
    vectors = json.loads((DATA / "dna/cases.json").read_bytes())
    vectors["cases"][0]["last_logits"][7] += 0.001
    (tmp_path / "dna/cases.json").write_text(json.dumps(vectors))
    monkeypatch.setattr(device_vectors, "DATA", tmp_path)

    assert device.main(["--device", "cpu", "--as-accelerator", "--vectors-only"]) == 1
    lines = capsys.readouterr().out.splitlines()
    missing, wrong = (line for line in lines if line.startswith("FAILED"))
    assert missing.startswith("FAILED decisions:")
    assert "DNA logits" in wrong
    assert sum(line.startswith("ok") for line in lines) == 4
