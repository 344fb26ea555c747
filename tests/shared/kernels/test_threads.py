"""The kernels run on torch's threads, and within a container's quota."""

import psutil
import pytest
import torch

from _pinrun.kernels.device import engine
from _pinrun.kernels.device.cpu_quota import cpu_quota
from _pinrun.kernels.ops.linear import linear
from tests.engines import CPU, changed, make_engine

pytestmark = pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="needs OpenMP")

V1 = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/a:b", {"pod/cpu.max": "300000 100000", "pod/c/cpu.max": "1 1"}, 3),
        ("0::/pod/c", {"pod/cpu.max": "300000 100000", "pod/c/cpu.max": "200000 50000"}, 3),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n0::/", V1 | {"cpu/cpu.cfs_quota_us": "400000"}, 4),
        ("2:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1"}, None),
        (None, {}, None),
    ],
)
def test_the_quota_is_the_least_of_a_cgroup_and_its_ancestors(tmp_path, groups, files, cores):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cores


@pytest.mark.parametrize(("quota", "used"), [(2, 2), (8, 3), (None, 3)])
def test_the_quota_holds_while_a_model_works_and_no_longer(monkeypatch, quota, used):
    monkeypatch.setattr(engine, "cpu_quota", lambda: quota)
    with changed(torch.get_num_threads, torch.set_num_threads, 3):
        with engine.Engine(CPU).running():
            assert torch.get_num_threads() == used
        assert torch.get_num_threads() == 3


def test_the_kernels_start_torchs_threads_and_none_of_their_own():
    native = make_engine("native")
    if native.library is None:
        pytest.skip("needs the kernels")
    x = torch.arange(64.0 * 1024).view(64, 1024)
    layer, count = linear(native, torch.eye(1024)), psutil.Process().num_threads
    with changed(torch.get_num_threads, torch.set_num_threads, 7):
        before = count()
        assert (layer(x).numpy() == x.numpy()).all()
        after_the_kernel = count()
        torch.ones(1 << 20).exp_()
        assert before < after_the_kernel == count()
